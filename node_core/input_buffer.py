"""The inputs that an actuator plays while no new command arrives."""

import numpy as np

from node_core.batch_math import Array, Mask, PerRunInt, select


class InputBuffer:
    """A queue of future inputs for each run.

    Attributes
    ----------
    offset
        The index within its command of the input that was last played, or 0 if it came from no buffer.
    """

    def __init__(self, batch_size: int, m: int) -> None:
        self.offset: PerRunInt = 0
        self._inputs: Array = np.zeros((batch_size, 0, m))  # the next one first
        self._remaining: PerRunInt = 0

    def pop_input(self, fallback: Array) -> Array:
        """Advance by one step, and return the buffered input, or `fallback` where there is none."""
        if not self._inputs.shape[1]:
            self.offset = 0
            return fallback
        has_input = self._remaining > 0
        u, self._inputs = select(has_input, self._inputs[:, 0], fallback), self._inputs[:, 1:]
        self._remaining, self.offset = self._remaining - has_input, select(has_input, self.offset + 1, 0)
        return u

    def replace_inputs(self, mask: Mask, future: Array | None, length: PerRunInt) -> None:
        """In the runs of `mask`, queue the first `length` inputs of `future`, of shape (batch, steps, m)."""
        self._remaining, self.offset = select(mask, length, self._remaining), select(mask, 0, self.offset)
        if future is not None:
            self._inputs = select_sequences(mask, future, self._inputs)


def select_sequences(mask: Mask, if_true: Array, if_false: Array) -> Array:
    """Select between sequences of shape (batch, steps, m). The shorter one is padded with zeros."""
    if isinstance(mask, bool):
        return if_true if mask else if_false
    batch_size, _, m = if_true.shape
    merged = np.zeros((batch_size, max(if_true.shape[1], if_false.shape[1]), m))
    merged[:, : if_false.shape[1]] = if_false
    merged[mask, : if_true.shape[1]] = if_true[mask]
    return merged
