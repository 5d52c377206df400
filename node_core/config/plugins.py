"""A user's class as a `kind`: loading it, passing it the keys of its table, and reporting its errors."""

import copy
import inspect
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from node_core.config.base import FileHandler
from node_core.config.documents import convert_to_builtins
from node_core.config.loader import match_keys, reject_missing_key, reject_unknown_key
from node_core.config.location import Location
from node_core.config.module_sources import OWN_PACKAGES, is_library_path
from node_core.config.names import find_name
from node_core.config.plugin_import import import_user_module
from node_core.errors import BadInput, LossyloopError


@dataclass(frozen=True)
class Plugin:
    """A user's class, with its arguments.

    Attributes
    ----------
    name
        The `kind`, as "module:Class".
    parameter_names
        The named parameters of its constructor.
    source_files
        The files of which a run directory gets a copy.
    digests
        The hash of each of the user's modules that the class may run, by module name.
    """

    name: str
    user_class: type
    arguments: Mapping[str, Any]
    parameter_names: tuple[str, ...]
    source_files: tuple[Path, ...]
    digests: Mapping[str, str]

    def create_instances(self, count: int) -> list[Any]:
        """Construct `count` instances. Each gets its own copy of the arguments, which it may modify."""
        with wrap_plugin_errors(self.name, BadInput):
            return [self.user_class(**copy.deepcopy(dict(self.arguments))) for _ in range(count)]

    def add_to_dump(self, table: dict[str, Any], handle_file: FileHandler) -> dict[str, Any]:
        """Add the arguments to a dumped table, and hand over the source files.

        A key of lossyloop's that the class takes too is stored as written, and never with its default.
        """
        for file in self.source_files:
            handle_file(file)
        own_keys = {key: value for key, value in table.items() if not find_name(key, self.parameter_names)}
        return own_keys | convert_to_builtins(self.arguments, self.name, str)


def load_plugin(
    table: Mapping[str, Any],
    location: Location,
    *,
    methods: tuple[str, ...],
    own_keys: Collection[str] = ("kind",),
    shares_keys: bool = False,
) -> Plugin:
    """Import the class that a table's `kind` names, and match the table's keys to its parameters.

    Parameters
    ----------
    table
        The table as written, with the key `kind` in its standard spelling.
    location
        Where the table stands.
    methods
        The class must have at least one of these.
    own_keys
        The keys of the table that lossyloop reads itself.
    shares_keys
        Whether the class may take those keys too, except `kind`.
    """
    name, kind_location = table["kind"], location.join_key("kind")
    module_name, _, class_name = name.partition(":")
    base_directory = kind_location.require_base_directory()
    try:
        imported = import_user_module(module_name, base_directory)
        user_class = getattr(imported.module, class_name)
    except Exception as error:
        kind_location.raise_error(f"names {name}, which cannot be loaded: {type(error).__name__}: {error}")
    if not inspect.isclass(user_class) or not any(callable(getattr(user_class, m, None)) for m in methods):
        kind_location.raise_error(f"names {name}, which must be a class with a method {' or '.join(methods)}")

    parameters = inspect.signature(user_class).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    arguments, other_entries = match_keys(table, named, location)
    unknown_entries = match_keys(other_entries, own_keys, location)[1]
    for parameter_name, parameter in named.items():
        key_location = location.join_key(parameter_name)
        if find_name(parameter_name, ["kind"] if shares_keys else own_keys):
            key_location.raise_error("is a key of lossyloop's own; give the class's argument another name")
        is_required = parameter.default is parameter.empty
        homonym = find_name(parameter_name, [other for other in named if other != parameter_name])
        if homonym and (is_required or find_name(parameter_name, arguments)):
            key_location.raise_error(
                f"cannot be told from {homonym}, as keys ignore case; rename an argument"
            )
        if is_required and parameter_name not in arguments:
            reject_missing_key(parameter_name, unknown_entries, location)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        arguments |= unknown_entries
    elif unknown_entries:
        reject_unknown_key(next(iter(unknown_entries)), [*named, *own_keys], location)
    return Plugin(name, user_class, arguments, tuple(named), imported.source_files, imported.digests)


@contextmanager
def wrap_plugin_errors(name: str, error_type: type[LossyloopError] = LossyloopError) -> Iterator[None]:
    """Convert an exception in the user's class `name` to one message, with the line that raised it."""
    try:
        yield
    except LossyloopError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [frame for frame in frames if _is_user_file(frame.filename)]
        frame = (user_frames or frames)[-1]
        position = f"{Path(frame.filename).name}, line {frame.lineno}"
        raise error_type(f"{name} raised {type(error).__name__}: {error} ({position})") from error


def _is_user_file(filename: str) -> bool:
    root_directory = Path(__file__).parents[2]
    is_own = any(Path(filename).is_relative_to(root_directory / package) for package in OWN_PACKAGES)
    return not (is_own or is_library_path(filename) or filename.startswith("<frozen"))
