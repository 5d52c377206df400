"""Check stored runs by simulating a few again. That finds a change which no hash covers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lossyloop.sweeps.batches import create_batch, simulate_batch
from lossyloop.sweeps.manifest import Plan
from lossyloop.sweeps.metrics import RunMetrics
from lossyloop.sweeps.user_metrics import UserMetric, evaluate_user_metrics
from node_core.errors import BadInput

SAMPLE_RUN_COUNT = 2  # of each cell
_COMPARED_METRICS = ("cost", "peak", "lost")
_RELATIVE_TOLERANCE = 1e-9  # another processor may round differently

RunSample = tuple[int, range, RunMetrics]  # a cell's index, some of its runs, and their stored metrics


def find_changed_cell(
    directory: Path, plan: Plan, samples: Sequence[RunSample], user_metrics: Sequence[UserMetric]
) -> int | None:
    """Return the first cell whose sample now gives other numbers, or None.

    A cell whose numbers differ each time, as with an unseeded generator, does not count.
    """
    names = [*_COMPARED_METRICS, *(metric.name for metric in plan.user_metrics)]

    def simulate_runs(cell_index: int, runs: range) -> RunMetrics:
        batch = create_batch(directory, plan, cell_index, runs)
        return evaluate_user_metrics(user_metrics, batch, simulate_batch(batch))

    def are_equal(a: RunMetrics, b: RunMetrics) -> bool:
        return all(np.allclose(a[n], b[n], _RELATIVE_TOLERANCE, atol=0, equal_nan=True) for n in names)

    for cell_index, runs, stored in samples:
        current = simulate_runs(cell_index, runs)
        if not are_equal(current, stored) and are_equal(current, simulate_runs(cell_index, runs)):
            return cell_index
    return None


def require_same_results(
    directory: Path, plan: Plan, samples: Sequence[RunSample], user_metrics: Sequence[UserMetric]
) -> None:
    """Raise `BadInput` if `find_changed_cell` finds a cell."""
    cell_index = find_changed_cell(directory, plan, samples, user_metrics)
    if cell_index is not None:
        raise BadInput(
            f"the stored runs of cell {cell_index} in {directory} now give other numbers: code or data "
            "that they use has changed; restore it, or start a new sweep in another output directory"
        )
