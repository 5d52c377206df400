"""Plot a sweep as curves over one key, with one curve for each combination of the other keys."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lossyloop.formatting.figures import COLOURS, create_figure, set_log_ticks, style_axes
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

_MARKERS = "os^Dv<>p"
_COMMON_LIMIT_COLOR = "0.3"
_MAX_SERIES = 24
_TRADE_OFF_LOG_MIN_RATIO = 8  # a metric on the x axis is logarithmic if its medians span this ratio
_MAX_LABELLED_POINTS = 40
_MAX_RANGE_TO_MEDIAN_RATIO = 10  # on a linear scale
_MAX_HORIZONTAL_TICK_CHARACTERS = 36
# The x axis is logarithmic if its values span this ratio, and their median is below this fraction of it.
_LOG_AXIS_MIN_RATIO = 50
_LOG_AXIS_MAX_MEDIAN_FRACTION = 0.2


def plot_curves(view: GridView, metrics: Sequence[str], against: str | None = None) -> Figure:
    """Draw one panel for each metric, over the only axis of `view` or over the metric `against`."""
    column_count = min(2, len(metrics))
    row_count = math.ceil(len(metrics) / column_count)
    series_labels = view.series_labels[:_MAX_SERIES]
    figure = create_figure(0.4 + 4 * column_count, 0.9 + 2.6 * row_count + 0.07 * len(series_labels))
    (axis,) = view.axes
    x = np.array(axis.numbers or range(len(axis.labels)), float)
    crossings = _find_limit_crossings(view, x) if axis.numbers and not against else []
    for panel_number, metric in enumerate(metrics, 1):
        panel = style_axes(figure.add_subplot(row_count, column_count, panel_number))
        if against:
            _draw_trade_off(panel, view, metric, against, len(series_labels))
            continue
        positions = _spread_positions(x, len(series_labels), is_numeric=axis.numbers is not None)
        _draw_metric(panel, view, metric, positions, fills_range=True)
        for line, color, position in crossings:
            panel.axvline(position, ls=line.line_style, color=color, lw=1, zorder=1)
        _configure_x_axis(panel, axis, x)
    handles = [
        Line2D([], [], label=label, **_get_series_style(i)) for i, label in enumerate(series_labels) if label
    ]
    for line in dict.fromkeys(line for line, _, _ in crossings):
        handles.append(Line2D([], [], label=line.label, ls=line.line_style, color=_COMMON_LIMIT_COLOR, lw=1))
    add_legend(figure, handles, _build_caption(view, metrics, against), column_count)
    return figure


def _build_caption(view: GridView, metrics: Sequence[str], against: str | None) -> str:
    bands = []
    if any(metric in FRACTION_METRICS for metric in metrics):
        bands.append("fractions with their 95% interval")
    if any(metric not in FRACTION_METRICS for metric in metrics):
        bands.append("medians with the 5–95% range")
    caption = f"{view.run_count:,} runs per point; {', '.join(bands)}"
    if against and view.axes[0].key:
        caption += f"\neach point is labelled with its {format_label(view.axes[0].key)}"
    if len(view.series_labels) > _MAX_SERIES:
        caption += f"; the first {_MAX_SERIES} of {len(view.series_labels)} curves"
    return caption


def _configure_x_axis(panel: Axes, axis: Axis, x: Array) -> None:
    panel.set_xlabel(format_label(axis.key))
    if not axis.numbers:
        labels = format_axis_values(axis)
        if sum(map(len, labels)) > _MAX_HORIZONTAL_TICK_CHARACTERS:
            panel.set_xticks(x, labels, rotation=25, ha="right")
        else:
            panel.set_xticks(x, labels)
        panel.set_xlim(-0.5, len(x) - 0.5)
    elif (
        len(x) > 2
        and 0 < _LOG_AXIS_MIN_RATIO * x[0] <= x[-1]
        and np.median(x) < _LOG_AXIS_MAX_MEDIAN_FRACTION * x[-1]
    ):
        panel.set_xscale("log")


def _get_series_style(series_index: int) -> dict[str, Any]:
    marker = _MARKERS[(series_index + series_index // len(COLOURS)) % len(_MARKERS)]
    return {"color": COLOURS[series_index % len(COLOURS)], "marker": marker, "ms": 3.5, "lw": 1.3}


def _spread_positions(x: Array, series_count: int, *, is_numeric: bool) -> Array:
    """Return each series' x as a column. Over names, the series are shifted so that they do not overlap."""
    offsets = np.arange(series_count) - (series_count - 1) / 2
    return x[:, None] + offsets * (0.0 if is_numeric else 0.5 / series_count)


def _draw_trade_off(panel: Axes, view: GridView, metric: str, against: str, series_count: int) -> None:
    """Draw a metric over another, and label each point with its value of the first varied key."""
    x, y = (view.get_center(name)[:, :series_count] for name in (against, metric))
    x = np.where(np.isfinite(x), x, np.nan)
    finite_x = x[np.isfinite(x)]
    is_logarithmic = len(finite_x) > 0 and 0 < _TRADE_OFF_LOG_MIN_RATIO * finite_x.min() <= finite_x.max()
    if is_logarithmic:
        x = convert_to_exponents(x)
    _draw_metric(panel, view, metric, x, fills_range=False)
    title = format_metric_title(against)
    panel.set_xlabel(title if against in FRACTION_METRICS else f"median {title}")
    panel.margins(x=0.12)
    if is_logarithmic:
        set_log_ticks(panel.xaxis, *panel.get_xlim())
    if view.axes[0].key and x.size <= _MAX_LABELLED_POINTS:
        labels = format_axis_values(view.axes[0])
        y = convert_to_exponents(y) if view.is_logarithmic(metric) else y
        for row, series_index in np.argwhere(np.isfinite(x) & np.isfinite(y)).tolist():
            offset, alignment = ((-3, -8), "right") if series_index % 2 else ((3, 3), "left")
            panel.annotate(
                labels[row],
                (x[row, series_index], y[row, series_index]),
                offset,
                textcoords="offset points",
                ha=alignment,
                color=_get_series_style(series_index)["color"],
                fontsize=7,
            )


def _draw_metric(panel: Axes, view: GridView, metric: str, x: Array, *, fills_range: bool) -> None:
    """Draw each series over its column of `x`. Its range is a band if `fills_range`, and bars otherwise."""
    series_count = x.shape[1]
    suffixes = ("", "_low", "_high") if metric in FRACTION_METRICS else ("_median", "_p05", "_p95")
    center, low, high = (view[metric + suffix][:, :series_count] for suffix in suffixes)
    is_logarithmic = view.is_logarithmic(metric)
    if is_logarithmic:
        center, low, high = map(convert_to_exponents, (center, low, high))
    if metric in FRACTION_METRICS:
        bottom, top = -0.03, 1.03
    else:
        bottom, top = _compute_y_limits(center, low, high, is_logarithmic)
    is_connected = view.axes[0].numbers is not None and len(x) > 1
    for i, positions in enumerate(x.T):
        style = _get_series_style(i)
        offset = i - (series_count - 1) / 2  # separates marks that would overlap
        finite_center = np.where(np.isfinite(center[:, i]), center[:, i], np.nan)
        band = [np.clip(end[:, i], 2 * bottom - top, 2 * top - bottom) for end in (low, high)]
        panel.plot(positions, finite_center, ls="-" if is_connected else "", **style)
        if is_connected and fills_range:
            panel.fill_between(positions, band[0], band[1], color=style["color"], alpha=0.16, lw=0)
        else:
            panel.vlines(
                positions, band[0], band[1], color=style["color"], lw=1.2, alpha=1 if fills_range else 0.4
            )
        for position, value in zip(positions, center[:, i], strict=True):
            if value > top and np.isfinite(position):
                panel.annotate(
                    "∞" if value == np.inf else "↑",
                    (position, top),
                    (7 * offset if is_connected else 0, 1),
                    textcoords="offset points",
                    annotation_clip=False,
                    color=style["color"],
                    ha="center",
                    va="bottom",
                    fontsize=8,
                )
    panel.update_datalim([(position, bottom) for position in x[np.isfinite(x)]])
    panel.set(ylabel=format_metric_title(metric), ylim=(bottom, top))
    if is_logarithmic:
        set_log_ticks(panel.yaxis, bottom, top)


def _compute_y_limits(median: Array, low: Array, high: Array, is_logarithmic: bool) -> tuple[float, float]:
    """Include all finite values, or as many as leave most medians legible. A linear axis includes 0."""
    values = np.concatenate([low, median, high])
    finite_values, finite_medians = values[np.isfinite(values)], median[np.isfinite(median)]
    if not len(finite_values):
        return 0.0, 1.0
    bottom = float(finite_values.min()) if is_logarithmic else min(0.0, float(finite_values.min()))
    top = float(finite_values.max())
    if is_logarithmic and len(finite_medians):
        top = min(top, compute_max_exponent(finite_medians))
    elif len(finite_medians) and finite_medians.max() > 0:
        top = min(top, _MAX_RANGE_TO_MEDIAN_RATIO * float(finite_medians.max()))
    padding = 0.05 * (top - bottom) or 0.3
    return (bottom - padding if is_logarithmic or bottom < 0 else bottom), top + padding


def _find_limit_crossings(view: GridView, x: Array) -> list[tuple[LimitLine, str, float]]:
    """Return each crossing's limit, color and x: gray if all series agree, else in each series' color."""
    crossings = []
    for line, margins in view.compute_limit_margins():
        series_positions = [find_zero_crossings(x, margin) for margin in margins.T[:_MAX_SERIES]]
        if len({tuple(np.round(positions, 9)) for positions in series_positions}) == 1:
            crossings += [(line, _COMMON_LIMIT_COLOR, position) for position in series_positions[0]]
            continue
        for i, positions in enumerate(series_positions):
            crossings += [(line, _get_series_style(i)["color"], position) for position in positions]
    return crossings
