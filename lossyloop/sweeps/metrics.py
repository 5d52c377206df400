"""The names of a sweep's metrics, and the array that holds them for each run."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from node_core.config.channel_config import LINK_NAMES
from node_core.tracking_metrics import TRACKING_METRIC_NAMES

# Every sweep has these. `settling` is in seconds, and infinite for a run that has not converged.
RUN_METRICS_DTYPE = np.dtype(
    [
        ("diverged", "?"),
        ("cost", "<f8"),
        ("peak", "<f8"),
        ("final_norm", "<f8"),
        ("settling", "<f8"),
        ("lost", "<i8"),
    ]
)
RunMetrics: TypeAlias = NDArray[np.void]  # of `build_metrics_dtype`, with one element for each run

PACKET_METRICS = (
    "delivered",
    "late",
    "late_applied",
    "packets",
    *(f"{link}_{count}" for link in LINK_NAMES for count in ("sent", "received", "bits")),
)
MEDIUM_METRICS = ("mean_age", "medium_use", "collisions", "converged_loops")  # of several loops


def build_metrics_dtype(extra_metrics: Iterable[str]) -> np.dtype[np.void]:
    """Return `RUN_METRICS_DTYPE` with a float field for each of `extra_metrics`."""
    return np.dtype([*RUN_METRICS_DTYPE.descr, *((name, "<f8") for name in extra_metrics)])


def list_extra_metrics(runs: RunMetrics) -> tuple[str, ...]:
    """Return the fields of `runs` beyond those of `RUN_METRICS_DTYPE`."""
    return (runs.dtype.names or ())[len(RUN_METRICS_DTYPE.descr) :]


def list_tracking_metrics(output_count: int) -> list[str]:
    """Return the tracking metrics of all outputs together and, if there are several, of each one."""
    suffixes: Sequence[int] = range(1, output_count + 1) if output_count > 1 else ()
    numbered = [f"{name}{suffix}" for name in TRACKING_METRIC_NAMES for suffix in suffixes]
    return [*TRACKING_METRIC_NAMES, *numbered] if output_count else []
