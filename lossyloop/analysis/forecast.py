"""A forecast of the cost of online learning, by paired simulation. Sami's thesis lists it as future work."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from controller_node.iteration.config import OnlinePIConfig
from controller_node.iteration.non_convergence import NonConvergenceReason, describe_non_convergence
from controller_node.iteration.online import OnlinePI
from controller_node.iteration.policy_update import compute_relative_distance
from lossyloop.analysis.cost_split import OracleGain, compute_optimal_gain
from lossyloop.simulation.loop import Loop, build_simulation_loop
from node_core.batch_math import Array
from node_core.config.fields import Integer, parse_argument
from node_core.config.scenario import Scenario, ScenarioSource
from node_core.errors import BadInput

MAX_RUNS = 1_000_000
_MAX_BATCH_ELEMENTS = 50_000  # batch size times (n + m)², to which the learner's memory is proportional
_PROGRESS_INTERVAL_STEPS = 100  # keeps the cost of the callback negligible
_QUANTILES = {"p5": 0.05, "median": 0.5, "p95": 0.95}
_SUMMARY_METRICS = ("cost", "exploration", "exploitation", "without_learning", "time", "gain_error")


@dataclass(frozen=True)
class Forecast:
    """The result of `forecast`. Entry r of each array is the scenario with `run = r`.

    The three costs of a run come from the same losses, noise and kicks. A diverged run's cost is infinite.

    Attributes
    ----------
    scenario : str
        The scenario's name.
    method : str
        `controller.method`.
    cost : ndarray
        With learning.
    exploitation : ndarray
        The cost with the optimal gain from the start, and from each switch of the plant.
    without_learning : ndarray
        The cost with `controller.K0` throughout.
    time : ndarray
        The time in seconds at which learning last converged; infinite if it did not.
    gain_error : ndarray
        ‖K − K*‖/‖K*‖ for the final gain K and the optimal gain K*.
    obstacle : ndarray of str
        The summary's `learning.obstacle`, or "none" if learning converged.
    """

    scenario: str
    method: str
    cost: Array
    exploitation: Array
    without_learning: Array
    time: Array
    gain_error: Array
    obstacle: NDArray[np.str_]

    def __repr__(self) -> str:
        """Show the converged fraction and the median exploration cost."""
        median = np.quantile(self.exploration, 0.5, method="inverted_cdf")
        metrics = f"{self.converged.mean():.0%} converge, exploration {median:.3g}"
        return f"<Forecast of {len(self.cost)} runs: {metrics}>"

    @property
    def converged(self) -> NDArray[np.bool_]:
        """Whether learning converged in each run."""
        return self.obstacle == "none"

    @property
    def exploration(self) -> Array:
        """`cost` minus `exploitation`. Random variation can make it negative in a single run."""
        return self.cost - np.where(np.isfinite(self.cost), self.exploitation, 0.0)

    @property
    def summary(self) -> dict[str, Any]:
        """The fractions and quantiles over the runs as JSON values, with None for infinity."""
        names, counts = np.unique(self.obstacle[~self.converged], return_counts=True)
        obstacles = dict(zip(names.tolist(), counts.tolist(), strict=True))
        notes = []
        for name, count in obstacles.items():
            description = describe_non_convergence(NonConvergenceReason[name.upper()], self.method)
            notes.append(f"Learning did not converge in {count:,} runs: {description}.")
        return {
            "scenario": self.scenario,
            "method": self.method,
            "runs": len(self.cost),
            "converged": float(self.converged.mean()),
            "diverged": float(np.isinf(self.cost).mean()),
            "pays_off": float((self.cost < self.without_learning).mean()),
            **{name: _compute_quantiles(getattr(self, name)) for name in _SUMMARY_METRICS},
            "obstacles": obstacles,
            "notes": notes,
        }


def _compute_quantiles(values: Array) -> dict[str, float | None]:
    quantiles = np.quantile(values, list(_QUANTILES.values()), method="inverted_cdf").tolist()
    return {name: q if math.isfinite(q) else None for name, q in zip(_QUANTILES, quantiles, strict=True)}


def forecast(
    scenario: ScenarioSource = "pendulum-lossy",
    *,
    runs: int = 200,
    set: Mapping[str, Any] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Forecast:
    """Simulate a `pi-online` scenario with learning, with the optimal gain, and with K0.

    Parameters
    ----------
    scenario : str, path, mapping or Scenario
    runs : int
        The number of seeded runs.
    set : mapping, optional
        Overrides by dotted key, as with `--set`.
    progress : callable, optional
        Called with the number of completed steps and their total.

    Returns
    -------
    Forecast

    Raises
    ------
    BadInput
        If the scenario is invalid, its controller is not `pi-online`, or `runs` is out of range.
    """
    scenario = Scenario.load(scenario, set)
    runs = parse_argument("runs", runs, Integer(low=1, high=MAX_RUNS))
    sample_loop = build_simulation_loop(scenario)
    config, model = sample_loop.controller.config, sample_loop.plant.model
    if not isinstance(config, OnlinePIConfig):
        raise BadInput(f'forecast requires controller.kind="pi-online"; got "{config.kind}"')
    step_count = sample_loop.context.steps or 0
    batch_size = max(1, _MAX_BATCH_ELEMENTS // (model.n + model.m) ** 2)
    batches = [range(start, min(start + batch_size, runs)) for start in range(0, runs, batch_size)]
    get_optimal_gain = cache(compute_optimal_gain)
    batch_results = []
    for batch_index, batch in enumerate(batches):
        loops = [build_simulation_loop(scenario, batch) for _ in range(3)]
        learning_loop, optimal_loop, fixed_loop = loops
        optimal_loop.controller.law = OracleGain(optimal_loop, get_optimal_gain)
        fixed_loop.controller.law = OracleGain(fixed_loop, lambda dynamics: config.K0)
        with np.errstate(all="ignore"):
            for k in range(step_count):
                for loop in loops:
                    loop.step()
                if progress and k % _PROGRESS_INTERVAL_STEPS == 0:
                    progress(batch_index * step_count + k, len(batches) * step_count)
            costs = [np.where(loop.plant.diverged, np.inf, loop.plant.cost) for loop in loops]
            optimal_K = get_optimal_gain(learning_loop.plant.dynamics)
            batch_results.append((*costs, *_get_learning_results(learning_loop, optimal_K)))
    return Forecast(scenario.name, config.method, *map(np.concatenate, zip(*batch_results, strict=True)))


def _get_learning_results(loop: Loop, optimal_K: Array) -> tuple[Array, Array, NDArray[np.str_]]:
    law = loop.controller.law
    assert isinstance(law, OnlinePI)
    learner, reasons = law.learner, law.learner.non_convergence_reason
    time = np.where(reasons == NonConvergenceReason.NONE, learner.end_step * loop.context.period, np.inf)
    reason_names = np.array([reason.name.lower() for reason in NonConvergenceReason])
    return time, compute_relative_distance(learner.K, optimal_K[None]), reason_names[reasons]
