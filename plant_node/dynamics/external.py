"""A plant that is a user's device. The scenario gives only what controllers may assume about it."""

from typing import Annotated, Self

import msgspec
import numpy as np

from node_core.batch_math import Array, PerRunFloat
from node_core.config.array_fields import Matrix
from node_core.config.base import Trait, list_fields_with
from node_core.config.fields import Integer
from node_core.config.location import Location
from node_core.config.plant_config import BuiltinPlantConfig
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.limits import MAX_INPUTS, MAX_STATES
from node_core.packets import Target
from plant_node.dynamics.base import Dynamics, build_model
from plant_node.dynamics.linear import TIME_DOMAIN, validate_system_matrices


class ExternalPlantConfig(BuiltinPlantConfig, frozen=True, kw_only=True):
    """A device. Give A and B, or only the dimensions if the controller needs no model.

    Attributes
    ----------
    time
        The time domain of A and B, and of the cost.
    A, B
        The nominal model.
    states, inputs
        The dimensions of a plant without a model. The default is one input.
    """

    time: Annotated[str, TIME_DOMAIN] = "discrete"
    A: Annotated[Array | None, Matrix("n", "n")] = None
    B: Annotated[Array | None, Matrix("n", "m")] = None
    states: Annotated[int | None, Integer(low=1, high=MAX_STATES)] = None
    inputs: Annotated[int | None, Integer(low=1, high=MAX_INPUTS)] = None

    @classmethod
    def get_unsupported_keys(cls) -> dict[str, str]:
        """Reject the keys of a simulated plant."""
        problem = 'is not supported when plant.kind="external"; remove the key'
        return dict.fromkeys(list_fields_with(cls, Trait.SIMULATED), problem)

    def check_values(self, location: Location) -> None:
        """Require either the model or the dimensions."""
        super().check_values(location)
        has_model = self.A is not None or self.B is not None
        for name in ("A", "B") if has_model or self.states is None else ():
            if getattr(self, name) is None:
                location.join_key(name).raise_error("is missing; give A and B, or states and inputs")
        if has_model and (self.states or self.inputs):
            name = "states" if self.states else "inputs"
            location.join_key(name).raise_error("follows from A and B; give the one or the other")

    def finish_validation(self, location: Location) -> Self:
        """Give A and B their shapes."""
        if self.A is None or self.B is None:
            return self
        A, B = validate_system_matrices(self.A, self.B, location)
        return msgspec.structs.replace(self, A=A, B=B)


class ExternalDynamics(Dynamics):
    """Holds the nominal model of a device, which is zero if the scenario gives none."""

    config_type = ExternalPlantConfig

    def __init__(self, config: ExternalPlantConfig, context: RunContext) -> None:
        if not context.realtime:
            raise BadInput(
                'plant.kind is "external": a device keeps its own time, so set clock.mode = "realtime"'
            )
        n, m = config.states or 0, config.inputs or 1
        A = np.zeros((n, n)) if config.A is None else config.A
        B = np.zeros((n, m)) if config.B is None else config.B
        self.model = build_model(A, B, config.time == "continuous", context, C=config.C)
        self.must_be_stabilizable = config.A is not None

    def advance_state(
        self, x: Array, before: Array, u: Array, lag: PerRunFloat, target: Target | None = None
    ) -> tuple[Array, Array]:
        """Raise `BadInput`."""
        raise BadInput("an external plant cannot be simulated; use `lossyloop run`")
