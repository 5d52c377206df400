"""Divide a sweep's missing runs into batches, and dispatch them to this process, a pool or a cluster."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lossyloop.sweeps import cluster, pool
from lossyloop.sweeps.batches import Batch, BatchResult, create_batch, simulate_batch
from lossyloop.sweeps.checkpoints import CheckpointStore
from lossyloop.sweeps.manifest import Plan
from lossyloop.sweeps.request import MAX_RUNS_PER_CELL
from lossyloop.sweeps.user_metrics import UserMetric, evaluate_user_metrics
from node_core.config.fields import Integer, parse_argument
from node_core.errors import BadInput

MAX_WORKERS = 512
_STEP_OVERHEAD_RUNS = 300  # the fixed cost of a batch's step, as an equivalent number of runs
_MIN_PARALLEL_STEPS = 4_000_000  # fewer steps take less time than starting the workers


@dataclass(frozen=True)
class ExecutionOptions:
    """Where and how the batches run. No result depends on these options.

    Attributes
    ----------
    worker_count : int or None
        The number of local worker processes; None selects one for each core.
    scheduler : str or None
        The address of a Dask scheduler.
    max_batch_size : int or None
        The maximum number of runs in a batch; None derives it from each cell's scenario.
    progress : bool
        Whether to show a progress bar on a terminal.
    """

    worker_count: int | None = None
    scheduler: str | None = None
    max_batch_size: int | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        """Validate the options, and convert NumPy integers."""
        limits = (("worker_count", "workers", MAX_WORKERS), ("max_batch_size", "batch", MAX_RUNS_PER_CELL))
        for field, parameter, maximum in limits:
            if (value := getattr(self, field)) is not None:
                value = parse_argument(parameter, value, Integer(low=1, high=maximum))
                object.__setattr__(self, field, value)
        if self.worker_count and self.scheduler:
            raise BadInput(
                f"workers={self.worker_count} cannot be combined with scheduler={self.scheduler[:60]!r}: "
                "workers sets the number of local processes"
            )


def run_missing_batches(
    directory: Path,
    plan: Plan,
    store: CheckpointStore,
    options: ExecutionOptions,
    client: cluster.DaskClient | None,
    user_metrics: Sequence[UserMetric],
    update_progress: Callable[[int], None],
) -> None:
    """Simulate every run of `plan` that is not in `store`, and add it.

    `update_progress` receives the number of finished runs, with running batches counted pro rata.
    """
    if plan.uses_main_module and client:
        raise BadInput("a cluster cannot import a class from __main__; put it in a file beside the scenario")
    missing = [(index, runs) for index in range(len(plan.cells)) for runs in store.find_missing_runs(index)]
    worker_count = _select_worker_count(plan, missing, options, client)
    batches = _split_into_batches(directory, plan, missing, worker_count, options.max_batch_size)
    partial_run_counts: dict[Batch, float] = {}

    def report_progress() -> None:
        update_progress(store.finished_run_count + int(sum(partial_run_counts.values())))

    def on_progress(batch: Batch, fraction: float) -> None:
        partial_run_counts[batch] = fraction * len(batch.runs)
        report_progress()

    def on_result(batch: Batch, result: BatchResult) -> None:
        store.save_batch(batch, evaluate_user_metrics(user_metrics, batch, result))
        partial_run_counts.pop(batch, None)
        report_progress()

    report_progress()
    if client:
        cluster.run_on_cluster(batches, on_result, client)
    elif worker_count > 1:
        pool.run_in_processes(batches, on_result, on_progress, worker_count)
    else:
        for batch in batches:
            on_result(batch, simulate_batch(batch, on_progress))


def _select_worker_count(
    plan: Plan, missing: list[tuple[int, range]], options: ExecutionOptions, client: cluster.DaskClient | None
) -> int:
    """Return the number of batches to run in parallel. Without a cluster, 1 means in this process."""
    if client:
        return max(1, cluster.count_threads(client))
    if plan.uses_main_module:
        return 1
    if options.worker_count:
        return options.worker_count
    step_count = sum(plan.cells[index].steps * (len(runs) + _STEP_OVERHEAD_RUNS) for index, runs in missing)
    return pool.count_cores() if step_count >= _MIN_PARALLEL_STEPS else 1


def _split_into_batches(
    directory: Path, plan: Plan, missing: list[tuple[int, range]], worker_count: int, max_size: int | None
) -> Iterator[Batch]:
    # The last ranges are split among the workers so that all finish together, down to the size at which
    # the fixed cost of a step dominates.
    first_split_index = len(missing) - len(missing) % worker_count
    for index, (cell_index, runs) in enumerate(missing):
        batch_count = math.ceil(len(runs) / (max_size or plan.cells[cell_index].max_batch_size))
        if index >= first_split_index:
            batch_count = max(batch_count, min(worker_count, len(runs) // _STEP_OVERHEAD_RUNS))
        for i in range(batch_count):
            batch_runs = runs[i * len(runs) // batch_count : (i + 1) * len(runs) // batch_count]
            yield create_batch(directory, plan, cell_index, batch_runs)
