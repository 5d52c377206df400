"""The linear-quadratic regulator, optionally with integral action and designed for packet loss."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from controller_node.controllers.base import StepContext
from controller_node.controllers.integrator import Integrator
from controller_node.controllers.static import StaticFeedback
from controller_node.synthesis.critical_loss import compute_critical_loss, compute_critical_loss_bounds
from controller_node.synthesis.loss_aware import (
    solve_held_input_lqr,
    solve_loss_aware_lqr,
)
from controller_node.synthesis.lq_problem import LQProblem
from controller_node.synthesis.riccati import solve_lq_problem
from controller_node.synthesis.stability import compute_spectral_radius
from node_core.batch_math import Array, LinearMap
from node_core.config.array_fields import ONE, SemidefiniteMatrix
from node_core.config.controller_config import ControllerConfig
from node_core.config.fields import PROBABILITY, Flag
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model

_NEAR_CRITICAL_FRACTION = 0.99


class LQRConfig(ControllerConfig, frozen=True, kw_only=True):
    """The optimal gain for the scenario's cost.

    Attributes
    ----------
    loss_aware
        Whether to minimize the expected cost under independent losses, for the actuator's
        plant.on_loss. It is implied by design_loss.
    design_loss
        The loss probability to design for. The default is the channel's.
    integral
        Whether to feed back the integral of the error too, for the first m outputs, with m inputs.
    integral_weight
        The weight of that integral in the design's cost.
    """

    loss_aware: Annotated[bool | None, Flag()] = None
    design_loss: Annotated[float | None, PROBABILITY] = None
    integral: Annotated[bool, Flag()] = False
    integral_weight: Annotated[Array, SemidefiniteMatrix("integrals")] = ONE

    @property
    def has_integral_action(self) -> bool:
        """Whether `integral` is set."""
        return self.integral


class LQR(StaticFeedback):
    """The gain that minimizes the scenario's cost on the nominal plant, as sampled at the period.

    Attributes
    ----------
    integral_gain
        K_z of u = −Kx − K_z·z, or None. z sums y − r, times the period if the plant is continuous.
    """

    config_type = LQRConfig

    def __init__(self, config: LQRConfig, context: RunContext, model: Model) -> None:
        model.require_matrices("lqr")
        self._report: dict[str, Any] = {}
        problem = LQProblem.from_sampled_model(model)
        if config.integral:
            problem = _add_integral_states(problem, model, config, context)
        if config.loss_aware or (config.loss_aware is None and config.design_loss is not None):
            solve_problem = solve_held_input_lqr if context.config.on_loss == "hold" else solve_loss_aware_lqr
            K = solve_problem(problem, self._choose_design_loss(config, context, model))[1]
        else:
            K = solve_lq_problem(problem)[1]
        super().__init__(K[:, : model.n])
        self.integral_gain = K[:, model.n :] if config.integral else None
        if self.integral_gain is not None:
            self.needs_tracking = True
            self._report["integral_gain"] = self.integral_gain.tolist()
            self._integrator = Integrator(context.batch_size, model)
            increment = -self.integral_gain * (model.period if model.continuous else 1.0)
            self._compute_increment = LinearMap(
                np.pad(increment, ((0, 0), (0, model.p - increment.shape[1])))
            )

    def act(self, step: StepContext) -> Array:
        """Return −Kx − K_z·z, and then add this step's error to z."""
        u = self.predict_input(step, step.x)
        if self.integral_gain is not None and step.tracking:
            error = step.tracking.source.estimate_output() - step.tracking.setpoint
            self._integrator.add_increment(step, self._compute_increment(error), u)
        return u

    def predict_input(self, step: StepContext, x: Array) -> Array:
        """Return the input for the state `x`, with the integral as it is."""
        u = self._compute_input(x)
        return u if self.integral_gain is None else u + self._integrator.value

    def build_report(self) -> dict[str, Any]:
        """Return the loss that the gain is designed for and the integral gain, if any."""
        return self._report

    def _choose_design_loss(self, config: LQRConfig, context: RunContext, model: Model) -> float:
        """Return the loss of the modified Riccati equation, and add the link's to the report."""
        loss = config.design_loss
        if loss is None:
            loss = context.config.compute_command_loss(
                model, "controller.loss_aware needs design_loss or independent losses"
            )
        sampled = model.discretize_model()
        A, B, is_buffered = sampled.A, sampled.B, config.packet_length > 1
        if is_buffered:  # the limit of any controller, which long bursts set
            critical_loss = 1 / max(compute_spectral_radius(A), 1.0) ** 2
        else:
            critical_loss = compute_critical_loss(A, B)
        if loss >= critical_loss:
            if config.design_loss is not None:
                raise BadInput(
                    f"controller.design_loss must be below the nominal critical loss {critical_loss:.4g}; "
                    f"got {loss:g}"
                )
            loss = _NEAR_CRITICAL_FRACTION * critical_loss if is_buffered else _compute_max_design_loss(A, B)
            self._report["notes"] = [
                f"No gain is optimal beyond the critical loss, so this one is designed for {loss:.4g}."
            ]
        self._report["design_loss"] = loss
        if not is_buffered:
            return loss
        # The actuator has no input only after packet_length consecutive losses.
        return min(loss**config.packet_length, _compute_max_design_loss(A, B))


def _compute_max_design_loss(A: Array, B: Array) -> float:
    """Return a loss near the critical one, at which the modified Riccati equation is still solvable."""
    return _NEAR_CRITICAL_FRACTION * compute_critical_loss_bounds(A, B)[0]


def _add_integral_states(
    problem: LQProblem, model: Model, config: LQRConfig, context: RunContext
) -> LQProblem:
    """Return the sampled problem with the state (x, z), where z⁺ = z + h·y and h is the period or 1."""
    count = min(model.p, model.m)
    location = context.get_location("controller.integral_weight")
    weight = SemidefiniteMatrix("integrals").validate_value(
        config.integral_weight, location, {"integrals": count}
    )
    h, zeros = model.period if model.continuous else 1.0, np.zeros((model.n, count))
    augmented = LQProblem(
        A=np.block([[problem.A, zeros], [h * model.output_matrix[:count], np.eye(count)]]),
        B=np.pad(problem.B, ((0, count), (0, 0))),
        Q=np.block([[problem.Q, zeros], [zeros.T, h * weight]]),
        R=problem.R,
        N=np.pad(problem.N, ((0, count), (0, 0))),
    )
    if replace(model, A=augmented.A, B=augmented.B, continuous=False).find_unstabilizable_mode() is not None:
        raise BadInput(
            f"controller.integral cannot remove the error: the inputs cannot hold the first {count} "
            "output(s) at any constant value; put the outputs to be held first in plant.C"
        )
    return augmented
