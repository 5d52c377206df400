"""Select the metrics that a sweep's table and plot show."""

from collections.abc import Iterable

import numpy as np

from lossyloop.sweeps.csv_files import Columns
from lossyloop.sweeps.manifest import Plan
from lossyloop.sweeps.statistics import METRICS
from node_core.config.names import find_name, format_suggestion
from node_core.errors import BadInput
from node_core.tracking_metrics import TRACKING_METRIC_NAMES

FRACTION_METRICS = ("converged", "diverged")  # cells.csv has their mean, and the quantiles of the others


def find_metrics(plan: Plan, names: str | Iterable[str]) -> list[str]:
    """Return the standard spelling of each metric. A user's metric may be named as "module:function".

    Raises
    ------
    BadInput
        If the sweep has no such metric.
    """
    available = [*FRACTION_METRICS, *METRICS, "final_norm", "lost", *plan.extra_metrics]
    names_by_reference = {metric.reference: metric.name for metric in plan.user_metrics}
    metrics = []
    for name in map(str, [names] if isinstance(names, str) else names):
        metric = names_by_reference.get(name) or find_name(name, available)
        if metric is None:
            hint = format_suggestion(name, available)
            if find_name(name, TRACKING_METRIC_NAMES):
                hint = "it needs a scenario with [reference]"
            elif ":" in name:
                hint = "a function can be added only to a new sweep"
            raise BadInput(f"metric={name[:60]!r} is not a metric of this sweep; {hint}")
        metrics.append(metric)
    return metrics


def list_default_metrics(plan: Plan, cells: Columns) -> list[str]:
    """Return the metrics of every sweep, the tracking metrics that are defined, and the user's."""
    tracking = [name for name in TRACKING_METRIC_NAMES if name in plan.extra_metrics]
    optional = dict.fromkeys([*tracking, *(metric.name for metric in plan.user_metrics)])
    return ["converged", *METRICS, *(name for name in optional if is_defined(cells, name))]


def is_defined(cells: Columns, metric: str) -> bool:
    """Return whether any cell has statistics of a metric."""
    column = cells.get(f"{metric}_low" if metric in FRACTION_METRICS else f"{metric}_median")
    return column is not None and not np.isnan(column).all()
