"""Accumulate the metrics of a batch of runs while its loop is stepped."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from lossyloop.simulation.loop import Loop, StepResult
from lossyloop.sweeps.metrics import RunMetrics, build_metrics_dtype
from lossyloop.sweeps.traces import BatchTraces
from node_core.batch_math import Array, has_all, has_any, negate, select
from node_core.packets import INJECTED, LATE, NONE
from node_core.tracking_metrics import TrackingMetrics


class LoopCollector:
    """Call `run_step`, or `start_step` before each step of the loop and `finish_step` after it.

    Parameters
    ----------
    loop : Loop
        A loop that has not been stepped.
    tolerance : float
        The error norm below which a run has converged.
    records_traces : bool
        Whether to keep the runs' traces.
    """

    def __init__(self, loop: Loop, tolerance: float, *, records_traces: bool) -> None:
        loop.plant.actuator.final_step_count = self.step_count = loop.context.steps or 0
        self._traces = BatchTraces(loop) if records_traces else None
        self._loop, self._tolerance = loop, tolerance
        size = loop.context.batch_size
        self._step_counts = {name: np.zeros(size, np.int64) for name in ("lost", "delivered", "late")}
        self._late_applied_counts = np.zeros(size, np.int64)
        self._settling_steps = np.zeros(size, np.int64)
        self._may_delay_packets = loop.context.may_delay_packets
        self._tracking = TrackingMetrics(loop.context.period) if loop.context.config.reference else None
        # A single run ends when it diverges, but its batch goes on, so its counts are saved at that step.
        self._has_ended = np.zeros(size, bool)
        self._final_counts: dict[str, Array] = {}

    @property
    def has_ended(self) -> bool:
        """Whether every run has diverged."""
        return has_all(self._loop.plant.diverged)

    def run_step(self) -> None:
        """Make one step of the loop."""
        self.start_step()
        self.finish_step(self._loop.step())

    def start_step(self) -> None:
        """Add the plant's state at the start of a step."""
        if self._traces:
            self._traces.start_step(self._loop)
        plant = self._loop.plant
        self._settling_steps = np.where(plant.error_norm < self._tolerance, self._settling_steps, plant.k + 1)
        if self._tracking:
            self._tracking.add_step(plant.y, plant.objective.setpoint)

    def finish_step(self, step: StepResult) -> None:
        """Add the outcome of the step's packets."""
        if self._traces:
            self._traces.finish_step(step)
        counts, diverged = self._step_counts, self._loop.plant.diverged
        counts["lost"] += step.cause >= INJECTED
        counts["delivered"] += step.cause == NONE
        if self._may_delay_packets:
            counts["late"] += step.cause == LATE
            command_index = step.receipt.command_index
            self._late_applied_counts += (command_index >= 0) & (command_index < step.k)
        if has_any(diverged) and (diverged > self._has_ended).any():
            self._final_counts = self._get_counts()
            self._has_ended |= diverged

    def build_results(self, extra_metrics: Iterable[str]) -> tuple[RunMetrics, BatchTraces | None]:
        """Return each run's metrics, with NaN for `extra_metrics` that this loop lacks, and the traces."""
        plant, context = self._loop.plant, self._loop.context
        converged = (plant.error_norm < self._tolerance) & negate(plant.diverged)
        values: dict[str, Any] = {
            "diverged": plant.diverged,
            "cost": plant.cost,
            "peak": plant.peak,
            "final_norm": plant.norm,
            "settling": select(converged, np.round(self._settling_steps * context.period, 12), np.inf),
        }
        values |= self._get_counts() | self._compute_tracking_metrics()
        metrics = np.zeros(context.batch_size, build_metrics_dtype(extra_metrics))
        for name in metrics.dtype.names or ():
            metrics[name] = values.get(name, np.nan)
        return metrics, self._traces

    def _get_counts(self) -> dict[str, Array]:
        counts: dict[str, Any] = {**self._step_counts, "late_applied": self._late_applied_counts}
        traffic = self._loop.network.traffic
        for link, counter in traffic.items():
            counts[f"{link}_sent"], counts[f"{link}_received"] = counter.sent, counter.received
            unbounded_bits = np.where(counter.sent > 0, np.nan, 0.0)
            counts[f"{link}_bits"] = unbounded_bits if counter.bits is None else counter.bits
        counts["packets"] = sum(counter.sent for counter in traffic.values())
        return {
            name: np.where(self._has_ended, self._final_counts.get(name, 0), count)
            for name, count in counts.items()
        }

    def _compute_tracking_metrics(self) -> dict[str, Array]:
        if not self._tracking:
            return {}
        columns: dict[str, Array] = {}
        for name, values in self._tracking.compute_metrics(self._loop.plant.diverged).items():
            by_output = list(np.broadcast_to(values, self._loop.plant.y.shape).T)
            columns |= {f"{name}{number}": column for number, column in enumerate(by_output, 1)}
            total = by_output[0]
            for column in by_output[1:]:  # in a fixed order, whatever the batch's memory layout
                total = total + column if name == "iae" else np.fmax(total, column)
            columns[name] = total
        return columns
