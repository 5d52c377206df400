"""Controllers with one gain for the whole run."""

from typing import Annotated, ClassVar, Literal

import numpy as np

from controller_node.controllers.base import Controller, Plan, StepContext
from node_core.batch_math import Array, LinearMap
from node_core.config.array_fields import Matrix
from node_core.config.controller_config import ControllerConfig
from node_core.config.location import Location
from node_core.context import RunContext
from node_core.model import Model


class StaticFeedback(Controller):
    """u = −Kx, with a K of shape (m, n) that a subclass chooses."""

    def __init__(self, K: Array) -> None:
        self.K = np.ascontiguousarray(K)
        self._compute_input = LinearMap(-self.K)

    @property
    def gain(self) -> Array:
        """K, of shape (1, m, n)."""
        return self.K[None]

    def act(self, step: StepContext) -> Array | Plan:
        """Return −Kx."""
        return self._compute_input(step.x)


class GainConfig(ControllerConfig, frozen=True, kw_only=True):
    """A fixed gain.

    Attributes
    ----------
    K
        The gain of u = −Kx, or of u = −Ky if outputs are fed back without an estimator.
    """

    feedback: ClassVar[Literal["state", "output", "either"]] = "either"

    K: Annotated[Array, Matrix("m", "feedback")]

    def needs_model(self, location: Location) -> bool:
        """Return False."""
        return False


class Gain(StaticFeedback):
    """The gain that the scenario gives."""

    config_type = GainConfig

    def __init__(self, config: GainConfig, context: RunContext, model: Model) -> None:
        super().__init__(config.K)
