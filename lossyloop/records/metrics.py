"""The metrics of summary.json, accumulated row by row in constant memory."""

import math
from collections import Counter, deque
from typing import Any

import numpy as np

from lossyloop.simulation.trace import Row
from node_core.batch_math import Array, Mask
from node_core.limits import MAX_DELAY_STEPS
from node_core.packets import CAUSES, IDLE, INJECTED, LATE, NONE, NOT_SCHEDULED, TRANSPORT
from node_core.tracking_metrics import TrackingMetrics

_BINS_PER_LOG_UNIT = 200  # a percentile is then within 0.25% of the exact one
_MIN_DURATION_SECONDS = 1e-9
_QUANTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
_GROWTH_FACTOR = 1000


def has_grown(initial_norm: float | Array, final_norm: float | Array) -> Mask:
    """Return whether the state ended over 1,000 times as far from its target as at first, and over 1,000."""
    return final_norm > _GROWTH_FACTOR * np.maximum(initial_norm, 1.0)


class DurationHistogram:
    """A histogram of durations with logarithmic bins."""

    def __init__(self) -> None:
        self._bin_counts: Counter[int] = Counter()
        self._max_seconds = 0.0

    def add_sample(self, seconds: float | None) -> None:
        """Count one duration. None, an unknown duration, is ignored."""
        if seconds is not None:
            self._bin_counts[round(math.log(max(seconds, _MIN_DURATION_SECONDS)) * _BINS_PER_LOG_UNIT)] += 1
            self._max_seconds = max(self._max_seconds, seconds)

    def compute_percentiles(self) -> dict[str, float] | None:
        """Return `p50`, `p90`, `p99` and `max` in seconds, or None if there is no sample."""
        sample_count = self._bin_counts.total()
        if not sample_count:
            return None
        percentiles: dict[str, float] = {}
        cumulative_count = 0
        for index, count in sorted(self._bin_counts.items()):
            cumulative_count += count
            for name, quantile in _QUANTILES.items():
                if name not in percentiles and cumulative_count >= quantile * sample_count:
                    bin_centre = float(f"{math.exp(index / _BINS_PER_LOG_UNIT):.4g}")
                    percentiles[name] = min(bin_centre, self._max_seconds)
        return percentiles | {"max": self._max_seconds}


class LateCommandCounter:
    """Counts what became of the commands that missed their step.

    Parameters
    ----------
    applies_late : bool
        Whether the plant still uses such a command.
    """

    def __init__(self, *, applies_late: bool) -> None:
        self._applies_late = applies_late
        self._late_count = self._applied_count = 0
        # The late commands newer than the one in use. Two links each add at most the longest delay.
        self._in_flight: deque[int] = deque(maxlen=2 * MAX_DELAY_STEPS)

    def add_rows(self, rows: list[Row]) -> None:
        """Accumulate the next rows."""
        in_flight = self._in_flight
        for row in rows:
            while in_flight and in_flight[0] <= row.command_index:
                if in_flight.popleft() == row.command_index:
                    self._applied_count += 1
            if row.cause == LATE:
                self._late_count += 1
                if self._applies_late:
                    in_flight.append(row.k)

    def compute_counts(self) -> dict[str, int]:
        """Return `applied`, `discarded` and `in_flight`, whose sum is the number of late commands."""
        in_flight_count = len(self._in_flight)
        return {
            "applied": self._applied_count,
            "discarded": self._late_count - self._applied_count - in_flight_count,
            "in_flight": in_flight_count,
        }


class PlantColumnAccumulator:
    """The metrics of the plant's own columns: the tracking of the reference, and the use of the buffer.

    Parameters
    ----------
    columns : tuple of str
        The names of a row's `plant_values`.
    output_count : int
        p, the number of outputs.
    period : float
        The sampling period in seconds.
    """

    def __init__(self, columns: tuple[str, ...], output_count: int, period: float) -> None:
        self._columns = columns
        self._output_count = output_count
        self._tracking = TrackingMetrics(period) if "r1" in columns else None
        self._last_output: Array | None = None
        self._buffered_step_count = 0

    def add_rows(self, rows: list[Row]) -> None:
        """Accumulate the next rows. An output that a device did not report keeps its last value."""
        if not rows or not (self._tracking or "buffer_offset" in self._columns):
            return
        values = np.array([row.plant_values for row in rows], np.float64)
        if "buffer_offset" in self._columns:
            self._buffered_step_count += int((values[:, self._columns.index("buffer_offset")] > 0).sum())
        if self._tracking:
            outputs, references = (self._select_signal(values, name) for name in ("y1", "r1"))
            is_known = (np.isnan(outputs).sum(axis=1) == 0).tolist()
            with np.errstate(all="ignore"):
                for index, reference in enumerate(references):
                    if is_known[index]:
                        self._last_output = outputs[index : index + 1]
                    if self._last_output is not None:
                        self._tracking.add_step(self._last_output, reference)

    def compute_metrics(self, *, diverged: bool) -> dict[str, Any]:
        """Return `tracking` and `buffered_steps`, where they apply."""
        metrics: dict[str, Any] = {}
        if self._tracking and self._last_output is not None:
            with np.errstate(all="ignore"):
                tracking = self._tracking.compute_metrics(diverged)
            metrics["tracking"] = {name: values[0].tolist() for name, values in tracking.items()}
        if "buffer_offset" in self._columns:
            metrics["buffered_steps"] = self._buffered_step_count
        return metrics

    def _select_signal(self, values: Array, first_column: str) -> Array:
        start = self._columns.index(first_column)
        return values[:, start : start + self._output_count]


class SummaryAccumulator:
    """Counts and timing statistics of a run's rows.

    Attributes
    ----------
    step_count : int
        The number of rows added.
    """

    def __init__(self, *, shares_medium: bool = False) -> None:
        self._shares_medium = shares_medium
        self.step_count = 0
        self._last_row: Row | None = None
        self._cause_counts = [0] * len(CAUSES)
        self._jitter = DurationHistogram()
        self._round_trip = DurationHistogram()

    def add_rows(self, rows: list[Row]) -> None:
        """Accumulate the next rows."""
        for row in rows:
            self._cause_counts[row.cause] += 1
            if row.timing:
                self._jitter.add_sample(row.timing.jitter)
                self._round_trip.add_sample(row.timing.round_trip)
        self.step_count += len(rows)
        if rows:
            self._last_row = rows[-1]

    def compute_metrics(self) -> dict[str, Any]:
        """Return the summary's entries for cost, state norm and packet counts."""
        last_row, causes = self._last_row, [INJECTED, LATE, TRANSPORT]
        if self._shares_medium:
            causes.append(NOT_SCHEDULED)
        return {
            "steps": self.step_count,
            "cost": last_row.cost if last_row else 0.0,
            "peak": last_row.peak if last_row else None,
            "final_norm": last_row.norm if last_row else None,
            "delivered": self._cause_counts[NONE],
            "idle": self._cause_counts[IDLE],
            "lost": {CAUSES[cause]: self._cause_counts[cause] for cause in causes},
        }

    def compute_timing_metrics(self) -> dict[str, Any]:
        """Return the summary's real-time entries.

        A deadline is missed when a command that no link dropped does not arrive within its step.
        """
        miss_count = self._cause_counts[LATE] + self._cause_counts[TRANSPORT]
        return {
            "deadline_misses": miss_count,
            "deadline_miss_rate": miss_count / max(1, miss_count + self._cause_counts[NONE]),
            "jitter": self._jitter.compute_percentiles(),
            "round_trip": self._round_trip.compute_percentiles(),
        }
