"""What the channel node does in both clock modes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from channel.arbiters.base import HeldPacket, MediumArbiter
from channel.arbiters.factory import create_arbiter
from channel.network import Network, build_command_record
from channel.nodes.restart_detector import RestartDetector
from channel.outcomes import NetworkOutcome
from node_core.batch_math import Array
from node_core.config.changes import Change, Schedule, is_medium_key
from node_core.config.loader import dump_config
from node_core.config.loop_set import LoopSet
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model
from node_core.packets import Acknowledgement, Command, Observation
from node_core.protocol.data_messages import (
    PROBE_STEP,
    AckMessage,
    ActuationMessage,
    CommandMessage,
    ObservationMessage,
    StateMessage,
)
from node_core.protocol.encoding import encode_message
from node_core.protocol.status import NominalModel, ReasonCode, Status
from node_core.protocol.telemetry import CommandLinkRecord
from node_core.runtime.node import Node
from node_core.sensor_trigger import build_sensor_trigger
from node_core.tracking import build_loop_signals
from node_core.transport.broker import Broker

_PROBE_INTERVAL = 0.2  # seconds


class Sample(NamedTuple):
    """A state as the links take it. `sent` is false if a trigger withholds the measurement `y`."""

    y: Array
    sent: bool
    receipt: Acknowledgement
    setpoint: Array | None


class ChannelNode(Node):
    """Runs a `Network` over MQTT. It also supervises a controller that is a device.

    Attributes
    ----------
    model
        The plant's nominal model, from the handshake on.
    origin
        The plant's step number at the run's step 0.
    command_wait_seconds
        For how long a command has been outstanding, or None if none is.
    """

    role = "channel"
    model: Model
    _arbiter: MediumArbiter | None = None
    _loop_name = ""

    def __init__(self, context: RunContext, broker: Broker, run_id: str) -> None:
        self.network = Network(context, logical_time=not context.realtime)
        super().__init__(context, broker, run_id)
        self.has_plant_device = context.is_external("plant")
        self.has_controller_device = context.is_external("controller")
        self.origin = 0
        self.command_wait_seconds: float | None = None
        self._initial_quantizer = self.network.links["actuator"].quantizer
        self._device_sets_sectors: bool | None = None  # None until the device has answered a probe
        self._seconds_since_probe = _PROBE_INTERVAL
        self._restart_detector = RestartDetector()

    @classmethod
    def connect_group(cls, nodes: Sequence[Self], loop_set: LoopSet) -> None:
        """Put the nodes of all loops on one medium."""
        arbiter = create_arbiter(loop_set, [(node, node.network) for node in nodes])
        for node, member in zip(nodes, loop_set.members, strict=True):
            node._arbiter, node._loop_name = arbiter, member.name

    def on_state(self, message: StateMessage) -> None:
        """Handle a valid state."""
        raise NotImplementedError

    def on_command(self, message: CommandMessage) -> None:
        """Handle a valid command."""
        raise NotImplementedError

    def read_sample(self, k: int, message: StateMessage) -> Sample:
        """Convert state k, and apply the trigger of a plant device. Call it once for a step."""
        receipt, measurement = message.to_receipt(self.origin), message.measurement
        y = np.zeros((1, self.n)) if measurement is None else np.array([measurement])
        sent, setpoint = not message.silent, None
        if self.signals:
            self.signals.schedule.apply_due_changes(k)
            setpoint = self.signals.get_reference(k) if self.signals.has_reference else None
        if self._device_trigger and sent:
            target = self._baseline if setpoint is None else setpoint
            sent = bool(self._device_trigger.decide_transmission(k, y, target, receipt))
        return Sample(y, sent, receipt, setpoint)

    def submit_state(
        self,
        outcome: NetworkOutcome,
        sample: Sample,
        forward: Callable[[NetworkOutcome, Sample], None],
        discard: Callable[[], None] = lambda: None,
    ) -> None:
        """Call `forward` when the medium has decided, or `discard` if a newer state comes first."""
        access = self.network.access
        if access is None:
            return forward(outcome, sample)
        request = partial(access.request_observation, outcome, sample.y, sample.sent)
        if self._arbiter:
            packet = HeldPacket(outcome, request, partial(forward, outcome, sample), discard)
            self._arbiter.add_state(self._loop_name, packet)
        else:  # the results are those of channel.grants
            request()
            forward(outcome, sample)

    def submit_command(
        self, outcome: NetworkOutcome, command: Command, forward: Callable[[NetworkOutcome, Command], None]
    ) -> None:
        """Call `forward` when the medium has decided. A newer command makes this one `not_scheduled`."""
        access = self.network.access
        if access is None:
            return forward(outcome, command)
        request = partial(access.request_command, outcome, command)

        def discard() -> None:
            request()
            access.deny_command()
            forward(outcome, command)

        if self._arbiter:
            packet = HeldPacket(outcome, request, partial(forward, outcome, command), discard)
            self._arbiter.add_command(self._loop_name, packet)
        else:
            request()
            forward(outcome, command)

    def list_sensor_grants(self) -> Sequence[int]:
        """Return the medium's result for each sensor group of the state just forwarded, if there is one."""
        return self.network.access.list_results()[:-1] if self.network.access else ()

    def forward_state(self, outcome: NetworkOutcome, sample: Sample) -> tuple[bytes, list[AckMessage]]:
        """Pass a state through the sensor and acknowledgement links.

        Returns
        -------
        observation
            The encoded observation, which is empty if it is lost.
        acks
            The acknowledgements that are due, oldest first.
        """
        y, sent, receipt, setpoint = sample
        observation = self.network.transmit_observation(outcome, y, sent)
        forwarded = self._convert_observation(observation)
        if self.has_controller_device:
            forwarded.r = None if setpoint is None else setpoint.tolist()
        elif observation.command_quantizer is not self._initial_quantizer:
            forwarded.quantizer = dump_config(observation.command_quantizer.config)
        if self.network.resolver.controller_predicts:
            forwarded.earlier = [self._convert_observation(late) for late in observation.earlier] or None
            forwarded.skip = not observation.due
            forwarded.delay = float(outcome.sensor.delay) if self.context.realtime else 0.0
        acks = self.network.transmit_receipt(outcome, receipt)
        return encode_message(forwarded), [AckMessage.from_acknowledgement(ack, self.token) for ack in acks]

    def forward_command(
        self, outcome: NetworkOutcome, command: Command
    ) -> tuple[ActuationMessage, CommandLinkRecord]:
        """Pass a command through the actuator link.

        Returns
        -------
        actuation
            In the plant's numbering. It is empty if lost.
        record
            The command's record.
        """
        actuation = self.network.transmit_command(outcome, command)
        record = build_command_record(outcome, command, actuation, self.k)
        if self.network.access:
            record.grant = self.network.access.list_results()[-1]
        forwarded = ActuationMessage(command.k + self.origin, token=self.token)
        if actuation.arrives and outcome.command_relayed:
            forwarded.v = record.v
            if actuation.future is not None:
                forwarded.future = actuation.future.tolist()[0]
        return forwarded, record

    def publish_packet(self, topic: str, payload: bytes, duplicated: bool, *, more: bool = False) -> None:
        """Publish a packet once or twice. With `more`, it shares a write with the next one."""
        if duplicated:
            self.publish(topic, payload, more=True)
        self.publish(topic, payload, more=more)

    def on_plant_model(self, nominal: NominalModel) -> None:
        """Subscribe to states and commands, whose dimensions are now known."""
        self.model = model = nominal.to_model(self.context)
        self.network.bind_model(model)
        self.n, self.m = model.p, model.m
        self._sends_outputs, self._baseline = model.C is not None, model.equilibrium.y
        self._device_trigger = build_sensor_trigger(self.context, model) if self.has_plant_device else None
        if self.has_controller_device or self.has_plant_device:
            self.signals = build_loop_signals(self.context, model)
        self.record_width = 2 * self.m
        self.subscribe_packets(
            self.topics.state, StateMessage, self.on_state, from_device=self.has_plant_device
        )
        handler = self._on_device_command if self.has_controller_device else self.on_command
        self.subscribe_packets(
            self.topics.command, CommandMessage, handler, from_device=self.has_controller_device
        )

    def on_join(self) -> None:
        """Learn from the plant whether the controller predicts."""
        super().on_join()
        self.network.resolver.controller_predicts = self.lifecycle.statuses["plant"].predicts

    def on_start(self) -> None:
        """Tell a shared medium that this loop runs."""
        if self._arbiter:
            self._arbiter.mark_started(self._loop_name)

    def on_end(self) -> None:
        """Leave a shared medium to the other loops."""
        super().on_end()
        if self._arbiter:
            self._arbiter.remove_loop(self._loop_name)

    def get_missing_devices(self) -> list[str]:
        """Return the controller device until it has answered a probe, and the loops that are not ready."""
        missing = [f"controller device on {self.topics.command}"] if self._lacks_controller_device() else []
        if self._arbiter and not self.outcome:
            is_ready = not missing and self._are_peers_ready()
            missing += self._arbiter.update_readiness(self._loop_name, is_ready=is_ready)
        return missing

    def on_tick(self, online_seconds: float) -> None:
        """Probe for a controller device, and abort the run if it stops answering."""
        super().on_tick(online_seconds)
        if self.n and self._lacks_controller_device():
            self._seconds_since_probe += online_seconds
            if self._seconds_since_probe >= _PROBE_INTERVAL:
                self._seconds_since_probe = 0.0
                probe = ObservationMessage.create_synthetic(
                    PROBE_STEP,
                    [0.0] * self.n,
                    self.model,
                    has_reference=self.context.config.reference is not None,
                )
                self.publish(self.topics.observation, encode_message(probe))
        if self.has_controller_device and self.command_wait_seconds is not None:
            self.command_wait_seconds += online_seconds
            timeout = self.context.config.clock.timeout
            if self.command_wait_seconds > timeout:
                reason = f"the controller device sent no command for {timeout:g} s"
                self.abort_run(ReasonCode.DEVICE_TIMEOUT, reason, role="controller")

    def apply_live_change(self, requested: Change) -> int:
        """Pass a change of the medium to its arbiter."""
        if not is_medium_key(requested.key):
            return super().apply_live_change(requested)
        if self._arbiter is None:
            raise BadInput(f"{requested.key[:60]} cannot be changed: this run has no [medium]")
        return self._arbiter.apply_live_change(requested)

    def get_change_schedule(self, key: str) -> tuple[Schedule, int]:
        """Return the network's schedule, and the first step that is not decided yet."""
        if self.context.replays:
            raise BadInput(f"{key[:60]} cannot be changed: this run replays recorded packets")
        controller = self.lifecycle.statuses.get("controller")
        sets_sectors = controller.metadata.get("sectors") if controller else self._device_sets_sectors
        self.network.controller_sets_sectors = bool(sets_sectors)
        return self.network.schedule, self.network.resolver.next_step

    def populate_status(self, status: Status) -> None:
        """Add the settings of each link, and its traffic."""
        super().populate_status(status)
        status.report = self.network.build_report()
        if self._restart_detector.note:
            status.report["notes"] = [self._restart_detector.note]
        status.metadata = {name: link.describe_settings() for name, link in self.network.links.items()}
        if self._arbiter:
            self._arbiter.populate_status(status)

    def _lacks_controller_device(self) -> bool:
        return self.has_controller_device and self._device_sets_sectors is None

    def _are_peers_ready(self) -> bool:
        """Return whether only this node keeps the plant from starting the run."""
        lifecycle = self.lifecycle
        if not (self.n and lifecycle.is_live("plant")) or lifecycle.statuses["plant"].missing:
            return False
        return self.has_controller_device or (
            lifecycle.is_live("controller") and lifecycle.statuses["controller"].phase == "ready"
        )

    def _convert_observation(self, observation: Observation) -> ObservationMessage:
        y = observation.y.tolist()[0] if observation.received else None
        if self._sends_outputs:
            return ObservationMessage(observation.k, token=self.token, y=y)
        return ObservationMessage(observation.k, y, None, self.token)

    def _on_device_command(self, message: CommandMessage) -> None:
        lacks_sector = self._initial_quantizer.adaptive and message.u is not None and message.sector is None
        if message.k == PROBE_STEP:
            if lacks_sector:
                raise BadInput(
                    "the controller device sends no `sector`, which the adaptive-log quantizer needs; "
                    "add it, or choose another quantizer"
                )
            self._device_sets_sectors = message.sector is not None
        elif self.phase != "running":
            self.count_ignored("foreign")
        elif self._restart_detector.detect_restart(message, self.command_wait_seconds):
            reason = f'the controller device restarted: its "instance" changed at step {message.k}'
            self.abort_run(ReasonCode.DEVICE_RESTARTED, reason, role="controller")
        elif lacks_sector:
            self.count_ignored("malformed")
        else:
            self.on_command(message)
