"""The labels of states, outputs and inputs, from a scenario's [signals] table."""

from typing import Literal, TypeAlias

import msgspec

from lossyloop.dashboard.formatting import truncate_text
from lossyloop.formatting.figures import format_subscript

SignalGroup: TypeAlias = Literal["state", "output", "input"]
_SYMBOLS = {"state": "x", "output": "y", "input": "u"}
_MAX_NAME_LENGTH = 30
_MAX_UNIT_LENGTH = 12


class SignalLabels(msgspec.Struct, frozen=True):
    """The names and units that the plant publishes. Each list may be empty."""

    states: tuple[str, ...] = ()
    state_units: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    output_units: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    input_units: tuple[str, ...] = ()

    def get_name(self, group: SignalGroup, index: int) -> str:
        """Return a component's name, or else its symbol, such as x₁ for `index` 0."""
        names = getattr(self, f"{group}s")
        if index < len(names) and names[index]:
            return truncate_text(names[index], _MAX_NAME_LENGTH)
        return format_subscript(_SYMBOLS[group], index)

    def get_unit(self, group: SignalGroup, index: int) -> str:
        """Return a component's unit, or "" if it has none."""
        units = getattr(self, f"{group}_units")
        return truncate_text(units[index], _MAX_UNIT_LENGTH) if index < len(units) else ""

    def format_label(self, group: SignalGroup, index: int) -> str:
        """Format a component's name and unit, such as "angle (rad)"."""
        name, unit = self.get_name(group, index), self.get_unit(group, index)
        return f"{name} ({unit})" if unit else name
