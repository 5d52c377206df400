"""The figures of Wafi and Siami's paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lossyloop.formatting.figures import CAUSE_COLOURS, create_figure, style_axes
from lossyloop.records.result import Result
from lossyloop.sweeps.result import Sweep

_NORM_FLOOR = 1e-16  # so that a zero state has a finite logarithm
_MAX_LOG_PEAK = 150  # replaces the infinite peak of a diverged run
_ALPHA_TICKS = (1, 5, 10, 15, 20)


@dataclass(frozen=True)
class FigureColumn:
    """One column of Figure 5 or 6.

    Attributes
    ----------
    title : str
        The column's title.
    switch_step : int
        The step at which the plant switches.
    runs : dict of str to list of Result
        For each controller's label, one run per initial state.
    """

    title: str
    switch_step: int
    runs: dict[str, list[Result]]


def plot_trajectory_grid(columns: Sequence[FigureColumn], *, share_y: bool) -> Figure:
    """Plot two rows for each controller: x₁ as in the paper, and log ‖x‖, in which the switch is visible."""
    row_count = 2 * len(columns[0].runs)
    figure = create_figure(11, 1.8 * row_count)
    grid = figure.subplots(row_count, len(columns), sharex=True, sharey="row" if share_y else False)
    for axes in grid.flat:
        style_axes(axes)
    for j, column in enumerate(columns):
        for i, runs in enumerate(column.runs.values()):
            _plot_trajectories(grid[2 * i, j], grid[2 * i + 1, j], runs, column.switch_step)
        grid[0, j].set_title(column.title, fontsize=10)
        grid[-1, j].set_xlabel("time (s)")
    for i, label in enumerate(columns[0].runs):
        grid[2 * i, 0].set_ylabel(f"{label}\n$x_1$")
        grid[2 * i + 1, 0].set_ylabel(f"{label}\n$\\log_{{10}} \\|x\\|$")
    handles = [handle for axes in grid[:2, 0] for handle in axes.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    figure.align_ylabels()
    return figure


def plot_alpha_sweeps(alphas: Sequence[int], sweeps: Mapping[str, Sweep]) -> Figure:
    """Plot the converged fraction and the median peak over `alphas`, for each labelled sweep of Table 1."""
    figure = create_figure(8.4, 3.4)
    fraction_axes, peak_axes = map(style_axes, figure.subplots(1, 2))
    for (label, sweep), marker in zip(sweeps.items(), "os^x", strict=True):
        fraction_axes.plot(alphas, sweep.cells["converged"], marker=marker, ms=4, lw=1.2, label=label)
        log_peaks = np.minimum(np.log10(sweep.cells["peak_median"]), _MAX_LOG_PEAK)
        peak_axes.plot(alphas, log_peaks, marker=marker, ms=4, lw=1.2)
    for axes in (fraction_axes, peak_axes):
        axes.set(xlabel="α after the switch", xticks=_ALPHA_TICKS)
    fraction_axes.set_ylabel("fraction converged")
    peak_axes.set(ylabel=r"$\log_{10}$ of the median peak", ylim=(-1, 30))
    figure.legend(loc="outside lower center", ncols=len(sweeps), frameon=False)
    return figure


def _plot_trajectories(state_axes: Axes, norm_axes: Axes, runs: Sequence[Result], switch_step: int) -> None:
    for run in runs:
        state_axes.plot(run.k, run.x[:, 0], lw=1.1, label=f"$x_0$ = ({run.x[0, 0]:g}, {run.x[0, 1]:g})")
        norm_axes.plot(run.k, np.log10(np.maximum(np.linalg.norm(run.x, axis=1), _NORM_FLOOR)), lw=1.1)
    # The runs have the same seed, and therefore the same losses.
    lost_steps = runs[-1].k[runs[-1].cause == "injected"]
    if len(lost_steps):
        transform, colour = norm_axes.get_xaxis_transform(), CAUSE_COLOURS["injected"]
        norm_axes.vlines(lost_steps, 0, 0.07, transform=transform, colors=colour, lw=1, label="lost")
    for axes, label in ((state_axes, "switch"), (norm_axes, None)):
        axes.axvline(switch_step, color="#D00000", ls="--", lw=0.9, label=label)
        axes.margins(x=0)
