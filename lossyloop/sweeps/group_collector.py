"""Accumulate the metrics of a batch of runs of several loops. A run's row holds their totals."""

from collections.abc import Iterator, Sequence

import numpy as np

from channel.grants import COLLIDED
from lossyloop.simulation.loop_group import LoopGroup
from lossyloop.sweeps.collector import LoopCollector
from lossyloop.sweeps.metrics import PACKET_METRICS, RunMetrics, build_metrics_dtype
from lossyloop.sweeps.traces import BatchTraces, RunTrace
from node_core.batch_math import Array, IntArray, negate
from node_core.config.medium_config import CONTENDING_LINKS

_SUMMED_METRICS = ("cost", "lost", "iae", *PACKET_METRICS)  # of the others, a row has the worst loop's


class GroupTraces:
    """The traces of each loop, with that loop's metrics."""

    def __init__(self, loops: dict[str, tuple[BatchTraces, RunMetrics]]) -> None:
        self._loops = loops

    def iterate_runs(self, metrics: RunMetrics) -> Iterator[dict[str, RunTrace]]:
        """Yield each run's traces, by the loop's name."""
        iterators = [traces.iterate_runs(loop_metrics) for traces, loop_metrics in self._loops.values()]
        for run_traces in zip(*iterators, strict=True):
            yield dict(zip(self._loops, run_traces, strict=True))


class GroupCollector:
    """Steps a group that has not been stepped, and collects each loop's metrics."""

    def __init__(self, group: LoopGroup, tolerance: float, *, records_traces: bool) -> None:
        self._group = group
        self._collectors = {
            name: LoopCollector(loop, tolerance, records_traces=records_traces)
            for name, loop in group.loops.items()
        }
        self.step_count = group.loop_set.steps or 0
        self._capacity: IntArray = np.zeros_like(group.medium.used)  # up to each run's own end

    @property
    def has_ended(self) -> bool:
        """Whether no loop is running."""
        return self._group.has_ended

    def run_step(self) -> None:
        """Make one step of the group's clock."""
        group, is_running = self._group, np.zeros(len(self._capacity), dtype=bool)
        for name in group.list_due_loops():
            is_running |= negate(group.loops[name].plant.diverged)
            self._collectors[name].start_step()
        for name, step in group.step().items():
            self._collectors[name].finish_step(step)
        self._capacity[is_running] = group.medium.capacity

    def build_results(self, extra_metrics: Sequence[str]) -> tuple[RunMetrics, GroupTraces | None]:
        """Return each run's totals, and the traces if they were recorded."""
        results = {
            name: collector.build_results(extra_metrics) for name, collector in self._collectors.items()
        }
        by_loop = {name: metrics for name, (metrics, _) in results.items()}
        totals = np.zeros(len(self._capacity), build_metrics_dtype(extra_metrics))
        medium_metrics = self._compute_medium_metrics(by_loop)
        for metric in totals.dtype.names or ():
            columns = [loop_metrics[metric] for loop_metrics in by_loop.values()]
            totals[metric] = (
                medium_metrics[metric] if metric in medium_metrics else _combine_columns(metric, columns)
            )
        traces = {
            name: (loop_traces, metrics) for name, (metrics, loop_traces) in results.items() if loop_traces
        }
        return totals, GroupTraces(traces) if traces else None

    def _compute_medium_metrics(self, by_loop: dict[str, RunMetrics]) -> dict[str, Array]:
        accesses = [loop.network.access for loop in self._group.loops.values() if loop.network.access]
        age_sum, collisions, converged_count = np.zeros((3, len(self._capacity)))
        for access in accesses:
            age_sum += access.compute_mean_age()
            for link in CONTENDING_LINKS:
                collisions += access.count_results(link, COLLIDED)
        for metrics in by_loop.values():
            converged_count += metrics["settling"] < np.inf
        return {
            "mean_age": age_sum / len(accesses),
            "medium_use": self._group.medium.used / self._capacity,
            "collisions": collisions,
            "converged_loops": converged_count,
        }


def _combine_columns(metric: str, columns: list[Array]) -> Array:
    """Combine the loops in their order. A loop without a reference has no tracking metrics to add."""
    if metric == "iae":
        columns = [column for column in columns if not np.isnan(column).all()] or columns
    total = columns[0]
    for column in columns[1:]:
        total = total + column if metric in _SUMMED_METRICS else np.fmax(total, column)
    return total
