"""A controller that is a user's device. The channel talks to it, and no controller node runs."""

from typing import ClassVar, Literal

from controller_node.controllers.base import Controller, StepContext
from node_core.batch_math import Array
from node_core.config.controller_config import ControllerConfig
from node_core.config.location import Location
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model


class ExternalControllerConfig(ControllerConfig, frozen=True, kw_only=True):
    """A device."""

    feedback: ClassVar[Literal["state", "output", "either"]] = "output"

    def needs_model(self, location: Location) -> bool:
        """Return False."""
        return False


class ExternalController(Controller):
    """Represents the device where a scenario is validated or described."""

    config_type = ExternalControllerConfig
    supports_prediction = False

    def __init__(self, config: ControllerConfig, context: RunContext, model: Model) -> None:
        pass

    def act(self, step: StepContext) -> Array:
        """Raise `BadInput`."""
        raise BadInput("an external controller cannot be simulated; use `lossyloop run`")
