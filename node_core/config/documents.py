"""Scenario documents: nested dictionaries of built-in values, from TOML text or from Python objects."""

import os
import re
import tomllib
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from node_core.errors import BadInput
from node_core.limits import MAX_NESTING

# Strings and comments match first, so that the group `bare` matches only values such as 15%, 10ms or True.
_BARE_VALUE = re.compile(
    r"'''[\s\S]*?'''|"
    r'''"""[\s\S]*?"""|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?|#.*'''
    r"|(?<![\w.+-])(?P<bare>[-+]?\d[\d.]*(?:e[-+]?\d+)?[ \t]*(?:%|[muµ]?s)|[-+]?\.\d+|true|false"
    r"|[-+]?\d+\.(?:e[-+]?\d+)?)(?=[ \t]*(?:[,}\]#\r\n]|\Z))",
    re.IGNORECASE,
)

# tomllib's time is quadratic in the length of a dotted key, so such a key is rejected before parsing.
_LONG_KEY = re.compile(r"(?m)(?:^|[{,\[])(?:[^.\n{,\[=#]++\.){24}")


class OverrideText(str):
    """Text given in an override. As a path it starts from the working directory, not the scenario's."""


def parse_toml(text: str, source: str) -> dict[str, Any]:
    """Parse TOML in which values such as 15%, 10ms, .5, 1. and True may stand without quotes.

    `source` names the text in error messages.
    """
    if _LONG_KEY.search(text):
        _reject_nesting(source)
    try:
        return convert_to_builtins(tomllib.loads(_BARE_VALUE.sub(_quote_bare_value, text)), source)
    except RecursionError:
        _reject_nesting(source)
    except BadInput:
        raise
    except ValueError as error:
        position = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(position[1]) - 1].strip()[:120] if position else ""
        excerpt = f": {line!r}" if line else ""
        raise BadInput(f"{source} is not valid TOML: {error}{excerpt}") from None


def convert_to_builtins(value: Any, source: str, text_type: type[str] | None = None, depth: int = 0) -> Any:
    """Return a copy that consists of dictionaries, lists, numbers and text only.

    Parameters
    ----------
    value
        It may also hold NumPy values, paths and tuples. Dictionary entries that are None are dropped.
    source
        The name of the value in error messages.
    text_type
        If given, all text is converted to this type.
    depth
        The nesting depth of `value`.
    """
    if depth > MAX_NESTING:
        _reject_nesting(source)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        return text_type(value) if text_type else value
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {
            str(key): convert_to_builtins(item, source, text_type, depth + 1)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list | tuple):
        return [convert_to_builtins(item, source, text_type, depth + 1) for item in value]
    hint = "lossyloop.from_system" if hasattr(value, "dt") else "numbers, text, lists and tables"
    raise BadInput(f"{source} holds a {type(value).__name__}; use {hint}")


def _quote_bare_value(match: re.Match[str]) -> str:
    bare = match["bare"]
    if bare is None:
        return match[0]
    if re.fullmatch(r"[-+]?\d+\.(?:[eE][-+]?\d+)?", bare):  # as NumPy prints it
        return bare.replace(".", ".0")
    return bare.lower() if bare.isalpha() else f'"{bare}"'


def _reject_nesting(source: str) -> NoReturn:
    raise BadInput(f"{source} nests deeper than the limit of {MAX_NESTING} levels") from None
