"""The tables [reference], [disturbance] and [signals]."""

from typing import Annotated, Self

import msgspec

from node_core.config.base import Config, Dimensions
from node_core.config.fields import Flag, Text, TextList
from node_core.config.location import Location

_SIGNAL_GROUPS = (
    ("states", "state_units", "n"),
    ("outputs", "output_units", "p"),
    ("inputs", "input_units", "m"),
)


class SignalConfig(Config, frozen=True, kw_only=True):
    """A reference for the outputs, or a disturbance at the inputs.

    Attributes
    ----------
    kind
        The waveform.
    feedforward
        Whether the controller adds the input that the signal requires. It does by default for a reference,
        and not for a disturbance, which is then unknown to it.
    """

    kind: Annotated[str, Text()]
    feedforward: Annotated[bool | None, Flag()] = None


class SignalNamesConfig(Config, frozen=True, kw_only=True):
    """Names and units for plots and the page.

    Attributes
    ----------
    states, outputs, inputs
        A name for each component.
    state_units, output_units, input_units
        A unit for each component.
    """

    states: Annotated[tuple[str, ...], TextList()] = ()
    state_units: Annotated[tuple[str, ...], TextList()] = ()
    outputs: Annotated[tuple[str, ...], TextList()] = ()
    output_units: Annotated[tuple[str, ...], TextList()] = ()
    inputs: Annotated[tuple[str, ...], TextList()] = ()
    input_units: Annotated[tuple[str, ...], TextList()] = ()

    def bind_dimensions(self, dimensions: Dimensions, location: Location, *, measures_state: bool) -> Self:
        """Check each list's length. If the whole state is measured, outputs default to the states' names."""
        for names_key, units_key, symbol in _SIGNAL_GROUPS:
            for key in (names_key, units_key):
                if len(getattr(self, key)) not in (0, dimensions[symbol]):
                    location.join_key(key).reject_value(
                        list(getattr(self, key)), f"a list of {dimensions[symbol]}"
                    )
        if not measures_state:
            return self
        return msgspec.structs.replace(
            self, outputs=self.outputs or self.states, output_units=self.output_units or self.state_units
        )
