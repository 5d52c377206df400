"""Conversion between a scenario's tables and configuration structs."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any, NoReturn, TypeVar

import msgspec

from node_core.config.base import Config, Dimensions, FileHandler, Trait, get_fields, list_fields_with
from node_core.config.location import Location
from node_core.config.names import format_suggestion, normalize_key
from node_core.errors import BadInput

ConfigT = TypeVar("ConfigT", bound=Config)


def load_config(config_type: type[ConfigT], table: Mapping[str, Any], location: Location) -> ConfigT:
    """Parse a table into a struct.

    Parameters
    ----------
    config_type
        The struct's class.
    table
        The table as written, in built-in types. Its keys may have any letter case, and - for _.
    location
        Where the table stands.

    Raises
    ------
    BadInput
        If a key is unknown, missing or repeated, or a value is invalid. The message has the dotted key.
    """
    fields = get_fields(config_type)
    written, unknown = match_keys(table, [*fields, *config_type.get_unsupported_keys()], location)
    for name, problem in config_type.get_unsupported_keys().items():
        if name in written:
            location.join_key(name).raise_error(problem)
    values = {
        name: field.field_type.parse_value(written[name], location.join_key(name))
        for name, field in fields.items()
        if name in written
    }
    for name, field in fields.items():
        if name not in written and field.default is msgspec.NODEFAULT:
            reject_missing_key(name, unknown, location)
    table_fields = list_fields_with(config_type, Trait.WHOLE_TABLE)
    if unknown and not table_fields:
        reject_unknown_key(next(iter(unknown)), fields, location)
    config = config_type(**values, **dict.fromkeys(table_fields, table))
    config.check_values(location)
    return config


def validate_config(config: ConfigT, location: Location, dimensions: Dimensions) -> ConfigT:
    """Check a struct against the plant's `dimensions` and the file system, and return its final form.

    A size that `dimensions` lacks is left unchecked, and the result can be validated again.
    """
    values = {
        name: field.field_type.validate_value(value, location.join_key(name), dimensions)
        for name, field in get_fields(type(config), with_unsupported=True).items()
        if (value := getattr(config, name)) is not None
    }
    return msgspec.structs.replace(config, **values).finish_validation(location)


def replace_fields(
    config: ConfigT, values: Mapping[str, Any], location: Location, dimensions: Dimensions
) -> ConfigT:
    """Return a validated copy of a struct, with some fields replaced by `values` as written."""
    fields = get_fields(type(config))
    parsed = {}
    for name, value in values.items():
        field_type, field_location = fields[name].field_type, location.join_key(name)
        value = field_type.parse_value(value, field_location)
        parsed[name] = field_type.validate_value(value, field_location, dimensions)
    replaced = msgspec.structs.replace(config, **parsed)
    replaced.check_values(location)
    return replaced.finish_validation(location)


def dump_config(config: Config, handle_file: FileHandler = str) -> dict[str, Any]:
    """Convert a struct to a table that loads to the same struct, with its defaults written out.

    `handle_file` is called with each data file and each module that the table needs, and returns the
    name to write for it.
    """
    table = {}
    for name, field in get_fields(type(config)).items():
        value = getattr(config, name)
        if value is not None and (dumped := field.field_type.dump_value(value, handle_file)) not in ({}, []):
            table[name] = dumped
    return config.finish_dump(table, handle_file)


def match_keys(
    table: Mapping[str, Any], names: Collection[str], location: Location
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split a table into the entries for `names`, under their standard spelling, and all other entries."""
    spellings = {normalize_key(name): name for name in names}
    first_spellings: dict[str, str] = {}
    matched, unmatched = {}, {}
    for key, value in table.items():
        normalized = normalize_key(key)
        if first_spellings.setdefault(normalized, key) != key:
            location.join_key(key).raise_error(f"is given twice, also as {first_spellings[normalized]!r}")
        if normalized in spellings:
            matched[spellings[normalized]] = value
        else:
            unmatched[key] = value
    return matched, unmatched


def reject_unknown_key(key: str, known_keys: Collection[str], location: Location) -> NoReturn:
    """Raise `BadInput` for an unknown key of the table at `location`, with a suggestion."""
    raise BadInput(f"unknown key {location.join_key(key[:60]).path}; {format_suggestion(key, known_keys)}")


def reject_missing_key(name: str, unknown_keys: Collection[str], location: Location) -> NoReturn:
    """Raise `BadInput` for a required key, and name an unknown key that resembles it."""
    similar = difflib.get_close_matches(name, unknown_keys, n=1, cutoff=0.5)
    hint = f"; is {similar[0]!r} meant to be {name!r}?" if similar else ""
    location.join_key(name).raise_error(f"is missing{hint}")
