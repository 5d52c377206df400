"""The shell that connects a participant's `Lifecycle` to the broker and to the clock."""

import asyncio
import contextlib
import dataclasses
import logging
import secrets
from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar

from node_core import __version__
from node_core.clock import read_clock
from node_core.context import RunContext
from node_core.errors import LossyloopError
from node_core.protocol.encoding import DECODE_ERRORS
from node_core.protocol.group_membership import GroupMembership
from node_core.protocol.status import NominalModel, Outcome, Phase, ReasonCode, Status, decode_status
from node_core.protocol.topics import ROLES, Topics
from node_core.runtime.broker_supervisor import BrokerSupervisor
from node_core.runtime.deadline_timer import DeadlineTimer
from node_core.runtime.lifecycle import TICK_INTERVAL, Lifecycle, LifecycleSettings
from node_core.runtime.status_fragments import StatusAssembler, encode_status
from node_core.transport.broker import Broker
from node_core.transport.connection import Connection
from node_core.transport.dotted_topics import encode_alias
from node_core.transport.faults import BrokerError

logger = logging.getLogger(__name__)


class RunParticipant:
    """A node or the recorder of one run. A subclass sets `role` and overrides the hooks.

    Parameters
    ----------
    fingerprint
        The scenario hash to announce. The default is that of `context.scenario`.

    Attributes
    ----------
    token
        The plant's instance, which marks this run's messages. Empty until `on_join`.
    ignored_counts
        The number of ignored messages, by the categories of docs/protocol.md.
    membership
        The loop's identity in a scenario with [[loop]], or None for a single loop.
    """

    role: ClassVar[str]
    membership: GroupMembership | None = None

    def __init__(
        self, context: RunContext, broker: Broker, run_id: str, *, fingerprint: str | None = None
    ) -> None:
        self.context = context
        self.topics = Topics(run_id)
        self.token = ""
        self.ignored_counts: Counter[str] = Counter()
        settings = LifecycleSettings(
            run_id=run_id,
            role=self.role,
            instance=secrets.token_hex(4),
            fingerprint=fingerprint or context.scenario.fingerprint,
            source_digests={"lossyloop": __version__} | context.compute_source_digests(),
            start_timeout=context.config.clock.start_timeout,
            peer_timeout=context.config.clock.timeout,
            broker_timeout=context.config.clock.broker_timeout,
        )
        required_roles = ["plant", "channel"]
        if not context.is_external("controller"):
            required_roles.append("controller")
        self.lifecycle = Lifecycle(settings, required_roles=required_roles, listener=self)
        self.connection = Connection(
            broker,
            on_message=self._dispatch_message,
            on_connect=self.on_connect,
            on_oversized=lambda: self.count_ignored("oversized"),
            on_read_complete=(lambda: self.call_guarded(self.on_read_complete)) if context.realtime else None,
            on_fault=lambda error: self.call_guarded(self._handle_broker_fault, error),
            unstable_timeout=context.config.clock.broker_timeout,
        )
        self._supervisor = BrokerSupervisor(broker, self.topics, self.role)
        self._received_counts = self._supervisor.received_counts
        self._broker_fault: Outcome | None = None
        self._assemblers = {role: StatusAssembler() for role in ROLES}
        self._handlers: dict[str, Callable[[bytes], None]] = {}
        self._roles_by_topic = {self.topics.get_status_topic(role): role for role in ROLES}
        self._exit_event = asyncio.Event()
        self._on_heartbeat: Callable[[], None] | None = None

    @property
    def phase(self) -> Phase:
        """The phase of the life cycle."""
        return self.lifecycle.phase

    @property
    def outcome(self) -> Outcome | None:
        """How the run ended, once it has."""
        return self.lifecycle.outcome

    def join_group(self, membership: GroupMembership, group_fingerprint: str) -> None:
        """Before `join_run`, become part of a group. Peers must then share its whole scenario too."""
        self.membership, settings = membership, self.lifecycle.settings
        fingerprint = f"{group_fingerprint}-{settings.fingerprint}"
        self.lifecycle.settings = dataclasses.replace(settings, fingerprint=fingerprint)

    async def join_run(
        self, *, wait_for_recorder: bool = False, on_heartbeat: Callable[[], None] | None = None
    ) -> Outcome:
        """Participate in one run, from the handshake to its end.

        Parameters
        ----------
        wait_for_recorder
            Whether the run must not start without a recorder.
        on_heartbeat
            Called after each heartbeat of this participant.

        Raises
        ------
        LossyloopError
            If there is no broker, or the handshake fails or times out.
        """
        lifecycle = self.lifecycle
        if wait_for_recorder:
            lifecycle.required_roles.append("recorder")
        self._on_heartbeat = on_heartbeat
        self.connection.subscribe(self.topics.get_status_topic("+"))
        async with self.connection:
            self._tick_timer = DeadlineTimer(self._run_tick)
            self._last_tick_time = read_clock()
            self._next_tick_time = self._last_tick_time + TICK_INTERVAL
            self._tick_timer.set_deadline(self._next_tick_time)
            try:
                await self._exit_event.wait()
            finally:
                self._tick_timer.close()
                self.end_run(self._create_stopped_outcome())
                # The final status stays retained only for a peer that may still reconnect and read it.
                if lifecycle.phase == "ended" and lifecycle.have_all_peers_ended():
                    self.connection.publish(self.topics.get_status_topic(self.role), b"", retain=True)
        if lifecycle.join_error:
            raise lifecycle.join_error
        assert lifecycle.outcome
        if self._broker_fault and lifecycle.outcome.status != "aborted":
            return self._broker_fault
        return lifecycle.outcome

    def request_stop(self) -> None:
        """End the run, as for Ctrl-C. A second call exits without waiting for the peers."""
        self.lifecycle.request_stop()
        self.call_guarded(self.end_run, self.get_stop_outcome())

    def end_run(self, outcome: Outcome) -> None:
        """End the run with `outcome`, unless it has ended already."""
        # Only the recorder ends after the others, and so has their final counts.
        if self.role == "recorder" and outcome.status != "aborted":
            error = self._supervisor.check_final_statuses(self.lifecycle.statuses)
            outcome = error.to_outcome(self.role) if error else outcome
        self.lifecycle.end_run(outcome)

    def abort_run(self, reason_code: ReasonCode, reason: str, *, role: str | None = None) -> None:
        """End the run as aborted. `role` is the role that `reason` concerns, if there is one."""
        self.end_run(Outcome.from_reason(reason_code, reason, role=role))

    def subscribe_topic(self, topic: str, handler: Callable[[bytes], None]) -> None:
        """Call `handler` with each payload on `topic` that is not retained."""
        self._handlers[topic] = handler
        self._received_counts.setdefault(topic, 0)
        self.connection.subscribe(topic)

    def count_ignored(self, category: str) -> None:
        """Count one ignored message."""
        self.ignored_counts[category] += 1

    def call_guarded(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call `function`, and abort the run if it raises an exception."""
        try:
            function(*arguments)
        except Exception as error:
            self._handle_error(error)

    def run_tick_early(self, due_before: float) -> None:
        """Run the next tick now if it is due before the `read_clock` value `due_before`."""
        if self._next_tick_time < due_before:
            self._run_tick()

    # The LifecycleListener methods that reach the transport

    def publish_heartbeat(self) -> None:
        """Publish this participant's status."""
        status = self.lifecycle.create_heartbeat()
        status.ignored_counts = self.ignored_counts
        self.populate_status(status)
        self._supervisor.populate_status(status, self.connection.published_counts)
        status.broker_fault = self._broker_fault
        if self._broker_fault:  # the broker may be refusing the size of these
            status.nominal, status.report = None, {}
        topic = self.topics.get_status_topic(self.role)
        payloads = encode_status(status)
        for payload in payloads:
            self.connection.publish(topic, payload, retain=status.phase != "asking")
        if self.role == "plant" and self.connection.replaces_dots:
            self.connection.publish(encode_alias(topic), payloads[0])
        if self._on_heartbeat:
            self._on_heartbeat()

    def reset_connection(self) -> None:
        """Drop the connection to the broker and connect again, unless it discards the heartbeats."""
        if self.connection.is_subscribed and (error := self._supervisor.handle_missing_echo()):
            self._handle_broker_fault(error)
            self.on_exit()
        else:
            self.connection.reset()

    def on_exit(self) -> None:
        """Let `join_run` return."""
        self._exit_event.set()

    # Hooks

    def get_missing_devices(self) -> list[str]:
        """Return a description of each device that must respond before the run can start."""
        return []

    def on_plant_model(self, nominal: NominalModel) -> None:
        """Build this participant's components for the plant's model."""

    def on_join(self) -> None:
        """Handle the transition to `running`: all peers are known."""
        self.token = self.lifecycle.peers["plant"]

    def on_start(self) -> None:
        """Start the loop: all peers report `running`."""

    def on_peer_status(self, role: str, status: Status) -> None:
        """Adopt the outcome of a peer that has ended."""
        if status.outcome:
            self.end_run(status.outcome)

    def on_peer_timeout(self, role: str) -> None:
        """Abort the run, because the peer in `role` has timed out."""
        self.end_run(self.lifecycle.create_timeout_outcome(role))

    def on_tick(self, online_seconds: float) -> None:
        """Do periodic work. `online_seconds` is the time since the last call, or 0 without a broker."""

    def on_connect(self) -> None:
        """Handle the first connection to the broker, and each reconnection."""
        self._supervisor.handle_connect()
        self.lifecycle.handle_connect()

    def on_read_complete(self) -> None:
        """In real time, act on the newest packet: all messages of one socket read are dispatched."""

    def on_end(self) -> None:
        """Handle the transition to `ended`, before the heartbeat that announces it."""

    def should_wait_for_peers(self) -> bool:
        """Return whether to stay connected, after the end, until each peer has ended or timed out."""
        return True

    def populate_status(self, status: Status) -> None:
        """Add this role's fields to a heartbeat."""

    def get_next_tick_time(self, now: float) -> float:
        """Return the `read_clock` value at which the tick after the one at `now` is due."""
        return now + TICK_INTERVAL

    def get_stop_outcome(self) -> Outcome:
        """Return the outcome for a call of `request_stop`."""
        return self._create_stopped_outcome()

    def _dispatch_message(self, topic: str, payload: bytes, retained: bool) -> None:
        try:
            handler = self._handlers.get(topic)
            if handler is None:
                # An empty one clears a retained status. amqtt also delivers other runs' retained messages.
                if payload and topic.startswith(self.topics.prefix):
                    self._receive_status(topic, payload, retained)
            elif retained:
                self.count_ignored("retained")
            else:
                self._received_counts[topic] += 1
                handler(payload)
        except Exception as error:
            self._handle_error(error)

    def _receive_status(self, topic: str, payload: bytes, retained: bool) -> None:
        try:
            role, status = self._roles_by_topic[topic], decode_status(payload)
            is_complete = self._assemblers[role].complete_status(status)
        except (KeyError, *DECODE_ERRORS):
            return self.count_ignored("malformed")
        if status.instance == self.lifecycle.settings.instance:
            self._supervisor.handle_echo(status)
        elif not retained and role != self.role:
            self._check_peer_status(role, status)
        if is_complete or not status.outcome:  # an outcome must not overtake its report
            self.lifecycle.receive_status(role, status, retained=retained)

    def _check_peer_status(self, role: str, status: Status) -> None:
        """Abort if the broker discards the peer's messages, or has refused the peer something."""
        lifecycle, fault = self.lifecycle, status.broker_fault
        if self.phase == "running" and status.instance == lifecycle.peers.get(role):
            if fault and self.role == "recorder":  # it can follow a node's outcome `completed`
                self.end_run(fault)
            elif error := self._supervisor.check_peer_status(role, status, read_clock()):
                self._handle_broker_fault(error)
        elif (
            fault
            and fault.reason_code in list(ReasonCode)
            and self.phase in ("waiting", "ready")
            and role in lifecycle.required_roles
            and status.fingerprint == lifecycle.settings.fingerprint
        ):
            error = BrokerError(ReasonCode(str(fault.reason_code)), f"the {role} failed: {fault.reason}")
            lifecycle.fail_run(error, error.reason_code)

    def _handle_broker_fault(self, error: BrokerError) -> None:
        if error.topic == self.topics.inject:
            logger.warning("%s: live changes are unavailable: %s", self.role, error)
            return
        self._broker_fault = self._broker_fault or error.to_outcome(self.role)
        if self.phase == "running":
            self.end_run(self._broker_fault)
        elif self.phase == "ended":
            self.publish_heartbeat()
        else:
            self.lifecycle.fail_run(error, error.reason_code)
            if self.phase == "asking":  # in which the life cycle announces no outcome
                self.publish_heartbeat()
        if error.reason_code is ReasonCode.BROKER_TIMEOUT:
            self.on_exit()  # each reconnection would restart the wait for the peers

    def _run_tick(self) -> None:
        now = read_clock()
        elapsed_seconds = now - self._last_tick_time
        self._last_tick_time, self._next_tick_time = now, self.get_next_tick_time(now)
        self._tick_timer.set_deadline(self._next_tick_time)
        try:
            self.lifecycle.advance_time(elapsed_seconds, connected=self.connection.connected)
        except Exception as error:
            self._handle_error(error)

    def _handle_error(self, error: Exception) -> None:
        if not isinstance(error, LossyloopError):
            logger.error("%s: unexpected exception", self.role, exc_info=error)
            error = LossyloopError(f"{type(error).__name__}: {error}")
        # The outcome is set before any hook runs, so the first error is reported even if a hook fails too.
        with contextlib.suppress(Exception):
            self.lifecycle.fail_run(error, ReasonCode.NODE_ERROR)

    def _create_stopped_outcome(self) -> Outcome:
        return Outcome.from_reason(ReasonCode.INTERRUPTED, f"the {self.role} was stopped", role=self.role)
