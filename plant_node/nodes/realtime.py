"""The plant on the wall clock: it ticks on absolute deadlines and waits for no other node."""

from collections import deque

from node_core.clock import read_clock
from node_core.context import RunContext
from node_core.limits import MAX_DELAY_STEPS
from node_core.packets import TIME_RESOLUTION
from node_core.protocol.data_messages import ActuationMessage
from node_core.protocol.status import ReasonCode, Status
from node_core.protocol.telemetry import CommandArrivalRecord
from node_core.runtime.deadline_timer import DeadlineTimer
from node_core.runtime.lifecycle import TICK_INTERVAL
from node_core.transport.broker import Broker
from plant_node.nodes.base import PlantNode

_START_DELAY_SECONDS = 0.1  # for the other participants to finish the handshake
_MAX_CATCH_UP_SECONDS = 0.02  # spent on overdue steps at a time, so that heartbeats are still sent
_IDLE_OFFSET_PERIODS = 0.8  # from a tick to the end of its round trip
_CLOCK_SAMPLE_COUNT = 20  # of the channel's heartbeats, which span 10 s
_MAX_OPEN_STEPS = 2 * MAX_DELAY_STEPS + 2


class RealTimePlant(PlantNode):
    """Tick k is due k periods after the start. At tick k+1 the plant makes step k and sends state k+1."""

    def __init__(self, context: RunContext, broker: Broker, run_id: str) -> None:
        super().__init__(context, broker, run_id)
        self._timer: DeadlineTimer | None = None
        self._first_deadline = 0.0
        self._start_estimates: deque[float] = deque(maxlen=_CLOCK_SAMPLE_COUNT)
        self._send_times: dict[int, float] = {}  # of the states whose command has not arrived
        self._jitter: float | None = None  # of the current step's tick
        self._overrun = False  # whether the current step's state was skipped
        self.subscribe_packets(self.topics.actuation, ActuationMessage, self._on_actuation)

    def on_start(self) -> None:
        """Schedule tick 0, unless the channel of a shared medium is to announce its time."""
        self._timer = DeadlineTimer(lambda: self.call_guarded(self._on_deadline))
        if not self.membership:
            self._adjust_clock(_START_DELAY_SECONDS)

    def on_peer_status(self, role: str, status: Status) -> None:
        """Follow the slots of a shared medium, whose channel may be on a host with another clock."""
        super().on_peer_status(role, status)
        if status.start_delay is not None and self.membership and not self.outcome:
            self._adjust_clock(status.start_delay)

    def on_end(self) -> None:
        """Stop the ticks."""
        if self._timer:
            self._timer.close()
        super().on_end()

    def _adjust_clock(self, start_delay: float) -> None:
        """Take the earliest recent estimate of tick 0: a heartbeat's latency can only make one later."""
        self._start_estimates.append(read_clock() + start_delay)
        self._first_deadline = min(self._start_estimates)
        has_ticked = self._jitter is not None
        if not has_ticked:
            self.start_time = self._first_deadline
        if self._timer:
            self._timer.set_deadline(self._get_deadline(self.plant.k + 1 if has_ticked else 0))

    def _get_deadline(self, k: int) -> float:
        return self._first_deadline + k * self.context.period

    def _on_deadline(self) -> None:
        wake_time = read_clock()
        lateness = wake_time - self._get_deadline(self.plant.k + 1)
        if self._jitter is None:
            self._publish_state(wake_time)
        elif lateness > self.context.config.clock.timeout:
            reason = f"the plant fell {lateness:.1f} s behind its clock: it was frozen, or is too slow"
            self.abort_run(ReasonCode.CLOCK_OVERRUN, reason, role="plant")
        else:
            self._run_step(wake_time)
            while self._overrun and not self.outcome:
                self._run_step(wake_time)
        if self._timer and not self.outcome:
            self._timer.set_deadline(self._get_deadline(self.plant.k + 1))
            self.idle_start_time = (
                self._get_deadline(self.plant.k) + _IDLE_OFFSET_PERIODS * self.context.period
            )

    def _run_step(self, wake_time: float) -> None:
        """Make one step. If the next one is overdue too, its state is not sent."""
        plant, jitter, overrun = self.plant, self._jitter, self._overrun
        plant.step()
        now = read_clock()
        self._overrun = self._get_deadline(plant.k + 1) <= now < wake_time + _MAX_CATCH_UP_SECONDS
        if self._overrun:
            self._jitter = now - self._get_deadline(plant.k)
        elif not self.is_finished:
            self._publish_state(max(wake_time, self._get_deadline(plant.k)))
        self._send_times.pop(plant.k - _MAX_OPEN_STEPS, None)
        record = plant.build_record()
        record.jitter, record.overrun = jitter, overrun
        self.record_step(record)

    def _publish_state(self, tick_time: float) -> None:
        payload = self.encode_state()
        self._send_times[self.plant.k] = read_clock()
        self.publish(self.topics.state, payload)
        self._jitter = tick_time - self._get_deadline(self.plant.k)

    def _on_actuation(self, message: ActuationMessage) -> None:
        now, k = read_clock(), message.k
        if message.v is None:
            return self.count_ignored("malformed")
        send_time = self._send_times.pop(k, None)
        if send_time is None:
            return self.count_sequence_error(k, self.plant.k)
        delay = (now - self._get_deadline(k)) / self.context.period // TIME_RESOLUTION * TIME_RESOLUTION
        self.plant.actuator.receive_actuation(message.to_actuation(max(delay, float(self.plant.k - k))))
        self.outbox.add_record(CommandArrivalRecord(k, now - send_time))
        if k == self.plant.k:  # the idle time has begun
            self.run_tick_early(min(self._get_deadline(k + 1), now + TICK_INTERVAL / 4))
