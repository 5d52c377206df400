"""The keys of [controller] that every kind of controller has."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from node_core.batch_math import Array
from node_core.config.array_fields import Matrix
from node_core.config.base import Config, Trait
from node_core.config.fields import Flag, FlagOrDuration, Integer, Number, Text
from node_core.config.location import Location
from node_core.limits import MAX_PACKET_LENGTH
from node_core.model import Model


class ControllerConfig(Config, frozen=True, kw_only=True):
    """The controller.

    Attributes
    ----------
    kind
        A built-in kind, "external" for a device, or "module:Class".
    start
        The first step with a command.
    A, B
        The model to design from, in place of the plant's first one.
    acks
        Whether the controller uses acknowledgements, if it has a use for them.
    packet_length
        The inputs in each command. The actuator plays the later ones while commands are lost.
    compensate_delay
        Whether to predict the state for the time at which a command arrives, or the delay to predict over.
    safety_filter
        Whether to change each command as far as mean-square stability requires.
    sector
        A fixed ratio between the levels of the adaptive-log quantizer, in place of AQC's rule.
    gamma
        The margin of AQC's sector rule.
    max_sector
        The coarsest ratio that the sector rule chooses.
    finest_level
        The lowest j among the ratios 1 + 3·1.3^j that the sector rule chooses from.
    """

    # What the law feeds back: the "state", the "output", or "either", as the estimator provides.
    feedback: ClassVar[Literal["state", "output", "either"]] = "state"
    allows_acks: ClassVar[bool] = True  # whether the pipeline may subscribe to acknowledgements for it

    kind: Annotated[str, Text()]
    start: Annotated[int, Integer()] = 0
    A: Annotated[Array | None, Matrix("n", "n")] = None
    B: Annotated[Array | None, Matrix("n", "m")] = None
    acks: Annotated[bool, Flag(), Trait.LIVE] = True
    packet_length: Annotated[int, Integer(low=1, high=MAX_PACKET_LENGTH), Trait.LIVE] = 1
    compensate_delay: Annotated[bool | float, FlagOrDuration()] = False
    safety_filter: Annotated[bool, Flag()] = False
    sector: Annotated[float | None, Number(low=1)] = None
    gamma: Annotated[float, Number(low=0, high=1, exclusive=True)] = 0.5
    max_sector: Annotated[float, Number(low=1, high=1e6, exclusive=True)] = 10.0
    finest_level: Annotated[int | None, Integer(low=-10_000, high=50)] = None

    @property
    def has_integral_action(self) -> bool:
        """Whether the law removes a constant load's error, so that its estimator should model that load."""
        return False

    @property
    def cancels_load(self) -> bool:
        """Whether the estimated load is subtracted from the input. That requires a Kalman filter."""
        return False

    def build_nominal_model(self, plant_model: Model) -> Model:
        """Return the plant's model, with the A or B that this validated table gives in its place."""
        A = plant_model.A if self.A is None else self.A
        B = plant_model.B if self.B is None else self.B
        return replace(plant_model, A=A, B=B)

    def needs_model(self, location: Location) -> bool:
        """Return whether the law may use A and B. The table need not be validated."""
        return True
