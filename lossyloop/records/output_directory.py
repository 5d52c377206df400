"""Creating output directories, so that no run overwrites another."""

import itertools
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lossyloop.records.files import SCENARIO_FILE, TRACE_FILE, wrap_write_errors
from lossyloop.records.interrupts import defer_interrupts
from lossyloop.records.scenario_file import list_copied_files, write_scenario
from lossyloop.simulation.loop import Loop
from node_core.errors import BadInput

_MAX_NAME_LENGTH = 60


def check_output_directory(directory: Path) -> None:
    """Raise `BadInput` unless `directory` is absent or empty."""
    with wrap_write_errors(directory, BadInput):
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise _create_exists_error(directory)


def create_output_directory(directory: Path) -> Path:
    """Reserve a new or empty `directory` by creating an empty scenario file in it, and return it.

    Raises
    ------
    BadInput
        If it is not empty or not writable. Of two concurrent callers, exactly one succeeds.
    """
    check_output_directory(directory)
    with wrap_write_errors(directory, BadInput):
        try:
            directory.mkdir(parents=True, exist_ok=True)
            (directory / SCENARIO_FILE).touch(exist_ok=False)
        except FileExistsError:
            raise _create_exists_error(directory) from None
    return directory


def create_timestamped_directory(parent_directory: Path, name: str) -> Path:
    """Reserve a new directory NAME-DATE-TIME in `parent_directory`, and return it.

    A counter is appended if that directory exists.
    """
    safe_name = re.sub(r"[^\w.-]+", "_", name)[:_MAX_NAME_LENGTH].lstrip(".-")
    stem = safe_name + time.strftime("-%Y%m%d-%H%M%S")
    with wrap_write_errors(parent_directory, BadInput):
        parent_directory.mkdir(parents=True, exist_ok=True)
        for counter in itertools.count(1):
            directory = parent_directory / (stem if counter == 1 else f"{stem}-{counter}")
            try:
                directory.mkdir()
            except FileExistsError:
                continue
            break
    return create_output_directory(directory)


@contextmanager
def open_run_directory(
    loop: Loop,
    output_directory: str | os.PathLike[str] | None,
    parent_directory: Path | None = None,
) -> Iterator[Path]:
    """Reserve a run directory, and write the scenario of `loop` to it.

    If the `with` block fails before a trace exists, the directory is restored to its earlier state.

    Parameters
    ----------
    loop : Loop
        The run.
    output_directory : str, path-like or None
        A new or empty directory. If None, a timestamped one is created in `parent_directory`.
    parent_directory : Path or None
        If this is None too, the run directory is temporary, and is removed after the block.

    Yields
    ------
    Path
        The run directory.
    """
    with ExitStack() as cleanup:
        existed = output_directory is not None and os.path.isdir(output_directory)
        directory = None
        try:
            with defer_interrupts():
                name = loop.context.scenario.name
                directory = reserve_directory(name, output_directory, parent_directory, cleanup)
                write_scenario(loop, directory)
            yield directory
        except BaseException:
            if directory and not (directory / TRACE_FILE).exists():
                with defer_interrupts():
                    for name in (SCENARIO_FILE, *list_copied_files(loop)):
                        (directory / name).unlink(missing_ok=True)
                    if not existed and not any(directory.iterdir()):
                        directory.rmdir()
            raise


def reserve_directory(
    name: str,
    output_directory: str | os.PathLike[str] | None,
    parent_directory: Path | None,
    cleanup: ExitStack,
) -> Path:
    """Reserve the directory that `open_run_directory` describes. `cleanup` removes a temporary one."""
    if output_directory is not None:
        return create_output_directory(Path(output_directory))
    return create_timestamped_directory(parent_directory or _create_temporary_directory(cleanup), name)


def _create_temporary_directory(cleanup: ExitStack) -> Path:
    with wrap_write_errors(Path("the temporary directory")):
        return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lossyloop-")))


def _create_exists_error(directory: Path) -> BadInput:
    return BadInput(f"{directory} already exists and is not an empty directory; choose another path")
