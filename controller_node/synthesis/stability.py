"""Stability measures of linear systems."""

import numpy as np

from node_core.batch_math import Array
from node_core.model import Model


def compute_spectral_radius(A: Array) -> float:
    """Return the largest magnitude of an eigenvalue of A."""
    return float(np.abs(np.linalg.eigvals(A)).max())


def compute_growth_rate(A: Array, *, continuous: bool) -> Array:
    """Return the growth rate of the dominant mode of each matrix in a stack.

    Parameters
    ----------
    A : ndarray, shape (..., n, n)
    continuous : bool
        Whether the system is ẋ = Ax. Otherwise it is x⁺ = Ax.

    Returns
    -------
    ndarray, shape (...)
        The spectral abscissa in continuous time, and the spectral radius minus 1 in discrete time. It is
        negative for a stable matrix, and infinite for a matrix with a non-finite entry.
    """
    finite = np.isfinite(A).all(axis=(-2, -1))
    poles = np.linalg.eigvals(np.where(np.expand_dims(finite, (-2, -1)), A, 0.0))
    growth_rate = poles.real.max(axis=-1) if continuous else np.abs(poles).max(axis=-1) - 1
    return np.where(finite, growth_rate, np.inf)


def describe_dominant_pole(growth_rate: float, *, continuous: bool) -> str:
    """Format a result of `compute_growth_rate` as a noun phrase for messages."""
    if continuous:
        return f"a pole with real part {growth_rate:+.3g}"
    return f"a pole of magnitude {1 + growth_rate:.4g}"


def is_stable_when_sampled(model: Model, K: Array) -> bool:
    """Return whether u = −Kx stabilizes `model` under zero-order hold at `model.period`."""
    sampled = model.discretize_model()
    return compute_spectral_radius(sampled.A - sampled.B @ K) < 1
