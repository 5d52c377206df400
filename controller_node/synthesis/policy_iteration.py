"""Model-based policy iteration: Kleinman's algorithm, or Hewer's in discrete time.

Equation numbers refer to Sami's thesis.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from controller_node.synthesis.linear_solvers import solve_linear_systems, solve_lyapunov
from controller_node.synthesis.lq_problem import LQProblem, compute_scaled_error, is_rounding_error
from controller_node.synthesis.riccati import (
    DETECTABILITY_REQUIREMENT,
    INPUT_RANK_REQUIREMENT,
    validate_input_weight,
)
from controller_node.synthesis.stability import describe_dominant_pole
from node_core.batch_math import Array
from node_core.errors import BadInput
from node_core.model import Model

DEFAULT_MAX_ITERATIONS = 200  # convergence is quadratic, but at first an iteration may only halve the error
_TOLERANCE = 1e-10  # on the relative change of P
_ROUNDING_THRESHOLD = 1e-7  # a smaller relative change of P that no longer decreases is rounding error
_SCALED_TOLERANCE = 1e-6  # on the change of each entry of P, so that large entries do not hide small ones
_EVALUATION_TOLERANCE = 1e-9  # on the scaled error of a value matrix; a result within it is not refined
_MAX_REFINEMENTS = 4  # each gains the digits that one solution has


@dataclass(frozen=True)
class PolicyIterationResult:
    """All iterates of policy iteration. Index 0 is the initial gain.

    Attributes
    ----------
    P : ndarray, shape (iteration_count + 1, n, n)
        xᵀP[i]x is the cost of K[i] from x.
    K : ndarray, shape (iteration_count + 1, m, n)
    converged : bool
    """

    P: Array
    K: Array
    converged: bool


def improve_policy(A: Array, B: Array, R: Array, P: Array, *, continuous: bool) -> Array:
    """Return the greedy gain (3.3.8) for one P or a stack. In continuous time, A is not used."""
    BP = B.mT @ P
    if continuous:
        return solve_linear_systems(R, BP)
    return solve_linear_systems(R + BP @ B, BP @ A)


def run_policy_iteration(
    model: Model, K0: Array, max_iterations: int = DEFAULT_MAX_ITERATIONS
) -> PolicyIterationResult:
    """Alternate policy evaluation (3.3.7) and improvement (3.3.8) from K0 until P converges.

    Raises
    ------
    BadInput
        If K0 or a later iterate is not stabilizing, or R is singular in continuous time.
    """
    validate_input_weight(model, "policy iteration")
    A, B, R, continuous = model.A, model.B, model.R, model.continuous
    problem = LQProblem.from_model(model)
    P = _evaluate_policy(problem, K0)
    if P is None:
        growth_rate = -problem.compute_stability_margin(K0)
        raise BadInput(
            "policy iteration cannot start: controller.K0 does not stabilize the plant; A - B K0 has "
            f"{describe_dominant_pole(growth_rate, continuous=continuous)}; "
            "change controller.K0, or set controller.poles instead"
        )
    P_history, K_history = [P], [K0]
    previous_change = previous_scaled_change = np.inf
    converged = False
    while not converged and len(K_history) <= max_iterations:
        K = improve_policy(A, B, R, P_history[-1], continuous=continuous)
        P = _evaluate_policy(problem, K)
        if P is None:
            raise BadInput(
                f"policy iteration has no stabilizing gain at iteration {len(K_history)}: "
                f"{DETECTABILITY_REQUIREMENT}, and {INPUT_RANK_REQUIREMENT}"
            )
        difference = P - P_history[-1]
        change = float(np.linalg.norm(difference) / (np.linalg.norm(P) or 1.0))
        scaled_change = compute_scaled_error(difference, P)
        converged = change <= _TOLERANCE or previous_change <= change < _ROUNDING_THRESHOLD
        converged &= scaled_change <= _SCALED_TOLERANCE or is_rounding_error(
            difference, P, previous_scaled_change
        )
        P_history.append(P)
        K_history.append(K)
        previous_change, previous_scaled_change = change, scaled_change
    return PolicyIterationResult(np.array(P_history), np.array(K_history), converged)


def _evaluate_policy(problem: LQProblem, K: Array) -> Array | None:
    """Return the value matrix of K, or None if K is not stabilizing to working precision."""
    if problem.compute_stability_margin(K) <= 0:
        return None
    P: Array = np.zeros(problem.A.shape)
    with suppress(np.linalg.LinAlgError, ValueError):
        weight = problem.Q + K.T @ problem.R @ K
        P = solve_lyapunov(problem.A - problem.B @ K, weight, continuous=problem.continuous)
    for _ in range(_MAX_REFINEMENTS):
        correction = problem.compute_value_correction(P, K)
        error = compute_scaled_error(correction, P + correction)
        if error <= _EVALUATION_TOLERANCE:
            break
        if error > 1:  # P has no correct digit, and correcting it would cancel
            P, correction = np.zeros_like(P), problem.compute_value_correction(np.zeros_like(P), K)
        P = P + correction
    return P if np.isfinite(P).all() else None
