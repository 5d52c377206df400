"""Linear matrix equations, solved for stacks of matrices."""

import warnings

import numpy as np

from node_core.batch_math import Array

# Up to this state count, one Kronecker-product system for a whole stack is faster than a SciPy call for
# each matrix.
MAX_KRONECKER_STATES = 6

_MAX_DOUBLINGS = 50  # a mode that needs more than 2⁵⁰ steps to decay is marginal to working precision
_NEGLIGIBLE_POWER = 1e-30  # an entry of Aᵏ that adds nothing to the sum, even between badly scaled states


def solve_linear_systems(A: Array, B: Array) -> Array:
    """Return A⁻¹B for stacks of matrices. A singular A gives NaN and does not affect the other results."""
    try:
        return np.linalg.solve(A, B)
    except np.linalg.LinAlgError:
        singular = (np.linalg.slogdet(A).sign == 0)[..., None, None]
        return np.where(singular, np.nan, np.linalg.solve(np.where(singular, np.eye(A.shape[-1]), A), B))


def solve_lyapunov(A: Array, Q: Array, *, continuous: bool) -> Array:
    """Return the symmetric P with AᵀP + PA = −Q, or with AᵀPA − P = −Q in discrete time."""
    from scipy.linalg import solve_continuous_lyapunov, solve_discrete_lyapunov

    # SciPy warns about ill-conditioning. In policy iteration, the next iterate corrects that error.
    with warnings.catch_warnings(action="ignore"):
        P = solve_continuous_lyapunov(A.T, -Q) if continuous else solve_discrete_lyapunov(A.T, Q)
    return (P + P.T) / 2


def solve_lyapunov_by_doubling(A: Array, Q: Array, *, continuous: bool) -> Array:
    """Solve the equation of `solve_lyapunov` by Smith's iteration, or return NaN if A is not stable.

    It sums (Aᵏ)ᵀQAᵏ by repeated squaring. Unlike those of a Schur decomposition, the relative rounding
    errors of matrix products do not depend on the units of the states.
    """
    with np.errstate(all="ignore"):
        if continuous:  # the Cayley transform, centred between the slowest and the fastest pole
            rates, identity = np.abs(np.linalg.eigvals(A)), np.eye(len(A))
            shift = np.sqrt(rates.min()) * np.sqrt(rates.max())
            inverse = solve_linear_systems(shift * identity - A, identity)
            A, Q = 2 * shift * inverse - identity, 2 * shift * inverse.T @ Q @ inverse
        P = Q
        for _ in range(_MAX_DOUBLINGS):
            P, A = P + A.T @ P @ A, A @ A
            if np.abs(A).max() < _NEGLIGIBLE_POWER:
                return (P + P.T) / 2
    return np.full_like(P, np.nan)


def solve_lyapunov_stack(A: Array, Q: Array, *, continuous: bool) -> Array:
    """Solve the equation of `solve_lyapunov` for each matrix in a stack.

    Parameters
    ----------
    A : ndarray, shape (..., n, n)
    Q : ndarray, broadcastable to the shape of A
    continuous : bool

    Returns
    -------
    ndarray, shape (..., n, n)
        P, which is not finite where A or Q is not.
    """
    n, stack_shape = A.shape[-1], A.shape[:-2]
    if n > MAX_KRONECKER_STATES:
        P = np.full_like(A, np.nan)
        Q = np.broadcast_to(Q, A.shape)
        for index in map(tuple, np.argwhere(np.isfinite(A + Q).all(axis=(-2, -1)))):
            P[index] = solve_lyapunov(A[index], Q[index], continuous=continuous)
        return P
    # The product of a left and a right factor is their Kronecker product.
    identity = np.eye(n)
    A_left, A_right = A.mT[..., :, None, :, None], A.mT[..., None, :, None, :]
    I_left, I_right = identity[:, None, :, None], identity[None, :, None, :]
    operator = -(A_left * I_right + I_left * A_right) if continuous else I_left * I_right - A_left * A_right
    P = solve_linear_systems(operator.reshape(*stack_shape, n * n, n * n), Q.reshape(*Q.shape[:-2], n * n, 1))
    P = P.reshape(A.shape)
    return (P + P.mT) / 2
