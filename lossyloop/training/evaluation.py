"""Evaluating a policy: without exploration noise or action repeat, from random initial states."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from lossyloop.training.episodes import ControlLaw, create_callback_loop
from lossyloop.training.task import Task
from node_core.batch_math import has_all
from node_core.config.scenario import Scenario

EVALUATION_RUN_COUNT = 200
MIN_SETTLED_FRACTION = 0.95
_DIVERGENCE_FACTOR = 1e4  # a run has diverged at this multiple of `Task.termination_norm`


@dataclass(frozen=True)
class Evaluation:
    """A policy's result on a set of runs.

    Attributes
    ----------
    settled : float
        The fraction of runs whose final state norm is below `tolerance`.
    cost : float
        The median cost, or the mean in a training over a range. A run that diverged costs infinity.
    runs : int
        The number of runs.
    steps : int
        The length of each run.
    tolerance : float
    """

    settled: float
    cost: float
    runs: int
    steps: int
    tolerance: float

    @property
    def stabilizes(self) -> bool:
        """Whether at least `MIN_SETTLED_FRACTION` of the runs settled."""
        return self.settled >= MIN_SETTLED_FRACTION

    def to_dict(self) -> dict[str, float | None]:
        """Return the fields as JSON values. An infinite cost becomes None."""
        return asdict(self) | {"cost": self.cost if self.cost < np.inf else None}


def combine_evaluations(evaluations: Sequence[Evaluation]) -> Evaluation:
    """Return the worst case: the lowest settled fraction, with the highest cost."""
    least_settled = min(evaluations, key=lambda evaluation: evaluation.settled)
    return replace(least_settled, cost=max(evaluation.cost for evaluation in evaluations))


def evaluate_policy(
    task: Task, control_law: ControlLaw, seed: int, first_run: int = 0, *, uses_mean_cost: bool = False
) -> Evaluation:
    """Simulate `EVALUATION_RUN_COUNT` runs from initial states that are uniform within ±`task.x0_bound`.

    Parameters
    ----------
    task : Task
    control_law : callable
        Maps states of shape (batch, n) to inputs of shape (batch, m), in the plant's units.
    seed, first_run : int
        The scenario's seed and the index of the first run. They determine the initial states and losses.
    uses_mean_cost : bool
        Whether the cost is the mean. The median ignores the rare runs that decide mean-square stability.
    """
    overrides = {
        "seed": seed,
        "plant.x0.uniform": task.x0_bound,
        "plant.bound": _DIVERGENCE_FACTOR * task.termination_norm,
    }
    runs = range(first_run, first_run + EVALUATION_RUN_COUNT)
    loop = create_callback_loop(Scenario.load(task.scenario, overrides), runs, control_law)
    plant = loop.plant
    with np.errstate(all="ignore"):
        while plant.k < task.horizon and not has_all(plant.diverged):
            loop.step()
    costs = np.where(plant.diverged, np.inf, plant.cost)
    cost = costs.mean() if uses_mean_cost else np.sort(costs)[len(runs) // 2]
    settled_fraction = np.mean(plant.norm < task.tolerance)
    return Evaluation(float(settled_fraction), float(cost), len(runs), task.horizon, task.tolerance)
