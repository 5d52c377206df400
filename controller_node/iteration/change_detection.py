"""Detection of a changed plant from the residuals of the last fit, after learning has ended."""

import numpy as np

from controller_node.iteration.identification import NOISELESS_FRACTION, ModelFit, compute_rms
from controller_node.iteration.windows import DataWindow, RunIndices, get_step_duration
from node_core.batch_math import BoolArray, select
from node_core.model import Model

_MAX_NOISE_RATIO = 3  # noise is stationary, so residuals further above the episode's minimum are model error
_ALARM_STANDARD_ERRORS = 5  # makes false alarms rare over millions of intervals
_MIN_RELATIVE_CHANGE = 0.01  # a smaller change of the plant does not justify relearning
_ROUNDING_FRACTION = 1e-10  # of the state norm per step; covers the rounding error of a rate
_UNDERFLOW_THRESHOLD = 1e-140  # the squares of smaller residuals approach underflow
_NOISE_DECAY_RATIO = 100  # residuals this far below the noise estimate show that it was not noise
_CHANGE_DIVISOR = 3  # anomalies in over a third of the intervals cannot come from isolated kicks


class ChangeDetector:
    """Compares each new window with the fit at which learning ended."""

    def __init__(self, model: Model, batch_size: int) -> None:
        self._step_duration = get_step_duration(model)
        self._noise_std = np.zeros((batch_size, model.n))  # of an interval's rate
        self._min_residual_std = np.zeros((batch_size, model.n))  # over the episode

    def update_noise_estimate(self, runs: RunIndices, fit: ModelFit, is_first_window: BoolArray) -> None:
        """Estimate the noise from a fit made during learning."""
        residual_std = select(fit.has_residual_below(NOISELESS_FRACTION), 0.0, fit.residual_std)
        minimum = select(
            is_first_window, residual_std, np.minimum(self._min_residual_std[runs], residual_std)
        )
        self._min_residual_std[runs] = minimum
        self._noise_std[runs] = np.minimum(residual_std, _MAX_NOISE_RATIO * minimum)

    def detect_changes(
        self, runs: RunIndices, fit: ModelFit, window: DataWindow
    ) -> tuple[BoolArray, BoolArray]:
        """Find the intervals whose residuals exceed the noise and the uncertainty of the fit.

        Returns
        -------
        disturbed : ndarray of bool, shape (run_count,)
            Whether any interval is anomalous, as after a kick.
        changed : ndarray of bool, shape (run_count,)
            Whether three consecutive intervals, or over a third of all, are anomalous, as after a switch.
        """
        residuals, noise_std = fit.compute_residuals(window), self._noise_std[runs]
        whitened = window.regressors @ fit.covariance_factor
        prediction_std = fit.residual_std[:, None] * np.sqrt(np.vecdot(whitened, whitened))[..., None]
        threshold = _ALARM_STANDARD_ERRORS * (noise_std[:, None] + prediction_std)
        threshold += _MIN_RELATIVE_CHANGE * np.abs(window.regressors) @ np.abs(fit.FB).mT
        rounding_error = _ROUNDING_FRACTION / self._step_duration * window.max_state_norm
        threshold += (rounding_error + _UNDERFLOW_THRESHOLD)[:, None, None]
        anomalous = np.any(np.abs(residuals) > threshold, axis=2)

        # Residuals that decay with the state are model error, and must not mask a later change.
        noise_limit = _NOISE_DECAY_RATIO * compute_rms(residuals)
        self._noise_std[runs] = np.minimum(noise_std, np.where(noise_limit > 0, noise_limit, np.inf))

        anomaly_count = anomalous.sum(axis=1)
        consecutive = (anomalous[:, 2:] & anomalous[:, 1:-1] & anomalous[:, :-2]).any(axis=1)
        return anomaly_count > 0, consecutive | (_CHANGE_DIVISOR * anomaly_count > anomalous.shape[1])
