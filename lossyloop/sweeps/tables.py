"""Format a sweep's statistics as rounded tables."""

from collections.abc import Iterable

import numpy as np

from lossyloop.formatting.tables import Table, format_number
from lossyloop.sweeps.csv_files import Columns
from lossyloop.sweeps.manifest import LIMIT_NAMES, Plan
from lossyloop.sweeps.selection import FRACTION_METRICS
from lossyloop.sweeps.statistics import METRICS

_MIN_P_VALUE = 1e-9


def build_cells_table(plan: Plan, cells: Columns, metrics: Iterable[str] = ()) -> Table:
    """Tabulate the fraction converged and the metrics of every sweep, and the medians of other `metrics`."""
    digits = 3 if plan.run_count <= 1000 else 4
    intervals = zip(cells["converged"], cells["converged_low"], cells["converged_high"], strict=True)
    columns = {
        "converged (95% CI)": [
            f"{fraction:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"
            for fraction, low, high in intervals
        ]
    }
    for metric in METRICS:
        columns[f"{metric} median"] = list(map(format_number, cells[f"{metric}_median"]))
        columns[f"{metric} p95"] = list(map(format_number, cells[f"{metric}_p95"]))
    for metric in metrics:
        if metric in FRACTION_METRICS:
            if metric != "converged":
                columns[metric] = [f"{fraction:.{digits}f}" for fraction in cells[metric]]
        else:
            medians = cells[f"{metric}_median"]
            columns[f"{metric} median"] = [
                "" if np.isnan(value) else format_number(value) for value in medians
            ]
    if not np.isnan(cells["mean_square_radius"]).all():
        columns["mean square"] = list(map(_format_stability, cells["mean_square_radius"]))
    return _build_table(plan, range(len(plan.cells)), columns)


def build_pairs_table(plan: Plan, pairs: Columns) -> Table:
    """Tabulate the paired comparison."""
    baseline_label = next(axis.labels[0] for axis in plan.axes if axis.key == plan.compare)
    ratios = zip(pairs["cost_ratio"], pairs["cost_ratio_low"], pairs["cost_ratio_high"], strict=True)
    cost_counts = zip(pairs["cheaper"], pairs["dearer"], strict=True)
    converged_counts = zip(pairs["converged_alone"], pairs["baseline_converged_alone"], strict=True)
    columns = {
        "against": [baseline_label] * len(pairs["cell"]),
        "cost ratio (95% CI)": ["{} ({} to {})".format(*map(format_number, interval)) for interval in ratios],
        "cheaper : dearer": [f"{lower} : {higher}" for lower, higher in cost_counts],
        "p (cost)": list(map(_format_p_value, pairs["cost_p_value"])),
        "converged alone": [f"{cell:.0f} : {baseline:.0f}" for cell, baseline in converged_counts],
        "p (converged)": list(map(_format_p_value, pairs["converged_p_value"])),
    }
    return _build_table(plan, pairs["cell"].tolist(), columns)


def build_limits_table(plan: Plan, cells: Columns) -> Table:
    """Tabulate the theoretical limits that apply to at least one cell."""
    columns = {
        name.replace("_", " "): ["" if np.isnan(value) else f"{value:.4g}" for value in cells[name]]
        for name in LIMIT_NAMES
        if name in cells and not np.isnan(cells[name]).all()
    }
    return _build_table(plan, range(len(plan.cells)), columns)


def _build_table(plan: Plan, cell_indices: Iterable[int], columns: dict[str, list[str]]) -> Table:
    labels = plan.list_cell_labels()
    rows = [[*labels[index], *row] for index, *row in zip(cell_indices, *columns.values(), strict=True)]
    return Table([*plan.keys, *columns], rows)


def _format_stability(mean_square_radius: float) -> str:
    if np.isnan(mean_square_radius):
        return ""
    return "stable" if mean_square_radius < 1 else "unstable"


def _format_p_value(value: float) -> str:
    return "<1e-9" if value < _MIN_P_VALUE else format_number(value)
