"""Gains for a scenario's nominal plant, without running it. Every gain is the K of u = −Kx.

Each function takes a scenario as `simulate` does. `system` creates one from matrices.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from controller_node.iteration.offline import OfflinePIConfig
from controller_node.synthesis.policy_iteration import run_policy_iteration
from controller_node.synthesis.riccati import solve_riccati, solve_sampled_lqr
from controller_node.synthesis.stability import is_stable_when_sampled
from node_core.batch_math import Array
from node_core.config.documents import convert_to_builtins
from node_core.config.loader import load_config, match_keys, validate_config
from node_core.config.location import Location
from node_core.config.scenario import Scenario, ScenarioSource
from node_core.context import RunContext
from node_core.model import Model
from plant_node.plant import Plant


@dataclass(frozen=True)
class LQRSolution:
    """The result of `lqr`.

    Attributes
    ----------
    K : ndarray, shape (m, n)
        The optimal gain.
    P : ndarray, shape (n, n)
        xᵀPx is the minimum cost from x.
    """

    K: Array
    P: Array


@dataclass(frozen=True)
class IterationHistory:
    """The result of `policy_iteration`. Index i is the gain after i iterations, and 0 the initial gain.

    Attributes
    ----------
    K : ndarray, shape (iterations + 1, m, n)
    P : ndarray, shape (iterations + 1, n, n)
        xᵀP[i]x is the cost of K[i] from x.
    cost : ndarray, shape (iterations + 1,)
        The cost from `plant.x0`, or its mean over a random one, without noise or network.
    stable_when_sampled : list of bool
        Whether each gain is stabilizing under zero-order hold at `clock.period`.
    converged : bool
    """

    K: Array
    P: Array
    cost: Array
    stable_when_sampled: list[bool]
    converged: bool


def system(
    A: ArrayLike, B: ArrayLike, Q: ArrayLike = 1.0, R: ArrayLike = 1.0, *, time: str, period: float = 1.0
) -> Scenario:
    """Create a scenario from matrices.

    Parameters
    ----------
    A, B : array_like
        The plant's matrices, of shapes (n, n) and (n, m).
    Q, R : array_like
        The cost weights, each a matrix, a diagonal or a scalar.
    time : {"continuous", "discrete"}
    period : float
        The sampling period in seconds.

    Returns
    -------
    Scenario
    """
    plant = {"A": A, "B": B, "time": time}
    return Scenario.load({"steps": 1, "clock": {"period": period}, "plant": plant, "cost": {"Q": Q, "R": R}})


def place(scenario: ScenarioSource, poles: Sequence[complex]) -> Array:
    """Compute the gain that gives the closed loop the specified poles.

    Parameters
    ----------
    scenario : str, path, mapping or Scenario
    poles : sequence of complex
        One stable pole for each state, in the plant's time domain. They may repeat.

    Returns
    -------
    ndarray, shape (m, n)

    Raises
    ------
    BadInput
        If `poles` is invalid, or the plant is not controllable.
    """
    _, model = _build_nominal_plant(Scenario.load(scenario))
    return _load_arguments(model, poles=poles).compute_initial_gain(model)


def lqr(scenario: ScenarioSource, *, sampled: bool = False) -> LQRSolution:
    """Solve the algebraic Riccati equation.

    Parameters
    ----------
    scenario : str, path, mapping or Scenario
    sampled : bool
        Whether to design for a zero-order hold at `clock.period`. It has no effect on a discrete plant.

    Returns
    -------
    LQRSolution

    Raises
    ------
    BadInput
        If there is no stabilizing solution.
    """
    _, model = _build_nominal_plant(Scenario.load(scenario))
    P, K = solve_sampled_lqr(model) if sampled else solve_riccati(model)
    return LQRSolution(K, P)


def policy_iteration(
    scenario: ScenarioSource, *, K0: ArrayLike | None = None, poles: Sequence[complex] | None = None
) -> IterationHistory:
    """Run model-based policy iteration to convergence.

    Parameters
    ----------
    scenario : str, path, mapping or Scenario
    K0 : array_like, shape (m, n), optional
        The initial gain. By default it is the scenario's.
    poles : sequence of complex, optional
        The closed-loop poles of the initial gain, as an alternative to `K0`.

    Returns
    -------
    IterationHistory

    Raises
    ------
    BadInput
        If the initial gain or a later iterate is not stabilizing.
    """
    scenario = Scenario.load(scenario)
    plant, model = _build_nominal_plant(scenario)
    if K0 is None and poles is None:
        config = _load_controller_keys(scenario, ("K0", "poles"), model)
    else:
        config = _load_arguments(model, K0=K0, poles=poles)
    result = run_policy_iteration(model, config.compute_initial_gain(model))
    cost = np.tensordot(result.P, plant.config.compute_initial_moment(model.equilibrium.x))
    stable = [is_stable_when_sampled(model, K) for K in result.K]
    return IterationHistory(result.K, result.P, cost, stable, result.converged)


def _build_nominal_plant(scenario: Scenario) -> tuple[Plant, Model]:
    """Return the plant, and its model with the A or B that [controller] gives."""
    plant = Plant(RunContext(Scenario.load(scenario, {"controller": None})))
    model = _load_controller_keys(scenario, ("A", "B"), plant.model).build_nominal_model(plant.model)
    model.require_matrices("a design")
    return plant, model


def _load_controller_keys(scenario: Scenario, keys: Sequence[str], model: Model) -> OfflinePIConfig:
    """Load only `keys` from [controller], so that a design works for any kind of controller."""
    location = Location("controller", scenario.directory)
    table, _ = match_keys(scenario.get_table("controller"), keys, location)
    return _load_table(table, location, model)


def _load_arguments(
    model: Model, *, K0: ArrayLike | None = None, poles: Sequence[complex] | None = None
) -> OfflinePIConfig:
    table = {}
    if K0 is not None:
        table["K0"] = convert_to_builtins(K0, "K0")
    if poles is not None:
        table["poles"] = [str(pole) for pole in np.ravel(poles)]
    return _load_table(table, Location("", None), model)


def _load_table(table: dict[str, Any], location: Location, model: Model) -> OfflinePIConfig:
    config = load_config(OfflinePIConfig, table | {"kind": "pi-offline"}, location)
    return validate_config(config, location, {"n": model.n, "m": model.m})
