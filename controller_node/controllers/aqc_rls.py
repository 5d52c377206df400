"""AQC with the gain estimated by recursive least squares. It has no proof of stability.

With K_g the gain that AQC adapts towards (u = +K_g x, as in aqc.py), the plant's equation gives

    y := ηv − B⁺[x(k+1) − A_s x] = K_g x

at every step, lost ones included. The paper's gradient law skips lost steps and stalls when x is
small. Least squares does neither: without noise it finds K_g in n steps.

An innovation that is too large for the covariance means a switch of the plant, or only a kick. It starts
a candidate estimate with a reset covariance, which replaces the active one if a second such outlier
follows within n + 1 steps. The sector and the quantizer are AQC's own.
"""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from controller_node.controllers.base import Controller, StepContext, Transition
from controller_node.controllers.residual_noise import ResidualNoiseEstimator
from controller_node.sector import compute_aqc_design
from node_core.batch_math import (
    Array,
    LinearMap,
    Mask,
    QuadraticForm,
    compute_dot_product,
    has_any,
    multiply_matrix_vector,
    select,
)
from node_core.config.array_fields import ZERO, Matrix
from node_core.config.controller_config import ControllerConfig
from node_core.config.fields import NONNEGATIVE, POSITIVE
from node_core.config.plant_config import compute_largest_deviation
from node_core.context import RunContext
from node_core.model import Model

_PRIOR_VARIANCE = 4.0  # of each entry of A at the start, and the least after a reset
_RESET_VARIANCE_FACTOR = 100.0  # allows ten times the observed change, as x may be nearly orthogonal to it
_MIN_RELATIVE_VARIANCE = 1e-10  # of an innovation, relative to ‖x‖²; it keeps Σ positive definite
_MIN_SQUARED_NORM = 1e-250  # below this ‖x‖², the products here could underflow
_MEAN_TO_GEOMETRIC_MEAN = 3.56  # of the square of a normal variable


class AQCRLSConfig(ControllerConfig, frozen=True, kw_only=True):
    """Adaptive quantized control with recursive least squares.

    Attributes
    ----------
    K0
        The initial gain.
    reset
        The size of an innovation, in standard deviations, that counts as an outlier.
    noise, measurement_noise
        The assumed standard deviations. The defaults are the largest of the plant's. A device's
        measurement noise is estimated from its states.
    """

    K0: Annotated[Array, Matrix("m", "n")] = ZERO
    reset: Annotated[float, POSITIVE] = 3.0
    noise: Annotated[float | None, NONNEGATIVE] = None
    measurement_noise: Annotated[float | None, NONNEGATIVE] = None


@dataclass(frozen=True, slots=True)
class _Estimate:
    K: Array
    covariance: Array  # Σ, which the rows of K share

    def select_runs(self, mask: Mask, other: "_Estimate") -> "_Estimate":
        """Return this estimate in the runs of `mask`, and `other` in the rest."""
        if not has_any(mask):
            return other
        return _Estimate(select(mask, self.K, other.K), select(mask, self.covariance, other.covariance))

    def add_sample(self, x: Array, y: Array, noise_variance: Array) -> "_Estimate":
        direction = multiply_matrix_vector(self.covariance, x)
        weight = direction / (compute_dot_product(x, direction) + noise_variance)[:, None]
        innovation = y - multiply_matrix_vector(self.K, x)
        K = self.K + innovation[:, :, None] * weight[:, None]
        return _Estimate(K, self.covariance - weight[:, :, None] * direction[:, None])


class AQCRLS(Controller):
    """Innovations are measured as B(y − Kx), in the state's units, so that inputs may have any scale."""

    config_type = AQCRLSConfig
    learns = True
    adapts = True

    def __init__(self, config: AQCRLSConfig, context: RunContext, model: Model) -> None:
        n, m, batch_size = model.n, model.m, context.batch_size
        self._design = design = compute_aqc_design(model)
        B_plus = np.linalg.pinv(design.B)
        self._y = LinearMap(np.hstack([-B_plus, B_plus @ design.A_s, np.eye(m)]))  # of (x(k+1), x, ηv)
        self._metric = QuadraticForm(design.B.T @ design.B / m)

        K = np.tile(0.0 - config.K0, (batch_size, 1, 1))
        self._active = self._candidate = _Estimate(
            K, np.tile(_PRIOR_VARIANCE * np.eye(n), (batch_size, 1, 1))
        )
        self._candidate_steps_left = np.zeros(batch_size, np.intp)
        self._outlier_threshold = config.reset**2

        plant = context.config.plant
        process = compute_largest_deviation(plant.noise) if config.noise is None else config.noise
        sensor = (
            compute_largest_deviation(plant.measurement_noise)
            if config.measurement_noise is None
            else config.measurement_noise
        )
        self._noise_estimator: ResidualNoiseEstimator | None = None
        if context.is_external("plant") and config.measurement_noise is None:
            self._noise_estimator = ResidualNoiseEstimator(n)
        else:
            self.resolved_config = msgspec.structs.replace(config, noise=process, measurement_noise=sensor)
        self._process_noise = process
        self._sensor_noise_gain = np.sum((design.B @ B_plus @ model.discretize_model().A) ** 2) / m
        self._set_measurement_noise(sensor)
        self._mean_log_error = np.full(batch_size, np.nan)  # a running mean, which reveals unstated noise
        self._smoothing_rate = 1 / (4 * n + 2)

    @property
    def gain(self) -> Array:
        """K of u = −Kx."""
        return 0.0 - self._active.K

    def act(self, step: StepContext) -> Array:
        """Return Kx."""
        return multiply_matrix_vector(self._active.K, step.x)

    def predict_state(self, x: Array, v: Array) -> Array:
        """Return the next state by the model that the gain implies."""
        return self._design.predict_state(self._active.K, x, v)

    def learn(self, transition: Transition) -> None:
        """Update the active estimate, or the candidate after an outlier."""
        x, active = transition.x, self._active
        y = self._y(transition.x_next, x, transition.ack.applied)
        squared_norm = compute_dot_product(x, x)
        error, expected_error = self._compute_errors(active, x, y)
        if self._noise_estimator and has_any(transition.mask & (squared_norm + error < np.inf)):
            self._estimate_measurement_noise(self._noise_estimator, x[0], y[0])
        usable = transition.mask & (squared_norm > self._min_squared_norm) & (squared_norm + error < np.inf)
        if not has_any(usable):
            return
        variance = self._estimate_noise_variance(usable, error, squared_norm)
        is_outlier = usable & (error > self._outlier_threshold * (expected_error + variance))
        self._active = active.add_sample(x, y, variance).select_runs(usable & ~is_outlier, active)

        has_candidate = usable & (self._candidate_steps_left > 0)
        if has_any(is_outlier | has_candidate):
            # A candidate with a far larger error than the active estimate has learned from a kick.
            is_plausible = self._compute_errors(self._candidate, x, y)[0] < _RESET_VARIANCE_FACTOR * (
                error + variance
            )
            candidate = self._candidate.select_runs(has_candidate & is_plausible, active)
            candidate = self._reset_on_outlier(candidate, x, y, variance).add_sample(x, y, variance)
            self._candidate = candidate.select_runs(is_outlier | has_candidate, self._candidate)
            self._active = candidate.select_runs(is_outlier & has_candidate, self._active)
            steps_left = self._candidate_steps_left - has_candidate
            self._candidate_steps_left = np.where(is_outlier, x.shape[1] + 1, steps_left)

    def _set_measurement_noise(self, deviation: float) -> None:
        self._stated_variance = self._process_noise**2 + deviation**2 * (1 + self._sensor_noise_gain)
        # A state that is mostly measurement noise would bias the estimate towards zero.
        self._min_squared_norm = max(len(self._design.B) * (3 * deviation) ** 2, _MIN_SQUARED_NORM)

    def _estimate_measurement_noise(self, estimator: ResidualNoiseEstimator, x: Array, y: Array) -> None:
        """Attribute all of a device's residual to its sensor, which is the assumption that cannot bias K."""
        estimator.add_sample(x, self._design.B @ y)
        if estimator.variance is not None:
            self._set_measurement_noise((estimator.variance / len(y)) ** 0.5)

    def _reset_on_outlier(self, estimate: _Estimate, x: Array, y: Array, variance: Array) -> _Estimate:
        error, expected_error = self._compute_errors(estimate, x, y)
        prior = np.maximum(_PRIOR_VARIANCE, _RESET_VARIANCE_FACTOR * error / compute_dot_product(x, x))
        reset = _Estimate(estimate.K, prior[:, None, None] * np.eye(x.shape[1]))
        return reset.select_runs(error > self._outlier_threshold * (expected_error + variance), estimate)

    def _compute_errors(self, estimate: _Estimate, x: Array, y: Array) -> tuple[Array, Array]:
        """Return the squared innovation, and the part of it that Σ accounts for."""
        error = self._metric(y - multiply_matrix_vector(estimate.K, x))
        return error, compute_dot_product(x, multiply_matrix_vector(estimate.covariance, x))

    def _estimate_noise_variance(self, usable: Mask, error: Array, squared_norm: Array) -> Array:
        """Return the variance of an innovation: as stated, or more if recent ones have been larger."""
        floor = _MIN_RELATIVE_VARIANCE * squared_norm
        level = np.where(np.isnan(self._mean_log_error), np.log(floor), self._mean_log_error)
        level = np.minimum(level, np.log(10 * squared_norm))  # more noise would keep the state larger
        smoothed = level + self._smoothing_rate * (np.log(error + floor) - level)
        self._mean_log_error = select(usable, smoothed, self._mean_log_error)
        return np.maximum(self._stated_variance, _MEAN_TO_GEOMETRIC_MEAN * np.exp(level)) + floor
