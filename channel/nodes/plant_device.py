"""The channel when the plant is a device. Every command passes here, so it holds the guards."""

import numpy as np

from channel.nodes.realtime import RealTimeChannel
from channel.outcomes import NetworkOutcome
from node_core.context import RunContext
from node_core.device_guards import require_input_limit
from node_core.device_state import StateReconstructor
from node_core.packets import Command
from node_core.protocol.data_messages import ActuationMessage, CommandMessage, StateMessage
from node_core.protocol.status import NominalModel, Outcome, Status
from node_core.protocol.telemetry import CommandLinkRecord
from node_core.transport.broker import Broker

_DIVERGENCE_REPORT_SECONDS = 0.5  # for the plant node to record the last step and end the run itself


class PlantDeviceChannel(RealTimeChannel):
    """Clips each command, and publishes none beyond plant.bound or while the plant node is absent."""

    def __init__(self, context: RunContext, broker: Broker, run_id: str) -> None:
        require_input_limit(context)
        super().__init__(context, broker, run_id)
        self._resolve_step = self._get_or_resolve_outcome
        self._bound = context.config.plant.bound
        self._max_predicted_steps = context.config.watchdog_timeout_steps or 0
        self._early_outcomes: dict[int, NetworkOutcome] = {}  # of steps whose command preceded their state
        self._diverged_seconds: float | None = None  # since a state was beyond the bound
        self._is_plant_offline = False  # from the plant node's last will until its next heartbeat
        self.subscribe_topic(self.topics.offline, self._on_last_will)

    def on_plant_model(self, nominal: NominalModel) -> None:
        """Prepare the guards."""
        super().on_plant_model(nominal)
        self._reconstructor = StateReconstructor(self.model, self.signals)

    def on_state(self, message: StateMessage) -> None:
        """Test each new state against the bound, whether or not the sensor link drops it."""
        previous_step = self.k
        super().on_state(message)
        measurement = message.measurement
        if self._bound is None or self.k == previous_step or measurement is None:
            return
        is_bounded = self._reconstructor.compute_distance(self.k, measurement) <= self._bound
        if not is_bounded and self._diverged_seconds is None:
            self._diverged_seconds = 0.0

    def on_command(self, message: CommandMessage) -> None:
        """Accept a predicted command also if the state of its step is late, or lost in transport."""
        k, resolver = message.k, self.network.resolver
        if resolver.controller_predicts and 0 <= self.k < k <= self.k + self._max_predicted_steps:
            self.on_read_complete()  # steps are resolved in order
            for step in range(resolver.next_step, k + 1):
                self._open_outcomes[step] = self._early_outcomes[step] = self.network.resolve_step(step)
        super().on_command(message)

    def forward_command(
        self, outcome: NetworkOutcome, command: Command
    ) -> tuple[ActuationMessage, CommandLinkRecord]:
        """Keep every input within the limits, and the sequence within the device's buffer."""
        actuation, record = super().forward_command(outcome, command)
        if actuation.future:
            buffer_length = self.lifecycle.statuses["plant"].buffer_length or 1
            actuation.future = actuation.future[: buffer_length - 1] or None
        if actuation.v is not None and (limits := self.model.input_limits):
            v, *future = limits.clip_input(np.array([actuation.v, *(actuation.future or ())])).tolist()
            actuation.v, actuation.future = v, future or None
        return actuation, record

    def publish_packet(self, topic: str, payload: bytes, duplicated: bool, *, more: bool = False) -> None:
        """Discard an actuation, even one that was delayed, unless the device may be driven."""
        if topic != self.topics.actuation or self._may_drive_device():
            super().publish_packet(topic, payload, duplicated, more=more)

    def on_peer_status(self, role: str, status: Status) -> None:
        """Resume the commands when the plant node has reconnected."""
        if role == "plant":
            self._is_plant_offline = False
        super().on_peer_status(role, status)

    def on_tick(self, online_seconds: float) -> None:
        """End a diverged run that the plant node has not ended."""
        super().on_tick(online_seconds)
        if self._diverged_seconds is not None:
            self._diverged_seconds += online_seconds
            if self._diverged_seconds > _DIVERGENCE_REPORT_SECONDS:
                self.end_run(Outcome("diverged"))

    def _may_drive_device(self) -> bool:
        is_supervised = not self._is_plant_offline and self.lifecycle.is_live("plant")
        return is_supervised and self._diverged_seconds is None

    def _on_last_will(self, payload: bytes) -> None:
        if self.token and payload == self.token.encode():
            self._is_plant_offline = True
        else:
            self.count_ignored("foreign")

    def _get_or_resolve_outcome(self, k: int) -> NetworkOutcome:
        outcome = self._early_outcomes.get(k)
        if self._early_outcomes:
            self._early_outcomes = {step: early for step, early in self._early_outcomes.items() if step > k}
        return outcome or self.network.resolve_step(k)
