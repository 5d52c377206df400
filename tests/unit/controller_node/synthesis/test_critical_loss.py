"""The critical loss for several inputs, against enumeration and the modified Riccati recursion."""

import itertools

import mpmath
import numpy as np
import pytest
from riccati_reference import convert_to_mpmath
from scipy.linalg import block_diag

from controller_node.synthesis.critical_loss import compute_critical_loss, compute_critical_loss_bounds


def enumerate_mode_sets(eigenvalues, rows):
    indices = range(len(rows))
    subsets = (list(subset) for size in indices for subset in itertools.combinations(indices, size + 1))
    return min(np.abs(eigenvalues[s]).prod() ** (-2 / np.linalg.matrix_rank(rows[s])) for s in subsets)


def rotate_states(A, B, random):
    rotation = np.linalg.qr(random.normal(size=A.shape))[0]
    return rotation @ A @ rotation.T, rotation @ B


@mpmath.workdps(60)
def compute_recursion_growth(A, B, loss):
    """Return the mean growth per step of the unweighted modified Riccati recursion: 1 at the limit."""
    A, B = convert_to_mpmath(A, B)
    P, growths = mpmath.eye(A.rows), []
    for _ in range(400):
        PB = P * B
        P = A.T * (P - (1 - mpmath.mpf(loss)) * PB * (B.T * PB) ** -1 * PB.T) * A
        growth = mpmath.mnorm(P)
        P = (P + P.T) / (2 * growth) + 1e-40 * mpmath.eye(A.rows)  # keeps BᵀPB invertible
        growths.append(float(growth))
    return np.prod(growths[200:]) ** (1 / 200)  # single steps can oscillate about the mean


@pytest.mark.parametrize("coupling", [0, 1e-4, 1])
@pytest.mark.parametrize("seed", range(6))
def test_critical_loss_weakly_coupled_inputs_matches_enumeration(seed, coupling):
    random = np.random.default_rng(seed)
    n, m = random.integers(4, 9), random.integers(2, 4)
    eigenvalues = random.uniform(1.2, 1.25 if seed % 2 else 1.8, n)
    rows = np.eye(m)[random.integers(m, size=n)] + coupling * random.normal(size=(n, m))
    A, B = rotate_states(np.diag(eigenvalues), rows, random)
    expected = enumerate_mode_sets(eigenvalues, rows)
    lower, upper = compute_critical_loss_bounds(A, B, 30)
    assert compute_critical_loss(A, B) == pytest.approx(expected, rel=1e-6)
    assert lower <= expected * (1 + 1e-6)
    assert upper >= expected * (1 - 1e-6)


@pytest.mark.parametrize("coupling", [0, 1e-5])
def test_critical_loss_nearly_dependent_rows_is_limit_of_riccati_recursion(coupling):
    A, B = np.diag([1.5, -1.6, 1.1]), np.array([[1, 0], [1, coupling], [0, 1]])
    critical_loss = compute_critical_loss(A, B)
    assert compute_recursion_growth(A, B, 0.999 * critical_loss) < 1
    assert compute_recursion_growth(A, B, 1.001 * critical_loss) > 1


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [
        ([[[1.3, 1], [0, 1.3]], [[1.5]]], 1.3**-4),
        ([[[1.3, 1], [0, 1.3]], [[1.3, 1], [0, 1.3]], [[1.1]]], 1.3**-4),
        ([[[1.2, 1], [0, 1.4]], [[1.2, 1], [0, 1.45]]], (1.2 * 1.45) ** -2),
        ([[[0, 1], [-1.5, 0.5]], [[0, 1], [-1.5, 0.5]], [[1.4]]], 1.5**-2),
    ],
)
def test_critical_loss_repeated_modes_equals_that_of_worst_subsystem(blocks, expected):
    random = np.random.default_rng(0)
    B = block_diag(*(np.eye(len(block))[:, -1:] for block in blocks))
    A, B = rotate_states(block_diag(*blocks), B @ random.normal(size=(len(blocks), len(blocks))), random)
    assert compute_critical_loss(A, B) == pytest.approx(expected, rel=1e-3)


def test_critical_loss_sixty_modes_equals_that_of_worst_subsystem():
    random = np.random.default_rng(1)
    eigenvalues, input_indices = random.permutation(np.linspace(1.01, 1.2, 60)), random.integers(12, size=60)
    expected = min(eigenvalues[input_indices == index].prod() ** -2 for index in range(12))
    A, B = rotate_states(np.diag(eigenvalues), np.eye(12)[input_indices], random)
    assert compute_critical_loss(A, B) == pytest.approx(expected, rel=1e-6)
