"""The plant node when the plant is a device. It only listens, to compute the cost and to supervise."""

import math

from node_core.clock import read_clock
from node_core.context import RunContext
from node_core.device_guards import (
    check_buffer_length,
    check_watchdog_timeout,
    find_max_packet_length,
    require_input_limit,
)
from node_core.protocol.data_messages import ActuationMessage, StateMessage
from node_core.protocol.status import Outcome, ReasonCode, Status
from node_core.protocol.telemetry import CommandArrivalRecord
from node_core.runtime.sequence_validator import SequenceValidator
from node_core.transport.broker import Broker
from plant_node.nodes.base import PlantNode
from plant_node.nodes.device_clock import DeviceClock
from plant_node.nodes.device_steps import DeviceStepBuilder

_START_DELAY_SECONDS = 0.3  # for the other participants to learn the origin before that step comes
_MAX_REMEMBERED_STATES = 1000
_MIN_UNUSED_COMMAND_COUNT = 20
_RESTART_STATE_COUNT = 3  # this many rising step numbers out of sequence mean a new numbering


class DeviceMonitor(PlantNode):
    """A device numbers its steps from any value. The origin is its number for the run's step 0."""

    def __init__(self, context: RunContext, broker: Broker, run_id: str) -> None:
        super().__init__(context, broker, run_id)
        self._sequence_validator = SequenceValidator(context.period)
        require_input_limit(context)
        self._clock = self._create_clock()
        self._max_packet_length = find_max_packet_length(context)
        self._buffer_length = 0
        self._origin = 0
        self._silence_seconds = math.inf
        self._rejected_steps: list[int] = []  # the rising numbers rejected since the last accepted state
        self._skipped_steps = range(0)  # the numbers that the last accepted state skipped
        self._arrival: CommandArrivalRecord | None = None  # of the current step's command
        self._lateness: float | None = None  # of the current step's state, if it arrived
        self._state_times: dict[int, float] = {}  # when each recent state arrived
        self.subscribe_packets(self.topics.state, StateMessage, self._on_state, from_device=True)
        self.subscribe_packets(self.topics.actuation, ActuationMessage, self._on_actuation)
        self.connection.set_will(self.topics.offline, self.lifecycle.settings.instance.encode())

    def get_missing_devices(self) -> list[str]:
        """Return the plant device, unless it is sending valid states."""
        if self._silence_seconds < max(1.0, 2 * self.context.period):
            return []
        hint = " (its messages are not valid; see `lossyloop check-device`)" if self.ignored_counts else ""
        return [f"plant device on {self.topics.state}{hint}"]

    def on_join(self) -> None:
        """Choose the origin."""
        super().on_join()
        self._origin = self._sequence_validator.last_step + math.ceil(
            _START_DELAY_SECONDS / self.context.period
        )
        self._step_builder = DeviceStepBuilder(self.plant, self._origin)

    def on_start(self) -> None:
        """Do nothing: the run starts with the device's state at the origin."""

    def populate_status(self, status: Status) -> None:
        """Add the origin, and the length of the device's buffer."""
        super().populate_status(status)
        status.origin, status.buffer_length = self._origin, self._buffer_length

    def get_final_outcome(self) -> Outcome:
        """Return `aborted` for a run whose device took no command."""
        if self._ignores_commands() and not self.plant.diverged:
            return self._create_unused_outcome()
        return super().get_final_outcome()

    def on_tick(self, online_seconds: float) -> None:
        """Abort the run if the device has stopped, or takes no commands."""
        super().on_tick(online_seconds)
        self._silence_seconds += online_seconds
        timeout = self.context.config.clock.timeout
        if self.phase == "running" and self._silence_seconds > timeout + self.context.period:
            reason = f"the plant device sent no new state for {timeout:g} s"
            self.abort_run(ReasonCode.DEVICE_TIMEOUT, reason, role="plant")
        elif self.phase == "running" and self._ignores_commands(timeout):
            self.end_run(self._create_unused_outcome())

    def _on_state(self, message: StateMessage) -> None:
        validator = self._sequence_validator
        last_step = validator.last_step
        is_accepted = validator.accept_step(message.k)
        if self.phase != "running":
            # A device may still restart. It counts as present once two of its states are consistent.
            self._silence_seconds = math.inf
            if not is_accepted:
                self._sequence_validator = SequenceValidator(self.context.period, message.k)
                self._clock = self._create_clock()
                self.count_sequence_error(message.k, last_step)
            elif last_step >= 0:
                self._check_capabilities(message)
                self._clock.add_arrival(message.k, validator.last_time)
                self._silence_seconds = 0.0
        elif is_accepted:
            self._silence_seconds, self._rejected_steps = 0.0, []
            self._skipped_steps = range(last_step + 1, message.k + 1)
            lateness = self._clock.add_arrival(message.k, validator.last_time)
            if message.k >= self._origin:
                self._advance_to_state(message, validator.last_time, lateness)
        else:
            self.count_sequence_error(message.k, last_step)
            if message.k not in self._skipped_steps:  # otherwise the accepted state was the outlier
                self._detect_restart(message.k)

    def _create_clock(self) -> DeviceClock:
        return DeviceClock(self.context.period, self.context.config.clock.timeout)

    def _check_capabilities(self, message: StateMessage) -> None:
        """Raise `BadInput`, and so refuse the run, if the device cannot do what the scenario needs."""
        self._buffer_length = message.buffer
        check_buffer_length(self._max_packet_length, message.buffer)
        check_watchdog_timeout(self.context, message.watchdog)

    def _detect_restart(self, step: int) -> None:
        """Abort the run, or a restarted device could count up to its old number and be accepted again."""
        rejected, validator = self._rejected_steps, self._sequence_validator
        self._rejected_steps = (
            [*rejected[-_RESTART_STATE_COUNT:], step] if rejected and step > rejected[-1] else [step]
        )
        is_overdue = read_clock() - validator.last_time > _RESTART_STATE_COUNT * self.context.period
        if len(self._rejected_steps) >= _RESTART_STATE_COUNT and is_overdue:
            first_step = self._rejected_steps[0]
            reason = f"the plant device restarted: its k went from {validator.last_step} to {first_step}"
            self.abort_run(ReasonCode.DEVICE_RESTARTED, reason, role="plant")

    def _advance_to_state(self, message: StateMessage, now: float, lateness: float) -> None:
        k = message.k - self._origin
        if self.start_time is None:
            self.start_time = now
        if step_rate := self._clock.describe_mismatch():
            reason = (
                f"the plant device made {step_rate}, but clock.period is {self.context.period:g} s; "
                "its k must follow the clock"
            )
            return self.abort_run(ReasonCode.DEVICE_CLOCK_MISMATCH, reason, role="plant")
        for record in self._step_builder.advance_to_state(message):
            arrival, self._arrival = self._arrival, None
            if arrival and record.k == k - 1:  # without a receipt, a command must not count as late
                self.outbox.add_record(arrival)
            record.jitter, self._lateness = self._lateness, None
            self.record_step(record)
            if self.outcome:
                return
        self._lateness, self._state_times[k] = lateness, now
        if len(self._state_times) > _MAX_REMEMBERED_STATES:
            del self._state_times[next(iter(self._state_times))]

    def _ignores_commands(self, min_seconds: float = 0.0) -> bool:
        builder = self._step_builder
        min_count = max(_MIN_UNUSED_COMMAND_COUNT, min_seconds / self.context.period)
        return not builder.takes_commands and builder.unused_command_count >= min_count

    def _create_unused_outcome(self) -> Outcome:
        count = self._step_builder.unused_command_count
        reason = (
            f'the plant device reported none of {count} commands as "used"; '
            f"it must subscribe to {self.topics.actuation}, and the broker's ACL must let it read that topic"
        )
        return Outcome.from_reason(ReasonCode.DEVICE_TIMEOUT, reason, role="plant")

    def _on_actuation(self, message: ActuationMessage) -> None:
        k = message.k - self._origin
        if message.v is not None:
            self._step_builder.add_command(k, message.v)
        state_time = self._state_times.pop(k, None)
        if state_time is None:
            return
        arrival = CommandArrivalRecord(k, read_clock() - state_time)
        if k == self.plant.k:
            self._arrival = arrival
        else:
            self.outbox.add_record(arrival)
