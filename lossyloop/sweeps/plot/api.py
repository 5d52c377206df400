"""Select the kind of a sweep's plot, and draw it."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from lossyloop.formatting.figures import COLOURS
from lossyloop.sweeps.csv_files import Columns
from lossyloop.sweeps.grid import validate_heatmap_shape
from lossyloop.sweeps.manifest import Plan
from lossyloop.sweeps.plot.curves import plot_curves
from lossyloop.sweeps.plot.heatmaps import plot_heatmaps
from lossyloop.sweeps.plot.view import GridView
from lossyloop.sweeps.selection import find_metrics, is_defined, list_default_metrics
from node_core.config.fields import Choice, parse_argument
from node_core.errors import BadInput


def plot_sweep(
    plan: Plan, cells: Columns, kind: str, metrics: Sequence[str] | None, against: str | None = None
) -> Figure:
    """Plot the columns of cells.csv. `Sweep.plot` describes `kind`, `metrics` and `against`."""
    kind = parse_argument("kind", kind, Choice("auto", "curves", "heatmap"))
    if against:
        if kind == "heatmap":
            raise BadInput(f"against={against[:60]!r} gives curves, so it cannot be combined with a heat map")
        kind, metrics = "curves", metrics or ["cost"]
        (against,) = _find_defined_metrics(plan, cells, [against])
    metrics = _find_defined_metrics(plan, cells, metrics) if metrics else list_default_metrics(plan, cells)
    axes = plan.axes
    # Axes with several values come first, and among them the numeric ones.
    order = sorted(range(len(axes)), key=lambda i: (len(axes[i].labels) == 1, axes[i].numbers is None))
    varying = [axes[i] for i in order if len(axes[i].labels) > 1]
    if kind == "auto" and len(varying) > 1 and (varying[1].numbers or len(varying[1].labels) > len(COLOURS)):
        kind = "heatmap"
    if kind == "heatmap":
        validate_heatmap_shape(plan.shape)
        return plot_heatmaps(GridView(plan, cells, order, plotted_axis_count=2), metrics)
    return plot_curves(GridView(plan, cells, order, plotted_axis_count=1), metrics, against)


def _find_defined_metrics(plan: Plan, cells: Columns, names: Sequence[str]) -> list[str]:
    metrics = find_metrics(plan, names)
    for metric in metrics:
        if not is_defined(cells, metric):
            hint = "; bits are counted only behind a quantizer with a finite number of levels"
            raise BadInput(
                f"metric={metric!r} has no value in any cell{hint if metric.endswith('_bits') else ''}"
            )
    return metrics
