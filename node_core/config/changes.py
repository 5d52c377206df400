"""Changes to a running loop. A live change and a scenario's [[change]] entry are the same thing."""

import bisect
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import msgspec

from node_core.config.location import Location
from node_core.config.names import find_name, format_suggestion, normalize_key
from node_core.errors import BadInput

SECTIONS = ("plant", "channel", "controller")
SIGNAL_SECTIONS = ("reference", "disturbance")  # the plant node accepts their changes, and tells the others


class Change(msgspec.Struct, frozen=True):
    """From `step` on, the dotted `key` has `value`. The value is as written."""

    step: int
    key: str
    value: Any


def get_section(key: str) -> str:
    """Return the node that accepts changes of a dotted key, or raise `BadInput`."""
    section, separator, _ = normalize_key(key).partition(".")
    if section in SIGNAL_SECTIONS and separator:
        return "plant"
    if section not in SECTIONS or not separator:
        raise BadInput(
            f"{key[:60]!r} cannot change during a run; such keys start with plant., channel., controller., "
            "reference. or disturbance."
        )
    return section


def get_responsible_role(key: str) -> str:
    """Return the node that replies to a live change of a dotted key, which may be the medium's."""
    return "channel" if is_medium_key(key) else get_section(key)


def is_medium_key(key: str) -> bool:
    """Return whether a dotted key belongs to the medium, which is no part of any one loop."""
    return normalize_key(key).startswith("medium.")


def is_signal_key(key: str) -> bool:
    """Return whether a dotted key belongs to the reference or the disturbance."""
    return normalize_key(key).partition(".")[0] in SIGNAL_SECTIONS


@dataclass(frozen=True, slots=True)
class FieldChange:
    """A change of the key `name` in the table at `table`. Validation replaces `name` and `value`."""

    step: int
    table: Location
    name: str
    value: Any

    @property
    def location(self) -> Location:
        """The location of the changed key."""
        return self.table.join_key(self.name[:60])

    def replace_value(self, value: Any) -> "FieldChange":
        """Return the same change with a parsed value."""
        return FieldChange(self.step, self.table, self.name, value)

    def match_name(self, table_path: str, changeable_keys: Collection[str]) -> str:
        """Return the key's standard spelling, or raise `BadInput` if it is not a changeable one."""
        name = find_name(self.name, changeable_keys) if self.table.path == table_path else None
        if name is None:
            suggestion = format_suggestion(self.name, changeable_keys)
            self.location.raise_error(f"cannot change during a run; {suggestion}")
        return name


class Changeable(Protocol):
    """A component whose keys can change during a run."""

    def validate_change(self, change: FieldChange) -> FieldChange:
        """Return the change with its standard name and parsed value, or raise `BadInput`."""

    def apply_change(self, change: FieldChange) -> None:
        """Apply a validated change."""


class Schedule:
    """The pending changes of one node. Each is validated when it is added, and applied at its step.

    Parameters
    ----------
    component
        What the changes apply to.
    changes
        The scenario's changes for this node.
    base_directory
        Where their relative paths start.

    Attributes
    ----------
    initial_changes
        The validated form of `changes`, in the same order.
    """

    def __init__(self, component: Changeable, changes: Iterable[Change], base_directory: Path) -> None:
        self._component = component
        self._pending: deque[FieldChange] = deque()
        self.initial_changes = [self.validate_change(change, base_directory) for change in changes]
        ordered = sorted(self.initial_changes, key=_get_step)
        self._check_sequence(ordered)
        self._pending.extend(ordered)

    def add_live_change(self, change: Change) -> None:
        """Add a change that came over MQTT, and so may name neither a file nor code."""
        validated = self.validate_change(change, None)
        self._check_sequence([validated])
        bisect.insort(self._pending, validated, key=_get_step)

    def apply_due_changes(self, k: int) -> None:
        """Apply the changes up to step k."""
        while self._pending and self._pending[0].step <= k:
            self._component.apply_change(self._pending.popleft())

    def _check_sequence(self, new_changes: list[FieldChange]) -> None:
        """Check the new changes in combination with the pending ones, where they depend on each other."""

    def validate_change(self, change: Change, base_directory: Path | None) -> FieldChange:
        """Return the validated form of a change, without adding it."""
        table_path, _, name = change.key.rpartition(".")
        table = Location(normalize_key(table_path), base_directory)
        return self._component.validate_change(FieldChange(change.step, table, name, change.value))


def _get_step(change: FieldChange) -> int:
    return change.step
