"""A user's own plant, written for one run with plain vectors. docs/extending.md shows one."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Self

import msgspec
import numpy as np

from node_core.batch_math import Array, IntArray, PerRunFloat, join_components, select, split_components
from node_core.config.base import Dimensions, FileHandler, Trait, get_fields
from node_core.config.loader import validate_config
from node_core.config.location import Location
from node_core.config.plant_config import PlantConfig, RandomStateConfig
from node_core.config.plugins import Plugin, load_plugin
from node_core.context import RunContext
from node_core.errors import BadInput, LossyloopError
from node_core.model import Model, OperatingPoint
from node_core.packets import Target
from plant_node.dynamics.base import OutputTarget, build_model, check_dimensions
from plant_node.dynamics.differentiation import compute_jacobian
from plant_node.dynamics.formatting import format_vector
from plant_node.dynamics.integration.equations import Components, Equations, StateCost
from plant_node.dynamics.integration.integrator import IntegrationError
from plant_node.dynamics.nonlinear import NonlinearDynamics
from plant_node.dynamics.user_methods import ResultError, UserMethod

_NOT_LINEARIZED = (
    "the plant was not linearized, as the scenario did not need it; give controller.A and controller.B"
)


class UserPlantConfig(PlantConfig, frozen=True, kw_only=True):
    """A user's plant class. The table's other keys are its keyword arguments."""

    table: Annotated[dict[str, Any], Trait.WHOLE_TABLE]
    plugin: Plugin | None = None

    def finish_validation(self, location: Location) -> Self:
        """Import the class."""
        own_keys = get_fields(PlantConfig)
        plugin = self.plugin or load_plugin(
            self.table, location, methods=("derivative", "step"), own_keys=own_keys
        )
        return msgspec.structs.replace(self, plugin=plugin)

    def finish_dump(self, table: dict[str, Any], handle_file: FileHandler) -> dict[str, Any]:
        """Add the class's arguments."""
        assert self.plugin is not None
        return self.plugin.add_to_dump(table, handle_file)

    def list_switchable_keys(self) -> list[str]:
        """Return the arguments that the scenario gives."""
        assert self.plugin is not None
        return list(self.plugin.arguments)

    def replace_dynamics(self, values: Mapping[str, Any], location: Location, dimensions: Dimensions) -> Self:
        """Return a copy with other values for some arguments."""
        assert self.plugin is not None
        plugin = replace(self.plugin, arguments={**self.plugin.arguments, **values})
        return msgspec.structs.replace(self, plugin=plugin)


class UserDynamics(NonlinearDynamics):
    """Adapts a class with `states`, `inputs`, and either `derivative(x, u)` or `step(x, u)`.

    The class may also have `outputs` and `output(x)`. It is linearized only if something needs the model.
    """

    config_type = UserPlantConfig
    must_be_stabilizable = False
    is_defined_everywhere = False
    is_vectorized = False

    def __init__(self, config: UserPlantConfig, context: RunContext) -> None:
        assert config.plugin is not None
        # The last instance is the probe. Linearizing must not disturb one that has state of its own.
        instances = config.plugin.create_instances(context.batch_size + 1)
        self._config, kind = config, config.kind
        n, m, p = _read_dimensions(instances[-1], kind)
        continuous = callable(getattr(instances[-1], "derivative", None))
        name = "derivative" if continuous else "step"
        *self._methods, self._probe = (UserMethod(instance, kind, name, n) for instance in instances)
        self._outputs: list[UserMethod] = []
        self._output_probe: UserMethod | None = None
        if p:
            *self._outputs, self._output_probe = (UserMethod(each, kind, "output", p) for each in instances)
        self.weighs_output = bool(p) and context.config.cost.Q is None
        C = np.zeros((p, n)) if p else None
        super().__init__(build_model(np.zeros((n, n)), np.zeros((n, m)), continuous, context, C=C), context)

    def set_operating_point(self, point: OperatingPoint | None, first_model: Model | None) -> None:
        """Check the class, and linearize it if that is needed."""
        self.model = model = replace(self.model, operating_point=point, missing_reason=_NOT_LINEARIZED)
        try:
            with np.errstate(all="ignore"):
                if model.continuous:
                    self._reject_hidden_state()
                if self._context.needs_model or self._context.config.has_estimator(model):
                    self.model = self._linearize(first_model)
        except ResultError as error:
            raise BadInput(str(error)) from None
        # The substeps must not depend on the linearization, or a run would depend on who needs the model.
        self._prepare_integration(fastest_rate=0.0)

    def find_default_operating_point(self) -> OperatingPoint | None:
        """Return the origin, if its output is not zero."""
        if self._output_probe is None:
            return None
        with np.errstate(all="ignore"):
            y = self._output_probe.try_call(np.zeros(self.model.n))
        return replace(self.model.equilibrium, y=y) if y.any() and np.isfinite(y).all() else None

    def compute_drift(self, z: Array) -> Array:
        """Return ẋ or x⁺ − x, from the probe instance."""
        result = self._evaluate_probe(z)
        return result if self.model.continuous else result - z[: self.model.n]

    def compute_rates(self, x: Components, u: Components) -> Components:
        """Call each run's `derivative`."""
        return _call_methods(self._methods, x, u)

    def compute_output(self, x: Array) -> Array:
        """Call each run's `output`, if the class has one."""
        if not self._outputs:
            return x
        return np.array([method.call(state) for method, state in zip(self._outputs, x, strict=False)])

    def select_equations(self, target: Target | None, runs: IntArray | None) -> Equations:
        """Return the equations with the instances of these runs."""
        methods, outputs = self._methods, self._outputs
        if runs is not None:
            methods, outputs = [methods[run] for run in runs], [outputs[run] for run in runs if outputs]
        compute_cost = self._build_output_cost(target, outputs) if self.weighs_output else None
        return Equations(partial(_call_methods, methods), compute_cost or self._build_state_cost(target))

    def advance_state(
        self, x: Array, before: Array, u: Array, lag: PerRunFloat, target: Target | None = None
    ) -> tuple[Array, Array]:
        """Integrate a continuous plant, or call each run's `step`."""
        runs = np.flatnonzero(np.isfinite(x).all(axis=1) & np.isfinite(u).all(axis=1)).tolist()
        if not self.model.continuous:
            cost = self.select_equations(target, None).compute_state_cost(split_components(x))
            x_next = np.full_like(x, np.inf)
            for run in runs:
                x_next[run] = self._call_at_state(run, x[run], u[run])
            return x_next, cost + self._input_cost(u - target.u if target else u)
        first_input = select(lag > 0, before, u)
        first_rates = {run: self._call_at_state(run, x[run], first_input[run]) for run in runs}
        try:
            return super().advance_state(x, before, u, lag, target)
        except IntegrationError as error:
            raise LossyloopError(f"{error}{self._methods[error.row].describe_last_error()}") from None
        finally:  # hidden state may show only late in a run, and it explains a failed integration too
            for run, rates in first_rates.items():
                if message := self._methods[run].describe_hidden_state(rates, x[run], first_input[run]):
                    raise LossyloopError(message)

    def _call_at_state(self, run: int, x: Array, u: Array) -> Array:
        """Call the method at a state that the run has reached, where a failure is the class's own."""
        method = self._methods[run]
        result = method.call(x, u)
        if np.isfinite(result).all() or np.abs(x).max() > self._divergent_magnitude:
            return result
        with np.errstate(divide="raise"):  # infinity means divergence only if it comes from an overflow
            method.call(x, u)
        if np.isnan(result).any():
            raise LossyloopError(
                f"{method.name} returned {format_vector(result)} "
                f"at x={format_vector(x)}, u={format_vector(u)}"
            )
        return result

    def _evaluate_probe(self, z: Array) -> Array:
        return self._probe.try_call(z[: self.model.n], z[self.model.n :])

    def _build_output_cost(self, target: Target | None, outputs: list[UserMethod]) -> StateCost:
        setpoint = (target.y if isinstance(target, OutputTarget) else self.model.equilibrium.y).tolist()

        def compute_cost(x: Components) -> PerRunFloat:
            cost: PerRunFloat = 0.0
            for y, r in zip(_call_methods(outputs, x), setpoint, strict=True):
                cost = cost + (y - r) * (y - r)
            return cost

        return compute_cost

    def _reject_hidden_state(self) -> None:
        """Raise `BadInput` if a function that the integration calls many times a step is not repeatable."""
        point = self.model.equilibrium
        x0 = validate_config(self._config, self._context.get_location("plant"), self.model.dimensions).x0
        x = point.x + x0.uniform / 2 if isinstance(x0, RandomStateConfig) else x0
        message = self._probe.probe_hidden_state(x, point.u)
        if self._output_probe:
            message = message or self._output_probe.probe_hidden_state(x)
        if message:
            raise BadInput(message)

    def _linearize(self, first_model: Model | None) -> Model:
        """Return the model with the Jacobians that exist. `missing_reason` explains A and B that do not."""
        model, point = self.model, self.model.equilibrium
        if self._output_probe:
            C = compute_jacobian(self._output_probe.try_call, point.x)
            if not np.isfinite(C).all():
                return replace(model, missing_reason=self._describe_missing_jacobian(self._output_probe))
            model = replace(model, C=C, Q=C.T @ C if self.weighs_output else model.Q)
        if first_model and first_model.missing_reason:
            return replace(model, missing_reason=first_model.missing_reason)
        if message := self._probe.probe_hidden_state(point.x, point.u):
            return replace(model, missing_reason=message)
        z = np.concatenate([point.x, point.u])
        jacobian = compute_jacobian(self._evaluate_probe, z)
        if not (np.isfinite(jacobian).all() and np.isfinite(self._evaluate_probe(z)).all()):
            return replace(model, missing_reason=self._describe_missing_jacobian(self._probe))
        if first_model is None and not self.build_equilibrium_solver(self._config).is_equilibrium(z):
            reason = (
                f"the origin is not an equilibrium: {self._probe.name} returns "
                f"{format_vector(self._evaluate_probe(z))} at x=0, u=0; "
                "give operating_point.x or operating_point.u"
            )
            return replace(model, missing_reason=reason)
        A, B = jacobian[:, : model.n].copy(), jacobian[:, model.n :].copy()
        reason = (
            ""
            if B.any()
            else f"the input has no first-order effect on {self._probe.name} at the operating point"
        )
        return replace(model, A=A, B=B, missing_reason=reason)

    def _describe_missing_jacobian(self, method: UserMethod) -> str:
        point = self.model.equilibrium
        return (
            f"{method.name} is undefined or not differentiable at x={format_vector(point.x)}, "
            f"u={format_vector(point.u)}, where lossyloop linearizes it; choose another [operating_point], "
            f"or give controller.A and controller.B{method.describe_last_error()}"
        )


def _read_dimensions(instance: Any, kind: str) -> tuple[int, int, int]:
    """Return the numbers of states, inputs and outputs. The last is 0 if the whole state is measured."""
    # A class may have just one of these two names for a purpose of its own.
    has_outputs = hasattr(instance, "outputs") and callable(getattr(instance, "output", None))
    counts = {"outputs": 0}
    for name in ("states", "inputs", "outputs") if has_outputs else ("states", "inputs"):
        count = getattr(instance, name, None)
        if not (isinstance(count, int | np.integer) and count > 0):
            raise BadInput(
                f"plant.kind names {kind}, whose `{name}` must be a positive integer, not {count!r}"
            )
        counts[name] = int(count)
    check_dimensions(counts["states"], counts["inputs"], counts["outputs"])
    return counts["states"], counts["inputs"], counts["outputs"]


def _call_methods(methods: list[UserMethod], *arguments: Components) -> Components:
    """Call each run's method with its own row of the arguments, at a point that may be outside its domain."""
    if len(methods) == 1:
        components: list[float] = methods[0].try_call(*arguments).tolist()
        return components
    rows = zip(methods, *(join_components(argument, len(methods)) for argument in arguments), strict=True)
    return split_components(np.array([method.try_call(*row) for method, *row in rows]))
