"""The colours of the canvases. The rest of the page takes its colours from style.css."""

from channel.grants import COLLIDED, DENIED, GRANTED
from lossyloop.formatting.figures import CAUSE_COLOURS

FOREGROUND_COLOUR = "#33414F"
MUTED_COLOUR = "#66737F"
GRID_COLOUR = "#E6EAEE"
BORDER_COLOUR = "#C6CFD8"
BACKGROUND_COLOUR = "#F2F5F8"
PACKET_COLOURS = {"none": "#BFE3D4"} | CAUSE_COLOURS
GRANT_COLOURS = {DENIED: "#DDE3E9", GRANTED: "#0072B2", COLLIDED: "#D55E00"}

# One palette for each overlaid run, in shades of one hue.
RUN_PALETTES = (
    ("#0072B2", "#6DBDEB", "#0B3556", "#3D9A9E", "#8E9BE0", "#4B55B5"),
    ("#E08A00", "#F3C869", "#7A4600", "#B5A300", "#E0967A", "#A8552E"),
)
