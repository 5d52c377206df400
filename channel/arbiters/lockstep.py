"""The shared medium in logical time, which makes the simulator's decisions."""

from functools import partial

from channel.arbiters.base import MediumArbiter


class LockstepArbiter(MediumArbiter):
    """Starts a step of the clock when it holds the next state of every loop that has not ended."""

    _awaits_commands = False

    def mark_started(self, name: str) -> None:
        """Do nothing: step 0 waits for each loop's state."""

    def _resolve_due_requests(self) -> None:
        states, commands = self._held_packets["sensor"], self._held_packets["actuator"]
        if self._awaits_commands and len(commands) == len(self._awaited_names):
            self._awaits_commands = False
            self._resolve_packets("actuator", list(commands), self._medium.resolve_commands)
        if not self._awaits_commands and states and len(states) == len(self._loops):
            self._resolve_next_step()

    def _resolve_next_step(self) -> None:
        medium = self._medium
        steps = {
            name: packet.outcome.k * self._loops[name].period_multiple
            for name, packet in self._held_packets["sensor"].items()
        }
        k = min(steps.values())
        for idle_step in range(medium.k + 1, k):  # their budgets count, and may change
            medium.resolve_observations(idle_step, ())
        due_names = [name for name, step in steps.items() if step == k]
        forwarded = self._resolve_packets("sensor", due_names, partial(medium.resolve_observations, k))
        self._awaits_commands, self._awaited_names = self._commands_contend, set(forwarded)
