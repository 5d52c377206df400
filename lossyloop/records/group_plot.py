"""The plot of several loops: each one's state norm, and a timeline of who transmitted."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from channel.grants import COLLIDED, DENIED, GRANTED
from lossyloop.formatting.figures import (
    create_figure,
    escape_mathtext,
    select_extreme_indices,
    set_log_ticks,
    style_axes,
)
from lossyloop.formatting.run_summary import format_status
from lossyloop.records.result import Result
from node_core.batch_math import Array

_RESULT_STYLES = {
    GRANTED: ("carried", "#0072B2"),
    DENIED: ("not scheduled", "#DDDDDD"),
    COLLIDED: ("collided", "#D55E00"),
}
_MAX_LABELLED_LOOPS = 8
_MAX_LABELLED_SENDERS = 24
_BUCKET_COUNT = 1000
_NORM_RANGE = (1e-16, 1e150)


def plot_loops(summary: dict[str, Any], loops: dict[str, Result]) -> Figure:
    """Return the figure of a run with this top-level `summary`."""
    figure = create_figure(9, 6)
    figure.suptitle(
        escape_mathtext(f"{summary['scenario']}, {summary['medium']['scheduler']}: {format_status(summary)}")
    )
    norm_axes, timeline_axes = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    loops = {name: loop for name, loop in loops.items() if len(loop.t) > 1}
    if loops:
        _draw_norms(style_axes(norm_axes), loops)
        _draw_timeline(timeline_axes, loops, summary["medium"]["links"])
    timeline_axes.set_xlabel("time (s)")
    return figure


def _draw_norms(axes: Axes, loops: dict[str, Result]) -> None:
    for name, loop in loops.items():
        centre = loop.summary.get("operating_point", {}).get("x", 0.0)
        error = loop.x - centre if loop.r is None else loop.y - loop.r
        with np.errstate(all="ignore"):
            log_norm = np.log10(np.clip(np.linalg.norm(error, axis=1), *_NORM_RANGE))
        indices = select_extreme_indices(log_norm, _BUCKET_COUNT)
        axes.plot(loop.t[indices], log_norm[indices], linewidth=1, label=name)
    set_log_ticks(axes.yaxis, *axes.get_ylim())
    axes.set_ylabel("distance from the target")
    if len(loops) <= _MAX_LABELLED_LOOPS:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _draw_timeline(axes: Axes, loops: dict[str, Result], links: list[str]) -> None:
    labels: list[str] = []
    results = set()
    for name, loop in loops.items():
        columns = {
            column: values for column, values in loop.grants.items() if column.startswith(tuple(links))
        }
        for column, values in columns.items():
            row, end_time = len(labels), len(values) * (loop.t[1] - loop.t[0])
            extent = (0, end_time, row - 0.4, row + 0.4)
            axes.imshow(_convert_to_colours(values), extent=extent, aspect="auto", interpolation="nearest")
            labels.append(name if len(columns) == 1 else f"{name} {column}")
            results |= set(np.unique(values).tolist())
    axes.set(
        xlim=(0, max(2 * loop.t[-1] - loop.t[-2] for loop in loops.values())), ylim=(len(labels) - 0.5, -0.5)
    )
    axes.spines[["top", "right"]].set_visible(False)
    if len(labels) <= _MAX_LABELLED_SENDERS:
        axes.set_yticks(range(len(labels)), labels)
    else:
        axes.set_ylabel("sender")
    handles = [
        Patch(color=colour, label=text)
        for result, (text, colour) in _RESULT_STYLES.items()
        if result in results
    ]
    axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _convert_to_colours(results: Array) -> Array:
    """Return one row of pixels. In a long run, each is the mean colour of several steps."""
    palette = np.array([(1.0, 1.0, 1.0), *(to_rgb(colour) for _, colour in _RESULT_STYLES.values())])
    starts = np.arange(0, len(results), max(1, len(results) // (_BUCKET_COUNT // 2)))
    sums = np.add.reduceat(palette[results.astype(np.intp)], starts)
    return np.minimum(sums / np.diff(starts, append=len(results))[:, None], 1.0)[None]
