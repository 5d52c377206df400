"""What the plant, channel and controller nodes share: packet validation, live changes and telemetry."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import msgspec

from node_core.clock import read_clock
from node_core.config.changes import SECTIONS, Change, Schedule
from node_core.config.loop_set import LoopSet
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.protocol.data_messages import DataMessage
from node_core.protocol.encoding import DECODE_ERRORS, encode_message
from node_core.protocol.status import Status
from node_core.protocol.topics import ROLES
from node_core.runtime.change_requests import ChangeRequestHandler, schedule_live_change
from node_core.runtime.lifecycle import TICK_INTERVAL
from node_core.runtime.outbox import Outbox
from node_core.runtime.participant import RunParticipant
from node_core.tracking import LoopSignals
from node_core.transport.broker import Broker

MessageT = TypeVar("MessageT", bound=DataMessage)

# The largest plausible rate of the plant's clock, relative to this node's.
_MAX_NODE_CLOCK_RATIO = 1.001
_MAX_DEVICE_CLOCK_RATIO = 2.0
_CLOCK_TOLERANCE_SECONDS = 1.0


class Node(RunParticipant):
    """The base class of the plant, channel and controller nodes.

    Attributes
    ----------
    n, m
        The numbers of measured values and of inputs. A subclass sets them before `on_join`.
    record_width
        The approximate count of numbers in one telemetry record. A subclass sets it likewise.
    k
        The current step, which a subclass updates.
    idle_start_time
        In real time, the `read_clock` value by which step k's round trip should be complete.
    signals
        This node's copy of the reference and the disturbance, if it needs them.
    signal_change_count
        The live changes of those signals that this node has.
    """

    n = 0
    m = 0
    record_width = 0
    signals: LoopSignals | None = None
    signal_change_count = 0
    _uncertain_step: int | None = None

    def __init__(self, context: RunContext, broker: Broker, run_id: str) -> None:
        super().__init__(context, broker, run_id)
        self.k = -1
        self.idle_start_time = 0.0
        self.outbox = self._create_outbox()
        self.publish = self.connection.publish
        self._join_time = 0.0
        self._max_clock_ratio = (
            _MAX_DEVICE_CLOCK_RATIO if context.is_external("plant") else _MAX_NODE_CLOCK_RATIO
        )
        sections = [self.role]
        if self.role == "plant":  # it also replies for devices, which read no requests
            sections += filter(context.is_external, SECTIONS)
        self._change_handler = ChangeRequestHandler(sections, apply_change=self._apply_change)
        self.subscribe_topic(self.topics.inject, self._on_change_request)

    @classmethod
    def connect_group(cls, nodes: Sequence[Self], loop_set: LoopSet) -> None:
        """Give the `nodes` of one process, which belong to loops of `loop_set`, what they share."""

    def subscribe_packets(
        self,
        topic: str,
        message_type: type[MessageT],
        handler: Callable[[MessageT], None],
        *,
        from_device: bool = False,
    ) -> None:
        """Call `handler` with each valid message of this run on `topic`, and count the others as ignored.

        Parameters
        ----------
        from_device
            Whether a device publishes on `topic`. It sends no token, and its messages are handled
            before the run starts too.
        """
        decode_message = msgspec.json.Decoder(message_type).decode
        is_lockstep = not self.context.realtime
        lifecycle = self.lifecycle

        def receive_packet(payload: bytes) -> None:
            try:
                message: Any = decode_message(payload)
            except DECODE_ERRORS:
                return self.count_ignored("malformed")
            if not message.has_dimensions(self.n, self.m):
                return self.count_ignored("malformed")
            if not from_device and (message.token != self.token or not self.token):
                return self.count_ignored("foreign")
            # Backpressure: in lockstep, discarding the packet stalls the loop until the outbox has room.
            if lifecycle.outcome is None and not (is_lockstep and self.outbox.is_full):
                handler(message)

        self.subscribe_topic(topic, receive_packet)

    def count_sequence_error(self, k: int, last_accepted: int) -> None:
        """Count an ignored packet of step `k` as duplicate, stale or future, relative to `last_accepted`."""
        if k == last_accepted:
            self.count_ignored("duplicate")
        elif k < last_accepted:
            self.count_ignored("stale")
        else:
            self.count_ignored("future")

    def is_ahead_of_clock(self, k: int) -> bool:
        """In real time, return whether step `k` cannot have begun. It would make all real steps stale."""
        max_plant_time = (read_clock() - self._join_time) * self._max_clock_ratio
        return k * self.context.period > max_plant_time + _CLOCK_TOLERANCE_SECONDS

    def get_change_schedule(self, key: str) -> tuple[Schedule, int]:
        """Return the schedule for a live change of `key`, and the first step that it can still affect."""
        raise NotImplementedError

    def apply_live_change(self, requested: Change) -> int:
        """Schedule a change and return the step at which it takes effect, or raise `BadInput`."""
        schedule, first_step = self.get_change_schedule(requested.key)
        change = schedule_live_change(schedule, requested, first_step, self.context.steps)
        self.outbox.changes.append(change)
        self.on_live_change(change)
        return change.step

    def on_live_change(self, change: Change) -> None:
        """Handle a live change that this node has accepted."""

    def on_join(self) -> None:
        """Start the telemetry, with retransmission if the run has a recorder."""
        super().on_join()
        self._join_time = read_clock()
        self.outbox = self._create_outbox()
        self.outbox.retransmits = "recorder" in self.lifecycle.peers

    def on_peer_status(self, role: str, status: Status) -> None:
        """Release the batches that the recorder has confirmed, and adopt a peer's outcome."""
        if role == "recorder":
            self.outbox.confirm_batches(status.received_batch_counts.get(self.role, 0))
        if role == "plant" and status.signal_change_count > self.signal_change_count:
            self._adopt_signal_changes(status)
        if status.outcome and self._is_optional_peer(role):
            self._remove_recorder()
        else:
            super().on_peer_status(role, status)

    def on_peer_timeout(self, role: str) -> None:
        """Abort the run, unless it can continue without the peer in `role`."""
        if self._is_optional_peer(role):
            self._remove_recorder()
        else:
            super().on_peer_timeout(role)

    def on_tick(self, online_seconds: float) -> None:
        """Publish telemetry. A real-time node removes a recorder that has let the outbox fill up."""
        self.outbox.publish_batches()
        if self.outbox.is_full and self._is_optional_peer("recorder") and "recorder" in self.lifecycle.peers:
            self._remove_recorder()

    def get_next_tick_time(self, now: float) -> float:
        """Schedule the tick in the idle time after a round trip, at this role's own step offset.

        A tick takes about as long as a round trip, and would delay one that it overlaps.
        """
        steps_per_tick = round(TICK_INTERVAL / self.context.period)
        if steps_per_tick >= len(ROLES):
            step_offset = steps_per_tick * ROLES.index(self.role) // len(ROLES)
            min_steps_ahead = steps_per_tick // 2
            steps_ahead = min_steps_ahead + (step_offset - self.k - min_steps_ahead) % steps_per_tick
            tick_time = self.idle_start_time + steps_ahead * self.context.period
            if now < tick_time:
                return tick_time
        return super().get_next_tick_time(now)

    def on_connect(self) -> None:
        """Retransmit the unconfirmed telemetry."""
        self.outbox.restart_transmission()
        super().on_connect()

    def on_end(self) -> None:
        """Publish the remaining telemetry."""
        self.outbox.publish_batches()

    def populate_status(self, status: Status) -> None:
        """Add the current step and the count of telemetry batches."""
        status.step = max(self.k, 0)
        status.signal_change_count, status.uncertain_step = self.signal_change_count, self._uncertain_step
        status.batch_count = self.outbox.batch_count

    def _adopt_signal_changes(self, plant: Status) -> None:
        for change in plant.signal_changes[self.signal_change_count - plant.signal_change_count :]:
            if self.signals:
                self.signals.schedule.add_live_change(change)
            if change.step <= self.k and self._uncertain_step is None:
                self._uncertain_step = change.step
        self.signal_change_count = plant.signal_change_count
        self.publish_heartbeat()

    def _is_optional_peer(self, role: str) -> bool:
        # A real-time loop may be driving hardware, so it continues without its recorder.
        return role == "recorder" and self.context.realtime

    def _remove_recorder(self) -> None:
        self.lifecycle.remove_peer("recorder")
        self.outbox.retransmits = False

    def _create_outbox(self) -> Outbox:
        topic = self.topics.telemetry
        return Outbox(
            self.role, self.token, self.record_width, lambda batch: self.connection.publish(topic, batch)
        )

    def _on_change_request(self, payload: bytes) -> None:
        if reply := self._change_handler.handle_request(payload):
            if reply.error:
                self.count_ignored("refused")
            self.publish(self.topics.changed, encode_message(reply))

    def _apply_change(self, requested: Change) -> int:
        if self.phase != "running":
            raise BadInput("the run has ended" if self.outcome else "the run has not started yet")
        return self.apply_live_change(requested)
