"""The data set of `pi-online`: consistent windows, pooled in constant memory, and the fit to them."""

import numpy as np

from controller_node.iteration.identification import ModelFit, compute_rms, fit_model
from controller_node.iteration.windows import DataWindow, RunIndices
from node_core.batch_math import Array, BoolArray, IntArray, select
from node_core.model import Model

_MAX_RESIDUAL_RATIO = 3  # a larger change of the residuals means that the plant or the noise has changed
_POOL_STEP_BUDGET = 256  # on window count times interval steps; bounds the time spent on excitation
_MIN_POOL_CAPACITY = 4  # even the longest intervals get enough windows to halve the uncertainty
_MAX_POOL_CAPACITY = 64  # beyond it, each further window reduces the uncertainty by under 1%
_MIN_EXTRAPOLATION_WINDOWS = 8  # with fewer, the uncertainty is too variable to extrapolate
_EXTRAPOLATION_MARGIN = 2  # times the tolerance; allows for error in the extrapolated uncertainty


class PooledDataset:
    """The latest window of each run, followed by the R factor of the QR decomposition of earlier ones.

    Attributes
    ----------
    fit : ModelFit
        The latest result of `update_fit`.
    window_count : ndarray, shape (batch,)
        The number of pooled windows.
    """

    def __init__(self, model: Model, batch_size: int, interval_count: int) -> None:
        self._model, self._interval_count = model, interval_count
        column_count = 2 * model.n + model.m
        self._table = np.zeros((batch_size, interval_count + column_count, column_count))
        self.fit = ModelFit.create_initial(batch_size, model.B)
        self.window_count = np.zeros(batch_size, np.int64)

    def reset(self, runs: RunIndices) -> None:
        """Make the next window replace the pooled ones."""
        self.window_count[runs] = 0

    def add_window(self, runs: RunIndices, window: DataWindow) -> None:
        """Pool the window with the earlier ones if its residuals are similar, and replace them otherwise."""
        fit, window_count = self.fit[runs], self.window_count[runs]
        ratio = (compute_rms(fit.compute_residuals(window)) / fit.residual_std).max(axis=1)
        consistent = (window_count > 0) & (ratio > 1 / _MAX_RESIDUAL_RATIO) & (ratio < _MAX_RESIDUAL_RATIO)
        earlier_rows = np.asarray(np.linalg.qr(self._table[runs], mode="r"))
        self._table[runs, self._interval_count :] = select(consistent, earlier_rows, 0.0)
        self._table[runs, : self._interval_count] = window.table
        self.window_count[runs] = np.where(consistent, window_count + 1, 1)

    def get_latest_window(self, runs: RunIndices) -> DataWindow:
        """Return the window that was added last."""
        return DataWindow(self._table[runs, : self._interval_count], self._model.n)

    def update_fit(self, runs: RunIndices) -> ModelFit:
        """Fit the model to all pooled windows, and return the fit of these runs."""
        sample_count = self.window_count[runs] * (self._interval_count - 1.0)  # one may be an outlier
        fit = fit_model(DataWindow(self._table[runs], self._model.n), sample_count, self._model)
        self.fit[runs] = fit
        return fit

    def compute_noise_ratio(self, runs: RunIndices, interval_steps: IntArray) -> Array:
        """Return the squared ratio of the noise to the least excited direction of the state."""
        duration = self._model.period * interval_steps if self._model.continuous else np.ones(len(runs))
        state_noise = duration[:, None] * self.fit.residual_std[runs]
        ratios = state_noise[..., None] * self.fit.covariance_factor[runs, : self._model.n]
        return np.vecdot(ratios, ratios).sum(axis=1) * self.window_count[runs] * self._interval_count

    def is_tolerance_unreachable(
        self, runs: RunIndices, interval_steps: IntArray, gain_uncertainty: Array, tolerance: float
    ) -> BoolArray:
        """Return whether the pool is full, or a full pool would leave `gain_uncertainty` too large."""
        window_count = self.window_count[runs]
        capacity = np.clip(_POOL_STEP_BUDGET // interval_steps, _MIN_POOL_CAPACITY, _MAX_POOL_CAPACITY)
        final_variance = gain_uncertainty**2 * window_count / capacity
        too_uncertain = final_variance > _EXTRAPOLATION_MARGIN**2 * tolerance**2
        return (window_count >= capacity) | ((window_count >= _MIN_EXTRAPOLATION_WINDOWS) & too_uncertain)
