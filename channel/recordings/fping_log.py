"""Reading the output of fping: its line for each packet, or the list of times that `-C` prints."""

import math
import re

import numpy as np

from channel.recordings.numbered_log import Totals, assemble_delays
from channel.recordings.packet_log import PacketLog
from channel.recordings.sequence_numbers import unwrap_numbers
from node_core.errors import BadInput

_MODULUS = 1 << 16
_PACKET_LINE = re.compile(r": \[(\d{1,9})\], (?:\d+ bytes, (\d{1,9}(?:\.\d+)?) ms)?")
_TIME_LIST = re.compile(r"(?m)^[\w.:%-]+ +:((?: (?:\d{1,9}(?:\.\d+)?|-)(?![^ \n])){2,}+) *$")
_HOST = re.compile(r"(?<!\S)(\S+) +: \[\d")
_SUMMARY = re.compile(r"xmt/rcv/%loss = (\d{1,12})/(\d{1,12})")


def is_fping_log(text: str) -> bool:
    """Return whether `text` is the output of fping."""
    return bool(_PACKET_LINE.search(text) or _SUMMARY.search(text) or _TIME_LIST.search(text))


def parse_fping_log(text: str) -> PacketLog:
    """Return each packet's round trip. A packet without a reply is lost."""
    time_lists = _TIME_LIST.findall(text)
    if len(time_lists) > 1 or len(set(_HOST.findall(text))) > 1:
        raise BadInput("it holds more than one host or run of fping; keep each in a file of its own")
    if time_lists:
        return PacketLog("fping", np.array(list(map(_parse_milliseconds, time_lists[0].split()))))
    lines = _PACKET_LINE.findall(text)
    numbers = unwrap_numbers(np.array([int(number) for number, _ in lines], np.int64), _MODULUS)
    delays = np.array([_parse_milliseconds(time) for _, time in lines], np.float64)
    totals = Totals.from_match(_SUMMARY.search(text))
    is_complete = totals is not None and totals.received == np.count_nonzero(~np.isnan(delays))
    return PacketLog("fping", assemble_delays(numbers, delays, 0 if is_complete else None, totals))


def _parse_milliseconds(text: str) -> float:
    return math.nan if text in ("", "-") else float(f"{text}e-3")
