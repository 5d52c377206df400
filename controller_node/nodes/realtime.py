"""The controller on the wall clock."""

from controller_node.nodes.base import ControllerNode
from controller_node.nodes.prediction_timer import PredictionTimer
from node_core.clock import read_clock
from node_core.context import RunContext
from node_core.limits import ACK_WINDOW
from node_core.packets import Acknowledgement
from node_core.protocol.data_messages import AckMessage, ObservationMessage
from node_core.protocol.telemetry import ControllerStepRecord
from node_core.transport.broker import Broker

_MAX_REMEMBERED_ACKS = 4 * ACK_WINDOW
_IDLE_OFFSET_PERIODS = 0.35  # from an observation to the end of its round trip


class RealTimeController(ControllerNode):
    """Acts on the newest observation alone, with the acknowledgements that have arrived by then."""

    def __init__(self, context: RunContext, broker: Broker, run_id: str) -> None:
        super().__init__(context, broker, run_id)
        self._newest_observation: ObservationMessage | None = None
        self._pending_acks: dict[int, Acknowledgement] = {}
        self._recent_ack_steps: dict[int, None] = {}  # an ordered set
        self._prediction_timer: PredictionTimer | None = None

    def on_join(self) -> None:
        """Prepare the timer of a controller that predicts."""
        super().on_join()
        if self.controller.predicts:
            self._prediction_timer = PredictionTimer(self, self._answer_observation)

    def on_end(self) -> None:
        """Stop that timer."""
        if self._prediction_timer:
            self._prediction_timer.close()
        super().on_end()

    def on_observation(self, message: ObservationMessage) -> None:
        """Keep the newest observation, and record the one that it supersedes."""
        if self._prediction_timer:
            return self._prediction_timer.add_observation(message)
        newest_step = self._newest_observation.k if self._newest_observation else self.k
        if message.k <= newest_step or self.is_ahead_of_clock(message.k):
            self.count_sequence_error(message.k, newest_step)
            superseded = message if message.k < newest_step else None
        else:
            superseded, self._newest_observation = self._newest_observation, message
        if superseded:
            self.outbox.add_record(ControllerStepRecord(superseded.k, False))

    def on_ack(self, message: AckMessage) -> None:
        """Keep a new acknowledgement for the next step."""
        for ack in message.to_acknowledgements():
            if ack.k in self._recent_ack_steps:
                return self.count_ignored("duplicate")
            if ack.k <= self.k - ACK_WINDOW:
                return self.count_ignored("stale")
            if self.is_ahead_of_clock(ack.k):
                return self.count_ignored("future")
            self._pending_acks[ack.k], self._recent_ack_steps[ack.k] = ack, None
            if len(self._recent_ack_steps) > _MAX_REMEMBERED_ACKS:
                oldest = next(iter(self._recent_ack_steps))
                del self._recent_ack_steps[oldest]
                self._pending_acks.pop(oldest, None)

    def on_read_complete(self) -> None:
        """Answer the newest observation."""
        observation, self._newest_observation = self._newest_observation, None
        if self._prediction_timer:
            self._prediction_timer.run_due_step()
        elif observation and not self.outcome:
            self._answer_observation(observation)

    def _answer_observation(self, observation: ObservationMessage) -> None:
        k = observation.k
        self.idle_start_time = read_clock() + _IDLE_OFFSET_PERIODS * self.context.period
        due = [self._pending_acks.pop(step) for step in sorted(self._pending_acks) if step < k]
        self.run_step(observation, [ack for ack in due if ack.k >= k - ACK_WINDOW])
