"""A loop's reference and disturbance, with their changes. Each node evaluates its own copy."""

from dataclasses import replace
from typing import NoReturn

import numpy as np

from node_core.batch_math import Array
from node_core.config.changes import SIGNAL_SECTIONS, FieldChange, Schedule, is_signal_key
from node_core.config.loader import validate_config
from node_core.config.location import Location
from node_core.config.names import normalize_key
from node_core.config.registry import get_implementation
from node_core.config.signal_config import SignalConfig
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model
from node_core.packets import Target
from node_core.signals import SIGNAL_VALUE, ConstantSignal, ConstantSignalConfig, Signal
from node_core.targets import TargetSolver


class LoopSignals:
    """The reference and the disturbance of a scenario that has at least one of them.

    Call `schedule.apply_due_changes(k)` before reading step k. Values for later steps extend the
    signals that are in force, so a scheduled change is no more visible in advance than a live one.

    Attributes
    ----------
    configs
        The validated tables, by name.
    """

    def __init__(self, context: RunContext, model: Model) -> None:
        self._period = context.period
        self._baselines = {"reference": model.equilibrium.y, "disturbance": np.zeros(model.m)}
        self._nominal_solver = self._solver = TargetSolver(model)
        self._target_cache: tuple[Array, Target] | None = None
        self.configs: dict[str, SignalConfig] = {}
        self._signals: dict[str, Signal] = {}
        for name in SIGNAL_SECTIONS:
            if config := getattr(context.config, name):
                location, baseline = context.get_location(name), self._baselines[name]
                self.configs[name] = config = validate_config(config, location, {"signal": len(baseline)})
                self._signals[name] = get_implementation("signal", config.kind)(
                    config, baseline, self._period
                )
        if self.has_reference:
            self._check_setpoints(
                self._signals["reference"].list_extreme_values(), context.get_location("reference")
            )
        if "disturbance" in self.configs and context.is_external("plant") and not self.knows_disturbance:
            raise BadInput(
                '[disturbance] cannot act on a device: with plant.kind="external" it needs feedforward=true'
            )
        changes = [change for change in context.list_changes() if is_signal_key(change.key)]
        self.schedule = Schedule(self, changes, context.scenario.directory)

    @property
    def has_reference(self) -> bool:
        """Whether the scenario has a reference."""
        return "reference" in self.configs

    @property
    def has_reference_feedforward(self) -> bool:
        """Whether the controller adds the target input."""
        return self.has_reference and self.configs["reference"].feedforward is not False

    @property
    def knows_disturbance(self) -> bool:
        """Whether the controller knows the disturbance, and subtracts it."""
        return "disturbance" in self.configs and bool(self.configs["disturbance"].feedforward)

    def get_reference(self, k: int) -> Array:
        """Return the physical setpoint of step k, of shape (p,). Without a reference it is constant."""
        signal = self._signals.get("reference")
        return signal.get_value(k) if signal else self._baselines["reference"]

    def get_disturbance(self, k: int) -> Array | None:
        """Return the disturbance of step k, of shape (m,), or None if the scenario has none."""
        signal = self._signals.get("disturbance")
        return signal.get_value(k) if signal else None

    def get_target(self, k: int) -> Target:
        """Return the steady state for step k's setpoint, in deviations from the operating point."""
        setpoint = self.get_reference(k)
        if self._target_cache is None or self._target_cache[0] is not setpoint:
            self._target_cache = setpoint, self._solver.solve_target(setpoint - self._baselines["reference"])
        return self._target_cache[1]

    def set_model(self, model: Model) -> None:
        """Compute targets from another model, as after a switch of the plant."""
        self._solver, self._target_cache = TargetSolver(model), None

    def validate_change(self, change: FieldChange) -> FieldChange:
        """Return the change with its standard name and parsed value, or raise `BadInput`."""
        section = change.table.path.partition(".")[0]
        change = replace(change, name=change.match_name(section, ["value"]))
        if section not in self.configs:
            reject_missing_signal(change.location.path)
        value = SIGNAL_VALUE.parse_value(change.value, change.location)
        value = SIGNAL_VALUE.validate_value(value, change.location, {"signal": len(self._baselines[section])})
        if section == "reference":
            self._check_setpoints(value[None], change.location)
        return change.replace_value(value)

    def apply_change(self, change: FieldChange) -> None:
        """Replace a signal by a constant."""
        config = ConstantSignalConfig(kind="constant", value=change.value)
        self._signals[change.table.path] = ConstantSignal(config, change.value, self._period)

    def _check_setpoints(self, setpoints: Array, location: Location) -> None:
        index = self._nominal_solver.find_unreachable(setpoints - self._baselines["reference"])
        if index is not None:
            location.raise_error(
                f"is not reachable: no steady state of the plant has the outputs {setpoints[index].tolist()}"
            )


def reject_missing_signal(key: str) -> NoReturn:
    """Raise `BadInput` for a change of a signal that the scenario does not have."""
    section = normalize_key(key).partition(".")[0]
    raise BadInput(f"{key[:60]} cannot be changed: the scenario has no [{section}] table")


def build_loop_signals(context: RunContext, model: Model) -> LoopSignals | None:
    """Construct the signals, or return None if the scenario has neither."""
    if context.config.reference or context.config.disturbance:
        return LoopSignals(context, model)
    for change in context.config.change:
        if is_signal_key(change.key):
            reject_missing_signal(change.key)
    return None
