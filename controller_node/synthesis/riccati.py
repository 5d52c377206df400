"""Optimal gains from the algebraic Riccati equations. Each is verified to be stabilizing and accurate.

SciPy's solution is returned unchanged if one step of Newton's method confirms it. Otherwise Newton's method
refines it. If SciPy finds no stabilizing gain, Newton's method starts from that of a rescaled problem.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from controller_node.synthesis.lq_problem import (
    MAX_ROUNDING_ERROR,
    ROUNDING_SCALE_RATIO,
    LQProblem,
    compute_scaled_error,
    is_rounding_error,
)
from node_core.batch_math import Array
from node_core.errors import BadInput
from node_core.model import Model

DETECTABILITY_REQUIREMENT = "every mode on the stability boundary must be observable through cost.Q"
INPUT_RANK_REQUIREMENT = "inputs with zero weight in cost.R must be linearly independent"
_NO_SOLUTION = (
    "the Riccati equation has no stabilizing solution to working precision: "
    "the nominal (A, B) must be stabilizable"
)

_TOLERANCE = 1e-10  # on the scaled error of P; a solution within it is not refined
_MAX_NEWTON_ITERATIONS = 200  # convergence is quadratic, but at first an iteration may only halve the error
_MIN_MARGIN_RATIO = 0.75  # without a stabilizing solution, each iteration halves the stability margin


def solve_lq_problem(problem: LQProblem) -> tuple[Array, Array]:
    """Solve the algebraic Riccati equation of `problem`. In discrete time, R may be singular.

    Returns
    -------
    P : ndarray, shape (n, n)
        xᵀPx is the minimum cost from x.
    K : ndarray, shape (m, n)
        The optimal gain.

    Raises
    ------
    BadInput
        If there is no stabilizing solution, or it cannot be computed to five digits.
    """
    smallest_error = np.inf
    for P, K in _generate_initial_solutions(problem):
        with _suppress_solver_failure():
            P, K, error = _refine_solution(problem, P, K)
            if error <= MAX_ROUNDING_ERROR:
                return np.ascontiguousarray(P), np.ascontiguousarray(K)
            smallest_error = min(smallest_error, error)
    if smallest_error < np.inf:
        raise BadInput(
            f"the Riccati equation is too ill-conditioned: its solution has a relative error of "
            f"{smallest_error:.1g}, expected at most {MAX_ROUNDING_ERROR:g}; the nominal (A, B) is nearly "
            "unstabilizable, or a mode near the stability boundary is nearly unobservable through cost.Q"
        )
    if problem.continuous:
        raise BadInput(f"{_NO_SOLUTION}, and {DETECTABILITY_REQUIREMENT}")
    raise BadInput(f"{_NO_SOLUTION}, {DETECTABILITY_REQUIREMENT}, and {INPUT_RANK_REQUIREMENT}")


def solve_discrete_riccati(
    A: Array, B: Array, Q: Array, R: Array, N: Array | None = None
) -> tuple[Array, Array]:
    """Minimize Σ xᵀQx + 2xᵀNu + uᵀRu for x⁺ = Ax + Bu, and return P and K as `solve_lq_problem` does."""
    return solve_lq_problem(LQProblem(A, B, Q, R, np.zeros(B.shape) if N is None else N))


def solve_sampled_lqr(model: Model) -> tuple[Array, Array]:
    """Return the optimal P and K under zero-order hold at `model.period`, as `solve_lq_problem` does."""
    return solve_lq_problem(LQProblem.from_sampled_model(model))


def compute_sampled_lqr_matrices(model: Model) -> tuple[Array, Array, Array, Array, Array]:
    """Return A, B, Q, R and N of the discrete problem that is equivalent under zero-order hold."""
    problem = LQProblem.from_sampled_model(model)
    return problem.A, problem.B, problem.Q, problem.R, problem.N


def solve_riccati(model: Model) -> tuple[Array, Array]:
    """Return the optimal P and K in the model's time domain. A continuous model's period is ignored.

    Raises
    ------
    BadInput
        As `solve_lq_problem` does, or if R is singular in continuous time.
    """
    validate_input_weight(model, "the Riccati equation")
    return solve_lq_problem(LQProblem.from_model(model))


def validate_input_weight(model: Model, method_name: str) -> None:
    """Raise `BadInput` if R is singular in continuous time. The message starts with `method_name`."""
    if not model.continuous:
        return
    scales = np.sqrt(np.abs(np.diag(model.R)))
    scales = np.where(scales > 0, scales, 1.0)
    rank = np.linalg.matrix_rank(model.R / scales / scales[:, None], hermitian=True)
    if rank < model.m:
        raise BadInput(
            f"{method_name} in continuous time requires a positive definite cost.R; "
            f"got rank {rank}, expected {model.m}"
        )


def generate_stabilizing_gains(problem: LQProblem) -> Iterator[Array]:
    """Yield gains that stabilize the plant, each optimal for a balanced problem with simpler numerics."""
    n, m = problem.B.shape
    for state_scales, input_scales in _generate_scalings(problem):
        scaled = problem.scale_variables(state_scales, input_scales)
        unit_weights = replace(scaled, Q=np.eye(n), R=np.eye(m), N=np.zeros((n, m)))
        for candidate in (unit_weights, scaled):
            solution = _solve_by_schur_method(candidate)
            if solution:
                yield solution[1] * input_scales[:, None] / state_scales


def _generate_initial_solutions(problem: LQProblem) -> Iterator[tuple[Array, Array]]:
    """Yield stabilizing gains K, each with an approximation P of its value matrix."""
    solution = _solve_by_schur_method(problem)
    if solution:
        yield solution
    for K in generate_stabilizing_gains(problem):
        yield np.zeros(problem.A.shape), K


def _solve_by_schur_method(problem: LQProblem) -> tuple[Array, Array] | None:
    """Return SciPy's P and its gain, or None if it finds no stabilizing one."""
    from scipy.linalg import solve_continuous_are, solve_discrete_are

    solve_equation = solve_continuous_are if problem.continuous else solve_discrete_are
    with _suppress_solver_failure():
        P = solve_equation(problem.A, problem.B, problem.Q, problem.R, s=problem.N)
        K = problem.compute_greedy_gain(P)
        if problem.compute_stability_margin(K) > 0:
            return P, K
    return None


def _generate_scalings(problem: LQProblem) -> Iterator[tuple[Array, Array]]:
    """Yield scales of the states and the inputs that give the entries of A and B similar magnitudes."""
    n, m = problem.B.shape
    system = np.hstack([problem.A, problem.B])
    # Least squares on the logarithms of the couplings. Unlike norm balancing, it works for triangular A.
    magnitudes = np.abs(system)
    np.fill_diagonal(magnitudes, 0.0)
    rates = np.abs(np.linalg.eigvals(problem.A if problem.continuous else problem.A - np.eye(n)))
    coupled = np.vstack([magnitudes > 0, np.zeros((m, n + m), bool)]).astype(float)
    laplacian = np.diag(coupled.sum(axis=0) + coupled.sum(axis=1)) - coupled - coupled.T
    for rate in (1.0, rates.max() or 1.0):
        logarithms = np.log2(np.where(magnitudes > 0, magnitudes / rate, 1.0))
        imbalance = np.pad(logarithms.sum(axis=1), (0, m)) - logarithms.sum(axis=0)
        scales = np.exp2(np.round(np.linalg.lstsq(laplacian, imbalance)[0]))
        yield scales[:n], scales[n:]
    column_norms = np.linalg.norm(problem.B, axis=0)
    yield np.ones(n), 1 / np.where(column_norms > 0, column_norms, 1.0)


def _refine_solution(problem: LQProblem, P: Array, K: Array) -> tuple[Array, Array, float]:
    """Apply Newton's method from a stabilizing K, and return P, K and the scaled error of P.

    The error is infinite if the iterates lose stability, or converge to the stability boundary.
    """
    margin = problem.compute_stability_margin(K)
    smallest_error, previous_error, is_greedy = np.inf, np.inf, bool(P.any())
    for _ in range(_MAX_NEWTON_ITERATIONS):
        correction = problem.compute_value_correction(P, K)
        next_P = P + correction
        next_K = problem.compute_greedy_gain(next_P)
        next_margin = problem.compute_stability_margin(next_K)
        if next_margin <= 0:
            return P, K, np.inf
        error = compute_scaled_error(correction, next_P)
        rounding_error = compute_scaled_error(correction, next_P, ROUNDING_SCALE_RATIO)
        has_converged = error <= _TOLERANCE or is_rounding_error(correction, next_P, previous_error)
        if next_margin < _MIN_MARGIN_RATIO * margin:
            if has_converged:
                return P, K, np.inf
        elif has_converged and is_greedy:
            return P, K, rounding_error
        else:
            smallest_error = min(smallest_error, rounding_error)
        P, K, margin, previous_error, is_greedy = next_P, next_K, next_margin, error, True
    return P, K, smallest_error if smallest_error > MAX_ROUNDING_ERROR else np.inf


@contextmanager
def _suppress_solver_failure() -> Iterator[None]:
    """Exit the block if a solver fails, including a QZ failure, for which SciPy only warns."""
    from scipy.linalg import LinAlgWarning

    with (
        suppress(np.linalg.LinAlgError, LinAlgWarning, ValueError),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        warnings.filterwarnings("error", "The QZ iteration failed")
        yield
