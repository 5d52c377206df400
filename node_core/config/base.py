"""The base classes of typed configuration: `Config` for a table, and `FieldType` for the value of a key.

A table goes through these stages:

1. `load_config` parses each key by its field type, and rejects unknown and missing keys.
2. `validate_config` checks what depends on the plant's dimensions or on the file system.
3. A component is constructed from the validated struct.
"""

import enum
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

import msgspec

from node_core.config.location import Location

Dimensions: TypeAlias = Mapping[str, int]  # the plant's sizes by symbol: n states and m inputs
FileHandler: TypeAlias = Callable[[Path], str]  # takes a file that a table needs, and returns its stored name


class Trait(enum.Enum):
    """A marker in a field's annotation."""

    LIVE = "the key can change during a run"
    SIMULATED = "the key applies to a simulated plant only"
    WHOLE_TABLE = "the field is no key: it receives the table as written, whose unknown keys are then allowed"


class FieldType(ABC):
    """How the value of a key is parsed, validated, stored and described. It stands in `Annotated`."""

    @abstractmethod
    def parse_value(self, value: Any, location: Location) -> Any:
        """Convert a value as written to the field's type, or raise `BadInput`."""

    def validate_value(self, value: Any, location: Location, dimensions: Dimensions) -> Any:
        """Check a parsed value against the `dimensions` that are known, and return its final form."""
        return value

    def dump_value(self, value: Any, handle_file: FileHandler) -> Any:
        """Convert a parsed value to built-in types that parse to the same value."""
        return value

    @abstractmethod
    def build_schema(self) -> dict[str, Any]:
        """Return the JSON Schema of the value as written."""


class Config(msgspec.Struct, frozen=True, eq=False):
    """A table of a scenario. Subclasses pass `frozen=True, kw_only=True`.

    A field that is annotated with a `FieldType` is a key. The `Attributes` section of the docstring
    describes each key, and the JSON Schema takes its descriptions from there.
    """

    @classmethod
    def get_unsupported_keys(cls) -> dict[str, str]:
        """Return the inherited keys that this table rejects, each with the end of its error message."""
        return {}

    def check_values(self, location: Location) -> None:
        """Check the relations between this table's values. It is called when the table is loaded."""

    def finish_validation(self, location: Location) -> Self:
        """Check the table after its fields are validated, and return its final form."""
        return self

    def finish_dump(self, table: dict[str, Any], handle_file: FileHandler) -> dict[str, Any]:
        """Return the final form of `table`, which holds this struct's keys as built-in values."""
        return table


@dataclass(frozen=True)
class Field:
    """One key of a table. `default` is `msgspec.NODEFAULT` if the key is required."""

    name: str
    field_type: FieldType
    default: Any
    traits: frozenset[Trait]


def get_fields(config_type: type[Config], *, with_unsupported: bool = False) -> dict[str, Field]:
    """Return the keys of a table by name: `kind` first, then its own, then the inherited ones.

    `with_unsupported` includes the inherited keys that the table rejects, which keep their defaults.
    """
    return _build_fields(config_type, with_unsupported)


@functools.cache
def _build_fields(config_type: Any, with_unsupported: bool) -> dict[str, Field]:
    defaults = {info.name: _get_default(info) for info in msgspec.structs.fields(config_type)}
    unsupported_keys = {} if with_unsupported else config_type.get_unsupported_keys()
    fields = {}
    for name, metadata in _get_annotation_metadata(config_type).items():
        field_type = next((item for item in metadata if isinstance(item, FieldType)), None)
        if field_type and name not in unsupported_keys:
            traits = frozenset(item for item in metadata if isinstance(item, Trait))
            fields[name] = Field(name, field_type, defaults[name], traits)
    return dict(sorted(fields.items(), key=lambda item: item[0] != "kind"))


def list_fields_with(config_type: type[Config], trait: Trait) -> tuple[str, ...]:
    """Return the names of the fields that have a trait."""
    return tuple(
        name for name, metadata in _get_annotation_metadata(config_type).items() if trait in metadata
    )


@functools.cache
def _get_annotation_metadata(config_type: Any) -> dict[str, tuple[object, ...]]:
    metadata: dict[str, tuple[object, ...]] = {}
    for base in config_type.__mro__:
        for name, annotation in inspect.get_annotations(base).items():
            if hasattr(annotation, "__metadata__"):  # it is `Annotated`
                metadata.setdefault(name, annotation.__metadata__)
    return metadata


def _get_default(info: msgspec.structs.FieldInfo) -> Any:
    return info.default if info.default_factory is msgspec.NODEFAULT else info.default_factory()
