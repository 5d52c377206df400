"""`Location`: where a value stands in a scenario, for error messages and relative paths."""

import re
import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np

from node_core.errors import BadInput


@dataclass(frozen=True, slots=True)
class Location:
    """The position of a value or a table.

    Attributes
    ----------
    path
        The dotted key, such as "channel.actuator.loss". It is empty for the top-level table.
    base_directory
        Where relative paths start. It is None for a value that came over MQTT, which may name neither
        a file nor code.
    """

    path: str = ""
    base_directory: Path | None = None

    def join_key(self, key: str | int) -> "Location":
        """Return the location of a key or a list index within this one."""
        return Location(f"{self.path}.{key}" if self.path else str(key), self.base_directory)

    def raise_error(self, problem: str) -> NoReturn:
        """Raise `BadInput` with the dotted key followed by `problem`."""
        raise BadInput(f"{self.path} {problem}")

    def reject_value(self, value: object, expected: str) -> NoReturn:
        """Raise `BadInput` with the dotted key, the `expected` form and the actual value."""
        hint = ""
        if isinstance(value, np.ndarray):
            value = value.tolist()
        elif isinstance(value, str):
            value = str(value)  # a subclass has another repr
            if re.search(r"\d,\d", value):
                hint = "; write decimals with a point"
        self.raise_error(f"must be {expected}, not {reprlib.repr(value)}{hint}")

    def require_base_directory(self) -> Path:
        """Return the base directory, or raise `BadInput` for a value that came over MQTT."""
        if self.base_directory is None:
            self.raise_error("names a file or code, which is not allowed in a change sent over MQTT")
        return self.base_directory
