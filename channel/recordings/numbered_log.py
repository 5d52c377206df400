"""What the logs that number their packets have in common: the totals that they end with."""

import re
from typing import NamedTuple

import numpy as np

from channel.recordings.sequence_numbers import SequenceNumbers, arrange_delays, check_packet_count
from node_core.batch_math import Array
from node_core.errors import BadInput


class Totals(NamedTuple):
    """The counts of a log's own summary line. `received` is None if the line is cut off before it."""

    sent: int
    received: int | None

    @classmethod
    def from_match(cls, match: re.Match[str] | None) -> "Totals | None":
        """Convert a match whose first two groups are the counts."""
        if match is None:
            return None
        check_packet_count(int(match[1]))
        return cls(int(match[1]), int(match[2]) if match[2] else None)

    def create_mismatch_error(self, packet_count: int, reply_count: int) -> BadInput:
        """Return the error for a log whose lines contradict these counts."""
        return BadInput(
            f"its summary has {self.sent:,} packets sent and {self.received} received, but its lines have "
            f"{packet_count:,} packets and {reply_count:,} replies; expected the unedited output of one run, "
            "with a line for each reply"
        )


def assemble_delays(
    numbers: SequenceNumbers, delays: Array, first_number: int | None, totals: Totals | None
) -> Array:
    """Return each packet's delay, with NaN for the packets that have no line or no reply.

    Parameters
    ----------
    numbers, delays
        Those of each line.
    first_number
        The number of the run's first packet, or None if the log may lack its beginning.
    totals
        The log's summary, if it has one.

    Raises
    ------
    BadInput
        If the lines contradict `totals`.
    """
    if not len(numbers):
        start, packet_count = 0, 0
    else:
        start = int(numbers.min()) if first_number is None else min(first_number, int(numbers.min()))
        packet_count = int(numbers.max()) - start + 1
    arranged = arrange_delays(numbers, delays, start, packet_count)
    if totals is None:
        return arranged
    check_packet_count(totals.sent)
    reply_count = int(np.count_nonzero(~np.isnan(arranged)))
    received_count = reply_count if totals.received is None else totals.received
    if first_number is None and reply_count < received_count and packet_count < totals.sent and reply_count:
        return arranged  # only the end of a run
    if packet_count > totals.sent or reply_count != received_count:
        raise totals.create_mismatch_error(packet_count, reply_count)
    leading_count = 0
    if first_number is None:
        # All replies are here, so the packets before the first line were lost.
        leading_count = min(max(start - 1, 0), totals.sent - packet_count)
    return np.pad(
        arranged, (leading_count, totals.sent - packet_count - leading_count), constant_values=np.nan
    )
