"""The search for the lowest loss rate at which a linear loop is not mean-square stable."""

import itertools
from collections.abc import Callable
from functools import cache

import numpy as np

from lossyloop.analysis.jump_system import MAX_DENSE_ROWS, JumpSystem

_REAL_EIGENVALUE_TOLERANCE = 1e-7  # on the imaginary part, relative to the magnitude
_SCAN_INTERVALS = 16  # stability need not be monotonic in the loss rate
_MAX_SCANNED_STATES = 40
_BRACKET_OFFSET = 1e-7  # keeps the search below a rate at which the loop is marginally stable
_TOLERANCE = 1e-9


def find_loss_limit(
    build_system: Callable[[float], JumpSystem], upper_bound: float, *, is_affine: bool
) -> float:
    """Return the lowest loss rate at which the loop is not mean-square stable, or 1 if there is none.

    Parameters
    ----------
    build_system : callable
        Returns the loop at a loss rate.
    upper_bound : float
        A rate that no loop passes, or 1.
    is_affine : bool
        Whether the rate changes only the probabilities of the outcomes, and in proportion.
    """
    lossless = build_system(0.0)
    if lossless.compute_stability_margin() >= 0:
        return 0.0
    if is_affine and lossless.row_count <= MAX_DENSE_ROWS:
        # The lowest p at which the moment matrix M₀ + p(M₁ − M₀) has the eigenvalue 1.
        M0, M1 = lossless.moment_matrix, build_system(1.0).moment_matrix
        eigenvalues = np.linalg.eigvals(np.linalg.solve(np.eye(len(M0)) - M0, M1 - M0))
        is_real = np.abs(eigenvalues.imag) <= _REAL_EIGENVALUE_TOLERANCE * np.abs(eigenvalues)
        return min(1 / float(eigenvalues.real[is_real].max(initial=1.0)), upper_bound)
    from scipy.optimize import brentq

    @cache
    def compute_margin(rate: float) -> float:
        return build_system(rate).compute_stability_margin()

    interval_count = _SCAN_INTERVALS if lossless.A.shape[1] <= _MAX_SCANNED_STATES else 1
    rates = np.linspace(0, upper_bound * (1 - _BRACKET_OFFSET), interval_count + 1).tolist()
    for stable_rate, rate in itertools.pairwise(rates):
        if compute_margin(rate) >= 0:
            return float(brentq(compute_margin, stable_rate, rate, xtol=_TOLERANCE))
    return upper_bound
