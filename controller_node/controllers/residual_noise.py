"""An estimate of the noise in a linear relation that does not depend on knowing the relation."""

import statistics
from collections import deque

import numpy as np

from node_core.batch_math import Array

_BLOCK_COUNT = 5  # the median over these ignores a block with a kick or a switch of the plant
_MIN_RESIDUAL_DEGREES = 4  # of freedom, in each block


class ResidualNoiseEstimator:
    """Fits y = Kx to each block of a single run's samples, and measures the residual.

    Attributes
    ----------
    variance
        The residual's variance, summed over the components of y. None until the first block is complete.
    """

    def __init__(self, n: int) -> None:
        self.variance: float | None = None
        self._block_length = n + max(n, _MIN_RESIDUAL_DEGREES)
        self._samples: list[tuple[Array, Array]] = []
        self._block_variances: deque[float] = deque(maxlen=_BLOCK_COUNT)

    def add_sample(self, x: Array, y: Array) -> None:
        """Add one pair of finite vectors."""
        self._samples.append((x, y))
        if len(self._samples) < self._block_length:
            return
        X, Y = (np.array(vectors) for vectors in zip(*self._samples, strict=True))
        self._samples.clear()
        K, _, rank, _ = np.linalg.lstsq(X, Y)
        self._block_variances.append(float(np.square(Y - X @ K).sum() / (len(X) - rank)))
        self.variance = statistics.median_low(self._block_variances)
