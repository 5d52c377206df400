"""Arrange a sweep's cells for plotting, and locate its theoretical limits among them."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lossyloop.sweeps.csv_files import Columns
from lossyloop.sweeps.grid import Axis
from lossyloop.sweeps.manifest import Plan
from lossyloop.sweeps.plot.labels import format_axis_values
from lossyloop.sweeps.selection import FRACTION_METRICS
from node_core.batch_math import Array

_LOG_SCALE_METRICS = ("cost", "peak", "final_norm", "iae", "final_error")
_MAX_DECADES = 5  # of a logarithmic scale, unless most medians need more


class LimitLine(NamedTuple):
    """The legend label and the Matplotlib line style of a theoretical limit."""

    label: str
    line_style: str | tuple[int, tuple[int, ...]]


# These columns are limits on `loss`.
_LOSS_LIMITS = {
    "critical_loss": LimitLine("critical loss", "-"),
    "paper_bound": LimitLine("bound (2.12)", ":"),
    "sector_limit": LimitLine("widest sector", "-."),
    "gain_limit": LimitLine("mean-square limit of the gain", "--"),
}
_CERTIFIED_LIMIT = LimitLine("certified loss", (0, (6, 2, 1, 2, 1, 2)))
_ESTIMATION_LIMIT = LimitLine("estimation critical loss", "-.")
# These columns are growth factors, whose limit is 1.
_GROWTH_LIMITS = {
    "burst_growth": LimitLine("limit of long bursts", "-"),
    "mean_square_radius": LimitLine("mean-square limit of the gain", "--"),
}


class GridView:
    """The columns of cells.csv, with the plotted keys as leading axes and all others as one last axis.

    Attributes
    ----------
    axes : list of Axis
        The first `plotted_axis_count` axes in `order`, with numeric values in ascending order.
    series_labels : list of str
        A label for each index of the last axis.
    run_count : int
        The number of runs in each cell.
    """

    def __init__(self, plan: Plan, cells: Columns, order: list[int], plotted_axis_count: int) -> None:
        axes = [plan.axes[i] for i in order] or [Axis("", [plan.name], None)]
        plotted_axes, other_axes = axes[:plotted_axis_count], axes[plotted_axis_count:]
        cell_indices = np.arange(len(plan.cells)).reshape(plan.shape).transpose(order)
        cell_indices = cell_indices.reshape([len(axis.labels) for axis in plotted_axes] + [-1])
        self.axes: list[Axis] = []
        for i, axis in enumerate(plotted_axes):
            ascending = np.argsort(axis.numbers or range(len(axis.labels)))
            cell_indices = cell_indices.take(ascending, axis=i)
            numbers = sorted(axis.numbers) if axis.numbers else None
            self.axes.append(Axis(axis.key, [axis.labels[j] for j in ascending], numbers))
        labels = [format_axis_values(axis, for_legend=True) for axis in other_axes if len(axis.labels) > 1]
        self.series_labels = [", ".join(parts) for parts in itertools.product(*labels)]
        self.run_count = plan.run_count
        self._cells, self._cell_indices = cells, cell_indices

    def __getitem__(self, column: str) -> Array:
        """Return a column of cells.csv in the view's shape."""
        return self._cells[column][self._cell_indices].astype(float)

    def get_center(self, metric: str) -> Array:
        """Return a metric's median in each cell, or its fraction of the runs."""
        return self[metric if metric in FRACTION_METRICS else f"{metric}_median"]

    def is_logarithmic(self, metric: str) -> bool:
        """Return whether a metric gets a logarithmic scale, on which a median of zero would be missing."""
        return metric.rstrip("0123456789") in _LOG_SCALE_METRICS and not (self.get_center(metric) <= 0).any()

    def compute_limit_margins(self) -> Iterator[tuple[LimitLine, Array]]:
        """Yield each limit with the amount by which each cell exceeds it; NaN where it does not apply."""
        for column, line in _LOSS_LIMITS.items():
            yield line, np.where(self[column] < 1, self["loss"] - self[column], np.nan)
        if "certified_loss" in self._cells:  # `Sweep.plot` adds it
            limit = self["certified_loss"]
            yield _CERTIFIED_LIMIT, np.where(limit < 1, self["loss"] - limit, np.nan)
        if "sensor_loss" in self._cells:  # an older sweep has no such column
            limit = self["estimation_critical_loss"]
            yield _ESTIMATION_LIMIT, np.where(limit < 1, self["sensor_loss"] - limit, np.nan)
        # If every cell has independent losses, the limits on loss are equivalent and interpolate exactly.
        if np.isnan(self["loss"]).any():
            for column, line in _GROWTH_LIMITS.items():
                yield line, self[column] - 1


def find_zero_crossings(x: Array, margin: Array) -> list[float]:
    """Return the x at which `margin` is zero, by linear interpolation, which is exact along a link's loss."""
    margin = np.round(margin, 12)
    before = np.flatnonzero(margin[:-1] * margin[1:] < 0)
    crossings = x[before] + np.diff(x)[before] * margin[before] / -np.diff(margin)[before]
    return sorted([*crossings.tolist(), *x[margin == 0][:1].tolist()])


def convert_to_exponents(values: Array) -> Array:
    """Return log10 of the positive values, and NaN for the others."""
    return np.log10(np.where(values > 0, values, np.nan))


def compute_max_exponent(median_exponents: Array) -> float:
    """Return the upper end of a logarithmic scale on which most of the medians are legible."""
    middle = float(np.quantile(median_exponents, 0.5, method="higher"))
    return max(float(median_exponents.min()) + _MAX_DECADES, middle + 1)
