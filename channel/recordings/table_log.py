"""Deciding which columns of a table give the losses and the delays, and combining them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from channel.recordings.columns import Column
from channel.recordings.headings import Role
from channel.recordings.packet_log import PacketLog
from channel.recordings.sequence_numbers import SequenceNumbers, arrange_delays, unwrap_numbers
from node_core.batch_math import Array
from node_core.errors import BadInput

_NO_COLUMN = "none"
_COUNTER_MODULI = (1 << 8, 1 << 16, 1 << 32)
_MIN_INCREASES_PER_DECREASE = 10  # of a column of timestamps
_MIN_EPOCH_SECONDS = 1e6
_MAX_DUPLICATE_FRACTION = 0.25
_MIN_ROWS_FOR_STRIDE = 4


@dataclass(frozen=True)
class TableOptions:
    """What a user states about a table, where its header is ambiguous.

    Attributes
    ----------
    unit
        That of the times which have none: `s`, `ms`, `us` or `ns`.
    delay_column, loss_column, sequence_column
        The heading of the column to use, or "none". By default the headings decide.
    """

    unit: str | None = None
    delay_column: str | None = None
    loss_column: str | None = None
    sequence_column: str | None = None

    @property
    def named_columns(self) -> list[str]:
        """The stated headings, in lower case."""
        names = (self.delay_column, self.loss_column, self.sequence_column)
        return [name.lower() for name in names if name]


def build_packet_log(file_format: str, columns: list[Column], options: TableOptions) -> PacketLog:
    """Interpret a table that has a row for each packet, or for each packet that arrived.

    Raises
    ------
    BadInput
        If a cell is invalid, or the table is ambiguous.
    """
    return _TableInterpreter(columns, options).build_packet_log(file_format)


def parse_timestamps(columns: list[Column], options: TableOptions) -> tuple[Array, bool]:
    """Return a log's send or arrival times as `Column.parse_seconds` does."""
    candidates = _list_columns(columns, Role.TIME, Role.SEND_TIME, Role.RECEIVE_TIME)
    exact_candidates = [column for column in candidates if column.heading.is_exact]
    column = _require_single(exact_candidates or candidates, "rename or remove one")
    if column is None:
        raise BadInput("no header names a column timestamp or time")
    return column.parse_seconds(options.unit or "")


class _TableInterpreter:
    """Reads one table, and tracks which of its columns it has used."""

    def __init__(self, columns: list[Column], options: TableOptions) -> None:
        self._columns, self._options = columns, options
        self._used: list[Column] = []
        self._assumes_seconds = False

    def build_packet_log(self, file_format: str) -> PacketLog:
        if not self._columns or not self._columns[0].cells:
            return PacketLog(file_format, np.empty(0))
        time_pair = self._find_time_pair()
        flag_column = self._find_flag_column(time_pair)
        lost = np.zeros(len(self._columns[0].cells), np.bool_)
        if flag_column:
            lost = flag_column.parse_losses()
            self._used.append(flag_column)
        unreadable_columns = self._apply_status_columns(lost)

        delays = self._read_delays(time_pair, lost, requires_delay=flag_column is not None)
        has_delays = delays is not None
        delays = np.where(lost, np.nan, 0.0 if delays is None else delays)
        if flag_column is None:
            self._check_redundancy(unreadable_columns, np.isnan(delays))
        delays = self._insert_missing_packets(delays)
        if not self._used:
            raise BadInput(
                f"no header names a column of losses or delays among {_format_headings(self._columns)}; set "
                "loss_column or delay_column, or for a log of send times give the arrival times as `arrivals`"
            )
        used = tuple(column.heading.text for column in self._columns if column in self._used)
        ignored = tuple(c.heading.text for c in self._columns if c not in self._used and c.heading.text)
        return PacketLog(file_format, delays, has_delays, self._assumes_seconds, used, ignored)

    def _get_named_column(self, key: str, name: str) -> Column | None:
        for column in self._columns:
            if column.heading.text.lower() == name.lower():
                return column
        if name.lower() != _NO_COLUMN:
            raise BadInput(f"{key}={name!r} is not among its columns: {_format_headings(self._columns)}")
        return None

    def _find_time_pair(self) -> tuple[Column, Column] | None:
        """Return the columns of each packet's send time and receive time, if the table has both."""
        sent = _list_columns(self._columns, Role.SEND_TIME)
        received = _list_columns(self._columns, Role.RECEIVE_TIME) or [
            column for column in _list_columns(self._columns, Role.DELIVERED) if _holds_timestamps(column, 2)
        ]
        if received and not sent:
            sent = list(filter(_holds_timestamps, _list_columns(self._columns, Role.TIME)))
        if len(sent) == len(received) == 1:
            return sent[0], received[0]
        has_other_delays = self._options.delay_column or _list_columns(self._columns, Role.DELAY)
        if sent and received and not has_other_delays:
            raise BadInput(
                f"expected one send time and one receive time, not {_format_headings(sent + received)}"
            )
        return None

    def _find_flag_column(self, time_pair: tuple[Column, Column] | None) -> Column | None:
        if self._options.loss_column:
            return self._get_named_column("loss_column", self._options.loss_column)
        candidates = [
            column
            for column in _list_columns(self._columns, Role.LOST, Role.DELIVERED)
            if not column.heading.is_statistic and column not in (time_pair or ())
        ]
        return _require_single(candidates, "set loss_column to one of them")

    def _apply_status_columns(self, lost: NDArray[np.bool_]) -> list[tuple[Column, BadInput]]:
        """Add the losses that further columns state to `lost`. Return those that cannot be read, and why."""
        if self._options.loss_column:
            return []
        flags = _list_columns(self._columns, Role.LOST, Role.DELIVERED)
        statistics = [] if self._used else [column for column in flags if column.heading.is_statistic]
        unreadable_columns = []
        for column in _list_columns(self._columns, Role.STATUS, Role.ERROR) + statistics:
            try:
                lost |= column.parse_losses()
                self._used.append(column)
            except BadInput as error:
                unreadable_columns.append((column, error))
        return unreadable_columns

    def _check_redundancy(
        self, unreadable_columns: list[tuple[Column, BadInput]], lost: NDArray[np.bool_]
    ) -> None:
        """Raise an unreadable column's error, unless its values only repeat which rows are `lost`."""
        for column, error in unreadable_columns:
            delivered_values = {
                cell for cell, is_lost in zip(column.cells, lost.tolist(), strict=True) if not is_lost
            }
            if not (lost.any() and (column.heading.is_statistic or len(delivered_values) == 1)):
                raise BadInput(f'{error}; rename it to lost or delivered, or set loss_column="none"')

    def _read_delays(
        self, time_pair: tuple[Column, Column] | None, lost: NDArray[np.bool_], *, requires_delay: bool
    ) -> Array | None:
        unit = self._options.unit or ""
        column = self._find_delay_column(has_time_pair=time_pair is not None)
        if column:
            delays, self._assumes_seconds = column.parse_seconds(unit, lost)
        elif time_pair and not self._options.delay_column:
            send_column, column = time_pair
            sent, self._assumes_seconds = send_column.parse_seconds(unit or column.heading.unit, lost)
            received, _ = column.parse_seconds(unit or send_column.heading.unit, lost)
            received[(received == 0) & (sent > 0)] = np.nan
            delays = np.round(received - sent, 9)
            is_invalid = (delays < 0) | (np.isnan(sent) & ~np.isnan(received))
            if is_invalid.any():
                column.reject_cell(
                    int(is_invalid.argmax()), f"expected a time after {send_column.heading.text!r}"
                )
            self._used.append(send_column)
        else:
            return None
        is_missing = np.isnan(delays) & ~lost
        if requires_delay and is_missing.any():
            column.reject_cell(int(is_missing.argmax()), "expected a time, as the row's packet is not lost")
        self._used.append(column)
        return delays

    def _find_delay_column(self, *, has_time_pair: bool) -> Column | None:
        if self._options.delay_column:
            return self._get_named_column("delay_column", self._options.delay_column)
        delay_columns = _list_columns(self._columns, Role.DELAY)
        candidates = [column for column in delay_columns if not column.heading.is_statistic] or delay_columns
        if not candidates and not has_time_pair:
            candidates = list(filter(_holds_delays, _list_columns(self._columns, Role.TIME)))
        return _require_single(candidates, "set delay_column to one of them")

    def _insert_missing_packets(self, delays: Array) -> Array:
        """Order the rows by their sequence numbers, if they have any. A number without a row is lost."""
        found = self._find_sequence_numbers()
        if found is None:
            return delays
        column, numbers = found
        hint = 'keep one flow of packets in each file, or set sequence_column="none"'
        modulus = next((modulus for modulus in _COUNTER_MODULI if numbers.max() < modulus), 0)
        numbers = unwrap_numbers(numbers, modulus)
        duplicate_count = len(numbers) - len(np.unique(numbers))
        if duplicate_count > max(1, _MAX_DUPLICATE_FRACTION * len(numbers)):
            raise BadInput(f"the column {column.heading.text!r} repeats {duplicate_count:,} numbers; {hint}")
        stride = int(np.gcd.reduce(np.diff(numbers)))
        if stride > 1 and len(numbers) >= _MIN_ROWS_FOR_STRIDE and not self._options.sequence_column:
            raise BadInput(
                f"the column {column.heading.text!r} counts in steps of {stride}; set sequence_column to it "
                'if the other numbers are lost packets, or to "none"'
            )
        self._used.append(column)
        return arrange_delays(numbers, delays, int(numbers.min()), int(np.ptp(numbers)) + 1)

    def _find_sequence_numbers(self) -> tuple[Column, SequenceNumbers] | None:
        if self._options.sequence_column:
            column = self._get_named_column("sequence_column", self._options.sequence_column)
            return (column, column.parse_sequence_numbers()) if column else None
        candidates = _list_columns(self._columns, Role.SEQUENCE)
        if column := _require_single(candidates, "set sequence_column to one of them"):
            return column, column.parse_sequence_numbers()
        counters = []
        for column in _list_columns(self._columns, Role.COUNTER):
            try:
                numbers = column.parse_sequence_numbers()
            except BadInput:
                continue
            if (np.diff(numbers) == 1).any() and _is_increasing(numbers.astype(np.float64)):
                counters.append((column, numbers))
        # A row counter has no gaps, so the counter with the widest range is the one that shows losses.
        return max(counters, key=lambda counter: np.ptp(counter[1]), default=None)


def _list_columns(columns: list[Column], *roles: Role) -> list[Column]:
    return [column for column in columns if column.heading.role in roles]


def _require_single(columns: list[Column], remedy: str) -> Column | None:
    if len(columns) > 1:
        raise BadInput(f"the columns {_format_headings(columns)} say the same thing; {remedy}")
    return columns[0] if columns else None


def _format_headings(columns: list[Column]) -> str:
    return ", ".join(repr(column.heading.text) for column in columns[:20])


def _parse_known_times(column: Column) -> Array:
    """Return a column's times without the missing ones. It is empty if the column holds something else."""
    try:
        seconds, _ = column.parse_seconds("")
    except BadInput:
        return np.empty(0)
    return seconds[~np.isnan(seconds)]


def _is_increasing(times: Array) -> bool:
    steps = np.diff(times)
    increase_count, decrease_count = int((steps > 0).sum()), int((steps < 0).sum())
    is_epoch = len(times) > 0 and float(times.min()) > _MIN_EPOCH_SECONDS
    return is_epoch or increase_count >= max(1, _MIN_INCREASES_PER_DECREASE * decrease_count)


def _holds_timestamps(column: Column, max_flag_count: int = 0) -> bool:
    """Return whether a column's times rise, and have more than `max_flag_count` distinct values."""
    times = _parse_known_times(column)
    return len(np.unique(times)) > max_flag_count and _is_increasing(times[times > 0])


def _holds_delays(column: Column) -> bool:
    if "stamp" in column.heading.text.lower():
        return False
    times = _parse_known_times(column)
    if not len(times) and column.heading.unit:
        column.parse_seconds("")  # a column with a unit of time is not ignored for an invalid cell
    return bool(times.any()) and not _is_increasing(times)
