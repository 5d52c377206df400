"""Writing the scenario file that reproduces a run, with copies of the files that it references."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec
import tomli_w

from lossyloop.records.files import (
    GRANTS_FILE,
    RUN_FILES,
    SCENARIO_FILE,
    TIMING_FILE,
    wrap_write_errors,
    write_atomically,
)
from lossyloop.records.interrupts import defer_interrupts
from lossyloop.simulation.loop import Loop
from node_core.config.changes import Change
from node_core.config.loader import dump_config
from node_core.config.scenario_config import ScenarioConfig

_RESERVED_FILES = (*RUN_FILES, "runs.csv", "cells.csv")
_NUMBER_LIST_PATTERN = re.compile(r"\[\n((?: +[-+\d.e]+,\n)+) *\]")


def write_scenario(
    loop: Loop,
    directory: Path,
    live_changes: Sequence[Change] = (),
    *,
    replay_step_count: int = 0,
    step_count: int = 0,
) -> None:
    """Write the scenario with all its defaults, and copy the files that it references.

    Parameters
    ----------
    loop : Loop
        The run.
    directory : Path
        The destination.
    live_changes : sequence of Change
        Appended to the scenario's scheduled changes.
    replay_step_count : int
        If positive, the scenario replays this many steps of the directory's timing.csv.
    step_count : int
        If positive, the scenario has this many steps.

    Raises
    ------
    LossyloopError
        If a file cannot be written.
    """
    copy_names: dict[Path, str] = {}
    with wrap_write_errors(directory):
        tables = dump_config(_get_stored_config(loop), lambda path: copy_file(path, directory, copy_names))
        document = {key: value for key, value in tables.items() if value != {}}
        if live_changes:
            document["change"] = [*document.get("change", []), *map(msgspec.structs.asdict, live_changes)]
        if loop.network.access:
            document["channel"]["grants"] = GRANTS_FILE
        if step_count:
            document["steps"] = step_count
        if replay_step_count:
            document["steps"] = replay_step_count
            document["channel"]["replay"] = TIMING_FILE
        write_atomically(directory / SCENARIO_FILE, _join_number_lists(tomli_w.dumps(document)).encode())


def list_copied_files(loop: Loop) -> list[str]:
    """Return the sorted names of the copies that `write_scenario` makes."""
    copy_names: dict[Path, str] = {}
    dump_config(_get_stored_config(loop), lambda path: _assign_copy_name(path, copy_names))
    return sorted(copy_names.values())


def _get_stored_config(loop: Loop) -> ScenarioConfig:
    """Return the configuration without recorded grants, which every run writes anew."""
    channel = msgspec.structs.replace(loop.config.channel, grants=None)
    return msgspec.structs.replace(loop.config, channel=channel)


def _assign_copy_name(source: Path, copy_names: dict[Path, str]) -> str:
    """Return the name of the copy of `source`, which differs from all others even if case is ignored."""
    if source not in copy_names:
        used_names = {name.lower() for name in (*_RESERVED_FILES, *copy_names.values())}
        name = source.name
        while name.lower() in used_names:
            name = f"source-{name}"
        copy_names[source] = name
    return copy_names[source]


def copy_file(source: Path, directory: Path, copy_names: dict[Path, str]) -> str:
    """Copy `source` to `directory` once, completely or not at all, and return the copy's name."""
    destination = directory / _assign_copy_name(source, copy_names)
    if not destination.exists():
        with defer_interrupts():
            try:
                shutil.copyfile(source, destination)
            except OSError:
                destination.unlink(missing_ok=True)
                raise
    return destination.name


def _join_number_lists(toml: str) -> str:
    """Put each list of numbers on one line, so that a matrix has one line for each row."""

    def join_lines(match: re.Match[str]) -> str:
        return "[" + " ".join(match[1].split()).removesuffix(",") + "]"

    return _NUMBER_LIST_PATTERN.sub(join_lines, toml)
