"""Reading JSON into columns: irtt's results, a list of objects, or an object on each line."""

import re
from typing import Any

import msgspec
import numpy as np

from channel.recordings.columns import Column
from channel.recordings.headings import parse_heading
from channel.recordings.numbered_log import Totals, assemble_delays
from channel.recordings.packet_log import PacketLog
from node_core.errors import BadInput

_MAX_KEYS = 100


class _IrttDelay(msgspec.Struct, gc=False):
    rtt: float | None = None  # nanoseconds


class _IrttRoundTrip(msgspec.Struct, gc=False):
    seqno: int
    lost: str | bool
    delay: _IrttDelay | None = None


class _IrttStatistics(msgspec.Struct):
    packets_sent: int | None = None
    packets_received: int | None = None


class _IrttResults(msgspec.Struct):
    round_trips: list[_IrttRoundTrip]
    stats: _IrttStatistics | None = None


def is_json(text: str) -> bool:
    """Return whether `text` starts like a JSON object, or a list of objects."""
    return bool(re.match(r'\s*(?:\[\s*)?\{\s*"', text))


def parse_irtt_results(text: str) -> PacketLog:
    """Return each packet's round trip from the JSON that `irtt client -o` writes."""
    try:
        results = msgspec.json.decode(text, type=_IrttResults)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"it is not the JSON of irtt: {error}") from None
    delays = np.full(len(results.round_trips), np.nan)
    for index, round_trip in enumerate(results.round_trips):
        if not 0 <= round_trip.seqno < 2**32:
            raise BadInput(f"round_trips[{index}].seqno is {round_trip.seqno}; expected a 32-bit number")
        if round_trip.lost in (False, "false"):
            nanoseconds = round_trip.delay.rtt if round_trip.delay else None
            if nanoseconds is None or nanoseconds < 0:
                raise BadInput(f"round_trips[{index}].delay.rtt is {nanoseconds}; expected 0 or more")
            delays[index] = nanoseconds / 1e9
    numbers = np.array([round_trip.seqno for round_trip in results.round_trips], np.int64)
    statistics, totals = results.stats, None
    if statistics and statistics.packets_sent is not None:
        totals = Totals(statistics.packets_sent, statistics.packets_received)
    delays = assemble_delays(numbers, delays, None, totals)
    return PacketLog("irtt", delays, columns=("seqno", "lost", "delay.rtt"))


def parse_json_table(text: str) -> list[Column]:
    """Return a column for each key of the objects. An absent key and `null` give an empty cell."""
    rows: list[dict[str, Any]]
    try:
        if text.lstrip().startswith("["):
            rows = msgspec.json.decode(text, type=list[dict[str, Any]])
        else:
            rows = msgspec.json.Decoder(dict[str, Any]).decode_lines(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"expected JSON with an object for each packet: {error}") from None
    keys = dict.fromkeys(key for row in rows for key in row)
    if len(keys) > _MAX_KEYS:
        raise BadInput(f"its objects have {len(keys)} keys, more than the limit of {_MAX_KEYS}")
    entry_numbers = range(1, len(rows) + 1)
    return [
        Column(
            parse_heading(key), ["" if row.get(key) is None else str(row[key]) for row in rows], entry_numbers
        )
        for key in keys
    ]
