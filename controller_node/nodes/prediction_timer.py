"""The timer by which a predicting controller makes a real-time step when no observation arrives."""

import math
from collections import deque
from collections.abc import Callable

from controller_node.nodes.base import ControllerNode
from node_core.clock import read_clock
from node_core.limits import ACK_WINDOW
from node_core.protocol.data_messages import ObservationMessage
from node_core.protocol.telemetry import ControllerStepRecord
from node_core.runtime.deadline_timer import DeadlineTimer

_WAIT_PERIODS = 0.5  # after the expected arrival of an observation, which leaves the command half a period
_CLOCK_SAMPLE_COUNT = 32


class PlantClock:
    """Estimates when each tick of the plant reaches this node, from the fastest recent observation."""

    def __init__(self, period: float) -> None:
        self._period = period
        self._offsets: deque[float] = deque(maxlen=_CLOCK_SAMPLE_COUNT)

    def add_arrival(self, k: int, delay: float, now: float) -> None:
        """Note that observation k arrived `now`, after an injected `delay` in periods."""
        self._offsets.append(now - (k + delay) * self._period)

    def get_deadline(self, k: int) -> float:
        """Return the time at which step k is made without its observation."""
        return min(self._offsets) + (k + _WAIT_PERIODS) * self._period

    def get_overdue_step(self, now: float) -> int:
        """Return the last step whose deadline has passed."""
        return math.floor((now - self.get_deadline(0)) / self._period + 1e-6)


class PredictionTimer:
    """Runs the steps of a real-time node whose pipeline predicts.

    It starts with the first observation. It stops when none has come for the watchdog's time, so that a
    dead sensor link still lets the actuator fall back to its safe input.
    """

    def __init__(
        self, node: ControllerNode, answer_observation: Callable[[ObservationMessage], None]
    ) -> None:
        self._answer_observation = answer_observation
        self._node, self._clock = node, PlantClock(node.context.period)
        self._timer = DeadlineTimer(lambda: node.call_guarded(self.run_due_step))
        self._pending: dict[int, ObservationMessage] = {}
        self._seen_steps: dict[int, None] = {}  # an ordered set
        self._last_arrival_time: float | None = None

    def add_observation(self, message: ObservationMessage) -> None:
        """Keep an observation for the next step, however late it is within the window."""
        node, k = self._node, message.k
        if k in self._seen_steps:
            return node.count_ignored("duplicate")
        if node.is_ahead_of_clock(k) or k < 0 or message.measurement is None:
            return node.count_ignored("future" if k > node.k else "malformed")
        self._pending[k], self._seen_steps[k] = message, None
        if len(self._seen_steps) > 4 * ACK_WINDOW:
            del self._seen_steps[next(iter(self._seen_steps))]
        self._last_arrival_time = read_clock()
        self._clock.add_arrival(k, message.delay, self._last_arrival_time)

    def run_due_step(self) -> None:
        """Make the newest step that has its observation or is overdue, and schedule the next."""
        node, now = self._node, read_clock()
        if self._last_arrival_time is None or node.outcome:
            return
        if now - self._last_arrival_time > (node.context.config.watchdog or math.inf):
            return
        last_step = (node.context.steps or math.inf) - 1
        k = int(min(max(*self._pending, self._clock.get_overdue_step(now), node.k), last_step))
        if k > node.k:
            for skipped in range(max(node.k + 1, k - ACK_WINDOW), k):
                node.outbox.add_record(ControllerStepRecord(skipped, False))
            message = self._pending.pop(k, None) or ObservationMessage(k, quantizer=node.quantizer_settings)
            message.earlier = [
                self._pending[step] for step in sorted(self._pending) if k - ACK_WINDOW < step < k
            ]
            self._pending.clear()
            self._answer_observation(message)
        if k < last_step:
            self._timer.set_deadline(self._clock.get_deadline(k + 1))

    def close(self) -> None:
        """Stop the timer."""
        self._timer.close()
