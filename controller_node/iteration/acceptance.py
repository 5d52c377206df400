"""The criteria by which `pi-online` applies a candidate gain, rejects it, or reports convergence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from controller_node.iteration.identification import (
    MAX_CONDITION_NUMBER,
    NOISELESS_FRACTION,
    NONLINEARITY_FRACTION,
    ModelFit,
)
from controller_node.iteration.non_convergence import NonConvergenceReason
from controller_node.iteration.policy_update import compute_relative_distance
from controller_node.iteration.stability_margin import StabilityMarginTest
from node_core.batch_math import Array, BoolArray, IntArray

MAX_INTERIM_UNCERTAINTY = 0.25  # a less certain gain can be worse than the one that it would replace
_MAX_REJECTION_UNCERTAINTY = 0.1  # within the gain margin, so more data would not reverse a rejection
MAX_LOCAL_STATE_RATIO = 10  # a fit to larger states may not describe a nonlinear plant near the origin
_LINEAR_FRACTION = 1e-10  # a smaller relative residual shows that the plant is linear
_DIVERGING_STATE_RATIO = 3  # probing alone does not increase the state this much
_MAX_DIVERGING_NOISE_RATIO = 0.2  # above it, noise biases the fit too much to apply an uncertain gain
_SIGNIFICANCE_FACTOR = 3  # replacing a gain by a less certain one needs a much larger difference
_UNDERSAMPLING_FRACTION = 0.03  # a smaller relative residual on a fast plant is quadrature error, not noise
_SAMPLING_ERROR_FACTOR = 2  # covers the sum of the sampling error and an equal statistical error


@dataclass(kw_only=True)
class GainAcceptanceTest:
    """Tests one candidate gain for each run. Distances and uncertainties are relative to a gain's norm.

    Attributes
    ----------
    candidate_K : ndarray, shape (run_count, m, n)
    fit : ModelFit
    margin_test : StabilityMarginTest
    tolerance : float
        `controller.tolerance`.
    gain_uncertainty : ndarray
        Three standard errors of `candidate_K`.
    sampling_error : ndarray
        The error of `candidate_K` that is due to the period, and that more data would not reduce.
    last_change : ndarray
        The distance by which the last iteration changed the gain.
    iteration_limit_reached : ndarray of bool
    confirmed : ndarray of bool
        Whether the previous window, if there is one, gave the same gain.
    measured_delay : ndarray
        In steps. NaN if the plant applied no command.
    state_ratio : ndarray
        The window's largest state norm divided by the plant's operating range.
    acks_enabled : bool
    """

    candidate_K: Array
    fit: ModelFit
    margin_test: StabilityMarginTest
    tolerance: float
    gain_uncertainty: Array
    sampling_error: Array
    last_change: Array
    iteration_limit_reached: BoolArray
    confirmed: BoolArray
    measured_delay: Array
    state_ratio: Array
    acks_enabled: bool

    @cached_property
    def gain_error(self) -> Array:
        """The estimated distance of the candidate from the optimum that unlimited data would give."""
        return np.maximum(self.gain_uncertainty, self.last_change)

    @cached_property
    def delay(self) -> Array:
        """`measured_delay`, with 0 in place of NaN."""
        return np.nan_to_num(self.measured_delay)

    @cached_property
    def has_delay_measurement(self) -> BoolArray:
        """Whether the plant applied any command during the window."""
        return ~np.isnan(self.measured_delay)

    @cached_property
    def is_reliable(self) -> BoolArray:
        """Whether the candidate is certain enough to apply while learning continues."""
        return self.has_delay_measurement & (self.gain_uncertainty <= MAX_INTERIM_UNCERTAINTY)

    @cached_property
    def is_stable(self) -> BoolArray:
        """Whether the candidate stabilizes the fit at the period and the measured delay."""
        stable = self.margin_test.is_stable(self.fit.FB, self.candidate_K, self.delay)
        return self.has_delay_measurement & stable

    @cached_property
    def is_unbiased(self) -> BoolArray:
        """Whether the fit is confirmed, and biased neither by nonlinearity nor by undetected losses."""
        is_local = self.state_ratio <= MAX_LOCAL_STATE_RATIO
        is_linear = self.fit.has_residual_below(_LINEAR_FRACTION)
        inputs_known = self.fit.has_residual_below(NONLINEARITY_FRACTION) | self.acks_enabled
        return self.confirmed & (is_local | is_linear) & inputs_known

    @cached_property
    def total_error(self) -> Array:
        """The estimated distance of the candidate from the plant's optimum; infinite for an unknown bias."""
        error = np.maximum(self.gain_error, _SAMPLING_ERROR_FACTOR * self.sampling_error)
        return np.where(self.is_unbiased, error, np.inf)

    @cached_property
    def is_final(self) -> BoolArray:
        """Whether the candidate is the final gain of the episode."""
        return self.is_stable & self.is_unbiased & (self.gain_error <= self.tolerance)

    @property
    def is_converged(self) -> BoolArray:
        """Whether the candidate is final, and within the tolerance of the plant's optimum."""
        return self.is_final & (self.total_error <= self.tolerance)

    @property
    def is_rejected(self) -> BoolArray:
        """Whether the candidate is unstable, and so certain that more data would not change that."""
        is_certain = self.gain_uncertainty <= max(_MAX_REJECTION_UNCERTAINTY, self.tolerance)
        return self.is_reliable & ~self.is_stable & is_certain

    def should_replace(
        self, K: Array, gain_error: Array, noise_ratio: Array, *, on_policy: bool
    ) -> BoolArray:
        """Return whether the candidate should replace the active gain K, whose error is `gain_error`.

        An interim candidate must be more certain than K, or significantly different. While the state
        diverges, any candidate that stabilizes all sampled models is safer than K, unless the fit is noisy.
        """
        more_certain = self.gain_uncertainty < gain_error
        threshold = np.where(more_certain | on_policy, 1, _SIGNIFICANCE_FACTOR) * self.gain_uncertainty
        is_different = compute_relative_distance(K, self.candidate_K) > threshold
        preferred = self.is_reliable & (is_different | (more_certain & (gain_error < np.inf)))
        if not on_policy:
            is_diverging = self.state_ratio > _DIVERGING_STATE_RATIO
            preferred |= more_certain & is_diverging & (noise_ratio < _MAX_DIVERGING_NOISE_RATIO)
        return self.is_final | (self.is_stable & preferred)

    def classify_non_convergence(self, rejected: BoolArray, undersampled: BoolArray) -> IntArray:
        """Return the first `NonConvergenceReason` that applies to each run.

        `rejected` marks the runs whose candidate was rejected, and `undersampled` those whose plant is
        too fast for the period.
        """
        fit, rejected_for_delay = self.fit, rejected
        if rejected.any():
            zero_delay = np.zeros_like(self.delay)
            rejected_for_delay = rejected & self.margin_test.is_stable(fit.FB, self.candidate_K, zero_delay)
        awaits_data = (self.gain_uncertainty <= self.tolerance) & (self.is_unbiased | ~self.confirmed)
        has_no_optimum = self.iteration_limit_reached & fit.has_residual_below(NONLINEARITY_FRACTION)
        rules = [
            (self.is_converged, NonConvergenceReason.NONE),
            (rejected_for_delay, NonConvergenceReason.DELAY),
            (rejected | self.is_final, NonConvergenceReason.PERIOD),
            (fit.condition_number >= MAX_CONDITION_NUMBER, NonConvergenceReason.EXCITATION),
            (~self.has_delay_measurement | awaits_data, NonConvergenceReason.TIME),
            (has_no_optimum, NonConvergenceReason.ITERATION),
            (undersampled & fit.has_residual_below(_UNDERSAMPLING_FRACTION), NonConvergenceReason.PERIOD),
            (fit.has_residual_below(NOISELESS_FRACTION), NonConvergenceReason.EXCITATION),
        ]
        reasons = np.full(len(rejected), NonConvergenceReason.NOISE, np.int64)
        for condition, reason in reversed(rules):
            reasons[condition] = reason
        return reasons
