"""A plant, a network and a controller wired together in one process, for any number of runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from channel.network import Network, build_command_record
from channel.outcomes import NetworkOutcome
from controller_node.pipeline import ControllerPipeline
from lossyloop.simulation.trace import Row, TraceLayout, build_row
from node_core.batch_math import Array, PerRunInt, negate
from node_core.config.changes import Change, get_section
from node_core.config.documents import convert_to_builtins
from node_core.config.plant_config import CostConfig
from node_core.config.scenario import Scenario, ScenarioSource
from node_core.config.scenario_config import ScenarioConfig
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.packets import Acknowledgement, Actuation, Command, compute_cause
from plant_node.plant import Plant


@dataclass(slots=True)
class StepResult:
    """What happened in step k. Every array has a row for each run.

    Attributes
    ----------
    x
        The true state at the start of the step.
    cause
        Why the step had no command of its own, as an index into `CAUSES`.
    """

    k: int
    x: Array
    outcome: NetworkOutcome
    command: Command
    actuation: Actuation
    receipt: Acknowledgement
    cause: PerRunInt


class Loop:
    """The components that the three nodes run, without MQTT. Constructing one validates the scenario.

    Parameters
    ----------
    scenario
        A scenario, in any form that `Scenario.load` takes.
    runs
        The run index of each row of the batch. Run r gives exactly the numbers that the scenario gives
        alone with `run = r`. The default is the scenario's own run.
    needs_model
        Whether the caller uses the plant's linear model, whatever the controller needs.
    shares_medium
        Whether a `LoopGroup` steps it phase by phase.

    Attributes
    ----------
    config
        The validated configuration with its defaults, as it is before any change.
    trace_layout
        The columns that the components declare.

    Raises
    ------
    BadInput
        If the scenario is not valid.
    """

    def __init__(
        self,
        scenario: ScenarioSource,
        runs: Sequence[int] | None = None,
        *,
        needs_model: bool = False,
        shares_medium: bool = False,
    ) -> None:
        self.context = context = RunContext(
            Scenario.load(scenario), runs, needs_model=needs_model, shares_medium=shares_medium
        )
        with np.errstate(all="ignore"):
            self.plant = plant = Plant(context)
            self.network = Network(context)
            self.network.bind_model(plant.model)
            self.controller = ControllerPipeline(context, plant.model)
        self.network.resolver.controller_predicts = self.controller.predicts
        self.config = self._assemble_config()
        self.trace_layout = TraceLayout(
            plant.model.n,
            plant.model.m,
            context.period,
            self.network.has_sector_column,
            self.controller.trace_columns,
            plant.trace_columns,
            self.controller.measurement_columns,
        )

    def step(self) -> StepResult:
        """Make one step of every run. Call it with NumPy's floating-point warnings disabled."""
        self.measure_step()
        self.control_step()
        return self.finish_step()

    def measure_step(self) -> None:
        """Run the step's first phase, up to the sensor's request for a shared medium."""
        plant, network = self.plant, self.network
        self._outcome, self._y = network.resolve_step(plant.k), plant.measure_output()
        if network.access:
            sent, active = plant.sends_measurement, negate(plant.diverged)
            network.access.request_observation(self._outcome, self._y, sent, active)

    def control_step(self) -> None:
        """Run the second phase: from the sensor link to the controller's request for the medium."""
        plant, network, controller, outcome = self.plant, self.network, self.controller, self._outcome
        observation = network.transmit_observation(outcome, self._y, plant.sends_measurement)
        acks = network.transmit_receipt(outcome, plant.receipt) if controller.subscribes_acks else ()
        self._command = controller.step(observation, acks)
        controller.run_deferred_work()
        if network.access:
            network.access.request_command(outcome, self._command)

    def finish_step(self) -> StepResult:
        """Run the last phase: the actuator link and the plant."""
        plant, outcome, command = self.plant, self._outcome, self._command
        k, x = plant.k, plant.x
        actuation = self.network.transmit_command(outcome, command)
        plant.actuator.receive_actuation(actuation)
        receipt = plant.step()
        idle = k < self.controller.config.start or outcome.controller_due & negate(command.sent)
        cause = compute_cause(receipt.delivered, idle, outcome.loss_cause)
        return StepResult(k, x, outcome, command, actuation, receipt, cause)

    def build_row(self, step: StepResult) -> Row:
        """Return the trace row of the step just made, for a batch of one run."""
        command_record = build_command_record(step.outcome, step.command, step.actuation, step.k)
        values, measurement = self.controller.get_trace_values(), self.controller.get_new_measurement()
        row = build_row(self.plant.build_record(), command_record, values, int(step.cause), measurement)
        if self.network.access:
            row.grants = self.network.access.list_results()
        return row

    def list_scheduled_changes(self) -> list[Change]:
        """Return the switches that have a step and the [[change]] entries, with JSON values."""
        changes = [*self.plant.modes.scheduled_switches, *self.context.list_changes()]
        return [Change(c.step, c.key, convert_to_builtins(c.value, c.key, str)) for c in changes]

    def _assemble_config(self) -> ScenarioConfig:
        model, signals = self.plant.model, self.plant.objective.signals
        # The channel's changes take their parsed values, which know the files that they need.
        parsed = iter(self.network.schedule.initial_changes)
        changes = tuple(
            msgspec.structs.replace(entry, value=next(parsed).value)
            if get_section(entry.key) == "channel"
            else entry
            for entry in self.context.config.change
        )
        return msgspec.structs.replace(
            self.context.config,
            plant=self.plant.config,
            signals=self.plant.signal_names,
            estimator=self.controller.estimator_config or self.context.config.estimator,
            **(signals.configs if signals else {}),
            channel=self.network.config,
            controller=self.controller.config,
            cost=CostConfig(Q=None if self.plant.weighs_output else model.Q, R=model.R),
            change=changes,
        )


def build_simulation_loop(scenario: Scenario, runs: range | None = None) -> Loop:
    """Build a loop that can be stepped to its end without MQTT.

    Raises
    ------
    BadInput
        If the scenario is invalid, is endless, or has an external plant or controller.
    """
    loop = Loop(scenario, runs)
    check_simulated(loop)
    return loop


def check_simulated(loop: Loop) -> None:
    """Raise `BadInput` if the loop is endless, or has an external plant or controller."""
    for role in ("plant", "controller"):
        if loop.context.is_external(role):
            raise BadInput(
                f'an external {role} cannot be simulated ({role}.kind="external"); use `lossyloop run`'
            )
    if loop.context.steps is None:
        raise BadInput("an endless scenario cannot be simulated; add --set steps=N")
