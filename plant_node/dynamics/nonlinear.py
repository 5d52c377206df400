"""The base of continuous nonlinear plants, whose state and running cost are integrated together."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial

import numpy as np

from node_core.batch_math import (
    Array,
    IntArray,
    PerRunFloat,
    QuadraticForm,
    convert_to_array,
    has_any,
    join_components,
    select,
    split_components,
)
from node_core.config.plant_config import IntegrationConfig
from node_core.context import RunContext
from node_core.model import Model, OperatingPoint
from node_core.packets import Target
from plant_node.dynamics.base import Dynamics
from plant_node.dynamics.differentiation import compute_jacobian
from plant_node.dynamics.integration.equations import Components, Equations, StateCost
from plant_node.dynamics.integration.integrator import Integrator

_DIVERGENT_GROWTH = 1e6  # of the state's magnitude over that of x0 and of the operating point


class NonlinearDynamics(Dynamics):
    """ẋ = f(x, u), where a subclass gives f as `compute_rates`.

    The equations are written component by component. Each component is an array over the runs, or a
    float for a single run, which gives the same numbers with few calls to NumPy.

    Parameters
    ----------
    model
        The linearization at the origin.

    Attributes
    ----------
    is_vectorized
        Whether `compute_rates` takes a batch in about the time of one run.
    """

    is_vectorized = True

    def __init__(self, model: Model, context: RunContext) -> None:
        self.model, self._context = model, context
        self._state_cost, self._input_cost = QuadraticForm(model.Q), QuadraticForm(model.R)

    @abstractmethod
    def compute_rates(self, x: Components, u: Components) -> Components:
        """Return the components of ẋ from those of x and u."""

    def derivative(self, x: Array, u: Array) -> Array:
        """Return ẋ, with a row for each run."""
        return join_components(self.compute_rates(split_components(x), split_components(u)), len(x))

    def compute_drift(self, z: Array) -> Array:
        """Return ẋ for one vector z = (x, u)."""
        n = self.model.n
        return self.derivative(z[None, :n], z[None, n:])[0]

    def compute_drift_jacobian(self, z: Array) -> Array:
        """Return the Jacobian of `compute_drift`, by finite differences."""
        return compute_jacobian(self.compute_drift, z)

    def set_operating_point(self, point: OperatingPoint | None, first_model: Model | None) -> None:
        """Linearize at the point."""
        if point:
            jacobian, n = self.compute_drift_jacobian(np.concatenate([point.x, point.u])), self.model.n
            A, B = jacobian[:, :n].copy(), jacobian[:, n:].copy()
            self.model = replace(self.model, A=A, B=B, operating_point=point)
        self._prepare_integration(np.abs(np.linalg.eigvals(self.model.A)).max())

    def select_equations(self, target: Target | None, runs: IntArray | None) -> Equations:
        """Return the equations of some rows of the batch, or of all, with the cost measured from `target`."""
        return Equations(self.compute_rates, self._build_state_cost(target))

    def advance_state(
        self, x: Array, before: Array, u: Array, lag: PerRunFloat, target: Target | None = None
    ) -> tuple[Array, Array]:
        """Integrate over one period."""
        period, state = self.model.period, split_components(x)
        first_cost: PerRunFloat = 0.0
        is_split = lag > 0
        if has_any(is_split):
            moved, cost = self._integrate_interval(state, before, lag * period, target)
            state = [select(is_split, new, old) for new, old in zip(moved, state, strict=True)]
            first_cost = select(is_split, cost, 0.0)
        final_state, cost = self._integrate_interval(state, u, (1 - lag) * period, target)
        return join_components(final_state, len(x)), convert_to_array(cost + first_cost)

    def _prepare_integration(self, fastest_rate: float) -> None:
        scenario = self._context.config
        magnitude = max(1.0, scenario.plant.compute_initial_magnitude(), *np.abs(self.model.equilibrium.x))
        self._divergent_magnitude = _DIVERGENT_GROWTH * magnitude
        self._integrator = Integrator(
            scenario.integration or IntegrationConfig(),
            self.model.period,
            float(fastest_rate),
            is_vectorized=self.is_vectorized,
            divergent_magnitude=self._divergent_magnitude,
        )

    def _build_state_cost(self, target: Target | None) -> StateCost:
        compute_cost = self._state_cost.evaluate_components
        if target is None:
            return compute_cost
        origin = target.x.tolist()[0]
        return lambda x: compute_cost([value - offset for value, offset in zip(x, origin, strict=True)])

    def _integrate_interval(
        self, x: Components, u: Array, duration: PerRunFloat, target: Target | None
    ) -> tuple[Components, PerRunFloat]:
        inputs = split_components(u)
        input_cost = self._input_cost.evaluate_components(
            split_components(u - target.u) if target else inputs
        )
        return self._integrator.integrate_interval(
            partial(self.select_equations, target), x, inputs, duration * input_cost, duration, len(u)
        )
