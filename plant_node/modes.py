"""The modes of a plant: its first dynamics, its [[plant.switch]] entries, and changes of single keys."""

from collections.abc import Mapping
from typing import Any

from node_core.config.changes import Change, FieldChange
from node_core.config.fields import Integer, WithKeyword
from node_core.config.loader import match_keys, reject_unknown_key
from node_core.config.location import Location
from node_core.config.plant_config import PlantConfig
from node_core.context import RunContext
from plant_node.dynamics.base import Dynamics
from plant_node.dynamics.factory import build_dynamics


class PlantModes:
    """Holds the dynamics that are in force. A shallow copy can try changes without affecting it.

    Attributes
    ----------
    dynamics
        The dynamics in force.
    index
        The mode that was last switched to. Mode 0 is the plant as it starts.
    scheduled_switches
        The switches that have a step, as changes.
    """

    def __init__(self, config: PlantConfig, dynamics: Dynamics, context: RunContext) -> None:
        self._context, self._config = context, config
        self._first_model, self._dimensions = dynamics.model, dynamics.model.dimensions
        self._modes = [(config, dynamics)]
        self.dynamics, self.index = dynamics, 0
        self.scheduled_switches: list[Change] = []
        switchable_keys = config.list_switchable_keys()
        for entry_index, entry in enumerate(config.switch):
            location = context.get_location(f"plant.switch.{entry_index}")
            values, unknown = match_keys(entry.values, switchable_keys, location)
            if unknown:
                reject_unknown_key(next(iter(unknown)), ["step", *switchable_keys], location)
            if entry.step is not None:
                self.scheduled_switches.append(Change(entry.step, "plant.switch", len(self._modes)))
            self._modes.append(self._build_variant(self._modes[-1][0], values, location))

    @property
    def all_dynamics(self) -> list[Dynamics]:
        """The dynamics of each mode."""
        return [dynamics for _, dynamics in self._modes]

    def validate_change(self, change: FieldChange) -> FieldChange:
        """Check what does not depend on the order of changes. `apply_change` checks the rest."""
        if change.name == "switch":
            if len(self._modes) == 1:
                change.location.raise_error("needs a [[plant.switch]] entry in the scenario to switch to")
            mode_field = WithKeyword("next", Integer(high=len(self._modes) - 1))
            return change.replace_value(mode_field.parse_value(change.value, change.location))
        if change.table.base_directory is None and _contains_text(change.value):
            change.location.raise_error("must be made of numbers")
        return change

    def apply_change(self, change: FieldChange) -> None:
        """Switch to a mode, or replace one key of the dynamics in force."""
        if change.name == "switch":
            self.index = (self.index + 1) % len(self._modes) if change.value == "next" else change.value
            self._config, self.dynamics = self._modes[self.index]
        else:
            self._config, self.dynamics = self._build_variant(
                self._config, {change.name: change.value}, change.table
            )

    def _build_variant(
        self, base: PlantConfig, values: Mapping[str, Any], location: Location
    ) -> tuple[PlantConfig, Dynamics]:
        config = base.replace_dynamics(values, location, self._dimensions)
        return config, build_dynamics(config, self._context, location.path, self._first_model)


def _contains_text(value: Any) -> bool:
    """Return whether a value could name a file or code for a user's class."""
    return any(map(_contains_text, value)) if isinstance(value, list) else not isinstance(value, int | float)
