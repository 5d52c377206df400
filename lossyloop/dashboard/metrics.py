"""The metrics on a run's card, computed over the visible steps."""

import math

import numpy as np

from lossyloop.dashboard.formatting import format_duration, format_number, format_percentage
from lossyloop.dashboard.timeline import Track
from node_core.batch_math import Array
from node_core.packets import INJECTED, LATE, NONE, NOT_SCHEDULED, TRANSPORT

METRIC_LABELS = {
    "lost": "commands lost",
    "missed": "deadlines missed",
    "round_trip": "round trip",
    "peak": "peak ‖x‖",
    "cost": "cost per step",
}


def compute_metrics(track: Track) -> dict[str, str]:
    """Return the formatted value of each metric in `METRIC_LABELS`."""
    causes = track.get_column("cause")
    delivered_count = int((causes == NONE).sum())
    dropped_count = int(((causes == INJECTED) | (causes == NOT_SCHEDULED)).sum())
    missed_count = int(((causes == LATE) | (causes == TRANSPORT)).sum())
    forwarded_count = delivered_count + missed_count
    command_count = forwarded_count + dropped_count
    lost_fraction = (dropped_count + missed_count) / command_count if command_count else None
    missed_fraction = missed_count / forwarded_count if track.reader.realtime and forwarded_count else None
    round_trips, norms = _drop_nans(track.get_column("round_trip")), _drop_nans(track.get_column("norm"))
    return {
        "lost": format_percentage(lost_fraction),
        "missed": format_percentage(missed_fraction),
        "round_trip": format_duration(float(np.median(round_trips)) if len(round_trips) else math.nan),
        "peak": format_number(norms.max() if len(norms) else math.nan),
        "cost": format_number(_compute_cost_per_step(track.get_column("cost"))),
    }


def _drop_nans(values: Array) -> Array:
    return values[~np.isnan(values)]


def _compute_cost_per_step(cumulative_costs: Array) -> float:
    indices = np.flatnonzero(~np.isnan(cumulative_costs))
    if len(indices) < 2:
        return math.nan
    first, last = int(indices[0]), int(indices[-1])
    return (float(cumulative_costs[last]) - float(cumulative_costs[first])) / (last - first)
