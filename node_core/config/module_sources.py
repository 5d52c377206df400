"""Finding the source files of a user's module and of the modules that it imports, without running them."""

import ast
import functools
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path

from node_core.config.files import compute_digest

OWN_PACKAGES = ("lossyloop", "node_core", "plant_node", "channel", "controller_node")
_IMPORT_FUNCTIONS = ("import_module", "__import__")
_PARSE_CACHE_SIZE = 256


@dataclass(frozen=True)
class ModuleSource:
    """A module's file, as it was read.

    Attributes
    ----------
    imported_names
        The absolute names that it may import, anywhere in the file. Some may be attributes of a module.
    """

    path: Path
    content: bytes
    imported_names: frozenset[str]

    @property
    def digest(self) -> str:
        """A hash of the content."""
        return compute_digest([self.content])


def find_module_file(name: str, directories: Sequence[Path]) -> Path | None:
    """Return the first file NAME.py in `directories`, or None."""
    return next(filter(os.path.isfile, (directory / f"{name}.py" for directory in directories)), None)


def find_module_sources(name: str, directories: Sequence[Path]) -> dict[str, ModuleSource]:
    """Read a module, its parent packages, and the user's modules that they import, directly or indirectly.

    The standard library, lossyloop, and installed packages other than the module's own are left out.

    Parameters
    ----------
    name
        The module's dotted name.
    directories
        They are searched before `sys.path`.

    Returns
    -------
    dict
        The sources by module name. It is empty for a module without a file.
    """
    sources: dict[str, ModuleSource] = {}
    named_package: str | None = name.partition(".")[0]
    pending = [name]
    if file := find_module_file(name, directories):
        sources[name] = _read_source(file, "")
        pending, directories, named_package = sorted(sources[name].imported_names), [file.parent], None
    visited = set(sources)
    for dotted_name in pending:  # the list grows
        if dotted_name in visited:
            continue
        visited.add(dotted_name)
        for spec in _find_user_specs(dotted_name, directories, named_package):
            if spec.has_location and spec.origin and spec.name not in sources:
                sources[spec.name] = _read_source(Path(spec.origin), spec.parent or "")
                pending += sorted(sources[spec.name].imported_names)
    return sources


def is_library_module(name: str) -> bool:
    """Return whether the imported module `name` is part of Python, lossyloop or an installed package."""
    if name.partition(".")[0] in OWN_PACKAGES or name in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(name), "__file__", None)
    return name != "__main__" and isinstance(file, str) and is_library_path(file)


def _find_user_specs(
    dotted_name: str, directories: Sequence[Path], named_package: str | None
) -> Iterator[ModuleSpec]:
    """Yield the spec of each package on the way to `dotted_name`, and its own if it is a module."""
    top_name, *child_names = dotted_name.split(".")
    is_named = top_name == named_package
    if top_name in (*OWN_PACKAGES, "__main__", "") or (is_library_module(top_name) and not is_named):
        return
    spec = _find_top_level_spec(top_name, directories)
    if spec is None or (is_library_path(spec.origin or "") and not is_named):
        return
    locations = list(spec.submodule_search_locations or ())
    if not is_named and any(map(is_library_path, locations)):
        return
    yield spec
    for child_name in child_names:
        # The bare name keeps a namespace package from looking for its parent in sys.modules.
        child = PathFinder.find_spec(child_name, locations)
        if child is None:
            return
        locations = [str(Path(location, child_name)) for location in locations]
        child.name = f"{spec.name}.{child_name}"
        yield (spec := child)


def _find_top_level_spec(name: str, directories: Sequence[Path]) -> ModuleSpec | None:
    search_path = [str(directory) for directory in directories]
    spec = PathFinder.find_spec(name, search_path)
    if spec and spec.has_location and not is_library_module(name):
        return spec
    for finder in sys.meta_path:  # an editable install may have a finder of its own
        if finder is PathFinder:
            spec = PathFinder.find_spec(name, [*search_path, *sys.path])
        else:
            spec = None if getattr(finder, "pins_modules", False) else finder.find_spec(name, None)
        if spec:
            return spec
    return None


def is_library_path(path: str) -> bool:
    """Return whether a path lies in the standard library or among the installed packages."""
    return os.path.normcase(path).startswith(_list_library_directories())


@functools.cache
def _list_library_directories() -> tuple[str, ...]:
    directories = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    directories += [*site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.normcase(directory) + os.sep for directory in directories)


def _read_source(path: Path, package: str) -> ModuleSource:
    content = path.read_bytes()
    names = _parse_imported_names(content, package) if path.suffix == ".py" else frozenset()
    return ModuleSource(path, content, names)


@functools.lru_cache(_PARSE_CACHE_SIZE)
def _parse_imported_names(content: bytes, package: str) -> frozenset[str]:
    written_names: list[str] = []
    with suppress(SyntaxError, ValueError):  # the import itself reports these
        for node in ast.walk(ast.parse(content)):
            match node:
                case ast.Import(names=aliases):
                    written_names += (alias.name for alias in aliases)
                case ast.ImportFrom(module=module, names=aliases, level=level):
                    prefix = "." * level + (f"{module}." if module else "")
                    written_names += (prefix + alias.name for alias in aliases)
                case ast.Call(
                    func=ast.Name(id=function) | ast.Attribute(attr=function),
                    args=[ast.Constant(value=str(literal)), *_],
                ) if function in _IMPORT_FUNCTIONS:
                    written_names.append(literal)
    names = set()
    for name in written_names:
        with suppress(ImportError):
            names.add(resolve_name(name, package))
    return frozenset(names)
