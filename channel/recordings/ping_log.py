"""Reading the output of the `ping` programs that number their packets, in any language, and of irtt.

The patterns rely on the structure of a line, as translations change every word of it.
"""

import math
import re

import numpy as np

from channel.recordings.numbered_log import Totals, assemble_delays
from channel.recordings.packet_log import PacketLog
from channel.recordings.sequence_numbers import MULTIPLE_RUNS_MESSAGE, SequenceNumbers, unwrap_numbers
from node_core.batch_math import Array
from node_core.config.quantities import SECONDS
from node_core.errors import BadInput

_MODULUS = 1 << 16
_PACKET_LINE = re.compile(r"(?:seq=|_seq |_req=)(\d{1,9})(.*)")
_TRANSLATED_PACKET_LINE = re.compile(r"=(\d{1,9})( (?:ttl|TTL)=\d+ .*)")
_DELAY = re.compile(r"[=<] ?(\d{1,9}(?:[.,]\d{1,9})?) ?([^\W\d_]+)(?![^\W\d]* ?=)")
_HOP_LIMIT = re.compile(r"(?i)\b(?:ttl|hlim)=\d")
_DUPLICATE = re.compile(r"\(DUP|!\)")
_HEADING = re.compile(r"P(?:ING|ing)(?:6\(\d| \S+ ?\(\S+\)| \S+: \d).*")
_ZERO_BASED_HEADING = re.compile(r"PING6\(|PING \S+(?: \(\S+\))?(?: from \S+)?: \d+ ")
_RECEIVE_TIME = re.compile(r"\[(\d{9,11}\.\d+)\] .*(?:seq=|_seq |_req=)\d")
_SUMMARIES = (
    re.compile(r"(?<!\d)(\d{1,12}) packets transmitted(?:, (\d{1,12}) )?"),
    re.compile(r"---\s*\n[^\d\n]*(\d{1,12})[^\d\n]+(\d{1,12})[^\d\n].{0,100}%"),
    re.compile(r"packets sent/received: (\d{1,12})/(\d{1,12})"),
)
_SUMMARY_SEARCH_LENGTH = 10_000


def is_ping_log(text: str) -> bool:
    """Return whether `text` is the output of a `ping` that numbers its packets."""
    return bool(
        re.search(r"seq=\d|icmp_seq \d|icmp_req=\d| packets transmitted|packets sent/received", text)
        or _TRANSLATED_PACKET_LINE.search(text)
        or _HEADING.match(text.lstrip())
    )


def parse_ping_log(text: str) -> PacketLog:
    """Return each packet's round trip. A packet without a reply is lost."""
    headings = _HEADING.findall(text)
    if len(headings) > 1:
        raise BadInput(MULTIPLE_RUNS_MESSAGE)
    first_number = None
    if headings:
        first_number = 0 if _ZERO_BASED_HEADING.match(headings[0]) else 1
    is_irtt = " ipdv=" in text or "[Connected]" in text
    if "[Connected]" in text:
        first_number = 0

    lines = _PACKET_LINE.findall(text) or _TRANSLATED_PACKET_LINE.findall(text)
    numbers = np.array([int(number) for number, _ in lines], np.int64)
    # Few line endings are distinct, so each is parsed once.
    delay_by_ending = {ending: _parse_delay(ending) for ending in {ending for _, ending in lines}}
    delays = np.array([delay_by_ending[ending] for _, ending in lines], np.float64)
    has_delays = any(map(_DELAY.search, delay_by_ending))
    if has_delays and lines and not text.endswith("\n") and not _DELAY.search(lines[-1][1]):
        is_truncated_reply = text.endswith(lines[-1][1]) and "=" in lines[-1][1]
        if is_truncated_reply:
            numbers, delays = numbers[:-1], delays[:-1]

    numbers = unwrap_numbers(numbers, _MODULUS)
    receive_times = np.array(_RECEIVE_TIME.findall(text), np.float64)
    has_receive_times = len(receive_times) == len(numbers)
    if has_receive_times:
        numbers = _add_hidden_wraparounds(numbers, receive_times)
    totals = _find_totals(text)
    arranged = assemble_delays(numbers, delays, first_number, totals)
    if not has_receive_times and len(arranged) - np.ptp(numbers) > _MODULUS and (np.diff(numbers) > 1).any():
        raise BadInput(
            f"an outage lasts more than {_MODULUS:,} packets, and 16-bit sequence numbers do not show at "
            "which gap; record with `ping -D` or `ping -O`"
        )
    return PacketLog("irtt" if is_irtt else "ping", arranged, has_delays)


def _parse_delay(line_ending: str) -> float:
    """Return the seconds in the text after a sequence number: 0 for a reply without a time, NaN for none."""
    line_ending = line_ending[:200]
    if _DUPLICATE.search(line_ending):
        return math.nan
    if match := _DELAY.search(line_ending):
        exponent = SECONDS.get(match[2].lower(), SECONDS["ms"])  # a translated unit is always milliseconds
        return float(f"{match[1].replace(',', '.')}e{exponent}")
    return 0.0 if _HOP_LIMIT.search(line_ending) else math.nan


def _find_totals(text: str) -> Totals | None:
    ending = text[-_SUMMARY_SEARCH_LENGTH:]
    return Totals.from_match(next(filter(None, (pattern.search(ending) for pattern in _SUMMARIES)), None))


def _add_hidden_wraparounds(numbers: SequenceNumbers, receive_times: Array) -> SequenceNumbers:
    """Add the whole counter cycles that passed during an outage, as the timestamps of `ping -D` show them."""
    steps, durations = np.diff(numbers), np.diff(receive_times)
    consecutive_durations = durations[steps == 1]
    interval = np.median(consecutive_durations) if len(consecutive_durations) else 0.0
    if interval <= 0:
        return numbers
    # Consecutive numbers after a pause mean that ping was suspended.
    cycle_counts = np.round((durations / interval - steps) / _MODULUS).clip(0, _MODULUS) * (steps != 1)
    return numbers + _MODULUS * np.cumsum(np.append(0, cycle_counts.astype(np.int64)))
