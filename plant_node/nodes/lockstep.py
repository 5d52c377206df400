"""The plant in logical time: it steps as soon as the channel answers."""

from node_core.context import RunContext
from node_core.protocol.data_messages import ActuationMessage
from node_core.protocol.status import ReasonCode, Status
from node_core.transport.broker import Broker
from plant_node.nodes.base import PlantNode

_RETRANSMIT_SECONDS = 0.25


class LockstepPlant(PlantNode):
    """Only the plant retransmits by itself. The other nodes answer a repeat with their last answer."""

    def __init__(self, context: RunContext, broker: Broker, run_id: str) -> None:
        super().__init__(context, broker, run_id)
        self._state_payload = b""
        self._stall_seconds = self._stall_at_retransmission = 0.0
        self.subscribe_packets(self.topics.actuation, ActuationMessage, self._on_actuation)

    def on_start(self) -> None:
        """Publish state 0."""
        super().on_start()
        self._publish_new_state()

    def on_tick(self, online_seconds: float) -> None:
        """Retransmit a state that has no answer, and abort the run if none ever comes."""
        super().on_tick(online_seconds)
        if self.phase != "running" or not self._state_payload:
            return
        self._stall_seconds += online_seconds
        clock = self.context.config.clock
        if self._stall_seconds > clock.timeout + clock.broker_timeout:
            self.abort_run(
                ReasonCode.STEP_TIMEOUT, f"state {self.k} got no actuation for {self._stall_seconds:.0f} s"
            )
        elif self._stall_seconds - self._stall_at_retransmission > _RETRANSMIT_SECONDS:
            self._stall_at_retransmission = self._stall_seconds
            self._publish_state()

    def on_peer_status(self, role: str, status: Status) -> None:
        """Publish a state that waited for the other nodes to get a change."""
        was_waiting = self._awaits_confirmation()
        super().on_peer_status(role, status)
        if was_waiting and self._state_payload and not self.outcome:
            self._publish_state()

    def _awaits_confirmation(self) -> bool:
        return any(change.step <= self.plant.k for change in self.unconfirmed_signal_changes)

    def _publish_state(self) -> None:
        if not (self.unconfirmed_signal_changes and self._awaits_confirmation()):
            self.publish(self.topics.state, self._state_payload)

    def _on_actuation(self, message: ActuationMessage) -> None:
        plant = self.plant
        if message.k != plant.k or not self._state_payload:
            return self.count_sequence_error(message.k, plant.k - 1)
        if message.v is not None:
            plant.actuator.receive_actuation(message.to_actuation(message.delay))
        plant.step()
        if not self.is_finished:
            self._publish_new_state()
        self.record_step(plant.build_record())

    def _publish_new_state(self) -> None:
        self._state_payload = self.encode_state()
        self._publish_state()
        self._stall_seconds = self._stall_at_retransmission = 0.0
