"""The plot of one run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from lossyloop.formatting.figures import (
    CAUSE_COLOURS,
    COLOURS,
    create_figure,
    escape_mathtext,
    format_subscript,
    select_extreme_indices,
    style_axes,
)
from lossyloop.formatting.run_summary import format_status
from node_core.batch_math import Array
from node_core.packets import CAUSES

_BUCKET_COUNT = 1000
_MAX_LINES = 12
_MAX_LABELLED_COMPONENTS = 3
_MAX_OUTPUT_PANELS = 4
_MAX_LABEL_LENGTH = 30
_MAX_LABELLED_CHANGES = 8
_MAX_CHANGE_LABEL_LENGTH = 40
_MAX_PLOTTED_MAGNITUDE = 1e150  # Matplotlib's transforms overflow on much larger values
_MIN_RELATIVE_NORM = 1e-16
_SYMLOG_GROWTH_RATIO = 300  # of the largest state entry to the largest initial one
_MIN_INITIAL_MAGNITUDE = 0.1
_MAX_UNBINNED_LOSS_STEPS = 600
_LOSS_BIN_COUNT = 150
_APPLIED_LATE_COLOUR = "#009E73"
_SIGNAL_SYMBOLS = {"state": "x", "output": "y", "input": "u"}


@dataclass(frozen=True)
class PlotData:
    """The data that the plot shows. Each field is the attribute of `Result` with the same name."""

    summary: dict[str, Any]
    trace: dict[str, Array]
    cost: float
    t: Array
    x: Array
    y: Array
    u: Array
    applied: Array
    applied_late: NDArray[np.bool_]
    measured: Array | None
    xhat: Array | None
    r: Array | None
    d: Array | None
    gain: Array | None


_Panel: TypeAlias = tuple[
    Callable[[Axes, PlotData], None], float
]  # the function that draws it, and its height


def plot_run(run: PlotData) -> Figure:
    """Plot the states, the input and the lost commands, and each other signal that the trace has."""
    summary = run.summary
    panels = _list_output_panels(run)
    # The outputs may be the state itself, and a device may report outputs only.
    is_state_redundant = np.isnan(run.x).all() or np.array_equal(run.x, run.y)
    if not panels or run.xhat is not None or not is_state_redundant:
        panels.append((_draw_states, 2.0 if panels else 2.6))
    panels += [(_draw_norm, 1.4), (_draw_inputs, 2.0), (_draw_losses, 0.8)]
    if "buffer_offset" in run.trace:
        panels.append((_draw_buffer, 0.8))
    if "K1_1" in run.trace:
        panels.append((_draw_gain, 2.0))
    if "learning" in summary:
        panels.append((_draw_cost, 1.6))
    heights = [height for _, height in panels]
    figure = create_figure(9, 0.8 + 0.85 * sum(heights))
    all_axes = list(figure.subplots(len(panels), sharex=True, height_ratios=heights))
    for axes, (draw_panel, _) in zip(all_axes, panels, strict=True):
        draw_panel(style_axes(axes), run)
        if "learning" in summary:
            _shade_learning(axes, run, label="learning" if draw_panel is _draw_gain else "")
        axes.margins(x=0)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8)
    _mark_changes(all_axes, run)
    all_axes[-1].set_xlabel("time (s)")
    figure.suptitle(
        escape_mathtext(f"{summary['scenario']}: {format_status(summary)}, cost {run.cost:.4g}"), wrap=True
    )
    figure.align_ylabels()
    return figure


def _list_output_panels(run: PlotData) -> list[_Panel]:
    """Return a panel for each output, since their units differ, or one for all if there are many."""
    if "y1" not in run.trace:
        return []
    indices = range(run.y.shape[1])
    if len(indices) > _MAX_OUTPUT_PANELS:
        return [(partial(_draw_outputs, indices=indices), 2.6)]
    height = 2.4 if len(indices) == 1 else 1.6
    return [(partial(_draw_outputs, indices=[index]), height) for index in indices]


def _list_labels(run: PlotData, group: str, count: int) -> list[str]:
    """Return the name and the unit of each component of a group: `state`, `output` or `input`."""
    signals = run.summary.get("signals", {})
    names = signals.get(f"{group}s") or [format_subscript(_SIGNAL_SYMBOLS[group], i) for i in range(count)]
    units = signals.get(f"{group}_units") or [""] * count
    labels = [f"{name} ({unit})" if unit else name for name, unit in zip(names, units, strict=True)]
    # Matplotlib omits a label that starts with an underscore from the legend.
    return [escape_mathtext(label[:_MAX_LABEL_LENGTH].lstrip("_")) for label in labels]


def _qualify_labels(labels: list[str], qualifier: str) -> list[str]:
    """Return the labels of secondary lines. Of many such lines, only the first is in the legend."""
    if len(labels) > _MAX_LABELLED_COMPONENTS:
        return [qualifier] + [""] * (len(labels) - 1)
    return [f"{label} {qualifier}" for label in labels]


def _draw_lines(axes: Axes, t: Array, columns: Array, labels: list[str], **style: Any) -> None:
    """Draw the known values of the first `_MAX_LINES` columns, downsampled."""
    style.setdefault("lw", 1.3)
    for index, (column, label) in enumerate(zip(columns.T[:_MAX_LINES], labels, strict=False)):
        known = np.flatnonzero(~np.isnan(column))
        if len(column) and not len(known):
            continue
        indices = known[select_extreme_indices(column[known], _BUCKET_COUNT)]
        values = np.clip(column[indices], -_MAX_PLOTTED_MAGNITUDE, _MAX_PLOTTED_MAGNITUDE)
        line_style: dict[str, Any] = {"color": COLOURS[index % len(COLOURS)], **style}
        axes.plot(t[indices], values, label=label, **line_style)
    if columns.shape[1] > _MAX_LINES:
        axes.set_title(f"the first {_MAX_LINES} of {columns.shape[1]}", loc="right", fontsize=8)


def _set_y_scale(axes: Axes, run: PlotData, values: Array) -> None:
    """Use a symmetric logarithmic scale if the state grows so much that a linear one would hide the rest."""
    magnitudes = np.nan_to_num(np.abs(run.y if np.isnan(run.x).all() else run.x))
    if not len(magnitudes):
        return
    reference_magnitude = 0.0 if run.r is None else np.abs(run.r).max()
    initial_magnitude = max(magnitudes[0].max(), reference_magnitude, _MIN_INITIAL_MAGNITUDE)
    if magnitudes.max() > _SYMLOG_GROWTH_RATIO * initial_magnitude:
        decade_count = np.log10(min(magnitudes.max(), _MAX_PLOTTED_MAGNITUDE))
        axes.set_yscale("symlog", linthresh=1.0, linscale=max(1.0, decade_count / 2))
        axes.yaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
        limit = 3 * float(np.clip(np.nanmax(np.abs(values), initial=1.0), 1.0, _MAX_PLOTTED_MAGNITUDE))
        axes.set_ylim(-limit, limit)


def _draw_outputs(axes: Axes, run: PlotData, indices: Sequence[int]) -> None:
    all_labels = _list_labels(run, "output", run.y.shape[1])
    labels, y = [all_labels[index] for index in indices], run.y[:, indices]
    is_single = len(labels) == 1
    axes.set_ylabel(labels[0] if is_single else "output")
    _set_y_scale(axes, run, y)
    _draw_lines(axes, run.t, y, ["output"] if is_single else labels)
    if run.r is not None:
        style: dict[str, Any] = {"color": "black"} if is_single else {}
        reference_labels = ["reference"] if is_single else _qualify_labels(labels, "reference")
        _draw_lines(
            axes, run.t, run.r[:, indices], reference_labels, ls="--", lw=1.0, drawstyle="steps-post", **style
        )
    if run.measured is not None and is_single:
        _draw_lines(
            axes,
            run.t,
            run.measured[:, indices],
            ["measured"],
            ls="",
            marker=".",
            ms=3,
            color=COLOURS[1],
            zorder=1,
        )


def _draw_states(axes: Axes, run: PlotData) -> None:
    labels = _list_labels(run, "state", run.x.shape[1])
    _set_y_scale(axes, run, run.x)
    _draw_lines(axes, run.t, run.x, labels)
    if run.xhat is not None:
        _draw_lines(axes, run.t, run.xhat, _qualify_labels(labels, "estimate"), ls=":", lw=1.5)
    axes.set_ylabel("state")


def _draw_norm(axes: Axes, run: PlotData) -> None:
    """Draw the error's logarithm, which shows the effect of a switch or a loss once the error is small."""
    point = run.summary.get("operating_point")
    error: NDArray[np.floating[Any]]
    if run.r is not None:
        error, label = run.y - run.r, "y − r"
    elif np.isnan(run.x).all() and "y1" in run.trace:
        error, label = (run.y - point["y"], "y − y*") if point else (run.y, "y")
    else:
        error, label = (run.x - point["x"], "x − x*") if point else (run.x, "x")
    with np.errstate(over="ignore"):
        norm = np.minimum(np.linalg.norm(error, axis=1, keepdims=True), _MAX_PLOTTED_MAGNITUDE)
    positive_norms = norm[norm > 0]
    if len(positive_norms):  # a leading zero, as before a reference's step, has no logarithm
        norm[: np.argmax(norm > 0)] = np.nan
    floor = _MIN_RELATIVE_NORM * (positive_norms[0] if len(positive_norms) else 1.0)
    _draw_lines(axes, run.t, np.log10(np.maximum(norm, floor)), [""])
    axes.set_ylabel(f"log₁₀ ‖{label}‖")


def _draw_inputs(axes: Axes, run: PlotData) -> None:
    _set_y_scale(axes, run, run.applied)
    labels = _list_labels(run, "input", run.u.shape[1])
    _draw_lines(axes, run.t, run.applied, [f"{label} applied" for label in labels], drawstyle="steps-post")
    style: dict[str, Any] = {"drawstyle": "steps-post", "lw": 1.0}
    _draw_lines(axes, run.t, run.u, _qualify_labels(labels, "commanded"), ls=":", alpha=0.7, **style)
    if run.d is not None:
        if len(labels) == 1:
            _draw_lines(axes, run.t, run.d, ["disturbance"], ls="--", color="black", **style)
        else:
            _draw_lines(axes, run.t, run.d, _qualify_labels(labels, "disturbance"), ls="--", **style)
    axes.set_ylabel("input")


def _draw_buffer(axes: Axes, run: PlotData) -> None:
    """Draw how far into the last command's sequence the applied input is."""
    offset = np.nan_to_num(run.trace["buffer_offset"])
    indices = select_extreme_indices(offset, _BUCKET_COUNT)
    label = f"from the buffer: {np.count_nonzero(offset):,}"
    axes.fill_between(run.t[indices], offset[indices], step="post", color=COLOURS[0], lw=0, label=label)
    max_offset = max(1, int(offset.max(initial=0)))
    axes.set(ylabel="buffer\noffset", ylim=(0, max_offset), yticks=[0, max_offset])


def _draw_losses(axes: Axes, run: PlotData) -> None:
    """Draw a bar for each lost command; in a long run, for the fraction lost in each bin of steps."""
    t = run.t
    axes.set(ylabel="late or\nlost" if run.applied_late.any() else "lost", ylim=(0, 1), yticks=[])
    if len(t) < 2:
        return
    bin_size = 1 if len(t) <= _MAX_UNBINNED_LOSS_STEPS else len(t) // _LOSS_BIN_COUNT
    bin_starts = np.arange(0, len(t), bin_size)
    step_counts = np.diff(bin_starts, append=len(t))
    edges = np.append(t[bin_starts], 2 * t[-1] - t[-2])
    bottom = np.zeros(len(bin_starts))
    for label, colour, is_missing in _list_missing_commands(run):
        if is_missing.any():
            top = bottom + np.add.reduceat(is_missing.astype(float), bin_starts) / step_counts
            axes.stairs(
                top, edges, baseline=bottom, fill=True, color=colour, label=f"{label}: {is_missing.sum():,}"
            )
            bottom = top
    if bin_size > 1:
        axes.set_yticks([0, 1], ["0%", "100%"])


def _list_missing_commands(run: PlotData) -> list[tuple[str, str, NDArray[np.bool_]]]:
    """Return the label, the colour and the steps of each kind of command that missed its step."""
    kinds = []
    for cause, colour in CAUSE_COLOURS.items():
        has_cause = run.trace["cause"] == CAUSES.index(cause)
        if cause == "late" and "late_commands" in run.summary:
            kinds.append(("late, applied", _APPLIED_LATE_COLOUR, has_cause & run.applied_late))
            kinds.append(("late, not applied", colour, has_cause & ~run.applied_late))
        else:
            kinds.append((cause.replace("_", " "), colour, has_cause))
    return kinds


def _draw_gain(axes: Axes, run: PlotData) -> None:
    assert run.gain is not None
    step_count, m, n = run.gain.shape
    labels = [format_subscript("K", i, j) for i in range(m) for j in range(n)]
    _draw_lines(axes, run.t, run.gain.reshape(step_count, m * n), labels, drawstyle="steps-post")
    axes.set_ylabel("gain (u = −Kx)")


def _draw_cost(axes: Axes, run: PlotData) -> None:
    """Draw the cumulative cost. An episode's exploration cost, known at its end, is interpolated over it."""
    axes.set_ylabel("cumulative cost")
    if len(run.t) < 2:
        return
    cost = np.minimum(run.trace["cost"], _MAX_PLOTTED_MAGNITUDE)
    # Interpolating in cost, and not in time, keeps an episode's exploitation cost from decreasing.
    learning_cost = np.cumsum(run.trace["learning"] * np.diff(cost, prepend=0))
    recorded = run.trace["exploration"]
    episode_ends = np.flatnonzero(np.diff(recorded, prepend=0))
    interpolated = np.interp(learning_cost, [0, *learning_cost[episode_ends]], [0, *recorded[episode_ends]])
    total = run.summary["learning"]["exploration"]
    if total is not None and recorded[-1] > 0:  # the summary corrects the controller's estimate
        interpolated *= total / recorded[-1]
    exploration = np.minimum(interpolated, cost)
    indices = select_extreme_indices(cost, _BUCKET_COUNT)
    t, cost, exploitation = run.t[indices], cost[indices], (cost - exploration)[indices]
    if run.summary["learning"]["exploration"] is None:
        axes.fill_between(t, 0, cost, color=COLOURS[6], alpha=0.5, lw=0)
        return
    exploration_label = f"exploration: {exploration[-1]:.3g}"
    exploitation_label = f"exploitation: {exploitation[-1]:.3g}"
    axes.fill_between(t, exploitation, cost, color=COLOURS[5], lw=0, label=exploration_label)
    axes.fill_between(t, 0, exploitation, color=COLOURS[4], lw=0, alpha=0.6, label=exploitation_label)


def _shade_learning(axes: Axes, run: PlotData, *, label: str) -> None:
    edges = np.flatnonzero(np.diff(run.trace["learning"], prepend=0, append=0))
    intervals = run.t[np.minimum(edges, len(run.t) - 1)].reshape(-1, 2)
    rectangles = [[(start, 0), (start, 1), (end, 1), (end, 0)] for start, end in intervals]
    collection = PolyCollection(rectangles, color=COLOURS[2], alpha=0.15, zorder=0, label=label)
    collection.set_transform(axes.get_xaxis_transform())
    axes.add_collection(collection, autolim=False)


def _mark_changes(all_axes: list[Axes], run: PlotData) -> None:
    k = run.trace["k"]
    changes = [change for change in run.summary["changes"] if len(k) and k[0] <= change["step"] <= k[-1]]
    times = np.interp([change["step"] for change in changes], k, run.t) if changes else []
    for axes in all_axes:
        axes.vlines(times, 0, 1, transform=axes.get_xaxis_transform(), colors="0.35", linestyles="--", lw=0.9)
    if len(changes) > _MAX_LABELLED_CHANGES:
        return
    for change, time in zip(changes, times, strict=True):
        key, value = change["key"].split(".", 1)[1], change["value"]
        label = key if key == "switch" or isinstance(value, list | dict) else f"{key} = {value}"
        all_axes[0].annotate(
            escape_mathtext(label[:_MAX_CHANGE_LABEL_LENGTH]),
            (time, 1),
            xycoords=("data", "axes fraction"),
            xytext=(3, -2),
            textcoords="offset points",
            rotation=90,
            va="top",
            fontsize=8,
            color="0.25",
        )
