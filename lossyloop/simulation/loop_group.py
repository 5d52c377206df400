"""Several loops on one medium in one process, for any number of runs."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from channel.medium import Medium
from channel.network import find_largest_packets
from lossyloop.simulation.loop import Loop, StepResult, check_simulated
from node_core.batch_math import has_all
from node_core.config.loop_set import LoopSet, prefix_loop_errors
from node_core.config.scenario import Scenario, ScenarioSource
from node_core.errors import LossyloopError

_Result = TypeVar("_Result")


class LoopGroup:
    """The loops of a scenario with [[loop]] or [medium]. Constructing one validates the scenario.

    Parameters
    ----------
    scenario
        A scenario, in any form that `Scenario.load` takes.
    runs
        The run index of each row of the batch. The default is the scenario's own run.

    Attributes
    ----------
    loop_set
        The expanded scenario.
    loops
        Each `Loop`, by name.
    errors
        The error that ended a loop, by name. In a batch an error is raised instead.
    k
        The clock's next step.

    Raises
    ------
    BadInput
        If the scenario is not valid. The message names the loop.
    """

    def __init__(self, scenario: ScenarioSource, runs: Sequence[int] | None = None) -> None:
        self.loop_set = loop_set = LoopSet(Scenario.load(scenario))
        self.loops: dict[str, Loop] = {}
        for member in loop_set.members:
            with prefix_loop_errors(member.name):
                self.loops[member.name] = Loop(member.scenario, runs, shares_medium=True)
        accesses = {name: loop.network.access for name, loop in self.loops.items() if loop.network.access}
        packet_bits = find_largest_packets([loop.network for loop in self.loops.values()])
        self.medium = Medium(loop_set, accesses, packet_bits, [loop_set.run] if runs is None else runs)
        self.errors: dict[str, LossyloopError] = {}
        self.k = 0
        self._is_batch = runs is not None

    @property
    def has_ended(self) -> bool:
        """Whether no loop is running."""
        return not any(map(self.is_running, self.loops))

    def is_running(self, name: str) -> bool:
        """Return whether a loop has steps left, and has neither failed nor diverged in all runs."""
        loop = self.loops[name]
        return not (name in self.errors or loop.plant.k == loop.context.steps or has_all(loop.plant.diverged))

    def list_due_loops(self) -> list[str]:
        """Return the names of the running loops that make a step at the clock's next one."""
        members = self.loop_set.members
        return [m.name for m in members if self.k % m.period_multiple == 0 and self.is_running(m.name)]

    def step(self) -> dict[str, StepResult]:
        """Make one step of the clock, and return the step of each loop that was due.

        Call it with NumPy's floating-point warnings disabled.
        """
        measured = self._run_phase(self.list_due_loops(), Loop.measure_step)
        self.medium.resolve_observations(self.k, measured)
        commanded = self._run_phase(list(measured), Loop.control_step)
        self.medium.resolve_commands(commanded)
        self.k += 1
        return self._run_phase(list(commanded), Loop.finish_step)

    def _run_phase(self, names: list[str], phase: Callable[[Loop], _Result]) -> dict[str, _Result]:
        results = {}
        for name in names:
            try:
                results[name] = phase(self.loops[name])
            except LossyloopError as error:
                if self._is_batch:
                    raise type(error)(f"loop {name}: {error}") from error
                self.errors[name] = error
        return results


def build_simulation_group(scenario: Scenario, runs: range | None = None) -> LoopGroup:
    """Build a group that can be stepped to its end without MQTT. See `build_simulation_loop`."""
    group = LoopGroup(scenario, runs)
    for name, loop in group.loops.items():
        with prefix_loop_errors(name):
            check_simulated(loop)
    return group
