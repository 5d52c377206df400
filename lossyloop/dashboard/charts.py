"""The rendering of line charts into display lists."""

import math
import re

import numpy as np

from lossyloop.dashboard.axes import Axes, Scale
from lossyloop.dashboard.canvas import DisplayList
from lossyloop.dashboard.colours import FOREGROUND_COLOUR, MUTED_COLOUR
from lossyloop.dashboard.series import ACTIVITY_CHARTS, Series
from lossyloop.dashboard.svg_paths import build_polyline, build_rectangle
from lossyloop.dashboard.timeline import Marker, Timeline
from node_core.batch_math import Array

_MAX_MARKERS = 30
_MARKER_LABEL_ROW_COUNT = 3
_MAX_PLOTTED_VALUE = 1e150
_MIN_LOG_NORM = -5
_OUTPUT_PADDING_FRACTION = 0.05  # keeps a setpoint at a round number off the edge of the chart


def draw_line_chart(
    canvas: DisplayList,
    chart: str,
    all_series: list[Series],
    timeline: Timeline,
    *,
    labels_markers: bool = False,
) -> None:
    """Draw the grid, the change markers and the series of `chart`. `labels_markers` adds their texts."""
    axes = Axes(canvas, timeline.start_time, timeline.end_time)
    bucket_count = round(min(max(axes.width / 6, 40), 300))
    curves = [_compute_curve(chart, series, bucket_count) for series in all_series]
    all_values = np.concatenate([[], *(values for _, values in curves)])
    scale = _choose_scale(chart, all_values[~np.isnan(all_values)])
    axes.draw_grid(scale)
    markers = timeline.list_markers()[-_MAX_MARKERS:]
    if markers:
        path = "".join(axes.build_vertical_line(marker.time) for marker in markers)
        canvas.stroke_path(path, MUTED_COLOUR, dashed=True)
    if labels_markers:
        _draw_marker_labels(axes, markers)  # before the series, so that no label covers a peak
    for series, (times, values) in reversed(list(zip(all_series, curves, strict=True))):
        x, y = axes.transform_times(times), axes.transform_values(values, scale)
        if series.stepped:
            x, y = x.repeat(2)[1:], y.repeat(2)[:-1]
        line_width = _choose_line_width(chart, series, canvas.rem)
        canvas.stroke_path(build_polyline(x, y), series.colour, line_width, dashed=series.dashed)


def _compute_curve(chart: str, series: Series, bucket_count: int) -> tuple[Array, Array]:
    times, values = series.track.downsample_column(series.column, bucket_count)
    values = np.clip(values, -_MAX_PLOTTED_VALUE, _MAX_PLOTTED_VALUE)
    # In a step without a command, the sector is 0 and the round trip is NaN.
    if chart == "sector":
        return times[values > 0], values[values > 0]
    if chart == "round_trip":
        return times[values >= 0], 1e3 * values[values >= 0]
    if chart == "norm":
        return times, np.log10(values.clip(10.0**_MIN_LOG_NORM))
    return times, values


def _choose_scale(chart: str, values: Array) -> Scale:
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    if chart == "norm":
        maximum = math.ceil(max(high, _MIN_LOG_NORM + 1))
        decades_per_tick = max(1, math.ceil((maximum - low) / 3))
        return Scale(maximum - 3 * decades_per_tick, decades_per_tick, 3)
    if chart in ACTIVITY_CHARTS:
        count_per_tick = max(1, math.ceil(high / 3))
        return Scale(0, count_per_tick, max(1, math.ceil(high / count_per_tick)))
    if chart == "output":
        return Scale.from_range(low, high, padding=_OUTPUT_PADDING_FRACTION)
    if chart in ("state", "input"):
        return Scale.from_amplitude(max(-low, high), 2 if chart == "state" else 1)
    return Scale.from_range(min(low, 1.0 if chart == "sector" else 0.0), high)


def _choose_line_width(chart: str, series: Series, rem: float) -> float:
    if series.dashed:
        width = rem / 14
    elif chart in ("output", "state", "input"):
        width = rem / 8.5
    else:
        width = rem / 11
    # The second run is drawn wider and below the first, so that both are visible where they coincide.
    return width * (1 + series.track.index / 2)


def _draw_marker_labels(axes: Axes, markers: list[Marker]) -> None:
    """Label the markers, newest first. A label that would overlap another moves down a row, or is omitted.

    Of overlapping labels that differ only in their numbers, as from a dragged slider, the newest is drawn.
    """
    canvas, height = axes.canvas, 1.45 * axes.canvas.rem
    left_edge_by_row = [math.inf] * _MARKER_LABEL_ROW_COUNT
    left_edge_by_template: dict[str, float] = {}
    for time, text in reversed(markers):
        width = (0.43 * len(text) + 1.1) * canvas.rem
        x = float(axes.transform_times(time))
        left = x - width if x - width >= axes.left else x
        row = next((row for row, edge in enumerate(left_edge_by_row) if left + width < edge), None)
        template = re.sub(r"[\d.]+", "", text)
        if row is not None and left + width < left_edge_by_template.get(template, math.inf):
            left_edge_by_row[row] = left_edge_by_template[template] = left
            y = axes.top + row * (height + 2)
            canvas.fill_path(build_rectangle(left, y, width, height), FOREGROUND_COLOUR)
            canvas.draw_text(text, left + width / 2, y + height / 2 + 1, "#fff", "center", width - 4)
