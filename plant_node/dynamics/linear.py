"""The linear plant: discrete, or continuous and sampled exactly."""

from functools import cached_property
from typing import Annotated, Self

import msgspec
import numpy as np

from node_core.batch_math import Array, PerRunFloat
from node_core.config.array_fields import Matrix
from node_core.config.fields import Choice
from node_core.config.location import Location
from node_core.config.plant_config import BuiltinPlantConfig
from node_core.context import RunContext
from node_core.model import Model, OperatingPoint
from node_core.packets import Target
from plant_node.dynamics.base import Dynamics, build_model, check_dimensions
from plant_node.dynamics.sampled_system import SampledSystem

TIME_DOMAIN = Choice("discrete", "continuous")

_NEGLIGIBLE_DRIFT = 1e-12  # relative to its terms


class LinearPlantConfig(BuiltinPlantConfig, frozen=True, kw_only=True):
    """A linear plant.

    Attributes
    ----------
    time
        "discrete" for x⁺ = Ax + Bu, or "continuous" for ẋ = Ax + Bu.
    A, B
        The matrices of the plant.
    """

    time: Annotated[str, TIME_DOMAIN] = "discrete"
    A: Annotated[Array, Matrix("n", "n")]
    B: Annotated[Array, Matrix("n", "m")]

    def finish_validation(self, location: Location) -> Self:
        """Give A and B their shapes."""
        A, B = validate_system_matrices(self.A, self.B, location)
        return msgspec.structs.replace(self, A=A, B=B)


def validate_system_matrices(A: Array, B: Array, location: Location) -> tuple[Array, Array]:
    """Return A and B with the shapes (n, n) and (n, m), where A determines n."""
    A = A if A.ndim == 2 else A.reshape(-1, 1)
    if A.shape[0] != A.shape[1]:
        location.join_key("A").raise_error(f"must be square, but is {A.shape[0]}×{A.shape[1]}")
    check_dimensions(len(A), 1)
    B = Matrix("n", "m").validate_value(B, location.join_key("B"), {"n": len(A)})
    check_dimensions(*B.shape)
    return A, B


class LinearDynamics(Dynamics):
    """x⁺ = Ax + Bu, or ẋ = Ax + Bu. The cost of a continuous step is its exact integral."""

    config_type = LinearPlantConfig

    def __init__(self, config: LinearPlantConfig, context: RunContext) -> None:
        self.model = build_model(config.A, config.B, config.time == "continuous", context, C=config.C)
        self._system = SampledSystem(self.model)
        self._is_realtime, self._has_reference = context.realtime, context.config.reference is not None
        self._target: Target | None = None
        self._target_drift: Array | None = None

    def set_operating_point(self, point: OperatingPoint | None, first_model: Model | None) -> None:
        """Set the point. In real time, also compute now what would otherwise miss a deadline."""
        super().set_operating_point(point, first_model)
        if self._is_realtime and self.model.continuous:
            self._system.prepare_split_steps()
            if point or self._has_reference:
                self._offset_system.prepare_split_steps()

    def advance_state(
        self, x: Array, before: Array, u: Array, lag: PerRunFloat, target: Target | None = None
    ) -> tuple[Array, Array]:
        """Simulate one period exactly."""
        if target is None:
            return self._system.advance_state(x, before, u, lag)
        if target is not self._target:
            self._target, self._target_drift = target, self._find_target_drift(target)
        if self._target_drift is None:
            return self._system.advance_state(x, before, u, lag, target)
        z = np.hstack([x - target.x, np.broadcast_to(self._target_drift, x.shape)])
        cost = self._offset_system.advance_state(z, before - target.u, u - target.u, lag)[1]
        return self._system.advance_state(x, before, u, lag)[0], cost

    def _find_target_drift(self, target: Target) -> Array | None:
        """Return ẋ at the target, or None if the cost does not depend on it."""
        if not self.model.continuous:
            return None
        terms = np.hstack([self.model.A * target.x, self.model.B * target.u])
        drift: Array = terms.sum(axis=1)
        return None if (np.abs(drift) <= _NEGLIGIBLE_DRIFT * np.abs(terms).sum(axis=1)).all() else drift

    @cached_property
    def _offset_system(self) -> SampledSystem:
        """The system of (e, d), where e = x − target.x follows ė = Ae + B(u − target.u) + d, and ḋ = 0."""
        model, zero = self.model, np.zeros_like(self.model.A)
        A = np.block([[model.A, np.eye(model.n)], [zero, zero]])
        B, Q = np.vstack([model.B, np.zeros_like(model.B)]), np.block([[model.Q, zero], [zero, zero]])
        return SampledSystem(Model(A, B, Q, model.R, True, model.period))
