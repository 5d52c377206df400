"""The participant that merges a run's telemetry and writes its run directory."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from lossyloop.launcher.telemetry_merger import TelemetryMerger
from lossyloop.records.files import GRANTS_FILE, wrap_write_errors
from lossyloop.records.recording import Recording
from lossyloop.records.result import Result
from lossyloop.simulation.loop import Loop
from lossyloop.simulation.trace import Row
from node_core.config.changes import Change, is_medium_key
from node_core.errors import LossyloopError
from node_core.protocol.encoding import DECODE_ERRORS
from node_core.protocol.status import INTERRUPTED_OUTCOME, Outcome, ReasonCode, Status
from node_core.protocol.telemetry import TelemetryBatch
from node_core.runtime.participant import RunParticipant
from node_core.transport.broker import Broker

_MAX_UNCONFIRMED_BYTES = 2 << 20  # of telemetry; above this, a heartbeat confirms it early
_decode_batch = msgspec.json.Decoder(TelemetryBatch).decode


class Recorder(RunParticipant):
    """Records one run. It ends last: when each node's telemetry is complete, or that node has timed out.

    Parameters
    ----------
    loop
        The scenario's loop, which defines the trace's columns. The recorder does not step it.
    create_output_directory
        Returns the run directory. Called when the run starts, so that a failed handshake leaves none.
    fingerprint
        The scenario hash to announce. The default is that of the loop's scenario.
    before_write
        Called with the length of `medium_changes` before rows are written.

    Attributes
    ----------
    recording
        The files being written, or None before the run starts.
    medium_changes
        The live changes of a shared medium so far, which are no part of this loop's scenario.
    """

    role = "recorder"

    def __init__(
        self,
        loop: Loop,
        broker: Broker,
        run_id: str,
        *,
        create_output_directory: Callable[[], Path],
        fingerprint: str | None = None,
        before_write: Callable[[int], None] | None = None,
    ) -> None:
        super().__init__(loop.context, broker, run_id, fingerprint=fingerprint)
        context = loop.context
        self.recording: Recording | None = None
        self.medium_changes: list[Change] = []
        self._loop, self._before_write = loop, before_write
        self._create_output_directory = create_output_directory
        self._merger = TelemetryMerger(
            realtime=context.realtime,
            period=context.period,
            start_step=loop.controller.config.start,
            initial_values=None if context.is_external("controller") else loop.controller.get_trace_values(),
            timeout=context.config.clock.timeout + context.config.clock.broker_timeout,
        )
        self._received_batch_counts: dict[str, int] = {}
        self._grants_copy: Path | None = None
        self._unconfirmed_bytes = 0
        self._pending_outcome: Outcome | None = None  # the nodes' outcome, while telemetry is outstanding
        self._pending_seconds = 0.0
        self._close_error: LossyloopError | None = None  # why not even the summary could be written
        self.subscribe_topic(self.topics.telemetry, self._on_batch)

    def get_result(self) -> Result:
        """Return the recorded run, after `join_run` has returned.

        Raises
        ------
        LossyloopError
            If the run did not start, or its summary could not be written.
        """
        if self._close_error:
            raise self._close_error
        if not self.recording:
            reason = self.outcome.reason if self.outcome else ""
            raise LossyloopError(f"the run did not start: {reason}")
        return Result(self.recording.directory)

    @contextlib.contextmanager
    def provide_recorded_grants(self, directory: Path) -> Iterator[None]:
        """Until the run starts, keep a copy of channel.grants in the run `directory`.

        The scenario there names grants.csv, which this run writes anew, but which its channel reads first.
        """
        try:
            if source := self._loop.network.config.grants:
                self._grants_copy = directory / GRANTS_FILE
                with wrap_write_errors(directory):
                    shutil.copyfile(source, self._grants_copy)
            yield
        finally:
            self._remove_grants_copy()

    def report_node_exit(self, role: str, exit_status: int) -> None:
        """Abort the run without waiting for a timeout, because the process of `role` has exited."""
        self.lifecycle.expire_peer(role)
        if not self._pending_outcome:
            reason = f"the process of the {role} node exited with status {exit_status}"
            self._pending_outcome = Outcome.from_reason(ReasonCode.NODE_EXITED, reason, role=role)

    def on_join(self) -> None:
        """Create the run directory and open its files."""
        super().on_join()
        self._remove_grants_copy()
        self._received_batch_counts = {role: 0 for role in self.lifecycle.peers if role != self.role}
        self.recording = Recording(
            self._loop,
            self._create_output_directory(),
            realtime=self.context.realtime,
            loop_count=self.membership.count if self.membership else 1,
        )
        self.recording.summary.extra_entries["run_id"] = self.topics.run_id
        self._count_estimated_steps([])

    def on_peer_status(self, role: str, status: Status) -> None:
        """Store the nodes' reports and the first outcome, and end if the telemetry is complete."""
        if role == "controller" and status.report and self.recording:
            self.recording.summary.controller_report = status.report
        if role == "controller" and status.uncertain_step is not None:
            self._merger.mark_uncertain(status.uncertain_step)
        if role == "channel" and status.report and self.recording:
            self.recording.summary.channel_report = status.report
            if "notes" in status.report:  # about a controller device, which has no report of its own
                self.recording.summary.controller_report["notes"] = status.report["notes"]
        if status.outcome:
            self._pending_outcome = self._pending_outcome or status.outcome
        elif status.phase == "running" and self.role not in status.peers:
            self.abort_run(
                ReasonCode.RECORDER_DROPPED,
                "the recorder lagged or was disconnected, and the real-time loop continued without it",
                role=self.role,
            )
        self._end_if_complete()

    def on_peer_timeout(self, role: str) -> None:
        """Make the timeout the pending outcome, unless a node has aborted the run before."""
        if not self._pending_outcome or self._pending_outcome.status != "aborted":
            self._pending_outcome = self.lifecycle.create_timeout_outcome(role)

    def on_tick(self, online_seconds: float) -> None:
        """Write the rows that are complete."""
        if self.recording and not self.outcome:
            if self._pending_outcome:
                self._pending_seconds += online_seconds
            self._write_rows()
            self._end_if_complete()

    def get_stop_outcome(self) -> Outcome:
        """Return the outcome of an interrupted run."""
        return INTERRUPTED_OUTCOME

    def populate_status(self, status: Status) -> None:
        """Confirm the batches received so far."""
        status.received_batch_counts = self._received_batch_counts
        self._unconfirmed_bytes = 0

    def should_wait_for_peers(self) -> bool:
        """Wait only if the nodes are ending too: a real-time loop continues without its recorder."""
        return self._pending_outcome is not None

    def on_end(self) -> None:
        """Write the remaining rows and the summary."""
        recording, outcome, merger = self.recording, self.outcome, self._merger
        if not (recording and outcome):
            return
        statuses = self.lifecycle.statuses
        # Rows for which a node that is still running owes a record are omitted.
        merger.finished_roles = set(filter(self._is_node_finished, self._received_batch_counts))
        merger.run_completed = outcome.status != "aborted"
        rows = merger.pop_rows()
        self._count_estimated_steps(rows)
        plant = statuses["plant"]
        if outcome.status != "aborted" and merger.next_step != plant.step:
            outcome = Outcome.from_reason(
                ReasonCode.TELEMETRY_INCOMPLETE,
                f"the record of step {merger.next_step} did not reach the recorder",
            )
        ignored_counts = {role: statuses[role].ignored_counts for role in self._received_batch_counts}
        ignored_counts[self.role] = self.ignored_counts
        recording.summary.extra_entries["ignored"] = {
            role: dict(counts) for role, counts in ignored_counts.items() if counts
        }
        recording.first_uncertain_step = merger.first_uncertain_step
        try:
            recording.close(outcome.with_duration(plant.outcome.seconds if plant.outcome else 0.0), rows)
        except LossyloopError as error:
            self._close_error = error

    def _remove_grants_copy(self) -> None:
        if self._grants_copy:
            self._grants_copy.unlink(missing_ok=True)
            self._grants_copy = None

    def _on_batch(self, payload: bytes) -> None:
        try:
            batch = _decode_batch(payload)
        except DECODE_ERRORS:
            return self.count_ignored("malformed")
        if batch.token != self.token or batch.role not in self._received_batch_counts:
            return self.count_ignored("foreign")
        # Go-back-N: after a gap, the node retransmits every batch from the missing one.
        if batch.number == self._received_batch_counts[batch.role] and self.recording and not self.outcome:
            self._received_batch_counts[batch.role] += 1
            self._merger.add_batch(batch)
            for change in batch.changes:
                changes = self.medium_changes if is_medium_key(change.key) else self.recording.live_changes
                changes.append(change)
            self._unconfirmed_bytes += len(payload)
            if self._unconfirmed_bytes > _MAX_UNCONFIRMED_BYTES:
                self._write_rows()
                self.publish_heartbeat()
            self._end_if_complete()

    def _write_rows(self) -> None:
        assert self.recording
        self.recording.first_uncertain_step = self._merger.first_uncertain_step
        rows = self._merger.pop_rows()
        self._count_estimated_steps(rows)
        try:
            if rows and self._before_write:
                self._before_write(len(self.medium_changes))
            self.recording.append_rows(rows)
        except LossyloopError as error:
            self.lifecycle.fail_run(error, ReasonCode.WRITE_FAILED)

    def _count_estimated_steps(self, rows: list[Row]) -> None:
        """Count the steps of a plant device that lack their measurement or their input."""
        if self.recording and self.context.is_external("plant"):
            measures_state = self._loop.plant.model.C is None
            count = sum(
                None in row.applied or None in (row.x if measures_state else row.plant_values) for row in rows
            )
            entries = self.recording.summary.extra_entries
            entries["estimated_steps"] = entries.get("estimated_steps", 0) + count

    def _is_node_finished(self, role: str) -> bool:
        """Return whether no more telemetry will come from `role`: all has arrived, or it has timed out."""
        status = self.lifecycle.statuses.get(role)
        if status and status.outcome and status.batch_count == self._received_batch_counts[role]:
            return True
        return self.lifecycle.has_timed_out(role)

    def _end_if_complete(self) -> None:
        if not self._pending_outcome:
            return
        is_overdue = self._pending_seconds > 2 * self.context.config.clock.timeout
        if is_overdue or all(map(self._is_node_finished, self._received_batch_counts)):
            self.end_run(self._pending_outcome)
