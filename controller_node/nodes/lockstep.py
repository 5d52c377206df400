"""The controller in logical time."""

from controller_node.nodes.base import ControllerNode
from node_core.protocol.data_messages import AckMessage, ObservationMessage


class LockstepController(ControllerNode):
    """Step k waits for observation k and, if it uses them, for acknowledgement k−1, in either order."""

    _observation: ObservationMessage | None = None
    _ack: AckMessage | None = None

    def on_observation(self, message: ObservationMessage) -> None:
        """Accept the next observation, and answer a repeated one with the same command."""
        if message.k == self.k + 1:
            self._observation = message
            self._run_step_if_complete()
        else:
            self.count_sequence_error(message.k, self.k)
            if message.k == self.k and self.command_payload:
                self.publish(self.topics.command, self.command_payload)

    def on_ack(self, message: AckMessage) -> None:
        """Accept the acknowledgement of the last step."""
        if message.k == self.k:
            self._ack = message
            self._run_step_if_complete()
        else:
            self.count_sequence_error(message.k, self.k - 1)

    def _run_step_if_complete(self) -> None:
        observation, ack = self._observation, self._ack
        if observation and (ack or observation.k == 0 or not self.controller.subscribes_acks):
            self._observation = self._ack = None
            self.run_step(observation, ack.to_acknowledgements() if ack else [])
