"""A pole balanced on a cart that a force pushes."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from node_core.batch_math import PerRunFloat, apply_ufunc
from node_core.config.fields import NONNEGATIVE, POSITIVE, Choice, Number
from node_core.config.plant_config import BuiltinPlantConfig
from node_core.context import RunContext
from plant_node.dynamics.base import build_model
from plant_node.dynamics.nonlinear import NonlinearDynamics

# A cart that is out of control shakes its pole ever faster, so no integration can follow it much further.
_BOUND_FACTOR = 1e3


class CartPoleConfig(BuiltinPlantConfig, frozen=True, kw_only=True):
    """A pole on a cart, in SI units.

    Attributes
    ----------
    time
        Always "continuous".
    cart_mass
        The mass of the cart.
    pole_mass
        The mass at the pole's tip.
    length
        The length of the pole.
    gravity
        The gravitational acceleration.
    friction
        The viscous friction of the cart.
    """

    time: Annotated[str, Choice("continuous")] = "continuous"
    cart_mass: Annotated[float, POSITIVE] = 1.0
    pole_mass: Annotated[float, NONNEGATIVE] = 0.1
    length: Annotated[float, POSITIVE] = 0.5
    gravity: Annotated[float, Number()] = 9.81
    friction: Annotated[float, NONNEGATIVE] = 0.1


class CartPole(NonlinearDynamics):
    """The state is the cart's position and velocity, then the pole's angle from upright and its velocity.

    A positive angle leans toward positive positions.
    """

    config_type = CartPoleConfig

    def __init__(self, config: CartPoleConfig, context: RunContext) -> None:
        self._config = config
        m, g = config.pole_mass, config.gravity
        # The two accelerations, as rows over (x, u).
        cart = np.array([0, -config.friction, -m * g, 0, 1]) / config.cart_mass
        pole = (np.array([0, 0, g, 0, 0]) - cart) / config.length
        A, B = np.hsplit(np.array([[0, 1, 0, 0, 0], cart, [0, 0, 0, 1, 0], pole]), [4])
        super().__init__(build_model(A.copy(), B.copy(), True, context, C=config.C), context)
        self.default_bound = _BOUND_FACTOR * max(1.0, config.compute_initial_magnitude())

    def compute_rates(self, x: Sequence[PerRunFloat], u: Sequence[PerRunFloat]) -> Sequence[PerRunFloat]:
        """Return the components of ẋ."""
        config, (_, velocity, angle, omega) = self._config, x
        m, g, length = config.pole_mass, config.gravity, config.length
        sine, cosine = apply_ufunc(np.sin, angle), apply_ufunc(np.cos, angle)
        force = u[0] - config.friction * velocity + m * sine * (length * omega * omega - g * cosine)
        acceleration = force / (config.cart_mass + m * sine * sine)
        return velocity, acceleration, omega, (g * sine - cosine * acceleration) / length
