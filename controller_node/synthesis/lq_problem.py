"""The linear-quadratic problem, and the operations on it whose accuracy does not depend on units."""

from dataclasses import dataclass, replace

import numpy as np

from controller_node.synthesis.linear_solvers import solve_lyapunov_by_doubling
from controller_node.synthesis.stability import compute_growth_rate
from node_core.batch_math import Array
from node_core.model import Model

MAX_ROUNDING_ERROR = 1e-5  # the largest scaled error that is accepted when an iteration stops improving
ROUNDING_SCALE_RATIO = 1e-4  # in that test, a √Pᵢᵢ this far below the largest may be the error of a zero
_MIN_SCALE_RATIO = 1e-12  # to the largest scale; gives a state that has no cost a positive scale


@dataclass(frozen=True)
class LQProblem:
    """Minimize the sum or the integral of xᵀQx + 2xᵀNu + uᵀRu, for x⁺ = Ax + Bu or ẋ = Ax + Bu."""

    A: Array
    B: Array
    Q: Array
    R: Array
    N: Array
    continuous: bool = False

    @staticmethod
    def from_model(model: Model) -> "LQProblem":
        """Return the problem in the model's time domain."""
        return LQProblem(model.A, model.B, model.Q, model.R, np.zeros_like(model.B), model.continuous)

    @staticmethod
    def from_sampled_model(model: Model) -> "LQProblem":
        """Return the discrete problem that is equivalent to the model's under zero-order hold."""
        n = model.n
        F, W = model.compute_zoh_matrices()
        return LQProblem(F[:, :n], F[:, n:], W[:n, :n], W[n:, n:], W[:n, n:])

    def compute_greedy_gain(self, P: Array) -> Array:
        """Return the gain that is optimal for the cost-to-go xᵀPx."""
        BP = self.B.T @ P
        if self.continuous:
            return np.linalg.solve(self.R, BP + self.N.T)
        return np.linalg.solve(self.R + BP @ self.B, BP @ self.A + self.N.T)

    def compute_stability_margin(self, K: Array) -> float:
        """Return the distance of the dominant closed-loop pole from the boundary; negative if unstable."""
        return -float(compute_growth_rate(self.A - self.B @ K, continuous=self.continuous))

    def compute_value_correction(self, P: Array, K: Array) -> Array:
        """Return the value matrix of the stabilizing gain K, minus its approximation P.

        The residual of P is the right-hand side, so the solver's rounding error is relative to the
        correction. The result is NaN if the closed loop is not stable to working precision.
        """
        cross_term, closed_loop = self.N @ K, self.A - self.B @ K
        residual = self.Q - cross_term - cross_term.T + K.T @ self.R @ K
        if self.continuous:
            residual = residual + closed_loop.T @ P + P @ closed_loop
        else:  # expanding AᵀPA − P in A − I avoids cancellation at a short period
            increment = self.A - np.eye(len(P)) - self.B @ K
            residual = residual + increment.T @ P + P @ increment + increment.T @ P @ increment
        return solve_lyapunov_by_doubling(closed_loop, residual, continuous=self.continuous)

    def scale_variables(self, state_scales: Array, input_scales: Array) -> "LQProblem":
        """Return the problem in the variables x/`state_scales` and u/`input_scales`."""
        state_column, input_column = state_scales[:, None], input_scales[:, None]
        return replace(
            self,
            A=self.A * state_scales / state_column,
            B=self.B * input_scales / state_column,
            Q=self.Q * state_scales * state_column,
            R=self.R * input_scales * input_column,
            N=self.N * input_scales * state_column,
        )


def compute_scaled_error(error: Array, P: Array, min_scale_ratio: float = _MIN_SCALE_RATIO) -> float:
    """Return the largest |errorᵢⱼ| / √(PᵢᵢPⱼⱼ), which does not depend on the units of the variables.

    Each √Pᵢᵢ is raised to at least `min_scale_ratio` times the largest. NaN is returned as infinity.
    """
    if not error.any():
        return 0.0
    scales = np.sqrt(np.abs(np.diag(P)))
    scales = np.maximum(scales, min_scale_ratio * scales.max())
    with np.errstate(all="ignore"):
        largest = float((np.abs(error) / scales / scales[:, None]).max())
    return largest if np.isfinite(largest) else np.inf


def is_rounding_error(change: Array, P: Array, previous_error: float) -> bool:
    """Return whether an iteration's `change` of P is small, and no smaller than the previous scaled one."""
    has_stalled = compute_scaled_error(change, P) >= previous_error
    return has_stalled and compute_scaled_error(change, P, ROUNDING_SCALE_RATIO) <= MAX_ROUNDING_ERROR
