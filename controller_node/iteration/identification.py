"""Least-squares identification of the plant from a data window, with the uncertainty of the result."""

from dataclasses import dataclass, fields

import numpy as np

from controller_node.iteration.windows import DataWindow, RunIndices, get_step_duration
from node_core.batch_math import Array, BoolArray, select
from node_core.model import Model

MAX_CONDITION_NUMBER = 1e10  # above it, fewer than six digits of a fit are significant
NONLINEARITY_FRACTION = 1e-3  # relative residual that mild nonlinearity can cause without any noise
NOISELESS_FRACTION = 1e-6  # a smaller relative residual is quadrature or rounding error

_OUTLIER_FRACTION = 0.85  # of a state's squared residuals; noise rarely puts as much in one interval
_MIN_RESIDUAL_DOF = 1e-6  # avoids division by zero for an interval with leverage 1
_B_MISMATCH_RATIO = 20.0  # fitting B rarely reduces the residual variance this much by chance
_ROUNDING_FRACTION = 1e-13  # floor of the relative residual, so that exact data have nonzero uncertainty
_QUADRATURE_PASSES = 3  # the correction depends on F, so the two are refined by fixed-point iteration
_MAX_QUADRATURE_TRACE = 16  # of (hF)⁴; the truncated series is inaccurate above |hλ| = 2


@dataclass
class ModelFit:
    """The least-squares solution of (I + C)·rate = Fx + Bu for each run. Indexing selects runs.

    Attributes
    ----------
    FB : ndarray, shape (run_count, n, n + m)
        The block matrix [F B].
    quadrature_correction : ndarray, shape (run_count, n, n)
        C, which compensates for the error of the trapezoidal rule.
    covariance_factor : ndarray, shape (run_count, n + m, n + m)
        W, where WWᵀ is the inverse of the regressors' Gram matrix.
    residual_std : ndarray, shape (run_count, n)
        The standard deviation of each state's rate about the fit.
    signal_rms : ndarray, shape (run_count, n)
        The root mean square of each component of Fx.
    condition_number : ndarray, shape (run_count,)
        Of the regressors, after column scaling.
    """

    FB: Array
    quadrature_correction: Array
    covariance_factor: Array
    residual_std: Array
    signal_rms: Array
    condition_number: Array

    @staticmethod
    def create_initial(run_count: int, B: Array) -> "ModelFit":
        """Return a fit with the nominal B, and zero in all other entries."""
        n, m = B.shape
        return ModelFit(
            FB=np.tile(np.hstack([np.zeros((n, n)), B]), (run_count, 1, 1)),
            quadrature_correction=np.zeros((run_count, n, n)),
            covariance_factor=np.zeros((run_count, n + m, n + m)),
            residual_std=np.zeros((run_count, n)),
            signal_rms=np.zeros((run_count, n)),
            condition_number=np.zeros(run_count),
        )

    def __getitem__(self, runs: RunIndices) -> "ModelFit":
        """Return a copy of these runs' fits."""
        return ModelFit(*(getattr(self, name)[runs] for name in _FIELD_NAMES))

    def __setitem__(self, runs: RunIndices, other: "ModelFit") -> None:
        """Replace these runs' fits."""
        for name in _FIELD_NAMES:
            getattr(self, name)[runs] = getattr(other, name)

    @property
    def B(self) -> Array:
        """The input matrix: nominal, unless the data contradict it."""
        return self.FB[..., self.FB.shape[1] :]

    def has_residual_below(self, fraction: float) -> BoolArray:
        """Return whether the largest residual is below `fraction` of the largest signal."""
        return self.residual_std.max(axis=1) < fraction * self.signal_rms.max(axis=1)

    def correct_rates(self, window: DataWindow) -> Array:
        """Return the window's rates with the quadrature correction applied."""
        return window.rate + window.rate @ self.quadrature_correction.mT

    def compute_residuals(self, window: DataWindow) -> Array:
        """Return the prediction errors of the rates, of shape (run_count, interval_count, n)."""
        return self.correct_rates(window) - window.regressors @ self.FB.mT


_FIELD_NAMES = tuple(field.name for field in fields(ModelFit))


def fit_model(window: DataWindow, sample_count: Array, model: Model) -> ModelFit:
    """Fit F to the window, and also B in the runs whose data contradict `model.B`.

    `sample_count` is the number of intervals that each run's rows represent.
    """
    nominal = _solve_least_squares(window, sample_count, model, column_count=model.n)
    free = _solve_least_squares(window, sample_count, model, column_count=model.n + model.m)
    significant = nominal.residual_std > NONLINEARITY_FRACTION * compute_rms(window.rate)
    reduced = nominal.residual_std**2 > _B_MISMATCH_RATIO * free.residual_std**2
    mismatch = (significant & reduced).any(axis=1) & (free.condition_number < MAX_CONDITION_NUMBER)
    return ModelFit(*(select(mismatch, getattr(free, name), getattr(nominal, name)) for name in _FIELD_NAMES))


def find_outliers(window: DataWindow, B: Array) -> BoolArray:
    """Mark the interval of each run, if any, that dominates the residuals, as one with a kick does."""
    U = factorize_regressors(window.x)[0]
    drift = window.rate - window.u @ B.mT
    residuals = drift - U @ (U.mT @ drift)
    residual_dof = np.maximum(1 - np.vecdot(U, U), _MIN_RESIDUAL_DOF)[..., None]
    variance = compute_rms(residuals) ** 2 + (NONLINEARITY_FRACTION * compute_rms(window.rate)) ** 2
    sum_of_squares = window.x.shape[1] * variance[:, None]
    fraction = np.nan_to_num(residuals**2 / residual_dof / sum_of_squares).max(axis=2)
    return (fraction > _OUTLIER_FRACTION) & (fraction == fraction.max(axis=1, keepdims=True))


def compute_rms(values: Array) -> Array:
    """Return the root mean square over the intervals (axis 1), for each run and column."""
    columns = np.ascontiguousarray(values.mT)
    return np.sqrt(np.vecdot(columns, columns) / values.shape[1])


def factorize_regressors(regressors: Array) -> tuple[Array, Array, Array]:
    """Return U, W and the condition number, where WUᵀ is the pseudo-inverse.

    Columns are scaled to unit RMS first, so the condition number does not depend on their units.
    """
    scale = compute_rms(regressors)
    scale = np.where((scale > 0) & (scale < np.inf), scale, 1.0)
    scaled = np.nan_to_num(regressors / scale[:, None], posinf=0.0, neginf=0.0)
    U, singular_values, Vt = np.linalg.svd(scaled, full_matrices=False)
    largest = np.maximum(singular_values[:, :1], 1.0)
    # The floor keeps W finite, and still lets the condition number exceed its limit.
    floored = np.maximum(singular_values, largest / (10 * MAX_CONDITION_NUMBER))
    return U, Vt.mT / floored[:, None] / scale[..., None], largest[:, 0] / floored[:, -1]


def _solve_least_squares(
    window: DataWindow, sample_count: Array, model: Model, column_count: int
) -> ModelFit:
    """Fit the first `column_count` columns of [F B]."""
    n, h = model.n, get_step_duration(model)
    fit = ModelFit.create_initial(len(window.table), model.B)
    U, W, fit.condition_number = factorize_regressors(window.table[..., :column_count])
    fit.covariance_factor[:, :column_count, :column_count] = W
    pseudo_inverse = U @ W.mT
    fit.FB[..., :column_count] += fit.compute_residuals(window).mT @ pseudo_inverse
    if model.continuous:
        for _ in range(_QUADRATURE_PASSES):
            fit.quadrature_correction = _compute_quadrature_correction(fit.FB[..., :n], h)
            fit.FB[..., :column_count] += fit.compute_residuals(window).mT @ pseudo_inverse
    row_count = window.table.shape[1]
    residual_rms = compute_rms(fit.compute_residuals(window))
    residual_std = residual_rms * np.sqrt(row_count / (sample_count - column_count))[:, None]
    rounding_error = _ROUNDING_FRACTION * (compute_rms(window.rate) + compute_rms(window.x) / h)
    fit.residual_std = np.maximum(residual_std, rounding_error)
    fit.signal_rms = compute_rms(window.x @ fit.FB[..., :n].mT) * np.sqrt(row_count / sample_count)[:, None]
    return fit


def _compute_quadrature_correction(F: Array, h: float) -> Array:
    """Return the Euler–Maclaurin series for a zero-order hold, or zero where the period h is too long."""
    square = h * h * (F @ F)
    is_accurate = np.abs(np.vecdot(square, square.mT).sum(axis=1)) < _MAX_QUADRATURE_TRACE
    return select(is_accurate, square / 12 - square @ square / 720, 0.0)
