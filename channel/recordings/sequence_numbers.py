"""Ordering packets by sequence numbers, which may have gaps, repeat, be reordered and wrap around."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from node_core.batch_math import Array
from node_core.errors import BadInput
from node_core.limits import MAX_RECORDED_PACKETS

SequenceNumbers: TypeAlias = NDArray[np.int64]

MULTIPLE_RUNS_MESSAGE = "it holds more than one run; keep each in a file of its own"

_MAX_REORDERING = 1024  # packets; for a short counter, an eighth of its range


def check_packet_count(packet_count: int) -> None:
    """Raise `BadInput` if `packet_count` is above the limit."""
    if packet_count > MAX_RECORDED_PACKETS:
        raise BadInput(f"it has {packet_count:,} packets, more than the limit of {MAX_RECORDED_PACKETS:,}")


def unwrap_numbers(numbers: SequenceNumbers, modulus: int) -> SequenceNumbers:
    """Return the numbers that a counter without the wrap-around at `modulus` would have had.

    A short step back is a reordered packet, and so is a long one after which the numbering continues as
    before. Any other step goes forward, so an outage may last nearly `modulus` packets.

    Raises
    ------
    BadInput
        If the counter restarts.
    """
    if len(numbers) < 2 or numbers.max() >= modulus:
        return numbers
    window = min(_MAX_REORDERING, modulus // 8)
    raw_steps = np.diff(numbers)
    steps = raw_steps % modulus
    is_single_outlier = np.append((steps[:-1] + steps[1:]) % modulus < window, False)
    is_reordered = (steps > modulus - window) | (is_single_outlier & (steps > modulus // 2))
    is_restart = (raw_steps < 0) & (numbers[1:] <= 1) & (steps > window) & ~is_reordered
    if is_restart.any():
        index = int(is_restart.argmax())
        raise BadInput(
            f"the numbering drops from {numbers[index]} to {numbers[index + 1]}: {MULTIPLE_RUNS_MESSAGE}"
        )
    return np.cumsum(np.concatenate((numbers[:1], steps - modulus * is_reordered)))


def arrange_delays(numbers: SequenceNumbers, delays: Array, first_number: int, packet_count: int) -> Array:
    """Return the delay of each packet from `first_number` on, and NaN for one that has none.

    Of several delays with one number, the first counts.

    Raises
    ------
    BadInput
        If `packet_count` is above the limit, or a range of numbers repeats.
    """
    check_packet_count(packet_count)
    is_delivered = ~np.isnan(delays)
    numbers, delays = numbers[is_delivered], delays[is_delivered]
    distinct_numbers, first_indices = np.unique(numbers, return_index=True)
    is_repeated = np.ones(len(numbers), np.bool_)
    is_repeated[first_indices] = False
    steps = np.diff(numbers)
    is_restart = (steps[:-1] < 0) & (steps[1:] > 0) & is_repeated[1:-1] & is_repeated[2:]
    if is_restart.any():
        number = numbers[is_restart.argmax() + 1]
        raise BadInput(f"the sequence numbers repeat from {number} on: {MULTIPLE_RUNS_MESSAGE}")
    arranged = np.full(packet_count, np.nan)
    arranged[distinct_numbers - first_number] = delays[first_indices]
    return arranged
