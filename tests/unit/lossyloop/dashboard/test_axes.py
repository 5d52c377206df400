import pytest

from lossyloop.dashboard.axes import Axes, Scale
from lossyloop.dashboard.canvas import DisplayList


@pytest.mark.parametrize(
    ("scale", "expected"),
    [(Scale(-7, 3, 3), ["−7", "−4", "−1", "2"]), (Scale(-0.1 * 3, 0.1, 3), ["−0.3", "−0.2", "−0.1", "0"])],
)
def test_grid_labels_equal_tick_values(scale, expected):
    canvas = DisplayList(800, 200, 14)
    Axes(canvas, 0, 1).draw_grid(scale)
    assert [shape["text"] for shape in canvas.shapes if shape.get("textAlign") == "right"] == expected
