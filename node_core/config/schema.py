"""The JSON Schema of a configuration struct, for editors. It describes the standard spellings."""

import inspect
import re
from typing import Any

import msgspec

from node_core.config.base import Config, Trait, get_fields, list_fields_with

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_ATTRIBUTE_ENTRY = re.compile(r"^(\w[\w, ]*)\n((?: {4}.*\n?)+)", re.MULTILINE)


def build_document_schema(config_type: type[Config], title: str) -> dict[str, Any]:
    """Return a complete JSON Schema document for a struct."""
    return {"$schema": _DIALECT, "title": title} | build_table_schema(config_type)


def build_table_schema(config_type: type[Config]) -> dict[str, Any]:
    """Return the schema of one table, with the description and the default of each key."""
    fields, descriptions = get_fields(config_type), get_key_descriptions(config_type)
    properties = {}
    for name, field in fields.items():
        properties[name] = field.field_type.build_schema()
        if name in descriptions:
            properties[name]["description"] = descriptions[name]
        if field.default is not msgspec.NODEFAULT and field.default is not None and name != "kind":
            properties[name]["default"] = field.field_type.dump_value(field.default, str)
    return {
        "type": "object",
        "description": (inspect.getdoc(config_type) or "").partition("\n")[0],
        "properties": properties,
        "required": [
            name for name, field in fields.items() if field.default is msgspec.NODEFAULT and name != "kind"
        ],
        "additionalProperties": bool(list_fields_with(config_type, Trait.WHOLE_TABLE)),
    }


def get_key_descriptions(config_type: type[Config]) -> dict[str, str]:
    """Return the description of each key, from the `Attributes` sections of the struct and its bases."""
    descriptions: dict[str, str] = {}
    for base in reversed(config_type.__mro__):
        section = inspect.cleandoc(base.__doc__ or "").partition("Attributes\n----------\n")[2]
        for names, text in _ATTRIBUTE_ENTRY.findall(section):
            descriptions |= dict.fromkeys(names.split(", "), " ".join(text.split()))
    return descriptions
