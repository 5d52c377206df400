"""The earliest arrival among a link's future packets, in memory that grows slowly with the delay."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from channel.link import Link
from node_core.batch_math import Array
from node_core.config.changes import FieldChange

BLOCK_STEPS = 64


class ArrivalLookahead:
    """Draws a link's packets ahead on a copy of it, and keeps one arrival time for each block of steps.

    Parameters
    ----------
    link
        The link, which is not modified.
    changes
        All scheduled changes of the channel. Live changes are not seen.
    """

    def __init__(self, link: Link, changes: Iterable[FieldChange]) -> None:
        self._link = link.create_initial_copy()
        own_changes = (change for change in changes if change.table.path == link.key_path)
        self._changes = deque(sorted(own_changes, key=lambda change: change.step))
        self._next_step = 0
        # For each block up to `_next_step`: the earliest arrival of a packet from its first step on.
        self._earliest_arrivals: deque[Array] = deque()

    def find_earliest_arrival(self, first_step: int, end_step: float) -> Array:
        """Return each run's earliest arrival, in periods, of a packet sent from `first_step` on.

        `first_step` is a multiple of `BLOCK_STEPS`, and never decreases from call to call. It is below
        `end_step`, from which on packets may be left out.
        """
        arrivals = self._earliest_arrivals
        while arrivals and self._next_step - len(arrivals) * BLOCK_STEPS < first_step:
            arrivals.popleft()
        while self._next_step < end_step:
            block_arrival = self._draw_block()
            if self._next_step > first_step:
                for earlier in arrivals:
                    np.minimum(earlier, block_arrival, out=earlier)
                arrivals.append(block_arrival)
        return arrivals[0]

    def _draw_block(self) -> Array:
        earliest = np.full(self._link.batch_size, np.inf)
        for k in range(self._next_step, self._next_step + BLOCK_STEPS):
            while self._changes and self._changes[0].step <= k:
                self._link.apply_change(self._changes.popleft())
            outcome = self._link.draw_outcome(k)
            np.minimum(earliest, np.where(outcome.lost, np.inf, k + outcome.delay), out=earliest)
        self._next_step += BLOCK_STEPS
        return earliest
