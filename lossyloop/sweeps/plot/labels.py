"""The text of a sweep's plot: titles, value labels and the legend."""

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lossyloop.formatting.figures import escape_mathtext
from lossyloop.sweeps.grid import Axis
from node_core.config.channel_config import LINK_NAMES
from node_core.tracking_metrics import TRACKING_METRIC_NAMES

_METRIC_TITLES = {
    "converged": "fraction converged",
    "diverged": "fraction diverged",
    "cost": "cost",
    "peak": "peak ‖x‖",
    "final_norm": "final ‖x‖",
    "settling": "settling time (s)",
    "iae": "IAE",
    "overshoot": "overshoot (%)",
    "settling_time": "2% settling time (s)",
    "final_error": "final error",
    "lost": "commands lost",
    "delivered": "commands delivered",
    "late": "commands late",
    "late_applied": "late commands applied",
    "mean_age": "mean age of information (s)",
    "medium_use": "use of the medium",
    "collisions": "packets collided",
    "converged_loops": "loops converged",
    "packets": "packets sent on all links",
    **{f"{link}_sent": f"{link} packets sent" for link in LINK_NAMES},
    **{f"{link}_received": f"{link} packets received" for link in LINK_NAMES},
    **{f"{link}_bits": f"{link} bits sent" for link in LINK_NAMES},
}
_MAX_LABEL_LENGTH = 44
_PANEL_WIDTH_CHARACTERS = 62
_HANDLE_WIDTH_CHARACTERS = 6


def format_metric_title(metric: str) -> str:
    """Return a metric's axis label."""
    name = metric.rstrip("0123456789")
    if name != metric and name in TRACKING_METRIC_NAMES:
        return f"{_METRIC_TITLES[name]} of output {metric.removeprefix(name)}"
    return _METRIC_TITLES.get(metric) or format_label(metric)


def format_label(text: str) -> str:
    """Truncate a user's text, and escape it for Matplotlib."""
    if len(text) > _MAX_LABEL_LENGTH:
        text = text[: _MAX_LABEL_LENGTH - 1] + "…"
    return escape_mathtext(text)


def format_axis_values(axis: Axis, *, for_legend: bool = False) -> list[str]:
    """Return a short label for each value. In a legend, a number or a boolean includes its key."""
    labels = [
        label.replace('"', "").removeprefix("{").removesuffix("}").removeprefix("kind=")
        for label in axis.labels
    ]
    if for_legend and (axis.numbers is not None or {"true", "false"} & set(axis.labels)):
        labels = [f"{axis.key} = {label}" for label in labels]
    return [format_label(label) for label in labels]


def add_legend(figure: Figure, handles: list[Line2D], caption: str, panel_column_count: int) -> None:
    """Add a legend below the panels, with `caption` as its title."""
    figure.set_layout_engine("constrained", w_pad=0.1, h_pad=0.07)
    label_width = max((len(str(handle.get_label())) for handle in handles), default=1)
    max_columns = _PANEL_WIDTH_CHARACTERS * panel_column_count // (label_width + _HANDLE_WIDTH_CHARACTERS)
    figure.legend(
        handles=handles,
        title=caption,
        loc="outside lower center",
        ncols=max(1, min(len(handles), max_columns)),
        frameon=False,
        fontsize=9,
        title_fontsize=8,
    )
