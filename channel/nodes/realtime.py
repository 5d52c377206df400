"""The channel on the wall clock: a lost packet is never published, and a delayed one waits."""

import heapq
import itertools
from functools import partial
from typing import NamedTuple

from channel.grants import NO_PACKET
from channel.link import LinkOutcome
from channel.nodes.base import ChannelNode, Sample
from channel.outcomes import NetworkOutcome
from node_core.clock import read_clock
from node_core.context import RunContext
from node_core.limits import MAX_DELAY_STEPS
from node_core.packets import LATE, Command
from node_core.protocol.data_messages import CommandMessage, StateMessage
from node_core.protocol.encoding import encode_message
from node_core.protocol.telemetry import SensorLinkRecord
from node_core.runtime.deadline_timer import DeadlineTimer
from node_core.runtime.sequence_validator import SequenceValidator
from node_core.transport.broker import Broker

_IDLE_OFFSET_PERIODS = 0.45  # from a state to the end of its round trip
_MAX_OPEN_STEPS = 2 * MAX_DELAY_STEPS


class _DelayedPacket(NamedTuple):
    due_time: float
    sequence_number: int  # keeps packets with the same due time in order
    topic: str
    payload: bytes
    duplicated: bool


class RealTimeChannel(ChannelNode):
    """Forwards the newest state of each read, and each command that answers an observation."""

    def __init__(self, context: RunContext, broker: Broker, run_id: str) -> None:
        super().__init__(context, broker, run_id)
        self._sequence_validator = SequenceValidator(context.period)
        self._resolve_step = self.network.resolve_step
        self._newest_state: StateMessage | None = None
        self._open_outcomes: dict[int, NetworkOutcome] = {}  # of the steps that await a command, oldest first
        self._last_command_step = -1
        self._delayed_packets: list[_DelayedPacket] = []  # a heap
        self._sequence_numbers = itertools.count()
        self._timer: DeadlineTimer | None = None

    def on_join(self) -> None:
        """Adopt the plant's step numbering."""
        super().on_join()
        self.origin = self.lifecycle.statuses["plant"].origin
        self._sequence_validator = SequenceValidator(self.context.period, self.origin - 1)
        self._timer = DeadlineTimer(lambda: self.call_guarded(self._publish_due_packets))

    def on_end(self) -> None:
        """Discard the packets that are still delayed."""
        if self._timer:
            self._timer.close()
        super().on_end()

    def on_state(self, message: StateMessage) -> None:
        """Keep the newest state, and record the one that it supersedes."""
        k = message.k - self.origin
        if self.phase != "running" or (self.k < 0 and k < 0):
            return  # a device sends states before the run starts
        if (
            k <= self.k
            or self.is_ahead_of_clock(k)
            or (self.has_plant_device and not self._sequence_validator.accept_step(message.k))
        ):
            return self.count_sequence_error(k, self.k)
        if self.context.steps and k >= self.context.steps:
            return  # and after it ends
        if self._newest_state:
            self.outbox.add_record(SensorLinkRecord(self.k, False, LATE))
        self._newest_state, self.k = message, k

    def on_read_complete(self) -> None:
        """Forward the newest state."""
        message, k, self._newest_state = self._newest_state, self.k, None
        if message is None or self.outcome:
            return
        self.idle_start_time = read_clock() + _IDLE_OFFSET_PERIODS * self.context.period
        outcome = self._resolve_step(k)
        sample = self.read_sample(k, message)
        if self.network.access is None:
            return self._send_observation(outcome, sample)
        if self.network.resolver.controller_predicts:  # its command may come while the state is held
            self._open_step(outcome)
        self.submit_state(outcome, sample, self._send_observation, partial(self._record_superseded_state, k))

    def on_command(self, message: CommandMessage) -> None:
        """Forward a command, and stop waiting for older ones."""
        k = message.k
        outcome = self._open_outcomes.get(k)
        if outcome is None:
            return self.count_sequence_error(k, self._last_command_step)
        self.submit_command(outcome, message.to_command(self.m), self._send_actuation)
        self._last_command_step, self.command_wait_seconds = k, None
        while self._open_outcomes and (oldest := next(iter(self._open_outcomes))) <= k:
            del self._open_outcomes[oldest]

    def _send_observation(self, outcome: NetworkOutcome, sample: Sample) -> None:
        observation, acks = self.forward_state(outcome, sample)
        forwarded = bool(outcome.observation_received)
        if acks and outcome.ack:
            shares_write = forwarded and not outcome.sensor.delay
            self._send_packet(self.topics.ack, encode_message(acks[0]), outcome.ack, more=shares_write)
        if forwarded:
            self._send_packet(self.topics.observation, observation, outcome.sensor)
        is_due = bool(outcome.controller_due)
        if is_due and outcome.k > self._last_command_step:
            self._open_step(outcome)
            if self.command_wait_seconds is None:
                self.command_wait_seconds = -float(outcome.sensor.delay) * self.context.period
        cause, delay = int(outcome.loss_cause), float(outcome.command_delay)
        self.outbox.add_record(SensorLinkRecord(outcome.k, is_due, cause, delay, self.list_sensor_grants()))

    def _open_step(self, outcome: NetworkOutcome) -> None:
        self._open_outcomes[outcome.k] = outcome
        if len(self._open_outcomes) > _MAX_OPEN_STEPS:
            del self._open_outcomes[next(iter(self._open_outcomes))]

    def _record_superseded_state(self, k: int) -> None:
        assert self.network.access
        grants = [NO_PACKET] * len(self.network.access.senders["sensor"])
        is_due = self.network.resolver.controller_predicts
        self.outbox.add_record(SensorLinkRecord(k, is_due, LATE, 0.0, grants))

    def _send_actuation(self, outcome: NetworkOutcome, command: Command) -> None:
        actuation, record = self.forward_command(outcome, command)
        if actuation.v is not None:
            self._send_packet(self.topics.actuation, encode_message(actuation), outcome.actuator)
        self.outbox.add_record(record)

    def _send_packet(self, topic: str, payload: bytes, outcome: LinkOutcome, *, more: bool = False) -> None:
        duplicated = bool(outcome.duplicated)
        if not outcome.delay:
            return self.publish_packet(topic, payload, duplicated, more=more)
        due_time = read_clock() + float(outcome.delay) * self.context.period
        packet = _DelayedPacket(due_time, next(self._sequence_numbers), topic, payload, duplicated)
        heapq.heappush(self._delayed_packets, packet)
        if self._timer and self._delayed_packets[0] is packet:
            self._timer.set_deadline(due_time)

    def _publish_due_packets(self) -> None:
        packets, now = self._delayed_packets, read_clock()
        while packets and packets[0].due_time <= now:
            packet = heapq.heappop(packets)
            more = bool(packets) and packets[0].due_time <= now
            self.publish_packet(packet.topic, packet.payload, packet.duplicated, more=more)
        if packets and self._timer:
            self._timer.set_deadline(packets[0].due_time)
