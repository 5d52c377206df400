"""The shared medium on the wall clock. Slot j is the clock's step j, and starts j periods after slot 0."""

import math
from enum import Enum, auto
from functools import partial

from channel.arbiters.base import HeldPacket, HostedLoop, MediumArbiter
from node_core.clock import read_clock
from node_core.config.loop_set import LoopSet
from node_core.protocol.status import Status
from node_core.runtime.deadline_timer import DeadlineTimer
from node_core.runtime.lifecycle import TICK_INTERVAL

_START_DELAY_SECONDS = 0.3  # for the plants to learn the time of slot 0
# All in periods of the clock.
_SLOT_LEAD = 0.05  # a state that is this early belongs to the coming slot: a plant's clock may be fast
_STATE_WAIT = 0.4  # from the opening of a slot
_COMMAND_DEADLINE = 0.75  # from the start of a slot; a controller that predicts answers after 0.5
_MIN_COMMAND_WAIT = 0.15
_MAX_AWAITED_SENSOR_DELAY = 0.5
_MAX_MISSED_STATES = 2  # a loop that has missed more in a row is not waited for


class _Phase(Enum):
    COLLECTING_STATES = auto()
    COLLECTING_COMMANDS = auto()
    RESOLVED = auto()


class RealTimeArbiter(MediumArbiter):
    """Resolves a slot when the simulated plants that are due have sent their states, or at a deadline.

    A packet that arrives after that, as those of a device with its own clock do, is carried at once if the
    slot has room for it. Otherwise it contends in the next slot.
    """

    def __init__(self, loop_set: LoopSet, loops: dict[str, HostedLoop]) -> None:
        super().__init__(loop_set, loops)
        self._period = loop_set.clock.period
        self._unstarted_names = set(loops)
        self._newest_steps = dict.fromkeys(loops, -1)
        self._timer: DeadlineTimer | None = None
        self._start_time = math.inf  # of slot 0
        self._slot = -1
        self._phase = _Phase.RESOLVED
        self._deadline = self._timer_deadline = math.inf

    def mark_started(self, name: str) -> None:
        """Schedule slot 0 when the last loop has started."""
        self._unstarted_names.discard(name)
        if self._loops and not self._unstarted_names and self._timer is None:
            self._timer = DeadlineTimer(self._on_deadline)
            self._start_time = read_clock() + _START_DELAY_SECONDS
            self._on_deadline()

    def remove_loop(self, name: str) -> None:
        """Also stop the timer after the last loop."""
        super().remove_loop(name)
        if self._timer and not self._loops:
            self._timer.close()

    def add_state(self, name: str, packet: HeldPacket) -> None:
        """Also stop waiting for this loop, if the state is that of the current slot."""
        self._newest_steps[name] = k = packet.outcome.k
        is_current = name in self._loops and k * self._loops[name].period_multiple >= self._slot
        if is_current and self._phase is _Phase.COLLECTING_STATES:
            self._awaited_names.discard(name)
        super().add_state(name, packet)

    def add_command(self, name: str, packet: HeldPacket) -> None:
        """Also stop waiting for this loop."""
        if self._phase is _Phase.COLLECTING_COMMANDS:
            self._awaited_names.discard(name)
        super().add_command(name, packet)

    def populate_status(self, status: Status) -> None:
        """Also add the time until slot 0."""
        super().populate_status(status)
        if self._timer:
            status.start_delay = self._start_time - read_clock()

    def _on_deadline(self) -> None:
        self._timer_deadline = math.inf
        if read_clock() >= self._start_time:
            return self._advance()
        # A plant takes the earliest start that any of these heartbeats implies, which has the least latency.
        for name, loop in list(self._loops.items()):
            self._call_in_loop(name, loop.node.publish_heartbeat)
        self._set_timer(min(read_clock() + 2 * TICK_INTERVAL, self._start_time))

    def _resolve_due_requests(self) -> None:
        now = read_clock()
        if not self._timer or not self._loops:
            return
        slot = math.floor((now - self._start_time) / self._period + _SLOT_LEAD)
        if slot < 0:
            return
        if slot > self._slot:
            if self._phase is _Phase.COLLECTING_COMMANDS:
                self._resolve_commands()
            self._open_slot(slot, now)
        if self._phase is _Phase.COLLECTING_STATES and (not self._awaited_names or now >= self._deadline):
            self._resolve_states(now)
        if self._phase is not _Phase.COLLECTING_STATES:
            self._resolve_late_packets("sensor")
        if self._phase is _Phase.COLLECTING_COMMANDS and (not self._awaited_names or now >= self._deadline):
            self._resolve_commands()
        if self._phase is _Phase.RESOLVED:
            self._resolve_late_packets("actuator")
            self._deadline = math.inf
        self._set_timer(min(self._deadline, self._start_time + (slot + 1) * self._period))

    def _open_slot(self, slot: int, now: float) -> None:
        self._slot, self._phase = slot, _Phase.COLLECTING_STATES
        # Counted from now: after a pause of this process, the states are still unread in their sockets.
        self._deadline = now + _STATE_WAIT * self._period
        self._awaited_names = {name for name in self._loops if self._is_state_due(name)}

    def _is_state_due(self, name: str) -> bool:
        loop = self._loops[name]
        context, (k, offset) = loop.node.context, divmod(self._slot, loop.period_multiple)
        if offset or context.is_external("plant") or k >= (context.steps or math.inf):
            return False
        return 0 <= k - 1 - self._newest_steps[name] <= _MAX_MISSED_STATES

    def _resolve_states(self, now: float) -> None:
        decide = partial(self._medium.resolve_observations, self._slot)
        forwarded = self._resolve_packets("sensor", list(self._held_packets["sensor"]), decide)
        if not self._commands_contend:
            self._phase = _Phase.RESOLVED
            return
        self._phase = _Phase.COLLECTING_COMMANDS
        self._awaited_names = {
            name for name, packet in forwarded.items() if self._is_command_due(name, packet)
        }
        slot_deadline = self._start_time + (self._slot + _COMMAND_DEADLINE) * self._period
        self._deadline = max(slot_deadline, now + _MIN_COMMAND_WAIT * self._period)

    def _is_command_due(self, name: str, state: HeldPacket) -> bool:
        outcome, command = state.outcome, self._held_packets["actuator"].get(name)
        if not outcome.controller_due or (command and command.outcome.k >= outcome.k):
            return False
        delay = float(outcome.sensor.delay) * self._loops[name].period_multiple
        return delay < _MAX_AWAITED_SENSOR_DELAY or self._loops[name].network.resolver.controller_predicts

    def _resolve_commands(self) -> None:
        self._phase = _Phase.RESOLVED
        self._resolve_packets("actuator", list(self._held_packets["actuator"]), self._medium.resolve_commands)

    def _resolve_late_packets(self, link: str) -> None:
        for name, packet in list(self._held_packets[link].items()):
            self._call_in_loop(name, packet.request)
            if name in self._loops and self._medium.has_room(link, name):
                self._resolve_packets(link, [name], partial(self._medium.resolve_late_requests, link))

    def _set_timer(self, deadline: float) -> None:
        if self._timer and self._loops and deadline != self._timer_deadline:
            self._timer_deadline = deadline
            self._timer.set_deadline(deadline)
