"""What the controller node does in both clock modes."""

import contextlib
from typing import Any

import numpy as np

from controller_node.pipeline import ControllerPipeline
from node_core.config.changes import Schedule
from node_core.config.channel_config import QUANTIZER_FIELD
from node_core.config.location import Location
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.packets import Acknowledgement, Observation
from node_core.protocol.data_messages import AckMessage, CommandMessage, ObservationMessage
from node_core.protocol.encoding import encode_message
from node_core.protocol.status import NominalModel, Status
from node_core.protocol.telemetry import ControllerStepRecord
from node_core.runtime.node import Node
from node_core.transport.broker import Broker

_MAX_REPORTED_GAIN_ENTRIES = 100  # up to this size, the report is cheap enough for every heartbeat


class ControllerNode(Node):
    """Runs a `ControllerPipeline` over MQTT. It subscribes to acknowledgements only if it has a use for them.

    Attributes
    ----------
    command_payload
        The last command, as encoded.
    quantizer_settings
        The actuator link's quantizer as last announced, or None if it is the scenario's.
    """

    role = "controller"
    controller: ControllerPipeline

    def __init__(self, context: RunContext, broker: Broker, run_id: str) -> None:
        if context.is_external("controller"):
            raise BadInput('controller.kind is "external": start the device in place of a controller node')
        super().__init__(context, broker, run_id)
        self.command_payload = b""
        self.quantizer_settings: dict[str, Any] | None = None
        self._sets_sectors = False

    def on_observation(self, message: ObservationMessage) -> None:
        """Handle a valid observation."""
        raise NotImplementedError

    def on_ack(self, message: AckMessage) -> None:
        """Handle a valid acknowledgement."""
        raise NotImplementedError

    def on_plant_model(self, nominal: NominalModel) -> None:
        """Build the controller, and subscribe to its inputs."""
        self.controller = controller = ControllerPipeline(self.context, nominal.to_model(self.context))
        with contextlib.suppress(BadInput):  # so that a live change to adaptive-log finds the design done
            controller.sector_rule.prepare_design()
            self._sets_sectors = True
        self.n, self.m = controller.model.p, controller.model.m
        self.signals = controller.signals
        self.record_width = len(controller.trace_columns) + len(controller.measurement_columns)
        self._quantizer = controller.initial_quantizer
        self._missing_measurement = np.zeros((1, self.n))
        self.subscribe_packets(self.topics.observation, ObservationMessage, self.on_observation)
        if controller.subscribes_acks:
            self.subscribe_packets(self.topics.ack, AckMessage, self.on_ack)

    def on_join(self) -> None:
        """Note how many inputs a plant device can buffer."""
        super().on_join()
        self.controller.device_buffer_length = self.lifecycle.statuses["plant"].buffer_length

    def run_step(self, message: ObservationMessage, acks: list[Acknowledgement]) -> None:
        """Answer an observation. A command without an input is published only if the channel waits for it."""
        controller, k = self.controller, message.k
        if message.quantizer != self.quantizer_settings:
            self.quantizer_settings = message.quantizer
            config: Any = QUANTIZER_FIELD.parse_value(
                message.quantizer, Location("channel.actuator.quantizer")
            )
            self._quantizer = controller.build_quantizer(config)
        observation = self._convert_observation(message)
        observation_bits = 0
        if controller.predicts:
            observation.due = not message.skip
            observation.earlier = [self._convert_observation(late) for late in message.earlier or ()]
            observation_bits = sum(1 << k - o.k for o in (*observation.earlier, observation) if o.received)
        command = controller.step(observation, acks)
        self.command_payload = encode_message(CommandMessage.from_command(command, self.token))
        if command.sent or not self.context.realtime or self.membership:
            self.publish(self.topics.command, self.command_payload)
        self.k = k
        controller.run_deferred_work()
        ack_bits = sum(1 << k - 1 - ack.k for ack in acks)
        values, measurement = controller.get_trace_values(), controller.get_new_measurement()
        self.outbox.add_record(
            ControllerStepRecord(
                k, bool(observation.due), bool(command.sent), values, ack_bits, observation_bits, measurement
            )
        )

    def get_change_schedule(self, key: str) -> tuple[Schedule, int]:
        """Return the controller's schedule, and its next step."""
        return self.controller.schedule, self.k + 1

    def populate_status(self, status: Status) -> None:
        """Add the controller's settings and its report."""
        super().populate_status(status)
        if not self.n:
            return
        controller = self.controller
        status.predicts = controller.predicts
        status.metadata = {
            "kind": controller.config.kind,
            "start": controller.config.start,
            "columns": controller.trace_columns,
            "learns": controller.subscribes_acks,
            "measurement_columns": controller.measurement_columns,
            "packet_length": controller.encoder.packet_length,
            "acks": controller.uses_acks,
            "sectors": self._sets_sectors,
        }
        if self.outcome or controller.model.n * self.m <= _MAX_REPORTED_GAIN_ENTRIES:
            status.report = controller.build_report()

    def _convert_observation(self, message: ObservationMessage) -> Observation:
        measurement = message.measurement
        received = measurement is not None
        y = np.array([measurement]) if received else self._missing_measurement
        return Observation(message.k, received, y, self._quantizer, received)
