"""Hashes of the files and modules that a scenario names, by which participants compare their copies."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from node_core.config.base import Config
from node_core.config.fields import File
from node_core.config.files import check_file, compute_file_digest
from node_core.config.location import Location
from node_core.config.module_sources import find_module_sources
from node_core.config.names import normalize_key
from node_core.config.scenario_config import ChangeConfig
from node_core.errors import BadInput
from node_core.limits import MAX_REPLAY_BYTES

_FILE_KEYS = ("file", "arrivals")  # of a loss model in a [[change]], whose value only the channel parses


def compute_source_digests(config: Config, base_directory: Path) -> dict[str, str]:
    """Hash each file and each user's module that a scenario names, and that this machine has.

    No module is imported.

    Parameters
    ----------
    config
        The scenario's configuration, validated or not.
    base_directory
        Where its relative paths start.

    Returns
    -------
    dict
        The hashes, by a file's dotted key or by "module NAME".
    """
    digests: dict[str, str] = {}
    hashed_kinds, file_digests = set(), {}
    for location, value in walk_config(config, Location("", base_directory)):
        with suppress(BadInput, OSError):  # the node that uses it reports that
            if isinstance(value, Path):
                check_file(value, MAX_REPLAY_BYTES)
                if value not in file_digests:
                    file_digests[value] = compute_file_digest(value)
                digests[location.path] = file_digests[value]
            elif location.path.endswith(".kind") and isinstance(value, str) and value not in hashed_kinds:
                hashed_kinds.add(value)
                digests |= _hash_modules(value, base_directory)
    return digests


def find_differing_source(digests: Mapping[str, str], other_digests: Mapping[str, str]) -> str | None:
    """Return the first name that has a different hash in the two mappings, or None."""
    return next((name for name, digest in digests.items() if other_digests.get(name, digest) != digest), None)


def walk_config(value: Any, location: Location) -> Iterator[tuple[Location, Any]]:
    """Yield each field of a configuration and of its nested tables, with its location."""
    if isinstance(value, ChangeConfig) and isinstance(value.value, dict):
        entries = {normalize_key(key): item for key, item in value.value.items()}
        for key, item in entries.items():
            item_location = location.join_key("value").join_key(key)
            if key in _FILE_KEYS and isinstance(item, str) and ":" not in str(entries.get("kind")):
                item = File(MAX_REPLAY_BYTES).parse_value(item, item_location)
            yield item_location, item
    elif isinstance(value, Config):
        for name, item in msgspec.structs.asdict(value).items():
            yield from walk_config(item, location.join_key(name))
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from walk_config(item, location.join_key(index))
    else:
        yield location, value


def _hash_modules(kind: str, base_directory: Path) -> dict[str, str]:
    module_name, _, class_name = kind.partition(":")
    if not class_name:
        return {}
    sources = find_module_sources(module_name, [base_directory, Path.cwd()])
    # A machine that lacks the user's module may have an unrelated one of the same name.
    pattern = re.compile(rb"\b%s\b" % re.escape(class_name.encode(errors="replace")))
    if not any(pattern.search(source.content) for source in sources.values()):
        return {}
    return {f"module {name}": source.digest for name, source in sources.items()}
