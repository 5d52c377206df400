"""The common style of figures: colours, axes, labels and downsampling."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from node_core.batch_math import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#000000")
CAUSE_COLOURS = {"injected": "#D55E00", "late": "#56B4E9", "transport": "#7B3294", "not_scheduled": "#999999"}
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_MIN_DECADES_FOR_POWER_TICKS = 2.5
_MAX_DECADES_FOR_LINEAR_TICKS = 0.6


def create_figure(width: float, height: float) -> "Figure":
    """Create a figure that needs no display and no global Matplotlib state. Sizes are in inches."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def style_axes(axes: "Axes") -> "Axes":
    """Apply the colour cycle, the grid and the open frame to `axes`, and return it."""
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, linewidth=0.6)
    return axes


def set_log_ticks(axis: "Axis", low: float, high: float) -> None:
    """Label an axis whose data are log₁₀ of values. Matplotlib's own log scale overflows near 10³⁰⁰.

    Parameters
    ----------
    axis : Axis
        The axis to label.
    low, high : float
        Its limits, as log₁₀ of the values.
    """
    from matplotlib.ticker import FuncFormatter, MaxNLocator

    if high - low >= _MIN_DECADES_FOR_POWER_TICKS:
        axis.set_major_locator(MaxNLocator(6, integer=True))
        axis.set_major_formatter(FuncFormatter(lambda power, _: f"$10^{{{power:.0f}}}$"))
        return
    if high - low < _MAX_DECADES_FOR_LINEAR_TICKS:
        values = np.asarray(MaxNLocator(5).tick_values(10**low, 10**high))
    else:
        values = np.outer(10.0 ** np.arange(np.floor(low), high + 1), [1, 2, 5]).ravel()
    values = values[(values >= 10**low) & (values <= 10**high) & (values > 0)]
    axis.set_ticks(np.log10(values), [f"{value:g}" for value in values])


def escape_mathtext(text: str) -> str:
    """Escape a user's text, so that Matplotlib does not parse it as a formula."""
    return text.replace("$", r"\$")


def format_subscript(name: str, *indices: int) -> str:
    """Return a label such as x₁, K₁₂ or K₁,₁₀ for zero-based `indices`."""
    subscripts = [str(index + 1) for index in indices]
    separator = "," if any(len(subscript) > 1 for subscript in subscripts) else ""
    return name + separator.join(subscripts).translate(_SUBSCRIPTS)


def select_extreme_indices(values: Array, bucket_count: int) -> NDArray[np.intp]:
    """Downsample a series for drawing, without losing its peaks.

    Returns
    -------
    ndarray of int
        In ascending order: the first index, the last, and those of the minimum and the maximum in each
        of `bucket_count` equal intervals.
    """
    if len(values) <= 2 * bucket_count:
        return np.arange(len(values))
    bucket_size = math.ceil(len(values) / bucket_count)
    buckets = np.pad(values, (0, -len(values) % bucket_size), mode="edge").reshape(-1, bucket_size)
    starts = np.arange(len(buckets)) * bucket_size
    indices = np.concatenate(([0, len(values) - 1], starts + buckets.argmin(1), starts + buckets.argmax(1)))
    return np.unique(np.minimum(indices, len(values) - 1))
