"""The field types of nested tables."""

from dataclasses import dataclass
from typing import Any

from node_core.config.base import Config, Dimensions, FieldType, FileHandler
from node_core.config.documents import convert_to_builtins
from node_core.config.fields import Choice, Text
from node_core.config.loader import dump_config, load_config, match_keys, reject_missing_key, validate_config
from node_core.config.location import Location
from node_core.config.registry import KINDS, USER_KIND, get_implementation, is_user_kind, list_builtin_kinds
from node_core.config.schema import build_table_schema

_USER_KIND_PATTERN = "^[^:]+:[^:]+$"


class _TableField(FieldType):
    """Parses to a `Config`."""

    def validate_value(self, value: Config, location: Location, dimensions: Dimensions) -> Config:
        return validate_config(value, location, dimensions)

    def dump_value(self, value: Config, handle_file: FileHandler) -> dict[str, Any]:
        return dump_config(value, handle_file)


@dataclass(frozen=True)
class Table(_TableField):
    """A table of one struct type."""

    config_type: type[Config]

    def parse_value(self, value: Any, location: Location) -> Config:
        """Load the table."""
        if not isinstance(value, dict):
            location.reject_value(value, "a table")
        return load_config(self.config_type, value, location)

    def build_schema(self) -> dict[str, Any]:
        """Describe the struct's keys."""
        return build_table_schema(self.config_type)


@dataclass(frozen=True)
class KindTable(_TableField):
    """A table whose key `kind` selects its struct type from the registry.

    Attributes
    ----------
    category
        The registry's category.
    default_kind
        The kind of a table without that key. If it is None, the key is required.
    allows_name
        Whether the kind's name alone may stand for the table.
    """

    category: str
    default_kind: str | None = None
    allows_name: bool = False

    def parse_value(self, value: Any, location: Location) -> Config:
        """Load the table into the struct of its kind."""
        if not isinstance(value, dict):
            if not self.allows_name:
                location.reject_value(value, "a table")
            value = {"kind": value}
        written, other_keys = match_keys(value, ["kind"], location)
        if not written and self.default_kind is None:
            reject_missing_key("kind", other_keys, location)
        kind_location = location.join_key("kind")
        kind = Text().parse_value(written.get("kind", self.default_kind), kind_location)
        if is_user_kind(self.category, kind):
            kind_location.require_base_directory()
        else:
            kind = Choice(*list_builtin_kinds(self.category)).parse_value(kind, kind_location)
        config_type = get_implementation(self.category, kind).config_type
        return load_config(config_type, {"kind": kind} | other_keys, location)

    def build_schema(self) -> dict[str, Any]:
        """Describe each kind's keys, under the condition that the table has that kind."""
        names = {"enum": list_builtin_kinds(self.category)}
        user_kind = {"type": "string", "pattern": _USER_KIND_PATTERN}
        kinds = {"anyOf": [names, user_kind]} if USER_KIND in KINDS[self.category] else names
        cases = [
            {
                "if": {
                    "properties": {"kind": user_kind if kind == USER_KIND else {"const": kind}},
                    "required": [] if kind == self.default_kind else ["kind"],
                },
                "then": build_table_schema(get_implementation(self.category, kind).config_type),
            }
            for kind in KINDS[self.category]
        ]
        required = ["kind"] if self.default_kind is None else []
        table = {"type": "object", "properties": {"kind": kinds}, "required": required, "allOf": cases}
        return {"anyOf": [names, table]} if self.allows_name else table


@dataclass(frozen=True)
class TableList(FieldType):
    """A tuple of tables, as [[key]] gives. A single table counts as a list of one."""

    config_type: type[Config]

    def parse_value(self, value: Any, location: Location) -> tuple[Config, ...]:
        """Load each table."""
        tables = value if isinstance(value, list) else [value]
        if not all(isinstance(table, dict) for table in tables):
            location.reject_value(value, "a list of tables")
        return tuple(
            load_config(self.config_type, table, location.join_key(index))
            for index, table in enumerate(tables)
        )

    def validate_value(self, value: tuple[Config, ...], location: Location, dimensions: Dimensions) -> Any:
        """Validate each table."""
        return tuple(
            validate_config(config, location.join_key(index), dimensions)
            for index, config in enumerate(value)
        )

    def dump_value(self, value: tuple[Config, ...], handle_file: FileHandler) -> list[dict[str, Any]]:
        """Dump each table."""
        return [dump_config(config, handle_file) for config in value]

    def build_schema(self) -> dict[str, Any]:
        """Allow a list of tables, or one."""
        table = build_table_schema(self.config_type)
        return {"anyOf": [{"type": "array", "items": table}, table]}


@dataclass(frozen=True)
class ValueOrTable(FieldType):
    """A plain value or a table, such as a loss rate or a loss model."""

    value_type: FieldType
    table_type: FieldType

    def parse_value(self, value: Any, location: Location) -> Any:
        """Parse the form that is given."""
        return self._get_field_type(value).parse_value(value, location)

    def validate_value(self, value: Any, location: Location, dimensions: Dimensions) -> Any:
        """Validate the form that is given."""
        return self._get_field_type(value).validate_value(value, location, dimensions)

    def dump_value(self, value: Any, handle_file: FileHandler) -> Any:
        """Dump the form that is given."""
        return self._get_field_type(value).dump_value(value, handle_file)

    def build_schema(self) -> dict[str, Any]:
        """Allow either form."""
        return {"anyOf": [self.value_type.build_schema(), self.table_type.build_schema()]}

    def _get_field_type(self, value: Any) -> FieldType:
        return self.table_type if isinstance(value, dict | Config) else self.value_type


class AnyValue(FieldType):
    """A value that its owner parses later. It may then be replaced by the parsed value."""

    def parse_value(self, value: Any, location: Location) -> Any:
        """Keep the value as written."""
        return value

    def dump_value(self, value: Any, handle_file: FileHandler) -> Any:
        """Dump the written or the parsed value."""
        if isinstance(value, Config):
            return dump_config(value, handle_file)
        return convert_to_builtins(value, "the value", str)

    def build_schema(self) -> dict[str, Any]:
        """Allow anything."""
        return {}
