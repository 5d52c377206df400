"""The split of a `pi-online` run's cost into exploitation, which the optimal gain has too, and the rest."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np

from controller_node.controllers.base import Controller, StepContext
from controller_node.synthesis.riccati import solve_riccati, solve_sampled_lqr
from controller_node.synthesis.stability import is_stable_when_sampled
from lossyloop.simulation.loop import Loop
from node_core.batch_math import Array
from node_core.config.changes import Change
from node_core.config.plant_config import compute_largest_deviation
from node_core.config.scenario import Scenario
from node_core.config.scenario_config import ChangeConfig
from node_core.errors import LossyloopError
from plant_node.dynamics.base import Dynamics

MAX_SIMULATED_STEPS = 200_000  # bounds the time that the summary of a long real-time run takes
_MAX_ESTIMATE_ERROR = 0.1  # of the exploitation cost, for the controller's own estimate to be used


class OracleGain(Controller):
    """State feedback whose gain is a function of the true, current plant dynamics."""

    learns = True  # so that it accepts the same scheduled changes as the learner

    def __init__(self, loop: Loop, compute_gain: Callable[[Dynamics], Array]) -> None:
        self._plant, self._compute_gain = loop.plant, compute_gain

    @property
    def gain(self) -> Array:
        """The gain for the plant's current mode."""
        return self._compute_gain(self._plant.dynamics)[None]

    def act(self, step: StepContext) -> Array:
        """Return −Kx."""
        return np.matvec(-self.gain, step.x)


def compute_optimal_gain(dynamics: Dynamics) -> Array:
    """Return the Riccati gain, or the sampled plant's if that one is unstable under zero-order hold."""
    K = solve_riccati(dynamics.model)[1]
    return K if is_stable_when_sampled(dynamics.model, K) else solve_sampled_lqr(dynamics.model)[1]


def split_learning_cost(
    learning: dict[str, Any], cost: float | None, loop: Loop, step_count: int, live_changes: Sequence[Change]
) -> dict[str, Any]:
    """Return a summary's `learning` with `exploration` and `exploitation`, which add up to `cost`.

    The controller's estimate of the exploration cost is used if its assumptions hold. Otherwise the run is
    simulated again with the optimal gain. Both entries are None if that is impossible too.

    Parameters
    ----------
    learning : dict
        The controller's report.
    cost : float or None
        The cost that the plant measured.
    loop : Loop
        Describes the run, and is not stepped.
    step_count : int
        The number of steps that the run made.
    live_changes : sequence of Change
        The changes that were injected during the run.
    """
    if learning["exploration"] is None or cost is None or not np.isfinite(cost):
        return learning | {"exploitation": None}
    if _is_estimate_accurate(learning, cost) and _is_noiseless_regulation(loop, live_changes):
        return learning | {"exploitation": cost - learning["exploration"]}
    exploitation = _simulate_optimal_cost(loop, step_count, live_changes)
    exploration = None if exploitation is None else cost - exploitation
    return learning | {"exploration": exploration, "exploitation": exploitation}


def _is_estimate_accurate(learning: dict[str, Any], cost: float) -> bool:
    """Return whether the error of the estimate, which is quadratic in K, is small beside the remainder."""
    if not learning["converged"]:
        return False
    estimate_error = 2 * learning["gain_error"] * learning["exploration"]
    return bool(estimate_error <= _MAX_ESTIMATE_ERROR * (cost - learning["exploration"]))


def _is_noiseless_regulation(loop: Loop, live_changes: Sequence[Change]) -> bool:
    """Return whether the optimal gain would apply u = −Kx exactly, as the estimate assumes."""
    config = loop.config
    changes: list[ChangeConfig | Change] = [*config.change, *live_changes]
    changed_keys = [change.key.lower() for change in changes]
    return not (
        compute_largest_deviation(config.plant.noise)
        or compute_largest_deviation(config.plant.measurement_noise)
        or config.channel.sensor.quantizer.kind != "none"
        or config.reference
        or config.disturbance
        or any(key.endswith("noise") or key == "channel.sensor.quantizer" for key in changed_keys)
    )


def _simulate_optimal_cost(loop: Loop, step_count: int, live_changes: Sequence[Change]) -> float | None:
    """Return the cost with the optimal gain on the same random draws, or None if it is not available."""
    context = loop.context
    if context.is_external("plant") or step_count > MAX_SIMULATED_STEPS:
        return None
    changes = [msgspec.structs.asdict(change) for change in (*context.config.change, *live_changes)]
    try:
        scenario = Scenario.load(context.scenario, {"change": changes} if live_changes else None)
        optimal_loop = Loop(scenario, context.runs, needs_model=True)
        optimal_loop.controller.law = OracleGain(optimal_loop, cache(compute_optimal_gain))
        with np.errstate(all="ignore"):
            for _ in range(step_count):
                optimal_loop.step()
    except LossyloopError:  # the plant has no model or no optimal gain; the run itself is still valid
        return None
    plant = optimal_loop.plant
    return None if np.any(plant.diverged) else float(plant.cost[0])
