"""A labelled slider with a readout."""

from collections.abc import Callable
from typing import Any

from nicegui import ui

from lossyloop.dashboard.widgets import create_container, create_label

_SLIDER_THROTTLE_SECONDS = 0.25


class Slider:
    """An integer slider. `on_change` is called for the user's input only. `name` is its `data-control`."""

    def __init__(
        self, name: str, label: str, minimum: int, maximum: int, on_change: Callable[[float], Any]
    ) -> None:
        with create_container("control").props(f"data-control={name}") as self.container:
            with create_container("line"):
                create_label(label)
                self.readout = create_label("", "readout")
            with create_container("track") as self.track:
                self._slider = ui.slider(min=minimum, max=maximum, value=minimum)
        self._slider.props(f'dense aria-label="{label}"')
        self._slider.on(
            "update:model-value",
            lambda event: on_change(float(event.args)),
            [None],
            throttle=_SLIDER_THROTTLE_SECONDS,
        )

    @property
    def value(self) -> float:
        """The slider's position."""
        return self._slider.value or 0

    def set_value(self, value: float, readouts: list[str]) -> None:
        """Move to the position nearest to `value`, and show the distinct `readouts`."""
        self._slider.value = min(max(round(value), self._slider.props["min"]), self._slider.props["max"])
        self.readout.text = " | ".join(dict.fromkeys(readouts))
