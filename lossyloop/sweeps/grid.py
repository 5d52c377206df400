"""The grid of a sweep: the varied keys, their values, and the values' labels."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from node_core.config.documents import convert_to_builtins
from node_core.config.names import normalize_key
from node_core.config.quantities import PERCENT, SECONDS, parse_quantity
from node_core.errors import BadInput

MAX_CELLS = 10_000


@dataclass(frozen=True)
class Axis:
    """One varied key.

    Attributes
    ----------
    key : str
        The dotted scenario key.
    labels : list of str
        Each value as text.
    numbers : list of float or None
        Each value as a number, or None if any value is not numeric.
    """

    key: str
    labels: list[str]
    numbers: list[float] | None

    @classmethod
    def from_values(cls, key: str, values: list[Any]) -> Self:
        """Build the axis of `key`. Raise `BadInput` if two values are equal."""
        numbers = [number for value in values if (number := parse_number(value)) is not None]
        if len(numbers) == len(values):
            axis = cls(key, [repr(number).removesuffix(".0") for number in numbers], numbers)
        else:
            axis = cls(key, [_format_value(value) for value in values], None)
        seen: set[str] = set()
        for label in axis.labels:
            if label in seen:
                raise BadInput(f"{key} is given the value {label[:60]} twice")
            seen.add(label)
        return axis


def parse_number(value: Any) -> float | None:
    """Return a number, percentage or duration as a float, or None for any other value."""
    return parse_quantity(value, PERCENT | SECONDS)


def format_assignments(axes: Sequence[Axis], labels: Sequence[str], max_length: int | None = None) -> str:
    """Return "key=label, ..." for one cell, with each label truncated to `max_length`."""
    return ", ".join(f"{axis.key}={label[:max_length]}" for axis, label in zip(axes, labels, strict=True))


def validate_vary(vary: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    """Return the values of each key as a list of built-in types.

    Raises
    ------
    BadInput
        If a key is reserved, repeated or overwrites an earlier key, has no list of values, or the grid
        exceeds `MAX_CELLS`.
    """
    if not isinstance(vary, Mapping):
        raise BadInput(
            'vary must map keys to values, as in {"channel.actuator.loss": [0, 0.15, 0.3]}; '
            f"got {type(vary).__name__}"
        )
    validated: dict[str, list[Any]] = {}
    for key, values in vary.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise BadInput(f"the values of {key} must be a list, got {type(values).__name__}")
        _validate_key(key, validated)
        bounded_values = itertools.islice(values, MAX_CELLS + 1)  # the iterable may be infinite
        validated[key] = [convert_to_builtins(value, key) for value in bounded_values]
        if not validated[key]:
            raise BadInput(f"{key} has no values")
        validate_cell_count(math.prod(map(len, validated.values())), key)
    return validated


def validate_cell_count(cell_count: int, key: str) -> None:
    """Raise `BadInput` if the values of `key` bring the grid to more than `MAX_CELLS`."""
    if cell_count > MAX_CELLS:
        raise BadInput(f"{key} has too many values: a sweep is limited to {MAX_CELLS:,} cells")


def validate_heatmap_shape(shape: Iterable[int]) -> None:
    """Raise `BadInput` unless at least two axes of a grid of this shape have several values."""
    varied_key_count = sum(size > 1 for size in shape)
    if varied_key_count < 2:
        raise BadInput(f"a heat map requires two varied keys, got {varied_key_count}")


def _validate_key(key: str, earlier_keys: Iterable[str]) -> None:
    normalized_key = normalize_key(key)
    if normalized_key == "run":
        raise BadInput("run cannot be varied: each cell numbers its runs from 0; set their count with --runs")
    if normalized_key == "cost":
        raise BadInput("cost cannot be varied, because it is a result column; vary cost.Q or cost.R")
    for earlier_key in earlier_keys:
        if normalize_key(earlier_key) == normalized_key:
            raise BadInput(f"{key} is varied twice")
        if normalize_key(earlier_key).startswith(f"{normalized_key}."):
            raise BadInput(f"{key} would overwrite {earlier_key}; vary {key} first")


def _format_value(value: Any, *, nested: bool = False) -> str:
    """Format a value in the syntax of --vary."""
    if isinstance(value, dict):
        entries = (f"{key}={_format_value(item, nested=True)}" for key, item in value.items())
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_format_value(item, nested=True) for item in value) + "]"
    if isinstance(value, str):
        return f'"{value}"' if nested else str(value)
    return str(value).lower()
