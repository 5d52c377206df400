"""Excitation for `pi-online`: a probing signal off-policy, and pauses of the control on-policy."""

import numpy as np

from controller_node.iteration.identification import NOISELESS_FRACTION, NONLINEARITY_FRACTION, ModelFit
from controller_node.iteration.windows import RunIndices, get_step_duration
from node_core.batch_math import Array, BoolArray, IntArray, Mask, has_any, select, simplify_per_run
from node_core.context import RunContext
from node_core.model import Model

_INITIAL_EFFORT = 0.5  # the noise is unknown at first, so one doubling reaches full effort
_LOW_EFFORT = 0.125  # sufficient without noise, at 1/16 of the initial input cost
_EFFORT_GROWTH = 2  # per window; reaches full effort quickly with bounded overshoot
_TARGET_GROWTH = 4  # per window; covers the whole target range in three windows
_TARGET_RANGE = 64  # a target further below the operating range would be lost in the plant's own motion
_NONLINEAR_RESIDUAL_RATIO = 3  # noise is stationary, so such an increase of the residuals is nonlinearity
_NONLINEAR_BACKOFF = 2  # halving the state reduces second-order terms by a factor of four
_PAUSE_DIVISOR = 3  # a pause takes a third of a window, so most intervals are still on-policy


class ProbingSignal:
    """A random binary signal on each input, held for one interval.

    Its amplitude is `effort` times the input that moves the state by a target norm. `fixed_target` is
    `controller.probe`; if it is None, the target adapts.
    """

    def __init__(self, context: RunContext, model: Model, fixed_target: float | None) -> None:
        batch_size = context.batch_size
        self._stream = context.create_stream("controller.probe", model.m)
        self._step_duration = get_step_duration(model)
        self._fixed_target = fixed_target
        # For each input, the amplitude that costs as much as a state of norm 1.
        state_weight, input_weights = np.linalg.eigvalsh(model.Q)[-1], np.diag(model.R)
        weighted = (input_weights > 0) & (state_weight > 0)
        weight_ratios = np.divide(state_weight, input_weights, np.full(model.m, np.inf), where=weighted)
        self._equal_cost_amplitude = np.sqrt(weight_ratios)

        self._amplitude = np.zeros((batch_size, model.m))
        self._value = np.zeros((batch_size, model.m))
        self._target = np.zeros(batch_size)
        self._target_limit = np.zeros(batch_size)
        self._effort = np.zeros(batch_size)
        self._min_residual_std = np.zeros(batch_size)
        self._hold_steps = np.zeros(batch_size, np.int64)
        self._next_draw_step = np.zeros(batch_size, np.int64)
        self._enabled = np.zeros(batch_size, bool)

    def start_episode(self, runs: RunIndices, state_norm: Array, previous_fit: ModelFit) -> None:
        """Set the target to `state_norm`, and start with low effort if `previous_fit` was noiseless."""
        self._target[runs] = state_norm
        self._target_limit[runs] = self._min_residual_std[runs] = np.inf
        noiseless = previous_fit.has_residual_below(NOISELESS_FRACTION)
        self._effort[runs] = np.where(noiseless, _LOW_EFFORT, _INITIAL_EFFORT)

    def adapt_amplitude(
        self,
        runs: RunIndices,
        fit: ModelFit,
        max_target: Array,
        lengthened: BoolArray,
        near_tolerance: BoolArray,
    ) -> None:
        """Increase the amplitude against noise, and decrease it against nonlinearity.

        Parameters
        ----------
        runs : ndarray of int
        fit : ModelFit
        max_target : ndarray
            The largest state norm that probing may cause.
        lengthened : ndarray of bool
            Whether the next window has longer intervals, which also reduces the noise.
        near_tolerance : ndarray of bool
            Whether longer intervals alone may reach the tolerance.
        """
        residual_std, target = fit.residual_std.max(axis=1), self._target[runs]
        minimum, small_residual = self._min_residual_std[runs], fit.has_residual_below(NONLINEARITY_FRACTION)
        nonlinear = (residual_std > _NONLINEAR_RESIDUAL_RATIO * minimum) & ~small_residual
        self._min_residual_std[runs] = np.minimum(minimum, np.where(residual_std > 0, residual_std, np.inf))
        self._target_limit[runs] = np.where(nonlinear, target / _NONLINEAR_BACKOFF, self._target_limit[runs])

        low_effort = nonlinear | fit.has_residual_below(NOISELESS_FRACTION) | (lengthened & small_residual)
        target = np.where(low_effort, target, _TARGET_GROWTH * target)
        target = np.clip(target, max_target / _TARGET_RANGE, max_target)
        self._target[runs] = np.minimum(target, self._target_limit[runs])
        effort = np.where(lengthened & near_tolerance, 1, _EFFORT_GROWTH) * self._effort[runs]
        self._effort[runs] = np.where(low_effort, _LOW_EFFORT, effort)

    def start_window(self, runs: RunIndices, hold_steps: IntArray, K: Array, B: Array) -> None:
        """Enable the signal. At full effort it reaches the target in `hold_steps`, against the feedback K."""
        target = self._target[runs, None] if self._fixed_target is None else self._fixed_target
        effort, column_norms = self._effort[runs, None], np.sqrt(np.vecdot(B.mT, B.mT))
        required_rate = 1 / (self._step_duration * hold_steps[:, None]) + np.abs(np.vecdot(K, B.mT))
        required_amplitude = np.minimum(effort, 1.0) * (required_rate / column_norms)
        amplitude = target * np.fmin(required_amplitude, effort * self._equal_cost_amplitude)
        self._amplitude[runs] = np.where(np.isfinite(amplitude), amplitude, 0.0)
        self._hold_steps[runs], self._next_draw_step[runs], self._enabled[runs] = hold_steps, 0, True

    def end_window(self, runs: RunIndices) -> None:
        """Disable the signal."""
        self._enabled[runs] = False

    def excite_input(self, k: int, u: Array, active: Mask) -> Array:
        """Return u plus the signal of step k, in the runs where it is enabled."""
        enabled = simplify_per_run(self._enabled)
        if not has_any(enabled):
            return u
        due = enabled & active & (k >= simplify_per_run(self._next_draw_step))
        if has_any(due):
            self._value = select(
                due, np.copysign(self._amplitude, self._stream.draw_vector(k) - 0.5), self._value
            )
            self._next_draw_step = np.where(due, k + self._hold_steps, self._next_draw_step)
        return select(enabled, u + self._value, u)


class ControlPause:
    """The thesis's re-excitation: after one window without progress, each window starts with u = 0.

    Attributes
    ----------
    enabled : ndarray of bool, shape (batch,)
    """

    def __init__(self, batch_size: int) -> None:
        self.enabled = np.zeros(batch_size, bool)
        self._end_step = np.zeros(batch_size)

    def schedule_pause(
        self,
        k: int,
        runs: RunIndices,
        stalled: BoolArray,
        interval_count: int,
        interval_steps: IntArray,
        frequency: Array,
    ) -> None:
        """Pause from step k + 1 for at most 1/`frequency` steps: one time constant of the fastest mode."""
        self.enabled[runs] |= stalled
        steps = np.minimum(interval_steps * (interval_count // _PAUSE_DIVISOR), np.ceil(1 / frequency))
        self._end_step[runs] = k + 1 + np.where(self.enabled[runs], steps, 0)

    def excite_input(self, k: int, u: Array) -> Array:
        """Return u, with zero in the runs that are paused at step k."""
        paused = k < simplify_per_run(self._end_step)
        return select(paused, np.zeros_like(u), u) if has_any(paused) else u
