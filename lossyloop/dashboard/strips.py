"""The rendering of strips with a coloured block for each step: of commands, and of the medium."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossyloop.dashboard.axes import Axes
from lossyloop.dashboard.canvas import DisplayList
from lossyloop.dashboard.colours import FOREGROUND_COLOUR, GRANT_COLOURS, MUTED_COLOUR, PACKET_COLOURS
from lossyloop.dashboard.svg_paths import build_polyline
from lossyloop.dashboard.timeline import Timeline, Track
from node_core.packets import CAUSES

_MIN_LOSS_HEIGHT_FRACTION = 0.2  # keeps a single loss visible in a bucket of many steps
_SENDER_LABEL_WIDTH_REM = 10
_MIN_LABELLED_ROW_HEIGHT_REM = 0.7
_ROW_FILL_FRACTION = 0.8


class _Layer(NamedTuple):
    """The steps that have `value`, drawn with at least the fraction `min_height` of the strip's height."""

    value: int
    colour: str
    min_height: float


_PACKET_LAYERS = [
    _Layer(CAUSES.index(cause), colour, 1.0 if cause == "none" else _MIN_LOSS_HEIGHT_FRACTION)
    for cause, colour in PACKET_COLOURS.items()
]
_GRANT_LAYERS = [_Layer(result, colour, 0.0) for result, colour in GRANT_COLOURS.items()]


def draw_packet_strip(canvas: DisplayList, track: Track, timeline: Timeline) -> None:
    """Draw a block for each step's command, in the colour of its cause.

    In a block of several steps, each cause's height is proportional to its step count, with a minimum.
    """
    axes = Axes(canvas, timeline.start_time, timeline.end_time)
    start_step, _ = _align_buckets(axes, track)
    _draw_strip(
        axes,
        track,
        track.history.get_column("cause", start_step),
        _PACKET_LAYERS,
        canvas.height,
        canvas.height,
    )


def draw_medium_timeline(canvas: DisplayList, timeline: Timeline) -> None:
    """Draw a strip for each sender that contends for the medium, with the result of each of its packets."""
    axes = Axes(canvas, timeline.start_time, timeline.end_time, _SENDER_LABEL_WIDTH_REM)
    axes.draw_time_grid()
    senders = [
        (track, label, results)
        for track in timeline.tracks
        for label, results in _select_senders(track, _align_buckets(axes, track)[0]).items()
    ]
    row_height = axes.height / max(len(senders), 1)
    for index, (track, label, results) in enumerate(senders):
        height = _ROW_FILL_FRACTION * row_height
        bottom = axes.top + index * row_height + height
        _draw_strip(axes, track, results, _GRANT_LAYERS, bottom, height)
        if row_height >= _MIN_LABELLED_ROW_HEIGHT_REM * canvas.rem:
            right = axes.left - 0.5 * canvas.rem
            canvas.draw_text(label, right, bottom - height / 2, FOREGROUND_COLOUR, "right", right)
    if markers := timeline.list_markers():
        path = "".join(axes.build_vertical_line(marker.time) for marker in markers)
        canvas.stroke_path(path, MUTED_COLOUR, dashed=True)


def _select_senders(track: Track, start_step: int) -> dict[str, NDArray[np.int8]]:
    """Return the results of each of a loop's contending senders, by its label."""
    run, grants = track.run, track.history.get_grants(start_step)
    if not (len(grants) and run.group and run.channel and run.channel.medium):
        return {}
    *sensor_groups, commands = grants
    senders = {}
    if "sensor" in run.channel.medium.links:
        for number, results in enumerate(sensor_groups, 1):
            senders[f"sensor {number}" if len(sensor_groups) > 1 else "sensor"] = results
    if "actuator" in run.channel.medium.links:
        senders["command"] = commands
    name = run.group.loop
    return {f"{name} {label}" if len(senders) > 1 else name: results for label, results in senders.items()}


def _align_buckets(axes: Axes, track: Track) -> tuple[int, int]:
    return track.align_buckets(round(min(max(axes.width / 3, 200), 600)))


def _draw_strip(
    axes: Axes, track: Track, values: NDArray[Any], layers: list[_Layer], bottom: float, height: float
) -> None:
    """Stack `layers`, the last at the bottom. `values` starts at the step that `_align_buckets` gives."""
    if not len(values):
        return
    start_step, bucket_size = _align_buckets(axes, track)
    bucket_starts = np.arange(0, len(values), bucket_size)
    edge_times = track.convert_to_times(start_step + np.append(bucket_starts, len(values)))
    edges = axes.transform_times(edge_times).round()
    stack_heights = np.zeros(len(bucket_starts))
    shapes = []
    for value, colour, min_height in reversed(layers):
        fractions = np.add.reduceat(values == value, bucket_starts, dtype=float) / bucket_size
        if not fractions.any():
            continue
        stack_heights = np.minimum(
            stack_heights + np.where(fractions > 0, fractions.clip(min_height), 0.0), 1.0
        )
        corners = np.flatnonzero(np.diff(stack_heights, prepend=-1))
        outline = np.concatenate([[0], stack_heights[corners].repeat(2), [0]])
        x = np.append(edges[corners], edges[-1]).repeat(2)
        shapes.append((build_polyline(x, (bottom - height * outline).round()), colour))
    for path, colour in reversed(shapes):
        axes.canvas.fill_path(path, colour)
