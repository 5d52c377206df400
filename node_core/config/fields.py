"""The field types of scalar values: numbers, flags, text, choices and files."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from node_core.config.base import Dimensions, FieldType, FileHandler
from node_core.config.documents import OverrideText, convert_to_builtins
from node_core.config.files import check_file
from node_core.config.location import Location
from node_core.config.names import find_name, format_suggestion, normalize_key
from node_core.config.quantities import NO_UNITS, PERCENT, SECONDS, parse_quantity
from node_core.errors import BadInput
from node_core.limits import MAX_MAGNITUDE

_MAX_INTEGER = 2**53
_FLAG_WORDS = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(
    ("false", "off", "no", "0"), False
)


@dataclass(frozen=True, eq=False)
class Number(FieldType):
    """A float from `low` to `high`, which may have one of the `units`. `exclusive` excludes both ends."""

    low: float = -math.inf
    high: float = math.inf
    exclusive: bool = False
    units: Mapping[str, int] = field(default_factory=lambda: NO_UNITS)

    def parse_value(self, value: Any, location: Location) -> float:
        """Convert a number, or text with a unit."""
        number = parse_quantity(value, self.units)
        if (
            isinstance(value, int | float)
            and MAX_MAGNITUDE < abs(value) < math.inf
            and self is not PROBABILITY
        ):
            location.reject_value(value, f"{self._describe_range()}, within the limit of {MAX_MAGNITUDE:g}")
        if number is None or not self._contains_number(number):
            location.reject_value(value, self._describe_range())
        return number

    def build_schema(self) -> dict[str, Any]:
        """Allow text too if the number has units."""
        keywords = ("exclusiveMinimum", "exclusiveMaximum") if self.exclusive else ("minimum", "maximum")
        bounds = zip(keywords, (self.low, self.high), strict=True)
        schema = {"type": "number" if self.units == NO_UNITS else ["number", "string"]}
        return schema | {keyword: bound for keyword, bound in bounds if math.isfinite(bound)}

    def _contains_number(self, number: float) -> bool:
        return self.low < number < self.high if self.exclusive else self.low <= number <= self.high

    def _describe_range(self) -> str:
        if self is PROBABILITY:
            return "a probability from 0 to 1 (or such as 15%)"
        noun = "a time in seconds (or such as 10ms)" if self.units is SECONDS else "a finite number"
        words = ("above", "below") if self.exclusive else ("at least", "at most")
        ends = zip(words, (self.low, self.high), strict=True)
        bounds = " and ".join(f"{word} {end:g}" for word, end in ends if math.isfinite(end))
        return f"{noun}, {bounds}" if bounds else noun


POSITIVE = Number(low=0, exclusive=True)
NONNEGATIVE = Number(low=0)
PROBABILITY = Number(low=0, high=1, units=PERCENT)
DURATION = Number(low=0, units=SECONDS)
POSITIVE_DURATION = Number(low=0, exclusive=True, units=SECONDS)


@dataclass(frozen=True)
class Integer(FieldType):
    """An integer from `low` to `high`."""

    low: int = 0
    high: int = _MAX_INTEGER

    def parse_value(self, value: Any, location: Location) -> int:
        """Convert an integer, or a float or text with an integer value."""
        number = value if type(value) is int else parse_quantity(value)
        if number is None or number != int(number) or not self.low <= number <= self.high:
            is_too_large = isinstance(value, int | float) and value > self.high
            upper_end = "up" if self.high == _MAX_INTEGER and not is_too_large else f"to {self.high}"
            location.reject_value(value, f"a whole number from {self.low} {upper_end}")
        return int(number)

    def build_schema(self) -> dict[str, Any]:
        """Give the range."""
        return {"type": "integer", "minimum": self.low, "maximum": self.high}


class Flag(FieldType):
    """A bool, also written as on, off, yes, no, 1 or 0."""

    def parse_value(self, value: Any, location: Location) -> bool:
        """Convert any of the spellings."""
        flag = _FLAG_WORDS.get(normalize_key(str(value)))
        if flag is None:
            location.reject_value(value, "true or false")
        return flag

    def build_schema(self) -> dict[str, Any]:
        """Give the standard spelling."""
        return {"type": "boolean"}


class Text(FieldType):
    """A string."""

    def parse_value(self, value: Any, location: Location) -> str:
        """Require a string."""
        if not isinstance(value, str):
            location.reject_value(value, "text in quotes")
        return str(value)

    def build_schema(self) -> dict[str, Any]:
        """Allow any string."""
        return {"type": "string"}


class TextList(FieldType):
    """A list of strings. A single string counts as a list of one."""

    def parse_value(self, value: Any, location: Location) -> tuple[str, ...]:
        """Require strings."""
        return tuple(
            Text().parse_value(item, location) for item in (value if isinstance(value, list) else [value])
        )

    def dump_value(self, value: tuple[str, ...], handle_file: FileHandler) -> list[str]:
        """Return a list."""
        return list(value)

    def build_schema(self) -> dict[str, Any]:
        """Allow a list of strings, or one."""
        return {"type": ["array", "string"], "items": {"type": "string"}}


class IndexGroups(FieldType):
    """A list of lists of numbers that count from 1. A single number counts as a list of one."""

    def parse_value(self, value: Any, location: Location) -> tuple[tuple[int, ...], ...]:
        """Require groups that are not empty."""
        if not isinstance(value, list) or [] in value:
            location.reject_value(value, "a list of groups, such as [[1, 2], [3]]")
        groups = (group if isinstance(group, list) else [group] for group in value)
        return tuple(tuple(Integer(low=1).parse_value(item, location) for item in group) for group in groups)

    def dump_value(self, value: tuple[tuple[int, ...], ...], handle_file: FileHandler) -> list[list[int]]:
        """Return lists."""
        return [list(group) for group in value]

    def build_schema(self) -> dict[str, Any]:
        """Allow a list whose items are integers or lists of them."""
        return {"type": "array", "items": {"type": ["array", "integer"], "items": {"type": "integer"}}}


class FlagOrDuration(FieldType):
    """A bool, or a time in seconds."""

    def parse_value(self, value: Any, location: Location) -> bool | float:
        """Take a number as a time, and a word as a flag."""
        is_word = isinstance(value, bool) or (isinstance(value, str) and value.strip().isalpha())
        return (Flag() if is_word else DURATION).parse_value(value, location)

    def build_schema(self) -> dict[str, Any]:
        """Allow either form."""
        return {"anyOf": [Flag().build_schema(), DURATION.build_schema()]}


class Choice(Text):
    """One of the given names, in any letter case and with - or _."""

    def __init__(self, *names: str) -> None:
        self.names: Collection[str] = names

    def parse_value(self, value: Any, location: Location) -> str:
        """Return the standard spelling of the name."""
        text = super().parse_value(value, location)
        name = find_name(text, self.names)
        if name is None:
            location.raise_error(f"cannot be {text[:60]!r}; {format_suggestion(text, self.names)}")
        return name

    def build_schema(self) -> dict[str, Any]:
        """List the standard spellings."""
        return {"enum": list(self.names)}


@dataclass(frozen=True)
class File(FieldType):
    """The path of a file of at most `max_bytes`. A run directory gets a copy of the file."""

    max_bytes: int

    def parse_value(self, value: Any, location: Location) -> Path:
        """Make the path absolute. Only `validate_value` requires the file to exist."""
        base_directory = location.require_base_directory()
        text = Text().parse_value(value, location).replace("\\", "/")
        if text.startswith("~/"):
            return Path.home() / text[2:]
        return (Path.cwd() if isinstance(value, OverrideText) else base_directory) / text

    def validate_value(self, value: Path, location: Location, dimensions: Dimensions) -> Path:
        """Require a regular file within the size limit."""
        try:
            check_file(value, self.max_bytes)
        except BadInput as error:
            raise BadInput(f"{location.path}: {error}") from None
        return value

    def dump_value(self, value: Path, handle_file: FileHandler) -> str:
        """Return the name under which the file is stored."""
        return handle_file(value)

    def build_schema(self) -> dict[str, Any]:
        """Allow any string."""
        return {"type": "string"}


class WithKeyword(FieldType):
    """A value of another field type, or one keyword in its place, such as "random"."""

    def __init__(self, keyword: str, value_type: FieldType) -> None:
        self._keyword, self._value_type = keyword, value_type

    def parse_value(self, value: Any, location: Location) -> Any:
        """Return the keyword's standard spelling, or the parsed value."""
        if isinstance(value, str) and normalize_key(value) == self._keyword:
            return self._keyword
        return self._value_type.parse_value(value, location)

    def validate_value(self, value: Any, location: Location, dimensions: Dimensions) -> Any:
        """Validate a value that is not the keyword."""
        return (
            value if value is self._keyword else self._value_type.validate_value(value, location, dimensions)
        )

    def dump_value(self, value: Any, handle_file: FileHandler) -> Any:
        """Dump a value that is not the keyword."""
        return value if value is self._keyword else self._value_type.dump_value(value, handle_file)

    def build_schema(self) -> dict[str, Any]:
        """Allow either form."""
        return {"anyOf": [{"const": self._keyword}, self._value_type.build_schema()]}


def parse_argument(name: str, value: Any, field_type: FieldType, **dimensions: int) -> Any:
    """Parse and validate a function's argument or a command's option as a scenario's value would be.

    Parameters
    ----------
    name
        The argument's name in error messages.
    value
        The value as given.
    field_type
        The expected form.
    **dimensions
        The sizes that the field type names, such as `m=2`.
    """
    location = Location(name, Path.cwd())
    parsed = field_type.parse_value(convert_to_builtins(value, name), location)
    return field_type.validate_value(parsed, location, dimensions)
