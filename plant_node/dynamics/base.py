"""What a kind of plant provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from node_core.batch_math import Array, LinearMap, PerRunFloat
from node_core.config.array_fields import Matrix
from node_core.config.loader import validate_config
from node_core.config.plant_config import PlantConfig
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.limits import MAX_INPUTS, MAX_STATES
from node_core.model import Model, OperatingPoint
from node_core.packets import Target
from plant_node.dynamics.equilibrium import EquilibriumSolver


@dataclass(frozen=True, slots=True)
class OutputTarget(Target):
    """A target with its setpoint `y`, of shape (p,), for a cost that weighs a user's output function."""

    y: Array


class Dynamics(ABC):
    """The equations of a plant. They hold no state, so a switch replaces them with a new instance.

    Attributes
    ----------
    config_type
        The struct of this kind's [plant] table.
    model
        The linear model, or the linearization at the operating point.
    must_be_stabilizable
        Whether a model that no controller can stabilize is an error in the scenario.
    weighs_output
        Whether the cost weighs the values of a user's output function, in place of the state.
    is_defined_everywhere
        Whether the equations hold for any state. If not, they are given none that lossyloop has made up.
    default_bound
        The default of plant.bound.
    """

    config_type: ClassVar[type[PlantConfig]]
    model: Model
    must_be_stabilizable = True
    weighs_output = False
    is_defined_everywhere = True
    default_bound = 1e150  # beyond it, the square in a state's norm or cost overflows

    @abstractmethod
    def advance_state(
        self, x: Array, before: Array, u: Array, lag: PerRunFloat, target: Target | None = None
    ) -> tuple[Array, Array]:
        """Simulate one period. States and inputs are physical values, not deviations.

        Parameters
        ----------
        x
            The state, of shape (batch, n). A row that is not finite stays so, and costs no work.
        before, u, lag
            The input is `before` for the fraction `lag` of the period, and then `u`.
        target
            The cost is that of x − target.x and u − target.u. None stands for the origin. It need not be
            an equilibrium, and it may change at every step.

        Returns
        -------
        x_next, cost
            Of shapes (batch, n) and (batch,).

        Raises
        ------
        LossyloopError
            If the equations cannot be evaluated or integrated.
        """

    def compute_drift(self, z: Array) -> Array:
        """Return ẋ, or x⁺ − x in discrete time, for one vector z = (x, u). It is NaN where undefined."""
        return self.compute_drift_jacobian(z) @ z

    def compute_drift_jacobian(self, z: Array) -> Array:
        """Return the Jacobian of `compute_drift`, of shape (n, n + m)."""
        model = self.model
        return np.hstack([model.A if model.continuous else model.A - np.eye(model.n), model.B])

    def build_equilibrium_solver(self, config: PlantConfig) -> EquilibriumSolver:
        """Return a solver for these equations. The scale of a deviation is that of x0, up to 1."""
        state_scale = min(config.compute_initial_magnitude(), 1.0) or 1.0
        return EquilibriumSolver(self.compute_drift, self.compute_drift_jacobian, self.model.n, state_scale)

    def find_default_operating_point(self) -> OperatingPoint | None:
        """Return the operating point of a scenario that gives none. None stands for zero x, u and y."""
        return None

    def set_operating_point(self, point: OperatingPoint | None, first_model: Model | None) -> None:
        """Complete `model` for the operating point. It is called once, before the first step.

        `first_model` is that of the plant's first mode, or None if this is the first mode.
        """
        self.model = replace(self.model, operating_point=point)

    def compute_output(self, x: Array) -> Array:
        """Return the physical output for a physical state, of shape (batch, p)."""
        return x if self.model.C is None else self._output_map(x)

    @cached_property
    def _output_map(self) -> LinearMap:
        return LinearMap(self.model.output_matrix)


def check_dimensions(n: int, m: int, p: int = 0) -> None:
    """Raise `BadInput` if the plant has too many states, inputs or outputs."""
    for count, limit, noun in (
        (n, MAX_STATES, "states"),
        (m, MAX_INPUTS, "inputs"),
        (p, MAX_STATES, "outputs"),
    ):
        if count > limit:
            raise BadInput(f"the plant has {count} {noun}, more than the limit of {limit}")


def build_model(
    A: Array,
    B: Array,
    continuous: bool,
    context: RunContext,
    *,
    C: Array | None = None,
) -> Model:
    """Combine A, B and C with the scenario's period, cost and input limits. See `Model`."""
    n, m = B.shape
    check_dimensions(n, m)
    cost = validate_config(context.config.cost, context.get_location("cost"), {"n": n, "m": m})
    if C is not None:
        C = Matrix("p", "n").validate_value(C, context.get_location("plant.C"), {"n": n})
        check_dimensions(n, m, len(C))
    Q = cost.Q
    if Q is None:
        Q = np.eye(n) if C is None else C.T @ C
    limits = context.config.plant.build_input_limits(m)
    return Model(A, B, Q, cost.R, continuous, context.period, C, input_limits=limits)
