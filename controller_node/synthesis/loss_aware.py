"""Control of x⁺ = Ax + ηBu when each command is lost (η = 0) independently with probability p.

The results follow from the modified Riccati equation

    P = AᵀPA + Q − (1 − p)(AᵀPB + N)(R + BᵀPB)⁻¹(BᵀPA + Nᵀ),

which is the standard one with the input weight (R + p·BᵀPB)/(1 − p). The iterations here run on that
m×m weight, so a short period does not slow their convergence as it does that of an iteration on P.
"""

from dataclasses import replace

import numpy as np

from controller_node.synthesis.lq_problem import LQProblem, compute_scaled_error
from controller_node.synthesis.riccati import solve_lq_problem
from node_core.batch_math import Array
from node_core.errors import BadInput

_MAX_NEWTON_ITERATIONS = 60  # twice the count after which the tolerance is relaxed
_STRICT_NEWTON_ITERATIONS = 30  # slower convergence indicates that rounding error dominates
_STRICT_TOLERANCE = 1e-12  # on the scaled residual of BᵀPB; near machine precision
_RELAXED_TOLERANCE = 1e-7  # attainable near the critical loss, where the equation is ill-conditioned
_EXPANSION_FACTOR = 4  # increases BᵀPB geometrically until Newton's method applies
_SEMIDEFINITE_TOLERANCE = 1e-9  # dependent inputs make BᵀPB singular, and rounding makes it indefinite
_MIN_WEIGHT_FRACTION = 1e-6  # of R; a smaller diagonal entry of BᵀPB may be the rounding error of a zero


def solve_loss_aware_lqr(problem: LQProblem, loss: float) -> tuple[Array, Array]:
    """Return the P and K that minimize the expected cost if the input is zero on loss.

    Parameters
    ----------
    problem : LQProblem
        In discrete time.
    loss : float
        The loss probability of a command. It must be below the critical loss.

    Raises
    ------
    BadInput
        If the modified Riccati equation has no solution, or the iteration does not converge.
    """
    A, B, R = problem.A, problem.B, problem.R
    S = np.zeros_like(R)  # the iterate for BᵀPB
    for iteration in range(_MAX_NEWTON_ITERATIONS):
        try:
            P, K = solve_lq_problem(replace(problem, R=(R + loss * S) / (1 - loss)))
        except BadInput:
            if iteration == 0:  # the cause is the plant or the cost, and not the loss
                raise
            break
        BPB = B.T @ P @ B
        weights = np.maximum(np.diag(BPB), _MIN_WEIGHT_FRACTION * np.diag(R))
        tolerance = _STRICT_TOLERANCE if iteration < _STRICT_NEWTON_ITERATIONS else _RELAXED_TOLERANCE
        if not loss or compute_scaled_error(BPB - S, np.diag(weights)) <= tolerance:
            return P, K / (1 - loss)
        # Powers of two give the inputs equal weights without rounding error.
        scales = np.exp2(np.round(np.log2(np.where(weights > 0, weights, 1.0)) / 2))
        entry_scales = np.outer(scales, scales)
        scaled_K = K * np.sqrt(loss / (1 - loss)) * scales[:, None]
        step = _compute_newton_step(A - B @ K, B / scales, scaled_K, (BPB - S) / entry_scales)
        newton_iterate = S / entry_scales + step
        # It is positive semidefinite only once S is large enough for a mean-square stable gain.
        S = newton_iterate * entry_scales if _is_semidefinite(newton_iterate) else _EXPANSION_FACTOR * BPB
        S = (S + S.T) / 2
    raise BadInput(
        f"the modified Riccati equation is too ill-conditioned at loss={loss:g}, which is near the critical "
        "loss; set a lower controller.design_loss"
    )


def solve_held_input_lqr(problem: LQProblem, loss: float) -> tuple[Array, Array]:
    """Return the P and K that minimize the expected cost if the actuator holds its input h on loss.

    With the state (x, h) and the input u − h, a loss makes that input zero, so `solve_loss_aware_lqr`
    applies. Its gain on h is the identity: a delivered command replaces h, so the optimal u = −Kx does
    not depend on it, and needs no acknowledgement.

    Returns
    -------
    P : ndarray, shape (n + m, n + m)
        The value matrix of (x, h).
    K : ndarray, shape (m, n)
    """
    A, B, Q, R, N = problem.A, problem.B, problem.Q, problem.R, problem.N
    n, m = B.shape
    transition, weight = np.block([[A, B], [np.zeros((m, n)), np.eye(m)]]), np.block([[Q, N], [N.T, R]])
    P, K = solve_loss_aware_lqr(LQProblem(transition, transition[:, n:], weight, R, weight[:, n:]), loss)
    return P, K[:, :n]


def _is_semidefinite(matrix: Array) -> bool:
    if not np.isfinite(matrix).all():
        return False
    eigenvalues = np.linalg.eigvalsh(matrix)
    return bool(eigenvalues[0] > -_SEMIDEFINITE_TOLERANCE * eigenvalues[-1])


def _compute_newton_step(closed_loop: Array, B: Array, K: Array, residual: Array) -> Array:
    """Solve D − BᵀXB = residual for D, where X = closed_loopᵀ·X·closed_loop + KᵀDK is the change of P."""
    from scipy.linalg import matrix_balance, solve_discrete_lyapunov
    from scipy.sparse.linalg import LinearOperator, gmres

    closed_loop, (state_scales, _) = matrix_balance(closed_loop, permute=False, separate=True)
    B, K = B / state_scales[:, None], K * state_scales

    def apply_jacobian(D: Array) -> Array:
        X = solve_discrete_lyapunov(closed_loop.T, K.T @ D.reshape(residual.shape) @ K, method="bilinear")
        return D - (B.T @ X @ B).ravel()

    jacobian = LinearOperator((residual.size, residual.size), apply_jacobian, dtype=float)
    return gmres(jacobian, residual.ravel(), rtol=1e-10, restart=40, maxiter=1)[0].reshape(residual.shape)
