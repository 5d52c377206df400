"""Offline policy iteration, after Sami, section 3.3: the optimal gain from a model, before the run."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from controller_node.controllers.static import StaticFeedback
from controller_node.synthesis.lq_problem import LQProblem
from controller_node.synthesis.pole_placement import place_poles
from controller_node.synthesis.policy_iteration import DEFAULT_MAX_ITERATIONS, run_policy_iteration
from controller_node.synthesis.riccati import (
    DETECTABILITY_REQUIREMENT,
    generate_stabilizing_gains,
    solve_riccati,
    validate_input_weight,
)
from controller_node.synthesis.stability import compute_spectral_radius, is_stable_when_sampled
from node_core.batch_math import Array
from node_core.config.array_fields import Matrix, Poles
from node_core.config.controller_config import ControllerConfig
from node_core.config.fields import Integer
from node_core.config.location import Location
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model

MAX_HISTORY_STATES = 12  # for a larger plant, a list of every P and K would dominate the summary's size
_MIN_STABILITY_MARGIN = 1e-12  # relative; a plant with a smaller one may be marginally stable


class OfflinePIConfig(ControllerConfig, frozen=True, kw_only=True):
    """Policy iteration on the nominal model, before the run.

    Attributes
    ----------
    K0
        The initial gain. It must stabilize the model. The default is zero for a stable plant, and
        otherwise a pole placement or, if that fails, the optimal gain for unit weights.
    poles
        The closed-loop poles of the initial gain, as an alternative to K0.
    iterations
        The maximum number of iterations, to run an early iterate. The default is to iterate to convergence.
    """

    K0: Annotated[Array | None, Matrix("m", "n")] = None
    poles: Annotated[NDArray[np.complex128] | None, Poles()] = None
    iterations: Annotated[int | None, Integer(high=1000)] = None

    def check_values(self, location: Location) -> None:
        """Reject two initial gains."""
        if self.K0 is not None and self.poles is not None:
            location.join_key("poles").raise_error(
                "and K0 both specify the initial gain; keep one (--set controller.K0=none)"
            )

    def compute_initial_gain(self, model: Model) -> Array:
        """Return `K0`, or the gain that places `poles`, or else a default gain that stabilizes `model`."""
        if self.K0 is not None:
            return self.K0
        if self.poles is not None:
            return place_poles(model, self.poles)
        validate_input_weight(model, "policy iteration")
        for K0 in _generate_default_gains(model):
            with suppress(BadInput):  # rounding error can defeat the iteration from a very poor gain
                if run_policy_iteration(model, K0).converged:
                    return K0
        return solve_riccati(model)[1]  # it raises if there is no optimum, and names the cause


def _generate_default_gains(model: Model) -> Iterator[Array]:
    """Yield initial gains to try, of which the last ones need only a stabilizable plant."""
    problem, zero_gain = LQProblem.from_model(model), np.zeros((model.m, model.n))
    scale = compute_spectral_radius(model.A) if model.continuous else 1.0
    if problem.compute_stability_margin(zero_gain) > _MIN_STABILITY_MARGIN * scale:
        yield zero_gain
    indices = np.arange(model.n, dtype=np.complex128)
    with suppress(BadInput):
        yield place_poles(model, np.where(model.continuous, -1 - indices, indices / (2 * model.n)))
    yield from generate_stabilizing_gains(problem)


class OfflinePI(StaticFeedback):
    """The last iterate of model-based policy iteration.

    Attributes
    ----------
    iterations : PolicyIterationResult
    """

    config_type = OfflinePIConfig

    def __init__(self, config: OfflinePIConfig, context: RunContext, model: Model) -> None:
        model.require_matrices("pi-offline")
        K0 = config.compute_initial_gain(model)
        if config.poles is None:
            self.resolved_config = msgspec.structs.replace(config, K0=K0)
        max_iterations = DEFAULT_MAX_ITERATIONS if config.iterations is None else config.iterations
        self.iterations = run_policy_iteration(model, K0, max_iterations)
        if config.iterations is None and not self.iterations.converged:
            raise BadInput(
                f"policy iteration did not converge in {max_iterations} iterations: "
                f"{DETECTABILITY_REQUIREMENT}"
            )
        K = self.iterations.K[-1]
        if not is_stable_when_sampled(model, K):
            raise BadInput(
                f"clock.period is too long for the gain of iteration {len(self.iterations.K) - 1}: it is "
                f"unstable under zero-order hold at {model.period:g} s; reduce clock.period, or use "
                'controller.kind="lqr", which designs for the sampled plant'
            )
        super().__init__(K)

    def build_report(self) -> dict[str, Any]:
        """Return the summary's `policy_iteration`."""
        result, history = self.iterations, []
        if result.P.shape[1] <= MAX_HISTORY_STATES:
            history = [{"P": P.tolist(), "K": K.tolist()} for P, K in zip(result.P, result.K, strict=True)]
        return {
            "policy_iteration": {
                "iterations": len(result.K) - 1,
                "converged": result.converged,
                "P": result.P[-1].tolist(),
                "history": history,
            }
        }
