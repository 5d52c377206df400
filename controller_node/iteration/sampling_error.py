"""The error of a learned continuous-time gain that is due to the sampling period, and not to noise.

The fit relates samples by a quadrature rule. On a plant that is fast for the period, it can match every
sample while its F and B differ from the plant's, so its residuals do not show that error.
"""

import numpy as np

from controller_node.iteration.identification import ModelFit
from controller_node.iteration.policy_update import PolicyUpdater, compute_relative_distance
from controller_node.synthesis.linear_solvers import solve_linear_systems
from node_core.batch_math import Array, BoolArray
from node_core.model import Model

_NEGLIGIBLE_FREQUENCY = 0.1  # radians per step; below it, the quadrature error is under 1e-10
_MAX_FREQUENCY = 2.0  # radians per step; the samples of a faster mode hardly depend on its rate
_QUADRATURE_NODE_COUNT = 16  # gives the inverse hyperbolic tangent to 1e-7 up to that frequency
_ALIAS_TOLERANCE = 0.1  # cycles per step, by which a mode's implied frequency may differ from an alias


class SamplingErrorEstimator:
    """Repeats a policy update on the model whose zero-order hold gives exactly the fit's samples."""

    def __init__(self, model: Model, updater: PolicyUpdater) -> None:
        self._model, self._updater = model, updater

    def estimate_gain_error(self, fit: ModelFit, K: Array) -> Array:
        """Return the relative change of each run's improvement of K, if the quadrature were exact.

        It is infinite if a mode is too fast to be identified, and zero for a discrete plant.
        """
        errors = np.zeros(len(K))
        if not self._model.continuous:
            return errors
        is_fast = self._updater.compute_normalized_frequency(fit.FB) > _NEGLIGIBLE_FREQUENCY
        is_b_learned = np.any(fit.B != self._model.B, axis=(1, 2))
        runs = np.flatnonzero(is_fast | is_b_learned)
        if len(runs):
            errors[runs] = self._compare_with_exact_model(fit[runs], K[runs])
        return errors

    def _compare_with_exact_model(self, fit: ModelFit, K: Array) -> Array:
        exact_FB = self._invert_sampling(fit)
        fitted_K = self._updater.update_off_policy(fit.FB, K)[1]
        _, exact_K, growth_rate = self._updater.update_off_policy(exact_FB, K)
        is_identifiable = self._updater.compute_normalized_frequency(exact_FB) <= _MAX_FREQUENCY
        is_valid = is_identifiable & (growth_rate < 0) & ~self._detect_aliasing(exact_FB)
        return np.where(is_valid, compute_relative_distance(fitted_K, exact_K), np.inf)

    def _invert_sampling(self, fit: ModelFit) -> Array:
        """Return the exact [F B], from that of the trapezoidal rule, whose hF/2 is X = tanh(hA/2)."""
        n = self._model.n
        identity = np.eye(n)
        trapezoidal_FB = solve_linear_systems(identity + fit.quadrature_correction, fit.FB)
        X = self._model.period / 2 * trapezoidal_FB[..., :n]
        # artanh(X)/X = ½∫(I + sX)⁻¹ds over [−1, 1]. Unlike an eigendecomposition, it suits a defective X.
        nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODE_COUNT)
        exact_FB = np.zeros_like(trapezoidal_FB)
        for node, weight in zip(nodes, weights, strict=True):
            exact_FB += weight / 2 * solve_linear_systems(identity + node * X, trapezoidal_FB)
        return exact_FB

    def _detect_aliasing(self, FB: Array) -> BoolArray:
        """Return whether the nominal B would be right if a fitted mode were faster by whole cycles a step.

        A mode λ and its alias have the same samples if their rows of B, divided by λ, are equal.
        """
        n = self._model.n
        eigenvalues, eigenvectors = np.linalg.eig(np.nan_to_num(FB[..., :n], posinf=0.0, neginf=0.0))
        eigenvectors = eigenvectors.astype(complex)  # the type must not depend on the other runs
        fitted_rows = solve_linear_systems(eigenvectors, FB[..., n:])
        nominal_rows = solve_linear_systems(eigenvectors, self._model.B)
        ratios = np.vecdot(fitted_rows, nominal_rows) / np.vecdot(fitted_rows, fitted_rows)
        cycles = eigenvalues * (ratios - 1) * self._model.period / (2j * np.pi)
        whole_cycles = np.round(cycles.real)
        return np.any((whole_cycles != 0) & (np.abs(cycles - whole_cycles) < _ALIAS_TOLERANCE), axis=1)
