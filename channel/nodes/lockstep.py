"""The channel in logical time: a lost packet is passed on as an empty tick, so that no node waits."""

from channel.nodes.base import ChannelNode, Sample
from channel.outcomes import NetworkOutcome
from node_core.packets import Command
from node_core.protocol.data_messages import AckMessage, CommandMessage, StateMessage
from node_core.protocol.encoding import encode_message
from node_core.protocol.telemetry import SensorLinkRecord


class LockstepChannel(ChannelNode):
    """Keeps the current step's payloads, and answers a repeated state with the last of them."""

    _outcome: NetworkOutcome
    _ack_payload = _observation_payload = _actuation_payload = b""
    _is_waiting_for_medium = False

    def on_state(self, message: StateMessage) -> None:
        """Forward the next state, or repeat the answer to the current one."""
        k = message.k
        if k != self.k + 1:
            self.count_sequence_error(k, self.k)
            if k == self.k and not self._is_waiting_for_medium:
                self._publish_latest()
            return
        self.k, self._is_waiting_for_medium = k, True
        self._outcome = outcome = self.network.resolve_step(k)
        self.submit_state(outcome, self.read_sample(k, message), self._send_observation)

    def on_command(self, message: CommandMessage) -> None:
        """Forward the current step's command."""
        k = message.k
        if k != self.k or self._actuation_payload or self._is_waiting_for_medium or k < 0:
            return self.count_sequence_error(k, self.k)
        self.command_wait_seconds, self._is_waiting_for_medium = None, True
        self.submit_command(self._outcome, message.to_command(self.m), self._send_actuation)

    def _send_observation(self, outcome: NetworkOutcome, sample: Sample) -> None:
        k = outcome.k
        self._observation_payload, acks = self.forward_state(outcome, sample)
        if outcome.ack:
            ack = acks.pop() if acks and acks[-1].k == k - 1 else AckMessage(k - 1, token=self.token)
            ack.earlier = acks or None
            self._ack_payload = encode_message(ack)
        self._actuation_payload, self._is_waiting_for_medium = b"", False
        # A device is not sent a lost observation, so the channel supplies the empty command itself.
        expects_command = bool(outcome.observation_received) or not self.has_controller_device
        self._publish_latest(with_observation=expects_command)
        self.command_wait_seconds = 0.0
        is_due, cause = bool(outcome.controller_due), int(outcome.loss_cause)
        self.outbox.add_record(SensorLinkRecord(k, is_due, cause, 0.0, self.list_sensor_grants()))
        if not expects_command:
            self.on_command(CommandMessage(k))

    def _send_actuation(self, outcome: NetworkOutcome, command: Command) -> None:
        actuation, record = self.forward_command(outcome, command)
        actuation.delay = float(outcome.command_delay)
        self._actuation_payload, self._is_waiting_for_medium = encode_message(actuation), False
        self._publish_latest()
        self.outbox.add_record(record)
        if outcome.k + 1 != self.context.steps:
            self.network.resolve_step(outcome.k + 1)  # now, while the plant works

    def _publish_latest(self, *, with_observation: bool = True) -> None:
        outcome, topics = self._outcome, self.topics
        if self._actuation_payload:
            self.publish_packet(topics.actuation, self._actuation_payload, bool(outcome.actuator.duplicated))
            return
        if outcome.ack:
            self.publish_packet(topics.ack, self._ack_payload, bool(outcome.ack.duplicated), more=True)
        if with_observation:
            self.publish_packet(
                topics.observation, self._observation_payload, bool(outcome.sensor.duplicated)
            )
