"""Reading the output of Windows' `ping`, in any language: a line for each packet, without numbers."""

import functools
import math
import re
from enum import Enum, auto

import numpy as np

from channel.recordings.numbered_log import Totals
from channel.recordings.packet_log import PacketLog
from channel.recordings.sequence_numbers import MULTIPLE_RUNS_MESSAGE
from node_core.errors import BadInput

_MAX_LINE_LENGTH = 300
_TIMESTAMP = re.compile(
    r"(?m)^[ \t\[]*(?:\w{2,3} )?[\d./ T-]{0,12}\d:\d\d:\d\d[\d.,:+Z]*(?: [AP]M)?[\] \t:|-]*"
)
_DELAY = re.compile(r"[=<] ?(\d{1,9}(?:[.,]\d{1,9})?) ?(?:ms\b|мс|[^\s\d]{1,4} +TTL)")
_BYTE_COUNT = re.compile(r"\s\d{1,5}(?:\s|[^\x00-\x7f])")
_SUMMARY = re.compile(
    r"= ?(\d{1,12})[^\d=\n]{1,40}= ?(\d{1,12})[^\d=\n]{1,40}= ?\d{1,12}\s*[(（][^\n]{0,20}%"
)
_ROUTER_REPLY = re.compile(r"(?m)\d[^\d\n]{0,20}:[^\d\n=]{1,100}[.。]\s*$")
_ENGLISH_FAILURE = re.compile(r"(?i)timed out|unreachable|failure|failed|expired|reply from")
_OTHER_OUTPUT = re.compile(r"(?i)^(?:#|\^C|control-|ctrl|strg)|%[^\d]|=.*=.*=|^(?:PS )?[A-Z]:\\")


class _LineKind(Enum):
    """What a line without a round trip is."""

    HEADING = auto()
    FAILURE = auto()
    SENTENCE = auto()  # a failure in another language, unless it precedes the run
    UNKNOWN = auto()
    IGNORED = auto()


def is_windows_ping_log(text: str) -> bool:
    """Return whether `text` is the output of Windows' `ping`."""
    return bool(_DELAY.search(text) or _SUMMARY.search(text) or " bytes of data:" in text)


def parse_windows_ping_log(text: str) -> PacketLog:
    """Return each packet's round trip. Each line of the run that has no time is a lost packet."""
    summaries = list(_SUMMARY.finditer(text))
    totals = Totals.from_match(summaries[-1] if summaries else None)
    lines = _TIMESTAMP.sub("", text).split("\n")
    parse_line = functools.cache(_parse_line)
    entries = list(map(parse_line, lines))
    if entries.count(_LineKind.HEADING) > 1:
        raise BadInput(MULTIPLE_RUNS_MESSAGE)
    has_heading = _LineKind.HEADING in entries
    start = entries.index(_LineKind.HEADING) if has_heading else _find_first_packet(lines, entries)
    end = len(lines)
    while end > start and entries[end - 1] in (_LineKind.UNKNOWN, _LineKind.IGNORED) and not totals:
        end -= 1
    if totals:
        end = _find_end(entries, text.count("\n", 0, summaries[-1].start()))

    delays = []
    for index in range(start, end):
        entry = entries[index]
        if isinstance(entry, float):
            delays.append(entry)
        elif entry is _LineKind.UNKNOWN and not (totals and has_heading):
            raise BadInput(f"line {index + 1}: expected a reply or a failure, not {lines[index][:60]!r}")
        elif entry not in (_LineKind.HEADING, _LineKind.IGNORED):
            delays.append(math.nan)
    if totals and (has_heading or len(delays) >= totals.sent):
        reply_count = len(delays) - delays.count(math.nan)
        # Windows counts a router's "unreachable" as received, and after Ctrl-C the last packet has no line.
        router_reply_count = len(_ROUTER_REPLY.findall("\n".join(lines[start:end])))
        unexplained_count = (totals.received or 0) - reply_count
        if not (0 <= totals.sent - len(delays) <= 1 and 0 <= unexplained_count <= router_reply_count):
            raise totals.create_mismatch_error(len(delays), reply_count)
        delays += [math.nan] * (totals.sent - len(delays))
    return PacketLog("ping", np.array(delays, np.float64))


def _parse_line(line: str) -> float | _LineKind:
    """Return a reply's round trip in seconds, or else the kind of the line."""
    line = line[:_MAX_LINE_LENGTH].strip()
    times = _DELAY.findall(line)
    if len(times) == 1:
        return float(f"{times[0].replace(',', '.')}e-3")
    if line.endswith((":", "：")):
        return _LineKind.HEADING if _BYTE_COUNT.search(line) else _LineKind.IGNORED
    if not line or "=" in line or _OTHER_OUTPUT.search(line):
        return _LineKind.IGNORED
    if _ENGLISH_FAILURE.search(line) and line.endswith("."):
        return _LineKind.FAILURE
    return _LineKind.SENTENCE if line.endswith((".", "。")) else _LineKind.UNKNOWN


def _find_first_packet(lines: list[str], entries: list[float | _LineKind]) -> int:
    """Return the index of the first line that is a reply or a failure, in a log without a heading."""
    is_packet = (isinstance(entry, float) or entry is _LineKind.FAILURE for entry in entries)
    start = next((index for index, found in enumerate(is_packet) if found), len(entries))
    sentences = [index for index in range(start) if entries[index] is _LineKind.SENTENCE]
    later_lines = set(lines[start:])
    for index in sentences:
        if lines[index] in later_lines or len(sentences) > 1:
            return index
        raise BadInput(
            f"line {index + 1}: {lines[index][:60]!r} could be a title or a lost packet; "
            "keep ping's first line, or start a title with #"
        )
    return start


def _find_end(entries: list[float | _LineKind], summary_index: int) -> int:
    """Return the index of the last summary's line, or the end of the log if replies follow that line."""
    has_later_replies = any(isinstance(entry, float) for entry in entries[summary_index:])
    return len(entries) if has_later_replies else summary_index
