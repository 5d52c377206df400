"""What is known of a Kalman filter whose observations are lost (Sinopoli et al. 2004).

Its gain depends on the arrivals, so its mean error covariance has no closed form. That lies between the
covariance without losses and that of the best constant gain, which solves the modified Riccati equation.
"""

from functools import cached_property

import numpy as np

from controller_node.synthesis.critical_loss import compute_critical_loss
from controller_node.synthesis.loss_aware import solve_loss_aware_lqr
from controller_node.synthesis.lq_problem import LQProblem
from controller_node.synthesis.riccati import solve_lq_problem
from controller_node.synthesis.stability import compute_spectral_radius
from lossyloop.analysis.errors import NotApplicableError
from lossyloop.analysis.jump_system import JumpSystem, OutcomeChain
from lossyloop.analysis.loss_chain import LossChain
from node_core.batch_math import Array
from node_core.errors import BadInput
from node_core.estimation.kalman_filter import KalmanFilter

_NOISE_TOLERANCE = 1e-6  # relative; the filter adds a smaller variance to a noiseless output


class KalmanBounds:
    """The steady state of a filter that knows the applied inputs.

    Methods raise `NotApplicableError` where a Riccati equation has no solution.
    """

    def __init__(self, kalman_filter: KalmanFilter) -> None:
        self.model, self._W, self._V = kalman_filter.model, kalman_filter.W, kalman_filter.V
        self._A, self._C = self.model.discretize_model().A, self.model.output_matrix
        self._covariances: dict[float, Array] = {}

    def compute_steady_gain(self, loss: float = 0.0) -> Array:
        """Return the best constant L of x̂ = x̂⁻ + L(y − Cx̂⁻), for independent losses."""
        P, C = self.compute_covariance_bound(loss), self._C
        return np.linalg.solve(C @ P @ C.T + self._V, C @ P).T

    def compute_covariance_bound(self, loss: float) -> Array:
        """Return the upper bound on the mean predicted covariance. It is exact without losses."""
        if loss not in self._covariances:
            self._covariances[loss] = self._solve_riccati(loss)
        return self._covariances[loss]

    def compute_error_growth(self, chain: LossChain) -> float:
        """Return a lower bound on the error's mean-square radius that is below 1 only for a bounded error."""
        growth = chain.burst_continuation_probability * compute_spectral_radius(self._A) ** 2
        if growth >= 1 or np.linalg.matrix_rank(self._C) == len(self._A):
            return growth
        if chain.rate < self._critical_loss and not (chain.is_bursty and self._compute_radius(chain) >= 1):
            return growth
        raise NotApplicableError(
            "at this sensor loss, theory leaves open whether the Kalman filter's error is bounded"
        )

    def assumes_noise(self, W: Array, V: Array) -> bool:
        """Return whether the filter is designed for exactly these noise covariances."""
        if W.shape != self._W.shape:
            return False
        output_scale = np.abs(self._C @ W @ self._C.T + V).max()
        return bool(
            np.abs(W - self._W).max() <= _NOISE_TOLERANCE * np.abs(W).max()
            and np.abs(V - self._V).max() <= _NOISE_TOLERANCE * output_scale
        )

    def compute_cost_bound(self, loss: float, noise_weight: Array, Q: Array) -> float:
        """Return an upper bound on the steady-state cost per step of a gain on the estimate.

        With P the mean corrected covariance, the estimate is driven by APAᵀ + W − P, and the error costs
        tr(QP). So the cost is affine in P, and is maximized here over the P between its two bounds.

        Parameters
        ----------
        loss : float
            The rate of independent sensor losses.
        noise_weight : ndarray, shape (n, n)
            The S for which the loop costs tr(SW) with an estimate without error.
        Q : ndarray, shape (n, n)
            The weight of the state in one step's cost.
        """
        lowest, highest = self._compute_corrected_covariance(0.0), self._compute_corrected_covariance(loss)
        error_weight = Q + self._A.T @ noise_weight @ self._A - noise_weight
        variances, axes = np.linalg.eigh(highest - lowest)
        root = axes * np.sqrt(np.maximum(variances, 0.0))
        increase = np.maximum(np.linalg.eigvalsh(root.T @ error_weight @ root), 0.0).sum()
        return float(np.vdot(noise_weight, self._W) + np.vdot(error_weight, lowest) + increase)

    @cached_property
    def _critical_loss(self) -> float:
        return compute_critical_loss(self._A.T, self._C.T)

    def _compute_corrected_covariance(self, loss: float) -> Array:
        P = self.compute_covariance_bound(loss)
        return P - (1 - loss) * self.compute_steady_gain(loss) @ self._C @ P

    def _compute_radius(self, chain: LossChain) -> float:
        """Return the mean-square radius of the error under the constant gain for the chain's mean rate."""
        A, outcomes = self._A, OutcomeChain.from_links([chain])
        corrected = A - A @ self.compute_steady_gain(chain.rate) @ self._C
        matrices = np.array([corrected if arrives else A for (arrives,) in outcomes.outcomes])
        return JumpSystem(outcomes, matrices, matrices[..., :0]).compute_mean_square_radius()

    def _solve_riccati(self, loss: float) -> Array:
        if loss and loss >= self._critical_loss:
            raise NotApplicableError(
                f"sensor loss {loss:.4g} is not below the estimation critical loss {self._critical_loss:.4g}"
            )
        scale = self._V.max()
        dual = LQProblem(self._A.T, self._C.T, self._W / scale, self._V / scale, np.zeros_like(self._C.T))
        try:
            if loss:
                return scale * solve_loss_aware_lqr(dual, loss)[0]
            return scale * solve_lq_problem(dual)[0]
        except BadInput:
            raise NotApplicableError(
                "the Kalman filter has no stable steady state at its noise levels"
            ) from None
