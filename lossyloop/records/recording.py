"""Writing a run directory incrementally, so that it can be opened however the run ends."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

import msgspec

from lossyloop.records.files import SCENARIO_FILE, SUMMARY_FILE, wrap_write_errors, write_atomically
from lossyloop.records.interrupts import defer_interrupts
from lossyloop.records.row_files import RowFiles
from lossyloop.records.scenario_file import list_copied_files, write_scenario
from lossyloop.records.summary import SummaryBuilder
from lossyloop.simulation.loop import Loop
from lossyloop.simulation.trace import Row
from node_core.clock import read_clock
from node_core.config.changes import Change
from node_core.errors import LossyloopError
from node_core.protocol.status import Outcome, ReasonCode

UNFINISHED_OUTCOME = Outcome.from_reason(
    ReasonCode.UNFINISHED, "the recording has not been closed: the run is in progress, or was killed"
)
_MIN_CHECKPOINT_INTERVAL_SECONDS = 0.25
# A large plant's scenario is slow to write. Checkpoints take at most this fraction of the time.
_MAX_CHECKPOINT_TIME_FRACTION = 0.05
# The disk space reserved for the final summary and scenario: a minimum, and a multiple of the first scenario.
_MIN_RESERVE_BYTES = 32 * 1024
_RESERVE_SCENARIO_FACTOR = 4


class Recording:
    """Appends rows to the CSV files of a run directory, and checkpoints its summary and scenario.

    At every moment, the scenario file reproduces all rows of the trace. So in real time, and after a live
    change, rows wait in memory for the next checkpoint.

    Parameters
    ----------
    loop : Loop
        Describes the run, and is never stepped here. It must not have been stepped yet.
    directory : Path
        The run directory.
    realtime : bool
        Whether to write timing.csv.
    loop_count : int
        The recordings of this process, which share its time for checkpoints.

    Attributes
    ----------
    directory : Path
        The run directory.
    summary : SummaryBuilder
        Receives every row, also those beyond `record.limit`.
    live_changes : list of Change
        The injected changes so far. The caller appends to it.
    first_uncertain_step : int or None
        The first step whose row of timing.csv may be wrong. A replay ends before it.
    write_failed : bool
        Whether a write has failed.

    Raises
    ------
    LossyloopError
        From the constructor and every method, if a file cannot be written.
    """

    def __init__(self, loop: Loop, directory: Path, *, realtime: bool, loop_count: int = 1) -> None:
        self.directory = directory
        self.summary = SummaryBuilder(loop, realtime=realtime)
        self.live_changes: list[Change] = []
        self.first_uncertain_step: int | None = None
        self.write_failed = False
        self._loop, self._loop_count = loop, loop_count
        self._files = RowFiles(loop, directory)
        context = loop.context
        self._realtime = realtime
        self._replayable = realtime and not (
            context.is_external("plant") or context.is_external("controller")
        )
        self._row_limit = loop.config.record.limit
        self._pending_rows: list[Row] = []
        self._written_row_count = self._written_change_count = 0
        if copied_files := list_copied_files(loop):
            self.summary.extra_entries["copied_files"] = copied_files
        self._start_time = self._next_checkpoint_time = read_clock()
        with defer_interrupts(), self._track_write_errors(), self._files.revert_on_error():
            self._reserve_disk_space()
            self._files.write_headers(realtime=realtime)
            self._write_scenario(0)
            self._write_summary(UNFINISHED_OUTCOME)

    def append_rows(self, rows: list[Row]) -> None:
        """Append the next rows. Beyond `record.limit`, they count in the summary only.

        After a write error, rows are discarded.
        """
        if self.write_failed:
            return
        self._pending_rows += rows
        start_time = read_clock()
        is_checkpoint_due = start_time >= self._next_checkpoint_time
        if not self._pending_rows or (self._is_scenario_outdated and not is_checkpoint_due):
            return
        with defer_interrupts(), self._track_write_errors():
            overhead_seconds = self._write_pending_rows()
            if is_checkpoint_due:
                summary_start_time = read_clock()
                self._write_summary(UNFINISHED_OUTCOME)
                overhead_seconds += read_clock() - summary_start_time
                interval = self._loop_count * overhead_seconds / _MAX_CHECKPOINT_TIME_FRACTION
                self._next_checkpoint_time = start_time + max(_MIN_CHECKPOINT_INTERVAL_SECONDS, interval)

    def close(self, outcome: Outcome, rows: list[Row]) -> None:
        """Append the last rows and write the final summary. If appending fails, the status is `aborted`."""
        with defer_interrupts():
            try:
                if not self.write_failed:
                    self._pending_rows += rows
                    with self._track_write_errors():
                        self._write_pending_rows()
            except LossyloopError as error:
                failure = Outcome.from_reason(ReasonCode.WRITE_FAILED, str(error))
                outcome = failure.with_duration(outcome.seconds)
            self._release_disk_space()
            with self._track_write_errors():
                try:
                    if self.write_failed:
                        self._write_scenario(self._written_row_count)
                finally:
                    self._write_final_summary(outcome)

    def _write_final_summary(self, outcome: Outcome) -> None:
        """Try twice, as a failure would leave the last checkpoint's summary, with too few steps."""
        try:
            self._write_summary(outcome)
        except OSError:
            self._write_summary(outcome)

    @property
    def _is_scenario_outdated(self) -> bool:
        return self._replayable or len(self.live_changes) != self._written_change_count

    @contextlib.contextmanager
    def _track_write_errors(self) -> Iterator[None]:
        try:
            with wrap_write_errors(self.directory):
                yield
        except LossyloopError:
            self.write_failed = True
            raise

    def _reserve_disk_space(self) -> None:
        """Fill a temporary file, which the operating system removes even if this process is killed."""
        size = _MIN_RESERVE_BYTES
        with contextlib.suppress(FileNotFoundError):
            size += _RESERVE_SCENARIO_FACTOR * (self.directory / SCENARIO_FILE).stat().st_size
        with contextlib.ExitStack() as cleanup:
            reserve = cleanup.enter_context(tempfile.TemporaryFile(dir=self.directory, prefix=".reserve"))
            reserve.write(os.urandom(size))  # a compressing file system would store zeros in no space
            reserve.flush()
            self._release_disk_space = weakref.finalize(self, cleanup.pop_all().close)

    def _write_pending_rows(self) -> float:
        """Write all of the pending rows or none, and return the seconds that the scenario file took."""
        rows, self._pending_rows = self._pending_rows, []
        stored_rows = rows if self._row_limit is None else rows[: self._row_limit - self._written_row_count]
        with self._files.revert_on_error():
            self._files.append_timing(stored_rows)
            start_time = read_clock()
            if self._is_scenario_outdated:
                self._write_scenario(self._written_row_count + len(stored_rows))
            scenario_seconds = read_clock() - start_time
            self._files.append_trace(stored_rows)
        self._written_row_count += len(stored_rows)
        self.summary.add_rows(rows)
        return scenario_seconds

    def _write_scenario(self, row_count: int) -> None:
        if self._realtime or self.live_changes:
            step_count = self._count_replayable_steps(row_count)
            write_scenario(self._loop, self.directory, self.live_changes, replay_step_count=step_count)
            self._written_change_count = len(self.live_changes)

    def _write_summary(self, outcome: Outcome) -> None:
        elapsed_seconds = outcome.seconds or read_clock() - self._start_time
        summary = self.summary.build_summary(outcome, elapsed_seconds, self.live_changes, self._build_notes())
        content = msgspec.json.format(msgspec.json.encode(summary), indent=2) + b"\n"
        write_atomically(self.directory / SUMMARY_FILE, content)

    def _count_replayable_steps(self, row_count: int) -> int:
        if not self._replayable:
            return 0
        return row_count if self.first_uncertain_step is None else min(row_count, self.first_uncertain_step)

    def _build_notes(self) -> list[str]:
        notes = []
        if self._written_row_count < self.summary.step_count:
            notes.append(f"The trace is truncated to record.limit={self._written_row_count} steps.")
        if (
            self._replayable
            and self._count_replayable_steps(self._written_row_count) < self._written_row_count
        ):
            notes.append(
                f"A node's telemetry is incomplete, so a replay ends at step {self.first_uncertain_step}."
            )
        return notes
