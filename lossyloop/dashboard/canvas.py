"""Display lists that the server computes and draw.js paints in the browser.

A chart library in the page uses a fifth of a core at ten frames per second, which makes a fast loop on the
same machine miss deadlines. So does updating an element, for which NiceGUI renders the whole page again.
"""

import json
from typing import Annotated, Any

import msgspec
from nicegui import Client, ui

_PAINT_TIMEOUT_SECONDS = 10.0
_MIN_CANVAS_WIDTH_REM = 5
_DASH_PATTERN = (4, 3)
_Pixels = Annotated[float, msgspec.Meta(ge=0, le=20_000)]


class PageGeometry(msgspec.Struct):
    """The root font size and each canvas's width and height, in pixels, as the browser measured them."""

    rem: Annotated[float, msgspec.Meta(ge=1, le=200)] = 14.0
    sizes: dict[str, tuple[_Pixels, _Pixels]] = {}


class DisplayList:
    """The shapes on one canvas. Coordinates are in pixels from its upper left corner."""

    def __init__(self, width: float, height: float, rem: float) -> None:
        self.width, self.height, self.rem = width, height, rem
        self.shapes: list[dict[str, Any]] = []

    def stroke_path(self, path: str, colour: str, line_width: float = 1, *, dashed: bool = False) -> None:
        """Add the outline of an SVG path."""
        style = {"strokeStyle": colour, "lineWidth": line_width, "lineJoin": "bevel"}
        self.shapes.append({"path": path, "dash": _DASH_PATTERN if dashed else ()} | style)

    def fill_path(self, path: str, colour: str) -> None:
        """Add the interior of an SVG path."""
        self.shapes.append({"path": path, "fillStyle": colour})

    def draw_text(
        self, text: str, x: float, y: float, colour: str, align: str, max_width: float = 1e4
    ) -> None:
        """Add a line of text that is vertically centred on `y`."""
        font = f"{0.82 * self.rem:.0f}px Roboto, sans-serif"
        style = {"font": font, "textBaseline": "middle", "textAlign": align, "fillStyle": colour}
        self.shapes.append({"text": text, "position": [x, y, max_width]} | style)


class Frame:
    """The content that changes many times per second: display lists, and the texts of empty elements."""

    def __init__(self, geometry: PageGeometry) -> None:
        self._geometry = geometry
        self._shapes: dict[str, list[dict[str, Any]]] = {}
        self._texts: dict[int, str] = {}

    def clear_canvas(self, name: str) -> DisplayList | None:
        """Clear a canvas and return its display list, or None if it is hidden or not measured yet."""
        canvas = DisplayList(*self._geometry.sizes.get(name, (0, 0)), self._geometry.rem)
        self._shapes[name] = canvas.shapes
        return canvas if canvas.width > _MIN_CANVAS_WIDTH_REM * canvas.rem and canvas.height else None

    def set_text(self, element: ui.element, text: str) -> None:
        """Set an element's text content without a NiceGUI update."""
        self._texts[element.id] = text

    async def send_to_client(self, client: Client) -> PageGeometry:
        """Wait until the browser has painted the frame, and return the geometry that it measured.

        A hidden tab does not paint. It is polled with empty frames until it does.
        """
        content = {"shapes": self._shapes, "texts": self._texts}
        while not client.is_deleted:
            code = f"drawFrame({json.dumps(msgspec.json.encode(content).decode())})"
            try:
                response = await client.run_javascript(code, timeout=_PAINT_TIMEOUT_SECONDS)
                return msgspec.convert(response, PageGeometry)
            except TimeoutError:
                content = {"shapes": {}, "texts": {}}
            except msgspec.ValidationError:
                break
        return self._geometry
