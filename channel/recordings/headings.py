"""Recognizing what a table's column holds, and in which unit, from the words of its heading."""

import re
from dataclasses import dataclass
from enum import Enum, auto

from node_core.config.quantities import SECONDS


class Role(Enum):
    """What a column holds."""

    DELAY = auto()
    LOST = auto()
    DELIVERED = auto()
    STATUS = auto()
    ERROR = auto()
    SEQUENCE = auto()
    COUNTER = auto()  # a sequence number only if its values are
    SEND_TIME = auto()
    RECEIVE_TIME = auto()
    TIME = auto()  # a timestamp or a delay, as its values show


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DELAY_WORDS = _split_words(
    "delay delays latency latencies rtt rtts owd lag roundtrip latenz latence latencia verzögerung retardo"
)
_LOST_WORDS = _split_words("lost loss losses dropped drop drops missed missing verloren perdu perdido")
_ERROR_WORDS = _split_words("error err errors fail failed failure timeout unreachable")
_RECEIVE_WORDS = _split_words("received receive recv rcvd rx arrived arrival delivered delivery acked ack")
_DELIVERED_WORDS = _RECEIVE_WORDS | _split_words("success successful succeeded ok reachable replied alive")
_STATUS_WORDS = _split_words("status result outcome reply response")
_SEND_WORDS = _split_words("sent send tx transmit transmitted departure")
_SEQUENCE_WORDS = _split_words("seq seqno seqnum seqnr sequence sn fcnt")
_COUNTER_WORDS = _split_words("packet pkt frame msg message id index idx counter number num no nr")
_TIME_WORDS = _split_words("time times timestamp ts t at elapsed duration ping zeit")
_OTHER_QUANTITY_WORDS = _split_words("bytes size length rssi snr power interval period jitter ipdv ttl")
_STATISTIC_WORDS = _split_words(
    "avg average mean median min max std stddev mdev var variation total cumulative sum count rate ratio "
    "pct percent percentage %"
)
_FILLER_WORDS = _split_words("in is was icmp not")
_KNOWN_WORDS = (
    _DELAY_WORDS | _LOST_WORDS | _ERROR_WORDS | _DELIVERED_WORDS | _STATUS_WORDS | _SEND_WORDS
) | (_SEQUENCE_WORDS | _COUNTER_WORDS | _TIME_WORDS | _STATISTIC_WORDS | _FILLER_WORDS)
_JOINED_UNIT = re.compile(
    r"(delay|latency|rtt|owd|time|ping)((?:[mnuµμ]|milli|micro|nano)?sec\w*|[mnuµμ]s)\b"
)
_JOINED_NOUN = re.compile(r"\b(packets?|pkt|is|response|send|recv)(?=lo|drop|delay|id\b|time)")


@dataclass(frozen=True)
class Heading:
    """A column's heading.

    Attributes
    ----------
    text
        As written.
    role
        None if the column has no use.
    unit
        A key of `SECONDS`, which is empty if the heading has no unit.
    is_statistic
        Whether it names a figure of several packets, such as a mean or a rate.
    is_exact
        Whether it consists of known words only.
    """

    text: str
    role: Role | None
    unit: str
    is_statistic: bool
    is_exact: bool


def parse_heading(cell: str) -> Heading:
    """Interpret a heading such as `Delay (ms)`, `rttMs` or `packet_lost`."""
    text = " ".join(cell[:80].split()).strip("\"' ")
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text).lower()
    spaced = " ".join(re.findall(r"[^\W\d_]+|%", spaced))
    spaced = re.sub(r"\b(round|milli|micro|nano) (?=trip|sec)", r"\1", spaced)
    spaced = re.sub(r"\btimed? ?out\b", "timeout", spaced)
    spaced = _JOINED_NOUN.sub(r"\1 ", _JOINED_UNIT.sub(r"\1 \2", spaced))
    all_words = spaced.split()
    unit = next((word for word in reversed(all_words) if word in SECONDS), "")
    words = frozenset(all_words) - SECONDS.keys()
    role = _find_role(words, has_unit=bool(unit))
    return Heading(text, role, unit, bool(words & _STATISTIC_WORDS), bool(role) and words <= _KNOWN_WORDS)


def _find_role(words: frozenset[str], *, has_unit: bool) -> Role | None:
    if words & _OTHER_QUANTITY_WORDS:
        return None
    if words & _LOST_WORDS:
        return Role.DELIVERED if "not" in words else Role.LOST
    if words & _ERROR_WORDS:
        return None if has_unit else Role.ERROR
    if words & _DELAY_WORDS:
        return Role.DELAY
    if words & _SEQUENCE_WORDS:
        return Role.SEQUENCE
    if has_unit or words & (_TIME_WORDS - {"ping"}):
        if words & _SEND_WORDS:
            return Role.SEND_TIME
        return Role.RECEIVE_TIME if words & _RECEIVE_WORDS else Role.TIME
    if words & _DELIVERED_WORDS:
        return Role.LOST if words & {"not", "no"} else Role.DELIVERED
    if words & _STATUS_WORDS:
        return Role.ERROR if "no" in words else Role.STATUS
    if words & _SEND_WORDS:
        return Role.SEND_TIME
    if words == {"ping"}:
        return Role.TIME
    return Role.COUNTER if words and words <= _COUNTER_WORDS else None
