"""Run a sweep: every combination of some keys' values, each over many seeded runs."""

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lossyloop import __version__
from lossyloop.formatting.progress import show_progress
from lossyloop.records.files import wrap_write_errors
from lossyloop.sweeps.checkpoints import CheckpointStore
from lossyloop.sweeps.cluster import DaskClient, connect_cluster
from lossyloop.sweeps.csv_files import is_finished, write_csv_files
from lossyloop.sweeps.directory import lock_sweep, prepare_directory
from lossyloop.sweeps.execution import ExecutionOptions, run_missing_batches
from lossyloop.sweeps.manifest import Plan, read_plan
from lossyloop.sweeps.request import DEFAULT_RUN_COUNT, DEFAULT_TOLERANCE, SweepRequest, build_request
from lossyloop.sweeps.result import Sweep
from lossyloop.sweeps.user_metrics import MetricsArgument, UserMetric, load_stored_metrics
from lossyloop.sweeps.verification import find_changed_cell, require_same_results
from node_core.config.scenario import DEFAULT_SCENARIO, Scenario, ScenarioSource

logger = logging.getLogger(__name__)


def sweep(
    scenario: ScenarioSource = DEFAULT_SCENARIO,
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    runs: int = DEFAULT_RUN_COUNT,
    set: Mapping[str, Any] | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    compare: str | None = None,
    metrics: MetricsArgument = None,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    batch: int | None = None,
    progress: bool = True,
) -> Sweep:
    """Simulate many seeded runs for each combination (cell) of some keys' values.

    Parameters
    ----------
    scenario : str, path, mapping or Scenario
        A bundled scenario's name, a TOML file, a run directory, or the scenario's tables.
    vary : mapping, optional
        The values of each dotted scenario key.
    runs : int
        The number of runs in each cell.
    set : mapping, optional
        Overrides of dotted scenario keys, applied before `vary`.
    tolerance : float
        A run has converged if its final error is below this: ‖y − r‖ with a reference, and otherwise the
        state's distance from the operating point.
    compare : str, optional
        The varied key whose values are compared with its first, run by run. The default is the key that
        selects the controller.
    metrics : sequence or mapping of callable or str, optional
        Further metrics, each a function or "module:function" that maps a `RunTrace` to a number. A
        mapping gives their column names, which default to the functions' names.
    out : path, optional
        The output directory. The same call resumes the sweep in it. The default is a temporary directory.
    workers : int, optional
        The number of local worker processes. The default is one for each core.
    scheduler : str, optional
        The address of a Dask scheduler to run on.
    batch : int, optional
        The maximum number of runs that a worker simulates at once.
    progress : bool
        Whether to show a progress bar when stderr is a terminal.

    Returns
    -------
    Sweep
        The results. They do not depend on `workers`, `scheduler` or `batch`.

    Raises
    ------
    BadInput
        If an argument or a cell's scenario is invalid, or `out` contains anything but this sweep.
    LossyloopError
        If a worker, the cluster or a write fails. Finished batches remain in `out`.
    """
    request = build_request(Scenario.load(scenario, set), vary or {}, runs, tolerance, compare, metrics)
    options = ExecutionOptions(workers, scheduler, batch, progress)
    if out is not None:
        result = run_sweep(request, Path(out), options)
        result.save_outputs()
        return result
    temporary_directory = Path(tempfile.mkdtemp(prefix="lossyloop-"))
    try:
        result = run_sweep(request, temporary_directory, options)
    except BaseException:
        shutil.rmtree(temporary_directory, ignore_errors=True)
        raise
    weakref.finalize(result, shutil.rmtree, temporary_directory, ignore_errors=True)
    return result


def run_sweep(request: SweepRequest, directory: Path, options: ExecutionOptions) -> Sweep:
    """Plan the sweep in `directory`, unless it is already there, and complete it."""
    # Connect first, so that an unreachable scheduler leaves no directory.
    with connect_cluster(options.scheduler) as client:
        prepare_directory(request, directory, progress=options.progress)
        return complete_sweep(directory, options, client, request.user_metrics)


def complete_sweep(
    directory: Path,
    options: ExecutionOptions,
    client: DaskClient | None = None,
    user_metrics: Sequence[UserMetric] = (),
) -> Sweep:
    """Simulate the missing runs of the sweep planned in `directory`, and write its CSV files.

    `user_metrics` are the plan's metric functions. By default they are loaded from the directory.

    Raises
    ------
    BadInput
        If the user's code or files have changed since the sweep started, or another process holds its lock.
    """
    plan = read_plan(directory)
    if is_finished(directory):
        return Sweep(directory)
    user_metrics = user_metrics or load_stored_metrics(plan.user_metrics, directory)
    with wrap_write_errors(directory), lock_sweep(directory):
        if is_finished(directory):  # another process finished it before the lock was acquired
            return Sweep(directory)
        store = _open_checkpoints(directory, plan, user_metrics)
        resumed_run_count = store.finished_run_count
        with show_progress("runs", plan.total_run_count, enabled=options.progress) as update_progress:
            run_missing_batches(directory, plan, store, options, client, user_metrics, update_progress)
        write_csv_files(directory, plan, store)
    return Sweep(directory, resumed_run_count)


def _open_checkpoints(directory: Path, plan: Plan, user_metrics: Sequence[UserMetric]) -> CheckpointStore:
    """Return the stored batches that new ones may be combined with."""
    store = CheckpointStore(directory, plan)
    has_digests = bool(plan.cells[0].file_digests)
    if plan.version == __version__ and has_digests:
        if plan.has_user_code:
            require_same_results(directory, plan, store.read_samples(), user_metrics)
    elif find_changed_cell(directory, plan, store.read_samples(), user_metrics) is not None:
        logger.warning(
            "the runs that lossyloop %s stored in %s now give other numbers, so all are simulated again",
            plan.version,
            directory,
        )
        store.delete_checkpoints()
        store = CheckpointStore(directory, plan)
    return store
