"""Random numbers that depend only on the seed, the run, the stream's name and the step.

Each number is a SplitMix64 hash of those four, not the next item of a sequence. So a retransmission
shifts nothing, every controller meets the same losses, and one run of a batch can be repeated alone.
"""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from node_core.batch_math import Array, PerRunFloat, get_first_column

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MAX_BLOCK_NUMBERS = 16_384
_MAX_BLOCK_STEPS = 256


def _mix_bits(z: NDArray[np.uint64]) -> NDArray[np.uint64]:
    z = z ^ (z >> np.uint64(30))
    z *= np.uint64(0xBF58476D1CE4E5B9)
    z ^= z >> np.uint64(27)
    z *= np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return z


class RandomStream:
    """A named source of random numbers for a batch of runs.

    Parameters
    ----------
    seed
        The scenario's seed.
    runs
        The run index of each row of the batch.
    name
        The stream's name. Stored runs depend on it, so it must never change.
    width
        The count of numbers for each run and step.
    normal
        Whether the numbers are standard normal. Otherwise they are uniform in (0, 1).
    """

    def __init__(
        self, seed: int, runs: Sequence[int], name: str, width: int = 1, *, normal: bool = False
    ) -> None:
        seed_key = _mix_bits(np.array([seed], np.uint64) + _GOLDEN_GAMMA)
        stream_key = _mix_bits(seed_key + np.uint64(zlib.crc32(name.encode())))
        run_keys = _mix_bits(stream_key + (np.array(runs, np.uint64) + np.uint64(1)) * _GOLDEN_GAMMA)
        lanes = np.arange(1, width * (2 if normal else 1) + 1, dtype=np.uint64)
        self._keys = _mix_bits(run_keys[:, None] + lanes * _GOLDEN_GAMMA)
        self._normal = normal
        self._block_steps = min(_MAX_BLOCK_STEPS, max(1, _MAX_BLOCK_NUMBERS // self._keys.size))
        self._block_start = -self._block_steps
        self._block: Array = np.empty(0)

    def draw_vector(self, k: int) -> Array:
        """Return step k's numbers, of shape (batch, width). The caller must not modify them."""
        if not 0 <= k - self._block_start < self._block_steps:
            self._generate_block(k)
        return self._block[k - self._block_start]

    def draw_scalar(self, k: int) -> PerRunFloat:
        """Return step k's first number for each run."""
        return get_first_column(self.draw_vector(k))

    def _generate_block(self, k: int) -> None:
        steps = np.arange(k + 1, k + 1 + self._block_steps, dtype=np.uint64)
        bits = _mix_bits(self._keys + _mix_bits(steps * _GOLDEN_GAMMA)[:, None, None]) >> np.uint64(12)
        block = (bits.view(np.int64) + 0.5) * 2.0**-52
        if self._normal:  # the Box–Muller transform
            radius, angle = np.ascontiguousarray(block[..., ::2]), block[..., 1::2] * (2 * np.pi)
            block = np.sqrt(-2 * np.log(radius)) * np.cos(angle)
        self._block_start, self._block = k, block
