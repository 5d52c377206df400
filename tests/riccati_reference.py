"""Riccati solutions in 120-digit arithmetic, by the doubling algorithm, and badly scaled test plants."""

import mpmath
import numpy as np

DIGITS = 120


def convert_to_mpmath(*arrays):
    return [mpmath.matrix(np.atleast_2d(array).tolist()) for array in arrays]


def convert_to_numpy(matrix):
    return np.array(matrix.tolist(), dtype=float)


def solve_by_doubling(A, G, H):
    """Return the P of P = AᵀP(I + GP)⁻¹A + H."""
    for _ in range(200):
        inverse = (mpmath.eye(A.rows) + G * H) ** -1
        increment = A.T * H * inverse * A
        A, G, H = A * inverse * A, G + A * inverse * G * A.T, H + increment
        if mpmath.mnorm(increment) < 1e-60 * mpmath.mnorm(H):
            return H
    raise AssertionError("the doubling algorithm did not converge")


def solve_discrete_problem(A, B, Q, R, N):
    P = solve_by_doubling(A - B * R**-1 * N.T, B * R**-1 * B.T, Q - N * R**-1 * N.T)
    return convert_to_numpy(P), convert_to_numpy((R + B.T * P * B) ** -1 * (B.T * P * A + N.T))


@mpmath.workdps(DIGITS)
def solve_discrete_reference(A, B, Q, R):
    return solve_discrete_problem(*convert_to_mpmath(A, B, Q, R, np.zeros(B.shape)))


@mpmath.workdps(DIGITS)
def solve_continuous_reference(A, B, Q, R):
    A, B, Q, R = convert_to_mpmath(A, B, Q, R)
    G, identity, shift = B * R**-1 * B.T, mpmath.eye(A.rows), +mpmath.pi
    shifted_inverse = (A - shift * identity) ** -1
    W = ((A - shift * identity).T + Q * shifted_inverse * G) ** -1
    P = solve_by_doubling(
        identity + 2 * shift * W.T, 2 * shift * shifted_inverse * G * W, 2 * shift * W * Q * shifted_inverse
    )
    return convert_to_numpy(P), convert_to_numpy(R**-1 * B.T * P)


def solve_sampled_reference(A, B, Q, R, period):
    """Discretize by Van Loan's exponential, with enough digits for its growing block."""
    n, m = B.shape
    size, generator = n + m, np.block([[A, B], [np.zeros((m, n + m))]])
    weight = np.block([[Q, np.zeros((n, m))], [np.zeros((m, n)), R]])
    with mpmath.workdps(DIGITS + int(period * np.abs(np.linalg.eigvals(A).real).max())):
        (block,) = convert_to_mpmath(np.block([[-generator.T, weight], [np.zeros((size, size)), generator]]))
        exponential = mpmath.expm(block * period)
        F = exponential[size:, size:]
        W = F.T * exponential[:size, size:]
        return solve_discrete_problem(F[:n, :n], F[:n, n:], W[:n, :n], W[n:, n:], W[:n, n:])


def create_badly_scaled_plant(seed, continuous):
    """Return A, B, Q and R whose states and inputs have units that differ by up to twelve decades."""
    random = np.random.default_rng(seed)
    n, m = random.integers(2, 6), random.integers(1, 3)
    A, B = random.normal(size=(n, n)) / np.sqrt(n), random.normal(size=(n, m))
    if seed % 2:  # a chain, as in a companion form
        A = np.triu(A)
    if continuous:
        A = A * 10 ** random.uniform(-2, 3)
    elif seed % 3 == 0:  # a short period
        A, B = np.eye(n) + 1e-4 * A, 1e-4 * B
    states, inputs = 10 ** random.uniform(-6, 6, n), 10 ** random.uniform(-3, 3, m)
    Q = np.diag(states**2 * 10 ** random.uniform(-4, 4, n))
    R = np.diag(inputs**2 * 10 ** random.uniform(-4, 4, m))
    return A * states / states[:, None], B * inputs / states[:, None], Q, R


def compute_gain_error(actual, expected, P):
    """Return the largest relative error of a row of K, with each state in units of equal cost."""
    scales = np.sqrt(np.diag(P))
    errors = np.linalg.norm((actual - expected) / scales, axis=1)
    return (errors / np.linalg.norm(expected / scales, axis=1)).max()
