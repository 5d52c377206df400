"""Model predictive control with input limits, soft output limits and reference preview."""

from typing import Annotated, Any, Self

import numpy as np

from controller_node.controllers.base import Plan, StepContext, TrackingContext
from controller_node.controllers.mpc_problem import CondensedProblem
from controller_node.controllers.static import StaticFeedback
from node_core.batch_math import Array, get_first_run, select
from node_core.config.array_fields import Limit
from node_core.config.base import Config
from node_core.config.controller_config import ControllerConfig
from node_core.config.fields import Flag, Integer
from node_core.config.location import Location
from node_core.config.table_fields import Table, ValueOrTable
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import InputLimits, Model

_MAX_HORIZON = 500
_MAX_CONSTRAINT_COUNT = 2000  # horizon · (inputs + limited outputs); the solver's matrices are dense


class OutputRangeConfig(Config, frozen=True, kw_only=True):
    """Asymmetric limits of the outputs.

    Attributes
    ----------
    min, max
        The lowest and the highest value of each output.
    """

    min: Annotated[Array, Limit("p")] = np.array(-np.inf)
    max: Annotated[Array, Limit("p")] = np.array(np.inf)


class MPCConfig(ControllerConfig, frozen=True, kw_only=True):
    """Model predictive control for the scenario's cost, within plant.input_limit.

    Attributes
    ----------
    horizon
        The number of steps to optimize over.
    output_limit
        Keep each output within ± this, or within a table's range, as far as the input limits allow.
    preview
        Whether to use the reference's future values.
    integral
        Whether to estimate a constant load on the inputs and cancel it, which removes the offset.
    """

    horizon: Annotated[int, Integer(low=1, high=_MAX_HORIZON)] = 20
    output_limit: Annotated[
        Array | OutputRangeConfig | None, ValueOrTable(Limit("p"), Table(OutputRangeConfig))
    ] = None
    preview: Annotated[bool, Flag()] = True
    integral: Annotated[bool, Flag()] = False

    @property
    def has_integral_action(self) -> bool:
        """Whether `integral` is set."""
        return self.integral

    @property
    def cancels_load(self) -> bool:
        """Whether `integral` is set."""
        return self.integral

    def build_output_limits(self) -> InputLimits | None:
        """Return the physical limits of a validated table, or None if it has none."""
        limit = self.output_limit
        if limit is None:
            return None
        if isinstance(limit, OutputRangeConfig):
            return InputLimits(limit.min, limit.max)
        return InputLimits(-limit, limit)

    def finish_validation(self, location: Location) -> Self:
        """Require output ranges that are not empty."""
        limits = self.build_output_limits()
        if limits and (limits.lower >= limits.upper).any():
            location.join_key("output_limit").raise_error(
                f"is empty: expected min={limits.lower.tolist()} below max={limits.upper.tolist()}"
            )
        return self


class MPC(StaticFeedback):
    """Solves a quadratic program for each run. Its `gain` is that of `lqr`, valid within the limits."""

    config_type = MPCConfig
    plans_sequence = True

    def __init__(self, config: MPCConfig, context: RunContext, model: Model) -> None:
        model.require_matrices("mpc")
        reference, limits = context.config.reference, config.build_output_limits()
        if reference and reference.feedforward is False:
            raise BadInput('reference.feedforward=false is not supported with controller.kind="mpc"')
        constraint_count = config.horizon * (model.m + (model.p if limits else 0))
        if constraint_count > _MAX_CONSTRAINT_COUNT:
            raise BadInput(
                f"controller.horizon={config.horizon} gives {constraint_count} constraints; "
                f"the limit is {_MAX_CONSTRAINT_COUNT}"
            )
        self._problem = CondensedProblem(
            model, config.horizon, limits and limits.subtract_offset(model.equilibrium.y)
        )
        super().__init__(self._problem.K)
        self._horizon, self._has_reference = config.horizon, reference is not None
        self._preview_steps = config.horizon if config.preview else 0
        self._has_load = config.integral or context.config.disturbance is not None
        self._references: list[Array] = []
        self._target_inputs: Array = np.zeros((config.horizon, model.m))
        self._failure_count = 0

    def act(self, step: StepContext) -> Plan:
        """Return the first `packet_length` inputs of the optimal sequence."""
        tracking, load = step.tracking, None
        if tracking and self._has_reference:
            self._update_targets(step.k, tracking)
        if (
            tracking
            and self._has_load
            and (feedforward := tracking.source.get_feedforward(step.k)) is not None
        ):
            load = feedforward - self._target_inputs[0]
        # A run that sends nothing gets the error NaN, which violates no limit and so costs no solver call.
        sequence, failed_runs = self._problem.solve_inputs(select(step.active, step.x, np.nan), load)
        if get_first_run(step.active) and 0 in failed_runs:
            self._failure_count += 1
        m = len(self.K)
        inputs = [sequence[:, i * m : (i + 1) * m] for i in range(min(self.packet_length, self._horizon))]
        if tracking and self._has_reference and not self._preview_steps:
            # The pipeline adds each later step's own target input, which this plan has not seen.
            for index in range(1, len(inputs)):
                change = tracking.source.get_target(step.k + index).u - self._target_inputs[0]
                inputs[index] = inputs[index] - change
        return Plan(inputs)

    def predict_input(self, step: StepContext, x: Array) -> Array:
        """Return the unconstrained input, for a command that is longer than the horizon."""
        return self._compute_input(x)

    def build_report(self) -> dict[str, Any]:
        """Return the number of steps at which the solver failed."""
        report: dict[str, Any] = {"solver_failures": self._failure_count}
        if self._failure_count:
            report["notes"] = [
                f"The QP solver failed at {self._failure_count} steps, where MPC sent the unconstrained "
                "inputs, clipped to the limits."
            ]
        return report

    def _update_targets(self, k: int, tracking: TrackingContext) -> None:
        source, steps = tracking.source, range(k, k + self._preview_steps + 1)
        references = [source.get_reference(step) for step in steps]
        if self._references and all(
            new is old for new, old in zip(references, self._references, strict=True)
        ):
            return
        self._references = references
        targets = [source.get_target(step) for step in steps]
        targets += targets[-1:] * (self._horizon + 1 - len(targets))
        self._target_inputs = np.vstack([target.u for target in targets[:-1]])
        self._problem.set_targets(np.vstack([target.x for target in targets]), self._target_inputs)
