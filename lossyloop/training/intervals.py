"""The field type of an interval of numbers."""

from dataclasses import dataclass
from typing import Any

from node_core.config.base import FieldType, FileHandler
from node_core.config.fields import Number
from node_core.config.location import Location


@dataclass(frozen=True)
class Interval(FieldType):
    """Two numbers of `end_type`, as [low, high] or "low:high". `allows_number` also accepts a single one."""

    end_type: Number
    allows_number: bool = False

    def parse_value(self, value: Any, location: Location) -> Any:
        """Return (low, high), or the single number."""
        ends = value.split(":") if isinstance(value, str) and ":" in value else value
        is_sequence = isinstance(ends, list | tuple)
        if self.allows_number and not is_sequence:
            return self.end_type.parse_value(value, location)
        if not is_sequence or len(ends) != 2:
            location.reject_value(value, "an interval, written as LOW:HIGH, or as a pair of numbers")
        low, high = (self.end_type.parse_value(end, location) for end in ends)
        if low >= high:
            location.reject_value(value, "an interval whose low end is below its high end")
        return low, high

    def dump_value(self, value: Any, handle_file: FileHandler) -> Any:
        """Return an interval as a list."""
        return list(value) if isinstance(value, tuple) else value

    def build_schema(self) -> dict[str, Any]:
        """Allow every form."""
        return {"type": ["number", "string", "array"]}
