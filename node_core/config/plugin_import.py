"""Importing a user's module so that the code that runs is the code in its files."""

import functools
import importlib
import importlib.util
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from node_core.config.module_sources import ModuleSource, find_module_file, find_module_sources

_START_TICKS_FIELD = 19  # in /proc/self/stat, counted from the field after the command's name


class UserModule(NamedTuple):
    """An imported module of the user's.

    Attributes
    ----------
    source_files
        Its file and the files beside it that it imports. It is empty for a package or an installed module.
    digests
        The hash of its source and of each of the user's modules that it imports, by module name. It is
        empty for a module without a file, such as `__main__`.
    """

    module: ModuleType
    source_files: tuple[Path, ...]
    digests: dict[str, str]


class _RecordingLoader(SourceFileLoader):
    """Compiles the source itself, since a .pyc file misses an edit of equal size within one second."""

    content: bytes | None = None

    def get_code(self, fullname: str) -> CodeType:
        self.content = self.get_data(self.path)
        return compile(self.content, self.path, "exec", dont_inherit=True)


class _PinnedFinder:
    """Directs the next import of each name to the file that was hashed, even from inside a function."""

    pins_modules = True

    def __init__(self) -> None:
        self.paths: dict[str, Path] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = self.paths.pop(name, None)
        if file is None or not file.is_file():
            return None
        loader: Any = _RecordingLoader(name, str(file))  # the stub requires load_module, gone in Python 3.15
        return importlib.util.spec_from_file_location(name, file, loader=loader)


_finder = _PinnedFinder()
_added_directories: set[str] = set()  # on sys.path
_importers: defaultdict[str, set[str]] = defaultdict(set)  # of each top-level module
_import_lock = threading.RLock()


def import_user_module(name: str, base_directory: Path) -> UserModule:
    """Import a module. A file in `base_directory` or the working directory precedes an installed module.

    Such a file is executed afresh, under a private name, so it may be called like any other module. A
    package, or a module that it imports, is imported again if its file differs from what was imported.
    """
    directories = [base_directory, Path.cwd()]
    with _import_lock:
        _add_search_directories(directories)
        importlib.invalidate_caches()
        sources = find_module_sources(name, directories)
        digests = {module_name: source.digest for module_name, source in sources.items()}
        file = find_module_file(name, directories)
        if file is None:
            _refresh_modules(sources)
            return UserModule(importlib.import_module(name), (), digests)
        source_files = tuple(source.path for source in sources.values() if source.path.parent == file.parent)
        source = sources.pop(name)
        _refresh_modules(sources)
        return UserModule(_execute_module(name, source), source_files, digests)


def _add_search_directories(directories: list[Path]) -> None:
    """Put `directories` after the process's own entries of sys.path, and before those added earlier."""
    own_entries = [entry for entry in sys.path if entry not in _added_directories]
    new_entries = [entry for entry in map(str, directories) if entry not in own_entries]
    earlier_entries = [entry for entry in sys.path if entry in _added_directories]
    _added_directories.update(new_entries)
    sys.path[:] = own_entries + list(dict.fromkeys(new_entries + earlier_entries))


def _refresh_modules(sources: Mapping[str, ModuleSource]) -> None:
    """Make each following import of these modules give the code of its source."""
    for name, source in sources.items():
        for imported_name in source.imported_names:
            _importers[_get_top_name(imported_name)].add(_get_top_name(name))
    outdated = [_get_top_name(name) for name, source in sources.items() if _is_outdated(name, source)]
    for top_name in outdated:  # an importer holds references to the old code; the list grows
        outdated += _importers[top_name].difference(outdated)
    if outdated:
        for name in [name for name in list(sys.modules) if _get_top_name(name) in outdated]:
            del sys.modules[name]
    for name, source in sources.items():
        if name not in sys.modules and source.path.suffix == ".py":
            _finder.paths[name] = source.path
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def _is_outdated(name: str, source: ModuleSource) -> bool:
    """Return whether the imported module `name` may have other code than `source`."""
    module = sys.modules.get(name)
    if module is None or source.path.suffix != ".py":
        return False
    if os.path.realpath(getattr(module, "__file__", None) or "") != os.path.realpath(source.path):
        return True
    loader = getattr(module, "__loader__", None)
    if isinstance(loader, _RecordingLoader):
        return loader.content != source.content
    status = source.path.stat()  # the user imported it, at an unknown time
    return max(status.st_mtime, status.st_ctime) > _get_process_start_time()


@functools.cache
def _get_process_start_time() -> float:
    """Return the `time.time` at which this process started, or 0 where it is unknown."""
    if sys.platform != "linux":
        return 0.0
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return 0.0
    start_uptime = (int(fields[_START_TICKS_FIELD]) + 1) / os.sysconf("SC_CLK_TCK")
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + start_uptime


def _get_top_name(name: str) -> str:
    return name.partition(".")[0]


def _execute_module(name: str, source: ModuleSource) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_lossyloop_user_{name}", source.path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(source.path.parent))
    try:
        exec(compile(source.content, source.path, "exec"), module.__dict__)
    finally:
        sys.path.remove(str(source.path.parent))
    return module
