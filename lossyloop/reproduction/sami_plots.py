"""The figures of Sami's thesis."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import solve_continuous_are

from lossyloop.formatting.figures import COLOURS, create_figure, select_extreme_indices, style_axes
from lossyloop.mdp import MOVES, GridWorld
from node_core.batch_math import Array
from node_core.model import Model

_PLOT_BUCKET_COUNT = 1500
_TRANSIENT_FRACTION = 0.02  # of the time axis
_SYMLOG_PEAK_RATIO = 20  # an initial input this much larger than the later ones gets a logarithmic axis


@dataclass(frozen=True)
class Response:
    """A closed-loop trajectory: time `t` in seconds, state `x`, scalar input `u` and cumulative `cost`."""

    t: Array
    x: Array
    u: Array
    cost: Array


def plot_response(response: Response, title: str, end_time: float) -> Figure:
    """Plot the pendulum's state, input and cumulative cost up to `end_time` seconds."""
    figure = create_figure(6.4, 5.4)
    state_axes, input_axes, cost_axes = map(style_axes, figure.subplots(3, sharex=True))
    curves = [
        (state_axes, response.x[:, 0], "angle $x_1$ (rad)"),
        (state_axes, response.x[:, 1], "speed $x_2$ (rad/s)"),
        (input_axes, response.u, ""),
        (cost_axes, response.cost, ""),
    ]
    for axes, values, label in curves:
        indices = select_extreme_indices(values, _PLOT_BUCKET_COUNT)
        axes.plot(response.t[indices], values[indices], lw=1.3, label=label)
    state_axes.set(title=title, ylabel="state")
    state_axes.legend(frameon=False)
    peak_after_transient = float(np.abs(response.u[response.t > _TRANSIENT_FRACTION * end_time]).max())
    if np.abs(response.u).max() > _SYMLOG_PEAK_RATIO * peak_after_transient:
        input_axes.set_yscale("symlog", linthresh=1)
    input_axes.set_ylabel("input $u$")
    cost_axes.set(ylabel="cumulative cost", xlabel="time (s)", xlim=(-end_time / 100, end_time))
    cost_axes.text(0.99, 0.08, f"total {response.cost[-1]:.4f}", transform=cost_axes.transAxes, ha="right")
    figure.align_ylabels()
    return figure


def plot_value_matrices(model: Model, positions: ArrayLike, P: Array, x_label: str, title: str) -> Figure:
    """Plot the entries of each 2×2 matrix in `P` over `positions`, with the Riccati solution of `model`."""
    figure = create_figure(6.4, 3.6)
    axes = style_axes(figure.subplots())
    optimal_P = solve_continuous_are(model.A, model.B, model.Q, model.R)
    for (i, j), colour in zip(((0, 0), (0, 1), (1, 1)), COLOURS, strict=False):
        label = f"$p_{{{i + 1}{j + 1}}}$"
        axes.semilogy(positions, P[:, i, j], marker="o", ms=4, lw=1.3, color=colour, label=label)
        axes.axhline(optimal_P[i, j], color="0.4", ls=":", lw=1, label="Riccati" if i == 1 else None)
    axes.set(title=title, xlabel=x_label, ylabel="entries of $P$")
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def plot_learning_input(time_ms: Array, u: Array, end_times_ms: tuple[float, float]) -> Figure:
    """Plot the applied input up to each of two end times, shading the intervals in which it is zero."""
    figure = create_figure(6.4, 4.6)
    is_off = (u == 0) | (np.roll(u, 1) == 0)
    for axes, end_time in zip(map(style_axes, figure.subplots(2)), end_times_ms, strict=True):
        mask = time_ms <= end_time
        axes.plot(time_ms[mask], u[mask], drawstyle="steps-post", lw=1.3)
        transform = axes.get_xaxis_transform()
        axes.fill_between(
            time_ms[mask], 0, 1, is_off[mask], transform=transform, color="0.88", label="control off"
        )
        axes.set(xlabel="time (ms)", ylabel="input $u$", xlim=(0, end_time))
    figure.axes[0].set_title("The control applied while learning")
    figure.axes[1].set_yscale("symlog", linthresh=1)
    figure.axes[0].legend(frameon=False, loc="upper left")
    figure.align_ylabels()
    return figure


def plot_grid_world(world: GridWorld, utilities: Array, policy: NDArray[np.intp]) -> Figure:
    """Plot the utility and the action of each cell of the 4×3 grid world."""
    figure = create_figure(4.8, 3.7)
    axes = figure.subplots()
    axes.set_facecolor("0.45")
    axes.imshow(
        world.reshape_to_grid(utilities), cmap="RdBu", vmin=-1.8, vmax=1.8, extent=(0.5, 4.5, 0.5, 3.5)
    )
    for cell, utility, action in zip(world.cells, utilities, policy, strict=True):
        text = f"{utility:+.0f}" if cell in world.exits else f"{utility:.3f}\n{list(MOVES)[action]}"
        axes.text(*cell, text, ha="center", va="center", fontsize=12)
    axes.set(title="Utilities and the optimal policy", xticks=range(1, 5), yticks=range(1, 4))
    return figure
