"""The CSV files of a run directory, which always end with the same complete step."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from channel.grants import list_grant_columns
from lossyloop.records.files import GRANTS_FILE, LATE_FILE, TIMING_FILE, TRACE_FILE
from lossyloop.simulation.loop import Loop
from lossyloop.simulation.trace import Row, Timing, encode_csv_rows

_LATE_HEADER = ("k", "used")


class RowFiles:
    """Appends to trace.csv, timing.csv, late.csv and grants.csv. A failed write raises `OSError`.

    Parameters
    ----------
    loop : Loop
        Defines the columns.
    directory : Path
        The run directory.
    """

    def __init__(self, loop: Loop, directory: Path) -> None:
        self._directory = directory
        self._layout = loop.trace_layout
        self._timing_width = None if loop.controller.predicts else -1  # the last column is `observations`
        self._sizes = dict.fromkeys((TRACE_FILE, TIMING_FILE, LATE_FILE, GRANTS_FILE), 0)
        access = loop.network.access
        self._grant_columns = list_grant_columns(len(access.senders["sensor"])) if access else None

    @contextlib.contextmanager
    def revert_on_error(self) -> Iterator[None]:
        """If the `with` block raises an exception, remove all that it has appended."""
        previous_sizes = dict(self._sizes)
        try:
            yield
        except BaseException:
            self._sizes = previous_sizes
            for name, size in previous_sizes.items():
                with contextlib.suppress(OSError):
                    if size:
                        os.truncate(self._directory / name, size)
                    else:
                        (self._directory / name).unlink()
            raise

    def write_headers(self, *, realtime: bool) -> None:
        """Create trace.csv, and in real time timing.csv."""
        self._append_csv(TRACE_FILE, [self._layout.header])
        if self._grant_columns:
            self._append_csv(GRANTS_FILE, [self._grant_columns])
        if realtime:
            self._append_csv(TIMING_FILE, [Timing.__struct_fields__[: self._timing_width]])

    def append_timing(self, rows: list[Row]) -> None:
        """Append to timing.csv."""
        timings = [msgspec.structs.astuple(row.timing)[: self._timing_width] for row in rows if row.timing]
        self._append_csv(TIMING_FILE, timings)

    def append_trace(self, rows: list[Row]) -> None:
        """Append to trace.csv, and to late.csv, which exists once the plant has applied a late command."""
        late_rows: list[Any] = [(row.k, row.command_index) for row in rows if 0 <= row.command_index < row.k]
        if late_rows and not self._sizes[LATE_FILE]:
            late_rows.insert(0, _LATE_HEADER)
        self._append_csv(LATE_FILE, late_rows)
        if self._grant_columns:
            no_packets = [0] * (len(self._grant_columns) - 1)
            self._append_csv(GRANTS_FILE, [(row.k, *(row.grants or no_packets)) for row in rows])
        self._append_csv(TRACE_FILE, [self._layout.list_cells(row) for row in rows])

    def _append_csv(self, file_name: str, rows: list[Any]) -> None:
        if rows:
            with (self._directory / file_name).open("ab") as file:
                self._sizes[file_name] += file.write(encode_csv_rows(rows))
