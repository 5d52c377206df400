"""Propagation of a fit's uncertainty to the improved gain, by sampling models near the fit."""

import numpy as np

from controller_node.iteration.identification import ModelFit
from controller_node.iteration.policy_update import PolicyUpdater, compute_relative_distance
from node_core.batch_math import Array, IntArray
from node_core.model import Model
from node_core.random_streams import RandomStream

SAMPLE_COUNT = 8  # each costs one policy update; eight estimate a standard error to about a quarter
STANDARD_ERRORS = 3  # the confidence level of `controller.tolerance`
_STREAM_NAME = "doubts"  # determines the sample directions, so stored runs replay only with this name


class GainUncertaintyEstimator:
    """Repeats a policy update on models that lie one standard error from the fit."""

    def __init__(self, model: Model, updater: PolicyUpdater) -> None:
        self._updater = updater
        # The directions are constant, have unit variance, and are as nearly orthogonal as possible.
        parameter_count = model.n * (model.n + model.m)
        draws = RandomStream(0, range(SAMPLE_COUNT), _STREAM_NAME, parameter_count, normal=True).draw_vector(
            0
        )
        U, _, Vt = np.linalg.svd(draws, full_matrices=False)
        directions = U @ Vt * np.sqrt(max(parameter_count, SAMPLE_COUNT))
        self._directions = directions.reshape(SAMPLE_COUNT, model.n, -1)

    def sum_squared_deviations(
        self, fit: ModelFit, residual_std: Array, K: Array, improved_K: Array, sample_indices: IntArray
    ) -> Array:
        """Sum the squared relative deviations of the samples' improved gains from `improved_K`.

        Parameters
        ----------
        fit : ModelFit
        residual_std : ndarray, shape (run_count, n)
            Used in place of `fit.residual_std`.
        K, improved_K : ndarray, shape (run_count, m, n)
            The evaluated gain, and its improvement on the fit.
        sample_indices : ndarray, shape (run_count, sample_count)
            The samples to evaluate, each below `SAMPLE_COUNT`.

        Returns
        -------
        ndarray, shape (run_count,)
            With deviations scaled by `STANDARD_ERRORS`. Infinite if K does not stabilize every sample.
        """
        directions = residual_std[:, None, :, None] * self._directions[sample_indices]
        sampled_FB = fit.FB[:, None] + directions @ fit.covariance_factor.mT[:, None]
        _, sampled_K, growth_rate = self._updater.update_off_policy(sampled_FB, K[:, None])
        deviations = STANDARD_ERRORS * compute_relative_distance(sampled_K, improved_K[:, None])
        return np.where(growth_rate < 0, deviations**2, np.inf).sum(axis=1)
