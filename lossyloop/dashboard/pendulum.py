"""The animation of a pendulum or a cart-pole."""

import math

import numpy as np

from lossyloop.dashboard.canvas import DisplayList
from lossyloop.dashboard.colours import BACKGROUND_COLOUR, BORDER_COLOUR, FOREGROUND_COLOUR
from lossyloop.dashboard.history import History
from lossyloop.dashboard.svg_paths import build_circle, build_polyline, build_rectangle

# For each plant kind: the column of the angle from upright, and the column of the cart's position.
PENDULUM_COLUMNS = {"pendulum": ("x1", None), "cart-pole": ("x3", "x1")}
_TRAIL_SECONDS = 0.3
_TRAIL_SAMPLE_COUNT = 8
_MAX_TRAIL_ALPHA = 80  # of 255


def draw_pendulum(canvas: DisplayList, plant_kind: str, history: History, colour: str) -> None:
    """Draw the newest state, with a fading trail that shows the motion between two frames."""
    rem, centre_x = canvas.rem, canvas.width / 2
    has_cart = PENDULUM_COLUMNS[plant_kind][1] is not None
    pivot_y = canvas.height - 1.3 * rem if has_cart else canvas.height / 2
    length = pivot_y - 0.8 * rem
    if has_cart:
        canvas.fill_path(build_rectangle(0, canvas.height - 2, canvas.width, 2), BORDER_COLOUR)
    else:
        canvas.fill_path(build_circle(centre_x, pivot_y, pivot_y), BACKGROUND_COLOUR)
    canvas.stroke_path(build_polyline([centre_x, centre_x], [0, pivot_y]), BORDER_COLOUR, dashed=True)

    start_step = max(history.start_step, history.end_step - math.ceil(_TRAIL_SECONDS / history.layout.period))
    indices = np.linspace(0, history.end_step - start_step - 1, _TRAIL_SAMPLE_COUNT).astype(int)
    angles, positions = (
        history.get_column(name, start_step)[indices]
        if name in history.column_names
        else np.zeros(len(indices))
        for name in PENDULUM_COLUMNS[plant_kind]
    )
    for age, angle, position in zip(reversed(range(_TRAIL_SAMPLE_COUNT)), angles, positions, strict=True):
        if not (math.isfinite(angle) and math.isfinite(position)):
            continue
        pivot_x = centre_x + (centre_x - 2 * rem) * math.tanh(position)  # keeps a diverging cart visible
        tip_x, tip_y = pivot_x + length * math.sin(angle), pivot_y - length * math.cos(angle)
        if age == 0:
            canvas.stroke_path(build_polyline([pivot_x, tip_x], [pivot_y, tip_y]), FOREGROUND_COLOUR, rem / 5)
            if has_cart:
                base = build_rectangle(pivot_x - 1.3 * rem, pivot_y, 2.6 * rem, 1.1 * rem)
            else:
                base = build_circle(pivot_x, pivot_y, 0.3 * rem)
            canvas.fill_path(base, FOREGROUND_COLOUR)
        alpha = f"{_MAX_TRAIL_ALPHA // age:02x}" if age else ""
        canvas.fill_path(build_circle(tip_x, tip_y, 0.62 * rem), colour + alpha)
