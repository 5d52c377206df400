"""The discrete Lyapunov equation of one matrix, for many right-hand sides."""

import numpy as np

from node_core.batch_math import Array

_MAX_DOUBLINGS = 48
_NEGLIGIBLE_POWER = 1e-9  # the terms that are left out are of the order of its square


class LyapunovSeries:
    """Sums X = Σ AᵏD(Aᵀ)ᵏ by doubling, which needs only matrix products and no eigenvalues.

    Attributes
    ----------
    converges : bool
        Whether the powers of A decay. If not, `sum_series` is meaningless.
    """

    def __init__(self, A: Array) -> None:
        self._powers: list[Array] = []
        magnitude = np.abs(A).max()
        while _NEGLIGIBLE_POWER < magnitude < np.inf and len(self._powers) < _MAX_DOUBLINGS:
            self._powers.append(A)
            A = A @ A
            magnitude = np.abs(A).max()
        self.converges = bool(magnitude <= _NEGLIGIBLE_POWER)

    def sum_series(self, D: Array) -> Array:
        """Return the X with X = AXAᵀ + D, for a matrix or a stack of matrices."""
        for power in self._powers:
            D = D + power @ D @ power.T
        return D
