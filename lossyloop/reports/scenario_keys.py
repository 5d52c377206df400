"""List and abbreviate a scenario's keys for a report."""

from collections.abc import Iterator
from typing import Any

import msgspec

_MAX_VALUE_LENGTH = 80


def flatten_keys(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key of a scenario table with its value. A list of tables is indexed from 0."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from flatten_keys(item, f"{prefix}.{name}" if prefix else name)
    else:
        yield prefix, value


def abbreviate_value(value: Any) -> str:
    """Return a string as it is and any other value as JSON, truncated to fit a table cell."""
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode().replace(",", ", ")
    if len(text) > _MAX_VALUE_LENGTH:
        return text[: _MAX_VALUE_LENGTH - 1] + "…"
    return text
