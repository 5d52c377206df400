"""Overrides of dotted keys, as typed after --set."""

from collections.abc import Iterable
from typing import Any

from node_core.config.documents import OverrideText, convert_to_builtins, parse_toml
from node_core.config.matrix_text import parse_matrix_text
from node_core.config.names import find_name
from node_core.errors import BadInput
from node_core.limits import MAX_NESTING


def parse_value(text: str) -> Any:
    """Parse the VALUE of KEY=VALUE: a TOML value, a printed matrix, `none` for None, or else plain text."""
    text = text.strip()
    if text.lower() == "none":
        return None
    try:
        return parse_toml(f"value = {text}", f"the value {text[:60]}")["value"]
    except BadInput:
        if text.endswith(("]", ")", "];")) and (matrix := parse_matrix_text(text)) is not None:
            return matrix
        if text.startswith(("[", "{")):
            raise
        return text


def parse_assignment(text: str) -> tuple[str, Any]:
    """Parse KEY=VALUE into the key and its value."""
    key, separator, value = text.partition("=")
    if not separator or not key.strip():
        raise BadInput(f"expected KEY=VALUE, such as channel.actuator.loss=0.3, not {text[:60]!r}")
    return key.strip(), parse_value(value)


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse several KEY=VALUE. Keys can overlap, so a repeated key takes its last position."""
    overrides: dict[str, Any] = {}
    for key, value in map(parse_assignment, assignments):
        overrides.pop(key, None)
        overrides[key] = value
    return overrides


def apply_override(document: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key in place. None removes the key, and a number in the key is a list index."""
    parts = [part.strip() for part in key.split(".")]
    if len(parts) > MAX_NESTING:
        raise BadInput(f"{key[:60]!r} is not a dotted key within the limit of {MAX_NESTING} levels")
    if not all(parts):
        raise BadInput(f"{key[:60]!r} is not a dotted key such as channel.actuator.loss")
    container: Any = document
    for depth, part in enumerate(parts, 1):
        is_single_table = (
            isinstance(container, list) and len(container) == 1 and isinstance(container[0], dict)
        )
        if is_single_table and not part.isdecimal():
            container = container[0]
        index: int | str
        if isinstance(container, list):
            if not part.isdecimal() or len(part) > 9 or int(part) >= len(container):
                raise BadInput(
                    f"{key}: {part!r} must be an index from 0 into a list of {len(container)} items"
                )
            index = int(part)
        else:
            index = find_name(part, container) or part
            container.setdefault(index, None)
        if depth < len(parts):
            if not isinstance(container[index], dict | list):
                container[index] = {}
            container = container[index]
        elif value is None:
            del container[index]
        else:
            container[index] = convert_to_builtins(value, key, OverrideText)
