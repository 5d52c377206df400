"""The unit of a sweep's work: simulate a batch of one cell's runs, and compute each run's metrics."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from lossyloop.simulation.loop import Loop
from lossyloop.simulation.loop_group import LoopGroup
from lossyloop.sweeps.collector import LoopCollector
from lossyloop.sweeps.group_collector import GroupCollector, GroupTraces
from lossyloop.sweeps.manifest import Plan, get_cell_directory
from lossyloop.sweeps.metrics import RunMetrics
from lossyloop.sweeps.provenance import compute_file_digests, get_module_digests, require_same_sources
from lossyloop.sweeps.traces import BatchTraces
from node_core.config.loop_set import has_loops
from node_core.config.scenario import Scenario
from node_core.errors import BadInput, LossyloopError

_PROGRESS_INTERVAL_SECONDS = 0.2


@dataclass(frozen=True)
class Batch:
    """Consecutive runs of one cell.

    Attributes
    ----------
    scenario_directory : str
        The cell's directory. It is text, because another operating system cannot unpickle a `Path`.
    extra_metrics : tuple of str
        The metrics beyond those of every sweep.
    records_traces : bool
        Whether the result includes the runs' traces.
    digests : mapping
        The hashes that the cell's files and modules must have.
    """

    cell_index: int
    runs: range
    scenario_directory: str
    tolerance: float
    extra_metrics: tuple[str, ...] = ()
    records_traces: bool = False
    digests: Mapping[str, str] = field(default_factory=dict, compare=False)


class BatchResult(NamedTuple):
    """A simulated batch. The user's metrics are NaN until they are computed from `traces`."""

    metrics: RunMetrics
    traces: BatchTraces | GroupTraces | None


ProgressCallback: TypeAlias = Callable[[Batch, float], None]  # receives the fraction of steps finished
ResultCallback: TypeAlias = Callable[[Batch, BatchResult], None]


def create_batch(sweep_directory: Path, plan: Plan, cell_index: int, runs: range) -> Batch:
    """Return the batch of some runs of a planned cell."""
    cell = plan.cells[cell_index]
    return Batch(
        cell_index,
        runs,
        str(get_cell_directory(sweep_directory.absolute(), cell_index)),
        plan.tolerance,
        tuple(plan.extra_metrics),
        records_traces=bool(plan.user_metrics),
        digests=cell.file_digests | cell.code_digests,
    )


def simulate_batch(batch: Batch, on_progress: ProgressCallback | None = None) -> BatchResult:
    """Simulate the batch, and return the metrics of its runs.

    Raises
    ------
    BadInput
        If a step fails, or a file or a module differs from the planned one. Resuming would fail again.
    """
    scenario, records_traces = Scenario.load(batch.scenario_directory), batch.records_traces
    system = LoopGroup(scenario, batch.runs) if has_loops(scenario) else Loop(scenario, batch.runs)
    file_digests = compute_file_digests(Path(batch.scenario_directory))
    require_same_sources(batch.digests, file_digests | get_module_digests(system))
    collector: GroupCollector | LoopCollector
    if isinstance(system, LoopGroup):
        collector = GroupCollector(system, batch.tolerance, records_traces=records_traces)
    else:
        collector = LoopCollector(system, batch.tolerance, records_traces=records_traces)
    last_progress_time = time.monotonic()
    with np.errstate(all="ignore"):
        for k in range(collector.step_count):
            try:
                collector.run_step()
            except LossyloopError as error:
                raise BadInput(
                    f"at step {k} of cell {batch.cell_index}, {error}; correct that, and start a new sweep"
                ) from error
            if collector.has_ended:
                break
            if on_progress and time.monotonic() - last_progress_time > _PROGRESS_INTERVAL_SECONDS:
                last_progress_time = time.monotonic()
                on_progress(batch, k / collector.step_count)
        return BatchResult(*collector.build_results(batch.extra_metrics))
