"""Online policy iteration, after Sami, section 3.4: the optimal gain from loop data, without A.

Each run of a batch passes through the stages of `Stage` independently. Off-policy, all iterations use
one data set. On-policy, each gain is applied and then evaluated on a window of its own.
"""

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from controller_node.iteration.acceptance import MAX_LOCAL_STATE_RATIO, GainAcceptanceTest
from controller_node.iteration.change_detection import ChangeDetector
from controller_node.iteration.config import OnlinePIConfig
from controller_node.iteration.dataset import PooledDataset
from controller_node.iteration.delay import DelayEstimator, DelayMonitor
from controller_node.iteration.excitation import ControlPause, ProbingSignal
from controller_node.iteration.identification import (
    MAX_CONDITION_NUMBER,
    NONLINEARITY_FRACTION,
    find_outliers,
)
from controller_node.iteration.learning_log import LearningLog
from controller_node.iteration.non_convergence import NonConvergenceReason
from controller_node.iteration.policy_update import PolicyUpdater, compute_relative_distance
from controller_node.iteration.sampling_error import SamplingErrorEstimator
from controller_node.iteration.stability_margin import StabilityMarginTest
from controller_node.iteration.uncertainty import SAMPLE_COUNT, STANDARD_ERRORS, GainUncertaintyEstimator
from controller_node.iteration.windows import RunIndices, WindowRecorder
from controller_node.synthesis.linear_solvers import MAX_KRONECKER_STATES
from node_core.batch_math import Array, BoolArray, Mask, select
from node_core.context import RunContext
from node_core.model import Model

_SPARE_INTERVALS = 8  # beyond the unknowns, so that the residuals estimate the noise
_KICK_DIVISOR = 5  # a kick is exceptional, so only a fifth of its norm counts as operating range
_MAX_ITERATIONS = 100  # on one data set; a problem that has an optimum needs far fewer
_ITERATION_TOLERANCE = 0.05  # of `tolerance`, so that iteration error is negligible beside the uncertainty
_UNDERSAMPLED_FREQUENCY = 1.5  # radians per step; the quadrature correction is inaccurate above it
_MAX_BACKTRACKED_WINDOWS = 6  # this many consecutive shortened steps mean that the optimum is unstable
_MAX_WINDOWS = 100  # in one episode; ends an episode whose windows are never consistent enough to pool
_MAX_INTERVAL_PHASE = 0.5  # radians of the fastest mode; a longer interval would average it out
_MAX_INTERVAL_STEPS = 1024  # bounds a window's duration if the fitted plant has no dynamics
_DIVERGING_PROBE_DIVISOR = 10  # a probe below a tenth of a diverging state is not identifiable
_NEAR_TOLERANCE_RATIO = 6  # two doublings of the interval reduce the uncertainty by more than this
_RESTART_STATE_RATIO = 4  # a disturbance this far above the operating range provides new excitation
_RESTART_DELAY_RATIO = 0.6  # the hysteresis prevents a restart on jitter alone
_RECENT_DIVISOR = 3  # the last third of a window gives the state norm after a change


class Stage(IntEnum):
    """The stages of a learning episode. DECIDE is followed by RECORD or MONITOR."""

    RECORD = 0  # excite the plant, and record a window of intervals
    FIT = 1  # reduce the recorded data by least squares
    ITERATE = 2  # evaluate a gain (3.4.2), and improve it (3.3.8)
    ESTIMATE_UNCERTAINTY = 3  # compute the standard error of the improved gain
    DECIDE = 4  # apply the gain if it passes the acceptance test
    MONITOR = 5  # keep the gain until the plant or the delay changes


class OnlineLearner:
    """The state machine of online policy iteration. Each stage's method does a bounded amount of work.

    Attributes
    ----------
    K : ndarray, shape (batch, m, n)
        The active gain. It is replaced, never modified in place.
    P : ndarray, shape (batch, n, n)
        The result of the last policy evaluation.
    stage : ndarray of `Stage`, shape (batch,)
    non_convergence_reason : ndarray of `NonConvergenceReason`, shape (batch,)
    gain_error : ndarray, shape (batch,)
        The estimated relative distance of K from the optimum.
    end_step : ndarray, shape (batch,)
        The step at which learning last ended.
    operating_range : ndarray, shape (batch,)
        The largest state norm that probing did not cause.
    """

    def __init__(self, config: OnlinePIConfig, context: RunContext, model: Model) -> None:
        n, m, batch_size = model.n, model.m, context.batch_size
        self._model, self._K0, self._tolerance = model, config.K0, config.tolerance
        self.on_policy, self._acks_enabled = config.on_policy, config.acks

        interval_count = _SPARE_INTERVALS + m + 2 * n - 1
        if self.on_policy:  # the regression has an unknown for each distinct entry of P
            interval_count = max(interval_count, _SPARE_INTERVALS + m + n * (n + 1) // 2)
        self.recorder = WindowRecorder(model, batch_size, interval_count)
        self.probe = ProbingSignal(context, model, config.probe)
        self.pause = ControlPause(batch_size)
        self.delay_estimator = DelayEstimator(batch_size)
        self.log = LearningLog(model, config.method)
        self._dataset = PooledDataset(model, batch_size, interval_count)
        self._updater = PolicyUpdater(model)
        self._uncertainty_estimator = GainUncertaintyEstimator(model, self._updater)
        self._sampling_error_estimator = SamplingErrorEstimator(model, self._updater)
        self._margin_test = StabilityMarginTest(model, self._updater)
        self._change_detector = ChangeDetector(model, batch_size)
        self._delay_monitor = DelayMonitor(batch_size, self._margin_test)
        self._stage_methods: dict[int, Callable[[int, RunIndices], None]] = {
            Stage.RECORD: self._store_window,
            Stage.FIT: self._fit_model,
            Stage.ITERATE: self._iterate_policy,
            Stage.ESTIMATE_UNCERTAINTY: self._estimate_uncertainty,
            Stage.DECIDE: self._decide_on_candidate,
            Stage.MONITOR: self._monitor_loop,
        }

        self.K = np.tile(config.K0, (batch_size, 1, 1))
        self.P = np.zeros((batch_size, n, n))
        self.stage = np.full(batch_size, Stage.RECORD)
        self.non_convergence_reason = np.full(batch_size, NonConvergenceReason.TIME)
        self.gain_error = np.full(batch_size, np.inf)
        self.end_step = np.zeros(batch_size, np.int64)
        self.operating_range = np.full(batch_size, config.probe or 0.0)

        self._statistical_error = np.full(batch_size, np.inf)  # the part of `gain_error` that data reduce
        self._fallback_K = self.K.copy()  # the active gain at the start of the episode
        self._evaluated_K = np.full((batch_size, m, n), np.nan)  # the gain whose value matrix is P
        self._candidate_K = np.full((batch_size, m, n), np.nan)  # its improvement
        self._previous_candidate_K = np.full((batch_size, m, n), np.nan)  # from the previous window
        self._window_state_norm = np.zeros(batch_size)  # the largest in the latest window
        self._squared_deviations = np.zeros(batch_size)  # summed over the uncertainty samples
        self._stage_progress = np.zeros(batch_size, np.int64)  # completed iterations or samples
        self._window_index = np.zeros(batch_size, np.int64)  # within the episode
        self._backtrack_count = np.zeros(batch_size, np.int64)  # consecutive windows

    def start_learning(self, runs: RunIndices, x: Array) -> None:
        """Start the first episode, at the first observation x of these runs."""
        self.operating_range[runs] = np.maximum(self.operating_range[runs], np.sqrt(np.vecdot(x, x)))
        self._start_episode(runs, self.operating_range[runs])

    def extend_operating_range(self, target_state: Array, active: Mask) -> None:
        """Count a reference's steady state, of shape (batch, n) or (1, n), as caused by the operation."""
        target_norm = np.where(active, np.sqrt(np.vecdot(target_state, target_state)), 0.0)
        self.operating_range = np.maximum(self.operating_range, target_norm)

    def advance_stages(self, k: int, ready: Mask) -> None:
        """Execute the current stage once in each `ready` run. Their windows must be full."""
        stages = np.where(ready, self.stage, -1)
        for stage in np.flatnonzero(np.bincount(stages + 1)[1:]).tolist():
            self._stage_methods[stage](k, np.flatnonzero(stages == stage))

    # RECORD

    def _start_episode(self, runs: RunIndices, state_norm: Array) -> None:
        # A change of the plant does not shorten the period, so that diagnosis remains until the next one.
        outdated = self.non_convergence_reason[runs] != NonConvergenceReason.PERIOD
        self.non_convergence_reason[runs[outdated]] = NonConvergenceReason.TIME
        self.gain_error[runs] = self._statistical_error[runs] = np.inf
        self._fallback_K[runs], self._candidate_K[runs] = self.K[runs], np.nan
        self._window_index[runs] = self._backtrack_count[runs] = 0
        self._dataset.reset(runs)
        self.recorder.interval_steps[runs] = 1
        self.pause.enabled[runs] = False
        self.probe.start_episode(runs, state_norm, self._dataset.fit[runs])
        self._start_window(runs)

    def _start_window(self, runs: RunIndices) -> None:
        self.stage[runs] = Stage.RECORD
        self.recorder.reset(runs)
        if not self.on_policy:
            B = self._dataset.fit.B[runs]
            self.probe.start_window(runs, self.recorder.interval_steps[runs], self.K[runs], B)

    def _store_window(self, k: int, runs: RunIndices) -> None:
        """Add the completed window to the data set, without an interval that contains a kick."""
        self.probe.end_window(runs)
        B = self._dataset.fit[runs].B
        window = self.recorder.build_window(runs, B)
        outliers, state_norm = find_outliers(window, B), window.max_state_norm
        kick_range = np.where(outliers.any(axis=1), state_norm / _KICK_DIVISOR, 0.0)
        known_range = self.operating_range[runs]
        self.operating_range[runs] = np.where(
            known_range > 0, np.maximum(known_range, kick_range), state_norm
        )
        # Data from far outside the operating range would bias the fit to those from within it.
        local_limit = MAX_LOCAL_STATE_RATIO * self.operating_range[runs]
        self._dataset.reset(runs[(self._window_state_norm[runs] > local_limit) & (state_norm <= local_limit)])
        self._window_state_norm[runs] = state_norm
        window.table[outliers] = 0.0
        self._dataset.add_window(runs, window)
        self.stage[runs] = Stage.FIT

    # FIT

    def _fit_model(self, k: int, runs: RunIndices) -> None:
        """Fit the data set, and choose the gain from which to iterate."""
        fit, is_first_window = self._dataset.update_fit(runs), self._window_index[runs] == 0
        self._change_detector.update_noise_estimate(runs, fit, is_first_window)
        previous_K = self._previous_candidate_K[runs] = self._candidate_K[runs]
        if self.on_policy:
            self._candidate_K[runs] = self.K[runs]
        else:
            warm_start = np.isfinite(self._squared_deviations[runs]) & ~is_first_window
            self._candidate_K[runs] = select(warm_start, previous_K, self.K[runs])
        self._stage_progress[runs], self._squared_deviations[runs] = 0, np.inf
        self.stage[runs] = np.where(fit.condition_number < MAX_CONDITION_NUMBER, Stage.ITERATE, Stage.DECIDE)

    # ITERATE

    def _iterate_policy(self, k: int, runs: RunIndices) -> None:
        """Evaluate and improve the candidate. On-policy, the first stabilizing gain ends the stage."""
        K, FB = self._candidate_K[runs], self._dataset.fit.FB[runs]
        P, improved_K, growth_rate = self._updater.update_off_policy(FB, K, self._stage_progress[runs])
        stable = growth_rate < 0
        if self.on_policy:
            window = self._dataset.get_latest_window(runs)
            regressed_P, regressed_K = self._updater.update_on_policy(self._dataset.fit[runs], window, K)
            P, improved_K = select(stable, regressed_P, P), select(stable, regressed_K, improved_K)
            done = stable
        else:
            done = stable & (
                compute_relative_distance(K, improved_K) < _ITERATION_TOLERANCE * self._tolerance
            )
        if runs[0] == 0 and stable[0]:
            self.log.record_iteration(k, P[0], K[0])
        self.P[runs], self._evaluated_K[runs], self._candidate_K[runs] = P, K, improved_K
        self._stage_progress[runs] += 1

        failed = (self._stage_progress[runs] >= _MAX_ITERATIONS) | ~np.isfinite(improved_K).all(axis=(1, 2))
        self.stage[runs[failed]] = Stage.DECIDE
        self.stage[runs[done]] = Stage.ESTIMATE_UNCERTAINTY
        self._stage_progress[runs[done]], self._squared_deviations[runs[done]] = 0, 0.0

    # ESTIMATE_UNCERTAINTY

    def _estimate_uncertainty(self, k: int, runs: RunIndices) -> None:
        """Evaluate all uncertainty samples, or only the next one for a large plant."""
        fit, candidate_K = self._dataset.fit[runs], self._candidate_K[runs]
        # Noise in the state also biases least squares, by a fraction that pooling does not reduce.
        noise_ratio = self._dataset.compute_noise_ratio(runs, self.recorder.interval_steps[runs])
        bias = (
            noise_ratio * self._dataset.window_count[runs] * self.recorder.interval_count / STANDARD_ERRORS**2
        )
        residual_std = fit.residual_std * np.sqrt(1 + bias)[:, None]
        # Some nonlinearity is assumed until two windows give the same gain.
        assumed_std = select(self._is_candidate_repeated(runs), 0.0, NONLINEARITY_FRACTION * fit.signal_rms)
        residual_std = np.maximum(residual_std, assumed_std)

        sample_count = SAMPLE_COUNT if self._model.n <= MAX_KRONECKER_STATES else 1
        sample_indices = self._stage_progress[runs, None] + np.arange(sample_count)
        self._squared_deviations[runs] += self._uncertainty_estimator.sum_squared_deviations(
            fit, residual_std, self._evaluated_K[runs], candidate_K, sample_indices
        )
        self._stage_progress[runs] += sample_count
        self.stage[runs[self._stage_progress[runs] >= SAMPLE_COUNT]] = Stage.DECIDE

    def _is_candidate_repeated(self, runs: RunIndices) -> BoolArray:
        distance = compute_relative_distance(self._previous_candidate_K[runs], self._candidate_K[runs])
        return distance <= self._tolerance

    # DECIDE

    def _decide_on_candidate(self, k: int, runs: RunIndices) -> None:
        """Apply the candidate if it is acceptable. Then end the episode, or record another window."""
        test = self._create_acceptance_test(runs)
        applied, rejected = self._apply_candidate(runs, test)

        frequency = self._updater.compute_normalized_frequency(test.fit.FB)
        undersampled = self._model.continuous & (frequency > _UNDERSAMPLED_FREQUENCY)
        self.non_convergence_reason[runs] = test.classify_non_convergence(rejected, undersampled)
        if runs[0] == 0:
            self._log_fit(test)

        uncertainty, interval_steps = test.gain_uncertainty, self.recorder.interval_steps[runs]
        ended = test.is_final | rejected
        ended |= self._dataset.is_tolerance_unreachable(runs, interval_steps, uncertainty, self._tolerance)
        ended |= (self._window_state_norm[runs] == 0) | (self._window_index[runs] >= _MAX_WINDOWS)
        if ended.any():
            self._end_episode(k, runs[ended], test.delay[ended])
        if not ended.all():
            improving = self.on_policy & applied & (test.last_change > uncertainty)
            self._continue_episode(k, runs[~ended], improving[~ended], frequency[~ended], uncertainty[~ended])

    def _create_acceptance_test(self, runs: RunIndices) -> GainAcceptanceTest:
        candidate_K, fit = self._candidate_K[runs], self._dataset.fit[runs]
        return GainAcceptanceTest(
            candidate_K=candidate_K,
            fit=fit,
            margin_test=self._margin_test,
            tolerance=self._tolerance,
            gain_uncertainty=np.sqrt(self._squared_deviations[runs] / SAMPLE_COUNT),
            sampling_error=self._sampling_error_estimator.estimate_gain_error(fit, self._evaluated_K[runs]),
            last_change=compute_relative_distance(self._evaluated_K[runs], candidate_K),
            iteration_limit_reached=self._stage_progress[runs] >= _MAX_ITERATIONS,
            confirmed=(self._window_index[runs] == 0) | self._is_candidate_repeated(runs),
            measured_delay=self.delay_estimator.pop_mean_delay(runs),
            state_ratio=self._window_state_norm[runs] / self.operating_range[runs],
            acks_enabled=self._acks_enabled,
        )

    def _apply_candidate(self, runs: RunIndices, test: GainAcceptanceTest) -> tuple[BoolArray, BoolArray]:
        """Return the masks of the runs that applied a new gain, and of those that rejected the candidate."""
        K, new_K, rejected = self.K[runs], test.candidate_K, test.is_rejected
        noise_ratio = self._dataset.compute_noise_ratio(runs, self.recorder.interval_steps[runs])
        applied = test.should_replace(K, self._statistical_error[runs], noise_ratio, on_policy=self.on_policy)
        self._backtrack_count[runs[applied]] = 0
        unstable = test.is_reliable & ~test.is_stable
        if self.on_policy and unstable.any():  # early improvements overshoot the optimum
            backtracked_K, found = self._margin_test.backtrack_gain(test.fit.FB, K, new_K, test.delay)
            new_K, backtracked = select(unstable, backtracked_K, new_K), unstable & found
            self._backtrack_count[runs] += backtracked
            rejected &= ~backtracked | (self._backtrack_count[runs] >= _MAX_BACKTRACKED_WINDOWS)
            applied |= backtracked & ~rejected
        self._set_gain(runs[applied], new_K[applied], test.gain_error[applied], test.total_error[applied])
        return applied, rejected

    def _set_gain(
        self, runs: RunIndices, K: Array, statistical_error: Array | float, gain_error: Array | float
    ) -> None:
        self.K = self.K.copy()  # callers may hold a reference to the previous array
        self.K[runs], self._statistical_error[runs], self.gain_error[runs] = K, statistical_error, gain_error

    def _log_fit(self, test: GainAcceptanceTest) -> None:
        fit = test.fit
        is_well_conditioned = fit.condition_number[0] < 1 / NONLINEARITY_FRACTION
        if test.is_reliable[0] or (is_well_conditioned and fit.has_residual_below(NONLINEARITY_FRACTION)[0]):
            growth_rate = self._updater.compute_closed_loop_growth(fit.FB[0], self._K0)
            self.log.record_reliable_fit(float(growth_rate), fit.B[0])

    def _continue_episode(
        self, k: int, runs: RunIndices, improving: BoolArray, frequency: Array, gain_uncertainty: Array
    ) -> None:
        """Start another window. Unless the gain is `improving`, lengthen the intervals and excite more."""
        steps = self.recorder.interval_steps[runs]
        lengthened = ~improving & (frequency * steps < _MAX_INTERVAL_PHASE) & (steps < _MAX_INTERVAL_STEPS)
        if self.on_policy:  # pauses are tried before longer intervals
            lengthened &= self.pause.enabled[runs]
        steps = self.recorder.interval_steps[runs] = np.where(lengthened, 2 * steps, steps)
        if self.on_policy:
            self.pause.schedule_pause(k, runs, ~improving, self.recorder.interval_count, steps, frequency)
        else:
            fit = self._dataset.fit[runs]
            diverging = self._updater.compute_closed_loop_growth(fit.FB, self.K[runs]) >= 0
            required_target = np.where(
                diverging, self._window_state_norm[runs] / _DIVERGING_PROBE_DIVISOR, 0.0
            )
            max_target = np.maximum(self.operating_range[runs], required_target)
            near_tolerance = gain_uncertainty < _NEAR_TOLERANCE_RATIO * self._tolerance
            self.probe.adapt_amplitude(runs, fit, max_target, lengthened, near_tolerance)
        self._dataset.reset(runs[lengthened | improving])
        self._window_index[runs] += 1
        self._start_window(runs)

    def _end_episode(self, k: int, runs: RunIndices, delay: Array) -> None:
        self.stage[runs], self.end_step[runs] = Stage.MONITOR, k
        self._delay_monitor.reset(runs, delay)
        self.recorder.reset(runs)
        if runs[0] == 0:
            self.log.end_episode(self.K[0], self.P[0], self._dataset.fit.B[0])

    # MONITOR

    def _monitor_loop(self, k: int, runs: RunIndices) -> None:
        """Start a new episode if the plant has changed, or revert the gain if the delay is too long."""
        fit, reason = self._dataset.fit[runs], self.non_convergence_reason[runs]
        known_range = self.operating_range[runs]
        window = self.recorder.build_window(runs, fit.B)
        self.recorder.reset(runs)
        delay = self.delay_estimator.pop_mean_delay(runs)
        disturbed, restart = self._change_detector.detect_changes(runs, fit, window)
        self.operating_range[runs] = np.maximum(known_range, np.where(disturbed, window.max_state_norm, 0.0))
        if reason.any():  # the cause of non-convergence may no longer apply
            underexcited = (reason == NonConvergenceReason.EXCITATION) | (
                reason == NonConvergenceReason.NOISE
            )
            restart |= underexcited & disturbed & (window.max_state_norm > _RESTART_STATE_RATIO * known_range)
            delay_decreased = delay < _RESTART_DELAY_RATIO * self._delay_monitor.tested_delay[runs]
            restart |= (reason == NonConvergenceReason.DELAY) & delay_decreased
            restart |= (reason == NonConvergenceReason.TIME) & ~np.isnan(delay)
        revert = self._delay_monitor.detect_violations(runs, fit.FB, self.K[runs], delay)
        if revert.any():
            revert &= ~restart & (self.K[runs] != self._K0).any(axis=(1, 2))
        if revert.any():
            self._revert_gain(k, runs[revert], delay[revert])
        if restart.any():
            recent_count = self.recorder.interval_count // _RECENT_DIVISOR
            self._start_episode(runs[restart], window.state_norms[restart, -recent_count:].max(axis=1))

    def _revert_gain(self, k: int, runs: RunIndices, delay: Array) -> None:
        """Revert to the gain from before the episode, or to K0 if `delay` destabilizes that gain too."""
        fallback_K = self._fallback_K[runs]
        usable = self._margin_test.is_stable(self._dataset.fit.FB[runs], fallback_K, delay)
        usable &= (fallback_K != self.K[runs]).any(axis=(1, 2))
        self._set_gain(runs, select(usable, fallback_K, self._K0[None]), np.inf, np.inf)
        self.non_convergence_reason[runs], self.end_step[runs] = NonConvergenceReason.DELAY, k
