"""The report section that compares several runs: metrics, curves and scenario differences."""

import numpy as np
from matplotlib.figure import Figure

from lossyloop.formatting.figures import (
    COLOURS,
    create_figure,
    escape_mathtext,
    select_extreme_indices,
    style_axes,
)
from lossyloop.formatting.tables import Table, format_number
from lossyloop.records.result import Result
from lossyloop.reports import markup
from lossyloop.reports.scenario_keys import abbreviate_value, flatten_keys

_MAX_DIFFERENCE_ROWS = 40
_MAX_LABEL_LENGTH = 40
_PLOT_BUCKET_COUNT = 1000
_RELATIVE_NORM_FLOOR = 1e-16  # of ‖x(0)‖, so that a zero state has a finite logarithm
_IGNORED_KEY_PREFIXES = ("description", "change.")
_MISSING = "–"


def render_comparison_section(runs: dict[str, Result]) -> str:
    """Render the comparison of `runs`, which are keyed by their display names."""
    plotted_runs = dict(list(runs.items())[: len(COLOURS)])
    parts = [
        markup.render_table(_build_metrics_table(runs)),
        markup.render_image(_plot_runs(plotted_runs), "Each run's state norm and cost"),
    ]
    if len(plotted_runs) < len(runs):
        note = f"The plot and the table below show the first {len(plotted_runs)} runs."
        parts.append(markup.render_notes([note]))
    differences = _build_differences_table(plotted_runs)
    if differences.rows:
        parts.append(markup.render_table(differences, "Scenario differences"))
    return "".join(parts)


def _build_metrics_table(runs: dict[str, Result]) -> Table:
    rows = []
    for name, result in runs.items():
        summary = result.summary
        lost_count = sum(summary["lost"].values())
        lost_fraction = lost_count / max(1, lost_count + summary["delivered"])
        row = [name, summary["controller"], result.status, f"{summary['steps']:,}", f"{lost_fraction:.1%}"]
        for key in ("cost", "peak", "final_norm"):
            row.append(_MISSING if summary[key] is None else format_number(summary[key]))
        rows.append(row)
    return Table(["run", "controller", "status", "steps", "lost", "cost", "peak", "final norm"], rows)


def _plot_runs(runs: dict[str, Result]) -> Figure:
    figure = create_figure(9, 5)
    norm_axes, cost_axes = map(style_axes, figure.subplots(2, sharex=True))
    with np.errstate(all="ignore"):
        for result in runs.values():
            norm = np.linalg.norm(result.x, axis=1)
            floor = _RELATIVE_NORM_FLOOR * (norm[:1].max(initial=0) or 1)
            for axes, values in ((norm_axes, np.maximum(norm, floor)), (cost_axes, result.trace["cost"])):
                indices = select_extreme_indices(values, _PLOT_BUCKET_COUNT)
                axes.plot(result.t[indices], np.log10(values[indices]), lw=1.3)
    norm_axes.set_ylabel(r"$\log_{10} \|x\|$")
    cost_axes.set(ylabel=r"$\log_{10}$ cumulative cost", xlabel="time (s)")
    norm_axes.margins(x=0)
    cost_axes.margins(x=0)
    labels = [escape_mathtext(name[:_MAX_LABEL_LENGTH]) for name in runs]
    column_count = min(3, len(runs))
    figure.legend(norm_axes.lines, labels, loc="outside upper center", ncols=column_count, frameon=False)
    figure.align_ylabels()
    return figure


def _build_differences_table(runs: dict[str, Result]) -> Table:
    scenarios = [dict(flatten_keys(result.scenario.data)) for result in runs.values()]
    keys = dict.fromkeys(key for scenario in scenarios for key in scenario)
    rows = [
        [key, *(abbreviate_value(scenario.get(key, _MISSING)) for scenario in scenarios)]
        for key in keys
        if not key.startswith(_IGNORED_KEY_PREFIXES)
        and any(scenario.get(key) != scenarios[0].get(key) for scenario in scenarios)
    ]
    omitted_count = len(rows) - _MAX_DIFFERENCE_ROWS
    if omitted_count > 0:
        rows[_MAX_DIFFERENCE_ROWS:] = [[f"and {omitted_count:,} more", *("" for _ in runs)]]
    return Table(["key", *runs], rows)
