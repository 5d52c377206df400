"""Chart axes: the mapping from times and values to pixels, and a grid at round numbers."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from lossyloop.dashboard.canvas import DisplayList
from lossyloop.dashboard.colours import GRID_COLOUR, MUTED_COLOUR
from node_core.batch_math import Array

_MIN_VALUE_SPAN = 1e-3  # a converged loop is drawn flat, and not as its magnified rounding errors
_MIN_TIME_SPAN = 1e-12


@dataclass(frozen=True)
class Scale:
    """A value axis: `interval_count` intervals of `tick_spacing`, starting at `minimum`.

    The limits are round numbers, so they stay constant over many frames.
    """

    minimum: float
    tick_spacing: float
    interval_count: int

    @classmethod
    def from_amplitude(cls, amplitude: float, intervals_per_side: int) -> Self:
        """Create a scale that is symmetric about zero and covers ±`amplitude`."""
        limit = _round_up(max(amplitude, _MIN_VALUE_SPAN), (1, 1.5, 2, 3, 4, 6, 8))
        return cls(-limit, limit / intervals_per_side, 2 * intervals_per_side)

    @classmethod
    def from_range(cls, low: float, high: float, padding: float = 0.0) -> Self:
        """Create a scale of about three intervals from `low` to `high`, widened by the fraction `padding`."""
        margin = padding * max(high - low, _MIN_VALUE_SPAN)
        low, high = low - margin, high + margin
        spacing = _round_up(max(high - low, _MIN_VALUE_SPAN, _MIN_VALUE_SPAN * abs(low)) / 3)
        first_tick = math.floor(low / spacing)
        return cls(first_tick * spacing, spacing, max(math.ceil(high / spacing) - first_tick, 1))


def _round_up(value: float, mantissas: tuple[float, ...] = (1, 2, 5)) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(mantissa * power for mantissa in (*mantissas, 10, 20) if mantissa * power >= value)


class Axes:
    """The plot area of a canvas, with margins for tick labels on the left and below. Times are in seconds."""

    def __init__(
        self, canvas: DisplayList, start_time: float, end_time: float, left_margin_rem: float = 3.4
    ) -> None:
        self.canvas = canvas
        self.left, self.top = left_margin_rem * canvas.rem, 0.6 * canvas.rem
        self.width, self.height = (
            canvas.width - self.left - 0.8 * canvas.rem,
            canvas.height - 2.2 * canvas.rem,
        )
        self._start_time = start_time
        self._time_span = max(end_time - start_time, _MIN_TIME_SPAN)

    def transform_times(self, times: ArrayLike) -> Array:
        """Convert times to x coordinates, clipped to the plot area."""
        fractions = (np.asarray(times) - self._start_time) / self._time_span
        return self.left + self.width * np.clip(fractions, 0, 1)

    def transform_values(self, values: ArrayLike, scale: Scale) -> Array:
        """Convert values to y coordinates."""
        fractions = (np.asarray(values) - scale.minimum) / (scale.tick_spacing * scale.interval_count)
        return self.top + self.height * (1 - fractions)

    def build_vertical_line(self, time: float) -> str:
        """Return the SVG path of a line across the plot area at `time`."""
        return f"M{float(self.transform_times(time)):.0f}.5,{self.top:.0f}v{self.height:.0f}"

    def draw_grid(self, scale: Scale) -> None:
        """Draw the grid lines and the tick labels of both axes."""
        canvas, rem = self.canvas, self.canvas.rem
        paths = []
        for index in range(scale.interval_count + 1):
            # Rounded in units of the spacing, so that the tick at zero is exactly zero.
            value = round(scale.minimum / scale.tick_spacing + index, 9) * scale.tick_spacing + 0.0
            y = round(self.top + self.height * (1 - index / scale.interval_count))
            paths.append(f"M{self.left:.0f},{y}.5h{self.width:.0f}")
            label = f"{value:.4g}".replace("e+0", "e").replace("e+", "e").replace("-", "−")
            canvas.draw_text(label, self.left - 0.4 * rem, y + 1, MUTED_COLOUR, "right", 2.9 * rem)
        canvas.stroke_path("".join(paths), GRID_COLOUR)
        self.draw_time_grid()

    def draw_time_grid(self) -> None:
        """Draw the grid lines and the tick labels of the time axis."""
        canvas, rem = self.canvas, self.canvas.rem
        paths = []
        spacing = _round_up(self._time_span / min(max(self.width / (3.8 * rem), 2.5), 12))
        end_time = self._start_time + self._time_span
        for index in range(math.ceil(self._start_time / spacing), math.floor(end_time / spacing) + 1):
            time = index * spacing
            paths.append(self.build_vertical_line(time))
            x = float(self.transform_times(time))
            if x < canvas.width - 1.6 * rem:
                canvas.draw_text(f"{time:.8g} s", x, canvas.height - 0.75 * rem, MUTED_COLOUR, "center")
        canvas.stroke_path("".join(paths), GRID_COLOUR)
