"""The hashes of the files and the code that determine a cell's results."""

from collections.abc import Mapping
from pathlib import Path

from lossyloop.records.files import LOOPS_DIRECTORY
from lossyloop.simulation.loop import Loop
from lossyloop.simulation.loop_group import LoopGroup
from node_core.config.files import compute_file_digest
from node_core.config.plugins import Plugin
from node_core.config.source_digests import find_differing_source, walk_config
from node_core.errors import BadInput


def list_loops(system: Loop | LoopGroup) -> list[Loop]:
    """Return the loops of a group, or the single loop."""
    return list(system.loops.values()) if isinstance(system, LoopGroup) else [system]


def list_plugins(system: Loop | LoopGroup) -> list[Plugin]:
    """Return the user's classes in a loop or a group, including those of scheduled changes."""
    values = [
        v for loop in list_loops(system) for _, v in walk_config(loop.config, loop.context.get_location(""))
    ]
    if isinstance(system, LoopGroup):
        changed = [change.value for change in system.medium.schedule.initial_changes]
        values += [
            getattr(value, "plugin", None) for value in (system.medium.initial_config.scheduler, *changed)
        ]
    return [value for value in values if isinstance(value, Plugin)]


def get_module_digests(system: Loop | LoopGroup) -> dict[str, str]:
    """Return the hash of each of the user's modules that a cell has imported, by "module NAME"."""
    plugins = list_plugins(system)
    return {f"module {name}": digest for plugin in plugins for name, digest in plugin.digests.items()}


def compute_file_digests(directory: Path) -> dict[str, str]:
    """Return the hash of each file in a cell's `directory`, and in its loops' own, by relative path."""
    paths = sorted([*directory.iterdir(), *directory.glob(f"{LOOPS_DIRECTORY}/*/*")])
    return {
        path.relative_to(directory).as_posix(): compute_file_digest(path) for path in paths if path.is_file()
    }


def require_same_sources(planned: Mapping[str, str], current: Mapping[str, str]) -> None:
    """Raise `BadInput` if a hash in `current` differs from the `planned` one of the same name."""
    if name := find_differing_source(planned, current):
        raise BadInput(
            f"{name} differs from the one that the sweep was started with; restore it, or start a new "
            "sweep in another output directory"
        )
