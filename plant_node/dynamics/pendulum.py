"""The inverted pendulum of Sami's thesis, equation (4.0.1)."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from node_core.batch_math import PerRunFloat, apply_ufunc
from node_core.config.fields import Choice, Number
from node_core.config.plant_config import BuiltinPlantConfig
from node_core.context import RunContext
from plant_node.dynamics.base import build_model
from plant_node.dynamics.nonlinear import NonlinearDynamics


class PendulumConfig(BuiltinPlantConfig, frozen=True, kw_only=True):
    """An inverted pendulum.

    Attributes
    ----------
    time
        Always "continuous".
    gravity, damping, torque
        The coefficients in ẋ₂ = gravity·sin x₁ − damping·x₂ + torque·u.
    """

    time: Annotated[str, Choice("continuous")] = "continuous"
    gravity: Annotated[float, Number()] = 120.42
    damping: Annotated[float, Number()] = 1.597
    torque: Annotated[float, Number()] = 29.53


class Pendulum(NonlinearDynamics):
    """The state is the angle from upright and the angular velocity."""

    config_type = PendulumConfig

    def __init__(self, config: PendulumConfig, context: RunContext) -> None:
        self._config = config
        A = np.array([[0.0, 1.0], [config.gravity, -config.damping]])
        B = np.array([[0.0], [config.torque]])
        super().__init__(build_model(A, B, True, context, C=config.C), context)

    def compute_rates(self, x: Sequence[PerRunFloat], u: Sequence[PerRunFloat]) -> Sequence[PerRunFloat]:
        """Return ẋ₁ = x₂ and ẋ₂ = gravity·sin x₁ − damping·x₂ + torque·u."""
        config, (angle, velocity) = self._config, x
        sine = apply_ufunc(np.sin, angle)
        return velocity, config.gravity * sine - config.damping * velocity + config.torque * u[0]
