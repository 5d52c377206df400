"""Plot a sweep as heat maps over two keys, with one facet for each combination of the other keys."""

import math
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lossyloop.formatting.figures import create_figure, set_log_ticks
from lossyloop.sweeps.grid import Axis
from lossyloop.sweeps.plot.labels import add_legend, format_axis_values, format_label, format_metric_title
from lossyloop.sweeps.plot.view import (
    GridView,
    LimitLine,
    compute_max_exponent,
    convert_to_exponents,
    find_zero_crossings,
)
from lossyloop.sweeps.selection import FRACTION_METRICS
from node_core.batch_math import Array
from node_core.config.names import normalize_key

_CONTOUR_COLOR = "#FF3B1F"
_MAX_FACETS = 6
_MAX_NUMERIC_TICKS = (7, 11)  # on the x and y axes


def plot_heatmaps(view: GridView, metrics: Sequence[str]) -> Figure:
    """Draw one panel for each metric and facet, over the two axes of `view`."""
    facet_count = min(len(view.series_labels), _MAX_FACETS)
    column_count = min(2, len(metrics)) if facet_count == 1 else facet_count
    row_count = math.ceil(len(metrics) * facet_count / column_count)
    figure = create_figure(0.4 + 4.1 * column_count, 0.8 + 3 * row_count)
    drawn_limits: list[LimitLine] = []
    for metric_index, metric in enumerate(metrics):
        first_number = metric_index * facet_count + 1
        panels = [figure.add_subplot(row_count, column_count, first_number + i) for i in range(facet_count)]
        _draw_metric(figure, panels, view, metric)
        for facet_index, panel in enumerate(panels):
            panel.set_title(view.series_labels[facet_index], fontsize=9)
            _label_axes(panel, view.axes)
            drawn_limits += _draw_limits(panel, view, facet_index)
    handles = [
        Line2D([], [], label=line.label, ls=line.line_style, color=_CONTOUR_COLOR)
        for line in dict.fromkeys(drawn_limits)
    ]
    caption = f"{view.run_count:,} runs per cell; grey: the median is infinite or undefined"
    if facet_count < len(view.series_labels):
        caption += f"; the first {facet_count} of {len(view.series_labels)} maps"
    add_legend(figure, handles, caption, column_count)
    return figure


def _draw_metric(figure: Figure, panels: list[Axes], view: GridView, metric: str) -> None:
    colormap = "viridis" if metric == "converged" else "viridis_r"
    title = format_metric_title(metric)
    label = title if metric in FRACTION_METRICS else f"median {title}"
    values = view.get_center(metric)[..., : len(panels)]
    if view.is_logarithmic(metric):
        values = convert_to_exponents(values)
    low, high, is_clipped = _compute_color_limits(values, metric, view.is_logarithmic(metric))
    edges = [np.arange(size + 1) - 0.5 for size in values.shape[:2]]
    for i, panel in enumerate(panels):
        panel.set_facecolor("0.8")  # visible where a median is infinite
        masked_values = np.ma.masked_invalid(values[..., i].T)
        mesh = panel.pcolormesh(
            *edges, masked_values, cmap=matplotlib.colormaps[colormap], vmin=low, vmax=high, rasterized=True
        )
    colorbar = figure.colorbar(mesh, ax=panels, label=label, extend="max" if is_clipped else "neither")
    if view.is_logarithmic(metric):
        set_log_ticks(colorbar.ax.yaxis, low, high)


def _compute_color_limits(values: Array, metric: str, is_logarithmic: bool) -> tuple[float, float, bool]:
    """Return the ends of the color scale, and whether finite values lie above it."""
    finite_values = values[np.isfinite(values)]
    if metric in FRACTION_METRICS or not len(finite_values):
        return 0.0, 1.0, False
    low, maximum = float(finite_values.min()), float(finite_values.max())
    high = min(maximum, compute_max_exponent(finite_values)) if is_logarithmic else maximum
    if high == low:
        return low - 0.1, high + 0.1, False
    return low, high, high < maximum


def _label_axes(panel: Axes, axes: list[Axis]) -> None:
    for panel_axis, axis, max_ticks in zip((panel.xaxis, panel.yaxis), axes, _MAX_NUMERIC_TICKS, strict=True):
        if axis.numbers:
            labels = [f"{number:.4g}" for number in axis.numbers]
            stride = math.ceil(len(labels) / max_ticks)
        else:
            labels, stride = format_axis_values(axis), 1
        panel_axis.set_ticks(range(0, len(labels), stride), labels[::stride])
        panel_axis.set_label_text(format_label(axis.key))
    if not axes[0].numbers:
        panel.xaxis.set_tick_params(rotation=25)


def _draw_limits(panel: Axes, view: GridView, facet_index: int) -> list[LimitLine]:
    """Draw the limits that the facet's cells cross, and return them."""
    is_x_continuous, is_y_continuous = map(_is_continuous, view.axes)
    drawn_limits = []
    for line, margins in view.compute_limit_margins():
        margin = margins[..., facet_index].T
        if not ((margin < 0).any() and (margin > 0).any()):
            continue
        if is_x_continuous and is_y_continuous:
            masked_margin = np.ma.masked_invalid(margin)
            panel.contour(
                masked_margin, [0], colors=_CONTOUR_COLOR, linestyles=[line.line_style], linewidths=1.5
            )
            drawn_limits.append(line)
        elif is_x_continuous or is_y_continuous:
            draw_lines, rows = (panel.vlines, margin) if is_x_continuous else (panel.hlines, margin.T)
            for index, row in enumerate(rows):
                if positions := find_zero_crossings(np.arange(len(row), dtype=float), row):
                    draw_lines(positions, index - 0.5, index + 0.5, colors=_CONTOUR_COLOR, ls=line.line_style)
                    drawn_limits.append(line)
    return drawn_limits


def _is_continuous(axis: Axis) -> bool:
    """Return whether a limit can be interpolated along an axis."""
    return axis.numbers is not None and normalize_key(axis.key) != "controller.packet_length"
