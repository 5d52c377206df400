"""A batch of plants: the state, the cost and the divergence test around any kind of dynamics."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from node_core.batch_math import (
    Array,
    Mask,
    compute_norm,
    get_first_run,
    has_all,
    has_any,
    negate,
    select,
    simplify_per_run,
)
from node_core.config.array_fields import Vector
from node_core.config.base import Trait, list_fields_with
from node_core.config.changes import FieldChange
from node_core.config.loader import replace_fields, validate_config
from node_core.context import RunContext
from node_core.packets import Acknowledgement
from node_core.protocol.telemetry import PlantStepRecord, number_columns
from node_core.sensor_trigger import build_sensor_trigger
from plant_node.actuator import Actuator, fill_actuator_defaults
from plant_node.dynamics.base import Dynamics
from plant_node.dynamics.factory import build_dynamics
from plant_node.dynamics.nonlinear import NonlinearDynamics
from plant_node.modes import PlantModes
from plant_node.noise import GaussianNoise, Kicks, draw_initial_state
from plant_node.objective import Objective
from plant_node.schedule import PlantSchedule

_ColumnSource: TypeAlias = tuple[list[str], Callable[[Acknowledgement], list[float]]]


class Plant:
    """The plant's stages of a step: call `measure_output`, give commands to `actuator`, then `step`.

    Attributes
    ----------
    config
        The validated [plant] table, with its defaults.
    model
        The model of the first mode.
    k, x
        The current step, and the state at its start, of shape (batch, n).
    receipt
        What was applied during step k − 1, or None at step 0.
    cost, norm, peak
        The cost so far, the state's distance from the target and its maximum, of shape (batch,). A diverged
        run keeps the values that it had when it left its bound, and its state is reset to the target,
        or to its last one within the bound if the equations may be undefined elsewhere.
    objective
        The target, the setpoint and the disturbance of step k.
    signal_names
        The validated [signals] table.
    weighs_output
        Whether the cost weighs the output of a user's function, in place of the state.
    sends_measurement
        The runs whose trigger lets the last measurement through.
    diverged
        The runs that have left the bound.
    trace_columns
        The plant's columns of the trace, beyond those that every run has.
    """

    def __init__(self, context: RunContext) -> None:
        location = context.get_location("plant")
        # The dynamics determine the dimensions, against which the rest of the table is then validated.
        config = validate_config(context.config.plant, location, {})
        dynamics = build_dynamics(config, context, location.path)
        self.model = model = dynamics.model
        self._dimensions = model.dimensions
        config = validate_config(config, location, self._dimensions)
        self.config = config = fill_actuator_defaults(config, context, model)

        names_location = context.get_location("signals")
        self.signal_names = context.config.signals.bind_dimensions(
            model.dimensions, names_location, measures_state=model.C is None
        )
        self.modes = PlantModes(config, dynamics, context)
        self.actuator = Actuator(config, context, model)
        self.bound = config.bound or dynamics.default_bound
        self._process_noise = GaussianNoise("plant.noise", model.n, config.noise, context)
        self._measurement_noise = GaussianNoise(
            "plant.measurement_noise", model.p, config.measurement_noise, context
        )
        self._kicks = Kicks(config.kicks, context)
        # A run that has ended must neither slow the integration down nor make it fail.
        self._skips_diverged_runs = isinstance(dynamics, NonlinearDynamics)
        self._is_device = context.is_external("plant")
        self._dynamics_keys = ["switch", *config.list_switchable_keys()]
        changes = self.modes.scheduled_switches + context.list_changes("plant")
        self.schedule = PlantSchedule(
            self, changes, context.scenario.directory, self.modes, self._dynamics_keys
        )

        self.objective = Objective(context, model)
        self.objective.advance_to(0, model)
        self.weighs_output = dynamics.weighs_output
        self._trigger = None if self._is_device else build_sensor_trigger(context, model)
        self.sends_measurement: Mask = True
        self._measurement: Array | None = None
        self._output: Array | None = None
        self._column_sources = self._list_column_sources(context)
        self.trace_columns = tuple(name for names, _ in self._column_sources for name in names)
        self._trace_values: list[float] = []

        self.k = 0
        self.receipt: Acknowledgement | None = None
        self.cost: Array = np.zeros(context.batch_size)
        self.diverged: Mask = False
        self.set_state(draw_initial_state(config.x0, context, model))

    @property
    def dynamics(self) -> Dynamics:
        """The dynamics in force."""
        return self.modes.dynamics

    @property
    def status(self) -> Literal["completed", "diverged"]:
        """The status of a single run, if it ends now."""
        return "diverged" if self.diverged else "completed"

    @property
    def y(self) -> Array:
        """The true output at step k, of shape (batch, p)."""
        if self._output is None:
            self._output = self.modes.dynamics.compute_output(self.x)
        return self._output

    @property
    def error_norm(self) -> Array:
        """What convergence is judged by: ‖y − r‖ if there is a reference, and otherwise `norm`."""
        signals = self.objective.signals
        if not (signals and signals.has_reference):
            return self.norm
        return select(self.diverged, self.norm, compute_norm(self.y - self.objective.setpoint))

    def set_state(self, x: Array, y: Array | None = None) -> None:
        """Start from the state x. A device gives its output `y` too."""
        self.x, self._output, self._measurement = x, y, None
        self.norm = self.peak = self.objective.compute_distance(x)

    def measure_output(self) -> Array:
        """Return the sensor's reading at step k, and evaluate its trigger."""
        if self._measurement is None:
            self._measurement = y = self._measurement_noise.add_noise(self.k, self.y)
            if self._trigger:
                setpoint = self.objective.setpoint
                self.sends_measurement = self._trigger.decide_transmission(self.k, y, setpoint, self.receipt)
        return self._measurement

    def step(self) -> Acknowledgement:
        """Go from x(k) to x(k+1), and return the receipt for the input that was applied."""
        k, objective = self.k, self.objective
        if self._trigger:  # its state must not depend on whether a real-time node had time to measure
            self.measure_output()
        self.schedule.apply_due_changes(k)
        dynamics, receipt = self.modes.dynamics, self.actuator.select_input(k)
        before, v, disturbance = receipt.before, receipt.v, objective.disturbance
        if disturbance is not None:
            before, v = before + disturbance, v + disturbance
        x = self.x
        if self._skips_diverged_runs and has_any(self.diverged):
            x = np.where(np.reshape(self.diverged, (-1, 1)), np.nan, x)
        x_next, cost = dynamics.advance_state(x, before, v, receipt.lag, objective.target)
        self.commit_step(self._kicks.add_kicks(k, self._process_noise.add_noise(k, x_next)), cost, receipt)
        return receipt

    def commit_step(
        self, x_next: Array, cost: Array, receipt: Acknowledgement, y_next: Array | None = None
    ) -> None:
        """Finish step k, which led to `x_next` at this `cost`, under the input that `receipt` reports."""
        self.receipt, self._previous_x = receipt, self.x
        if self._column_sources:
            self._trace_values = [
                value for _, get_values in self._column_sources for value in get_values(receipt)
            ]
        self.k += 1
        self._output, self._measurement = y_next, None
        if self.objective.signals:
            self.objective.advance_to(self.k, self.modes.dynamics.model)
        was_diverged = self.diverged
        self.norm = select(was_diverged, self.norm, self.objective.compute_distance(x_next))
        self.cost = select(was_diverged, self.cost, self.cost + cost)
        is_bounded = simplify_per_run(self.norm) <= self.bound
        if not has_all(is_bounded):
            self.diverged = negate(is_bounded)
            self.norm = np.where(np.isnan(self.norm), np.inf, self.norm)
            self.cost = np.where(np.isnan(self.cost), np.inf, self.cost)
            x_next = select(is_bounded, x_next, self._choose_reset_state())
        self.peak = np.maximum(self.peak, self.norm)
        self.x = x_next

    def build_record(self) -> PlantStepRecord:
        """Return the record of the step just made, for a batch of one run."""
        receipt = self.receipt
        assert receipt is not None
        return PlantStepRecord(
            receipt.k,
            self._previous_x.tolist()[0],
            receipt.applied.tolist()[0],
            bool(receipt.delivered),
            self.cost.item(),
            self.norm.item(),
            self.peak.item(),
            int(receipt.command_index),
            float(receipt.lag),
            values=self._trace_values,
            buffer_offset=int(receipt.buffer_offset),
        )

    def validate_change(self, change: FieldChange) -> FieldChange:
        """Return the change with its standard name and parsed value, or raise `BadInput`."""
        if self._is_device:
            change.location.raise_error("cannot be changed: the plant is a device")
        live_keys = list_fields_with(type(self.config), Trait.LIVE)
        change = replace(change, name=change.match_name("plant", ["kick", *live_keys, *self._dynamics_keys]))
        if change.name == "kick":
            kick_field = Vector("n", broadcast=True)
            kick = kick_field.parse_value(change.value, change.location)
            return change.replace_value(kick_field.validate_value(kick, change.location, self._dimensions))
        if change.name in live_keys:
            config = replace_fields(self.config, {change.name: change.value}, change.table, self._dimensions)
            return change.replace_value(getattr(config, change.name))
        return self.modes.validate_change(change)

    def apply_change(self, change: FieldChange) -> None:
        """Apply a validated change."""
        match change.name:
            case "kick":
                self._kicks.queue_kick(change.value)
            case "noise":
                self._process_noise.set_level(change.value)
            case "measurement_noise":
                self._measurement_noise.set_level(change.value)
            case _:
                self.modes.apply_change(change)

    def _choose_reset_state(self) -> Array:
        if not self.dynamics.is_defined_everywhere:
            return self.x
        target = self.objective.target
        return target.x if target else np.zeros_like(self.x)

    def _list_column_sources(self, context: RunContext) -> list[_ColumnSource]:
        """Declare the plant's columns, each group with the function that gives the first run's values."""
        config, model, objective = context.config, self.model, self.objective
        sources: list[_ColumnSource] = []
        if model.C is not None or config.reference:
            sources.append((number_columns("y", model.p), lambda _: self.y[0].tolist()))
        if config.reference:
            sources.append((number_columns("r", model.p), lambda _: objective.setpoint.tolist()))
        if config.disturbance:
            sources.append((number_columns("d", model.m), lambda _: objective.list_disturbance()))
        if config.on_loss == "buffer" or (config.controller and config.controller.packet_length > 1):
            sources.append((["buffer_offset"], lambda receipt: [float(get_first_run(receipt.buffer_offset))]))
        return sources
