"""Pole placement by state feedback, including repeated poles."""

import warnings
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from controller_node.synthesis.stability import compute_growth_rate, compute_spectral_radius
from node_core.batch_math import Array
from node_core.errors import BadInput
from node_core.model import Model

_MIN_POLE_SCALE = 1e-6  # avoids division by zero when all open-loop and closed-loop poles are 0
_POLYNOMIAL_TOLERANCE = 1e-6  # on coefficients, which unlike repeated roots are well-conditioned


def place_poles(model: Model, poles: NDArray[np.complex128]) -> Array:
    """Return the gain K for which A − BK has the eigenvalues `poles`.

    Parameters
    ----------
    model : Model
    poles : ndarray, shape (n,)
        Stable poles in the model's time domain, closed under conjugation. They may repeat.

    Raises
    ------
    BadInput
        If `poles` is invalid, or the result does not have the requested characteristic polynomial.
    """
    _validate_poles(model, poles)
    A, B = model.A, model.B
    scale = max(np.abs(poles).max(), compute_spectral_radius(A), _MIN_POLE_SCALE)
    # SciPy warns if its optimization of robustness does not converge. The gain is verified below.
    with suppress(np.linalg.LinAlgError, ValueError), warnings.catch_warnings(action="ignore"):
        K = _compute_placement_gain(A, B, poles, scale)
        closed_loop = A - B @ K
        actual, expected = np.poly(closed_loop / scale), np.poly(poles / scale)
        is_accurate = np.allclose(actual, expected, rtol=_POLYNOMIAL_TOLERANCE, atol=_POLYNOMIAL_TOLERANCE)
        if is_accurate and compute_growth_rate(closed_loop, continuous=model.continuous) < 0:
            return np.ascontiguousarray(K)
    rank = np.linalg.matrix_rank(B)
    if rank < model.m:
        raise BadInput(f"pole placement failed: B has rank {rank} for input_count={model.m}")
    raise BadInput("pole placement failed: (A, B) is not controllable, or is too ill-conditioned")


def _validate_poles(model: Model, poles: NDArray[np.complex128]) -> None:
    listed = ", ".join(format(pole if pole.imag else pole.real, "g") for pole in poles)
    if len(poles) != model.n or not np.array_equal(np.sort(poles), np.sort(poles.conj())):
        raise BadInput(
            f"poles must be {model.n} numbers, one for each state, with complex values in conjugate pairs; "
            f"got [{listed}]"
        )
    if model.continuous and not (poles.real < 0).all():
        raise BadInput(f"poles must have negative real parts in continuous time; got [{listed}]")
    if not model.continuous and not (np.abs(poles) < 1).all():
        raise BadInput(f"poles must lie inside the unit circle in discrete time; got [{listed}]")


def _compute_placement_gain(A: Array, B: Array, poles: NDArray[np.complex128], scale: float) -> Array:
    from scipy import signal

    n, m = B.shape
    max_multiplicity = (poles[:, None] == poles).sum(axis=1).max()
    if max_multiplicity <= np.linalg.matrix_rank(B):
        return signal.place_poles(A, B, poles).gain_matrix
    # SciPy limits a pole's multiplicity to the rank of B. With distinct poles, the system is controllable
    # from one linear combination of the inputs, and Ackermann's formula has no such limit.
    K = signal.place_poles(A, B, -scale * np.arange(1, n + 1) / n).gain_matrix
    input_weights = np.sqrt(np.arange(1.0, m + 1))
    return K + np.outer(input_weights, _compute_ackermann_gain(A - B @ K, B @ input_weights, poles))


def _compute_ackermann_gain(A: Array, b: Array, poles: NDArray[np.complex128]) -> Array:
    powers = np.array([np.linalg.matrix_power(A, i) for i in range(len(A) + 1)])
    polynomial = np.tensordot(np.poly(poles).real[::-1], powers, 1)
    return np.linalg.solve((powers[:-1] @ b).T, polynomial)[-1]
