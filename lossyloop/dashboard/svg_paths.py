"""SVG path data for simple shapes. Coordinates are in pixels."""

import msgspec
import numpy as np
from numpy.typing import ArrayLike


def build_polyline(x: ArrayLike, y: ArrayLike) -> str:
    """Return a path through the points, with a new subpath after each NaN in `y`."""
    points = np.column_stack([x, y]).round(1)
    # Interior points of a horizontal segment do not change the image, but take time to paint.
    y = points[:, 1]
    points = np.delete(points, 1 + np.flatnonzero((y[1:-1] == y[:-2]) & (y[1:-1] == y[2:])), axis=0)
    subpaths = np.split(points, np.flatnonzero(np.isnan(points[:, 1])))
    subpaths[1:] = [subpath[1:] for subpath in subpaths[1:]]
    coordinates = (subpath.ravel().tolist() for subpath in subpaths if len(subpath))
    return "".join(f"M{msgspec.json.encode(values)[1:-1].decode()}" for values in coordinates)


def build_rectangle(x: float, y: float, width: float, height: float) -> str:
    """Return the path of a rectangle whose upper left corner is (x, y)."""
    return f"M{x:.0f},{y:.0f}h{width:.0f}v{height:.0f}h{-width:.0f}z"


def build_circle(x: float, y: float, radius: float) -> str:
    """Return the path of a circle centred on (x, y)."""
    arc = f"a{radius:.1f},{radius:.1f} 0 1 0 "
    diameter = 2 * round(radius, 1)
    return f"M{x - radius:.1f},{y:.1f}{arc}{diameter:.1f},0{arc}{-diameter:.1f},0"
