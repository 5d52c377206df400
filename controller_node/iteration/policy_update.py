"""Policy evaluation and improvement on recorded data. Equation numbers refer to Sami's thesis."""

import numpy as np

from controller_node.iteration.identification import ModelFit, factorize_regressors
from controller_node.iteration.windows import DataWindow, get_step_duration
from controller_node.synthesis.linear_solvers import solve_lyapunov_stack
from controller_node.synthesis.policy_iteration import improve_policy
from controller_node.synthesis.stability import compute_growth_rate
from node_core.batch_math import Array, IntArray
from node_core.model import Model

_MIN_DISCOUNT_MARGIN = 1e-6  # per step; gives a marginally stable closed loop a finite cost
_DISCOUNT_MARGIN_DIVISOR = 5  # a small first margin, a fifth of the growth rate, forces a large improvement


def compute_relative_distance(K: Array, reference: Array) -> Array:
    """Return ‖K − reference‖ / ‖reference‖ for each matrix in a stack, with infinity in place of NaN."""
    difference = K - reference
    numerator = np.vecdot(difference, difference).sum(axis=-1)
    denominator = np.vecdot(reference, reference).sum(axis=-1)
    distance = np.nan_to_num(np.sqrt(numerator / denominator), nan=np.inf, posinf=np.inf)
    return np.where(numerator == 0, 0.0, distance)


class PolicyUpdater:
    """The equations of policy iteration. `FB` is always a `ModelFit.FB`; `model.A` is never read."""

    def __init__(self, model: Model) -> None:
        self._n, self._Q, self._R = model.n, model.Q, model.R
        self._continuous, self._step_duration = model.continuous, get_step_duration(model)
        self._identity = np.eye(model.n)

    def update_off_policy(
        self, FB: Array, K: Array, iteration: IntArray | int = 0
    ) -> tuple[Array, Array, Array]:
        """Evaluate K on the fitted model by (3.3.7), and improve it by (3.3.8).

        A gain that is not stabilizing has no finite cost. It is evaluated with a discount slightly above
        its growth rate, so each improvement needs a smaller one. The margin decreases with `iteration`.

        Returns
        -------
        P : ndarray, shape (..., n, n)
        improved_K : ndarray, shape (..., m, n)
        growth_rate : ndarray, shape (...)
            Of the closed loop with K. It is negative if K is stabilizing.
        """
        A, B = self.get_system_matrices(FB)
        growth_rate = compute_growth_rate(A - B @ K, continuous=self._continuous)
        margin = growth_rate / (_DISCOUNT_MARGIN_DIVISOR + iteration * iteration)
        discount = growth_rate + margin + _MIN_DISCOUNT_MARGIN / self._step_duration
        discount = np.where(growth_rate < 0, 0.0, discount)[..., None, None]
        if self._continuous:
            A = A - discount * self._identity
        else:
            A, B = A / (1 + discount), B / (1 + discount)
        P = solve_lyapunov_stack(A - B @ K, self.compute_cost_weight(K), continuous=self._continuous)
        return P, improve_policy(A, B, self._R, P, continuous=self._continuous), growth_rate

    def update_on_policy(self, fit: ModelFit, window: DataWindow, K: Array) -> tuple[Array, Array]:
        """Evaluate K by (3.4.2) on each interval, solved by (4.4.2), and return P and the improved gain.

        The deviation of the applied input from −Kx, due to loss or the hold, is subtracted from each rate.
        """
        x, (i, j) = window.x, np.triu_indices(self._n)
        rate = fit.correct_rates(window) - (window.u + x @ K.mT) @ fit.B.mT
        midpoint = x if self._continuous else x + rate / 2
        multiplicity = np.where(i == j, 1, 2)
        regressors = -(midpoint[..., i] * rate[..., j] + midpoint[..., j] * rate[..., i]) * multiplicity
        running_cost = np.vecdot(x, x @ self.compute_cost_weight(K))
        U, W, _ = factorize_regressors(np.ascontiguousarray(regressors))
        P = np.empty((len(x), self._n, self._n))
        P[:, i, j] = P[:, j, i] = np.matvec(W, np.vecmat(running_cost, U))
        A, B = self.get_system_matrices(fit.FB)
        return P, improve_policy(A, B, self._R, P, continuous=self._continuous)

    def get_system_matrices(self, FB: Array) -> tuple[Array, Array]:
        """Return the fitted A and B."""
        F, B = FB[..., : self._n], FB[..., self._n :]
        if self._continuous:
            return F, B
        return F + self._identity, B

    def compute_cost_weight(self, K: Array) -> Array:
        """Return Q + KᵀRK, the weight of the running cost under u = −Kx."""
        return self._Q + K.mT @ self._R @ K

    def compute_closed_loop_growth(self, FB: Array, K: Array) -> Array:
        """Return the growth rate of the fitted closed loop, without hold or delay."""
        A, B = self.get_system_matrices(FB)
        return compute_growth_rate(A - B @ K, continuous=self._continuous)

    def compute_normalized_frequency(self, FB: Array) -> Array:
        """Return |λ| of the fastest mode of F in radians, or time constants, per step."""
        spectral_radius = compute_growth_rate(FB[..., : self._n], continuous=False) + 1
        return spectral_radius * self._step_duration
