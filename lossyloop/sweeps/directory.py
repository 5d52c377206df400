"""Create a sweep's output directory, and lock it against other processes."""

import shutil
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path

from lossyloop.formatting.progress import show_progress
from lossyloop.records.files import SCENARIO_FILE, wrap_write_errors
from lossyloop.records.interrupts import defer_interrupts
from lossyloop.records.output_directory import create_output_directory, create_timestamped_directory
from lossyloop.records.scenario_file import write_scenario
from lossyloop.simulation.loop import Loop
from lossyloop.sweeps.csv_files import is_finished, read_run_samples
from lossyloop.sweeps.locks import acquire_lock
from lossyloop.sweeps.manifest import (
    CELLS_DIRECTORY,
    MANIFEST_FILE,
    Plan,
    get_cell_directory,
    is_sweep_directory,
    read_plan,
)
from lossyloop.sweeps.planner import write_plan
from lossyloop.sweeps.request import SweepRequest
from lossyloop.sweeps.user_metrics import METRICS_DIRECTORY
from lossyloop.sweeps.verification import require_same_results
from node_core.config.source_digests import find_differing_source
from node_core.errors import BadInput

_LOCK_FILE = ".lock"


def prepare_directory(
    request: SweepRequest,
    path: Path,
    *,
    create_subdirectory: bool = False,
    progress: bool = False,
    check_plan: Callable[[Plan], object] | None = None,
) -> Path:
    """Return a directory that contains the plan of `request`.

    Parameters
    ----------
    path : Path
        A new or empty directory, or one that already contains this sweep.
    create_subdirectory : bool
        Whether to use a new, timestamped directory in `path` instead.
    check_plan : callable, optional
        Called with a new plan, which it may reject by raising `BadInput`.

    Raises
    ------
    BadInput
        If a cell's scenario is invalid, or `path` has other contents. Nothing is left on disk.
    """
    if not create_subdirectory and is_sweep_directory(path):
        _require_same_sweep(request, path, progress)
        return path
    with defer_interrupts() as deferral:
        if create_subdirectory:
            existed, directory = False, create_timestamped_directory(path, f"{request.scenario.name}-sweep")
        else:
            existed, directory = path.is_dir(), create_output_directory(path)
        try:
            with deferral.allow_interrupts():
                plan = _write_plan_with_progress(request, directory, progress)
                if check_plan:
                    check_plan(plan)
        except BaseException:
            for name in (MANIFEST_FILE, SCENARIO_FILE):
                (directory / name).unlink(missing_ok=True)
            for name in (CELLS_DIRECTORY, METRICS_DIRECTORY):
                shutil.rmtree(directory / name, ignore_errors=True)
            if not existed and not any(directory.iterdir()):
                directory.rmdir()
            raise
    return directory


def _require_same_sweep(request: SweepRequest, directory: Path, progress: bool) -> None:
    stored = read_plan(directory)
    with (
        wrap_write_errors(Path(tempfile.gettempdir())),
        tempfile.TemporaryDirectory(prefix="lossyloop-") as name,
    ):
        requested = _write_plan_with_progress(request, Path(name), progress)
        if requested.fingerprint != stored.fingerprint:
            _compare_plans(requested, Path(name), stored, directory)
    if requested.has_user_code and is_finished(directory):
        require_same_results(directory, stored, read_run_samples(directory, stored), request.user_metrics)


def _compare_plans(requested: Plan, requested_directory: Path, stored: Plan, directory: Path) -> None:
    """Raise `BadInput` unless the plans are equal in content. Another version may write other bytes."""
    error = BadInput(f"{directory} contains a different sweep; choose another output directory")
    get_settings = attrgetter("axes", "run_count", "tolerance", "compare")
    metrics = [
        [(metric.name, metric.reference) for metric in plan.user_metrics] for plan in (requested, stored)
    ]
    if get_settings(requested) != get_settings(stored) or metrics[0] != metrics[1]:
        raise error
    digests = [(a.code_digests, b.code_digests) for a, b in zip(stored.cells, requested.cells, strict=True)]
    digests += [
        (a.digests, b.digests) for a, b in zip(stored.user_metrics, requested.user_metrics, strict=True)
    ]
    for stored_digests, requested_digests in digests:
        if name := find_differing_source(stored_digests, requested_digests):
            raise BadInput(
                f"{directory} contains a different sweep: {name} has changed; choose another output directory"
            )
    for index in range(len(stored.cells)):
        cell_directories = (
            get_cell_directory(requested_directory, index),
            get_cell_directory(directory, index),
        )
        if not _is_same_scenario(*cell_directories):
            raise error


def _is_same_scenario(requested_directory: Path, stored_directory: Path) -> bool:
    """Return whether the stored cell, written again by this version, has the requested cell's files."""
    with tempfile.TemporaryDirectory(prefix="lossyloop-") as rewritten_directory:
        try:  # `Loop` refuses several loops, whose fingerprint is always of the current form
            write_scenario(Loop(stored_directory), Path(rewritten_directory))
        except BadInput:
            return False
        return _read_files(Path(rewritten_directory)) == _read_files(requested_directory)


def _read_files(directory: Path) -> dict[str, object]:
    """Return each file's content. The scenario is parsed, so that 1 equals 1.0."""
    contents: dict[str, object] = {path.name: path.read_bytes() for path in directory.iterdir()}
    contents[SCENARIO_FILE] = tomllib.loads((directory / SCENARIO_FILE).read_text(encoding="utf-8"))
    return contents


def _write_plan_with_progress(request: SweepRequest, directory: Path, progress: bool) -> Plan:
    with (
        wrap_write_errors(directory),
        show_progress("validating", request.cell_count, enabled=progress) as update_progress,
    ):
        return write_plan(request, directory, update_progress)


@contextmanager
def lock_sweep(directory: Path) -> Iterator[None]:
    """Hold the sweep's lock, which the operating system releases however this process ends.

    Raises
    ------
    BadInput
        If another process holds the lock.
    """
    lock = acquire_lock(directory / _LOCK_FILE)
    if lock is None:
        raise BadInput(f"the sweep in {directory} is locked by another process")
    try:
        yield
    finally:
        lock.release()
        # Deleting the file can admit two holders at once, which is harmless only when no work remains.
        if is_finished(directory):
            with suppress(OSError):
                (directory / _LOCK_FILE).unlink()
