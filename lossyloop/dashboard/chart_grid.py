"""The chart elements of a page, with their captions and legends."""

import itertools
from typing import NamedTuple

from nicegui import ui

from lossyloop.dashboard.canvas import Frame
from lossyloop.dashboard.charts import draw_line_chart
from lossyloop.dashboard.colours import PACKET_COLOURS, RUN_PALETTES
from lossyloop.dashboard.series import Series, format_chart_hint, select_series
from lossyloop.dashboard.strips import draw_packet_strip
from lossyloop.dashboard.timeline import Timeline
from lossyloop.dashboard.widgets import create_canvas, create_container, create_label, create_legend_entry

_WIDE_CHART_TITLES = {"output": "Output", "state": "State", "input": "Input"}
_SMALL_CHART_TITLES = {
    "norm": "log₁₀ ‖x‖",
    "buffer_offset": "Buffer",
    "filtered": "Safety filter",
    "gain": "Gain",
    "sector": "Sector M₂",
    "round_trip": "Round trip, ms",
}
_TRACKING_NORM_TITLE = "log₁₀ ‖x − x*‖"


class _LegendEntry(NamedTuple):
    run_name: str
    label: str
    colour: str
    style: str


def create_packet_legend() -> None:
    """Create the legend of the packet strips."""
    with create_container("legend"), create_container("legend-group"):
        for cause, colour in PACKET_COLOURS.items():
            create_legend_entry("delivered" if cause == "none" else cause.replace("_", " "), colour, "block")


class ChartPanel:
    """A line chart's caption, legend and canvas. Frames address the canvas as `chart`."""

    def __init__(self, chart: str, title: str) -> None:
        with create_container("panel").props(f"data-panel={chart}") as self.container:
            with create_container("caption"):
                self.title = create_label(title, "title")
                self.hint = create_label("", "hint")
                self._legend = create_container("legend")
            create_canvas(chart, f"{title} over time")
        self._entries: list[_LegendEntry] = []

    def update_legend(self, all_series: list[Series], run_names: list[str]) -> None:
        """List the labelled series, under their runs' names if there are several."""
        entries = [
            _LegendEntry(
                run_names[series.track.index],
                series.label,
                series.colour,
                "dashed" if series.dashed else "solid",
            )
            for series in all_series
            if series.label
        ]
        if entries == self._entries:
            return
        self._entries = entries
        with self._legend.clear():
            for run_name, group in itertools.groupby(entries, lambda entry: entry.run_name):
                with create_container("legend-group"):
                    if len(run_names) > 1:
                        create_label(run_name, "run-name")
                    for entry in group:
                        create_legend_entry(entry.label, entry.colour, entry.style)


class ChartGrid:
    """The wide charts, a packet strip for each run, and a row of small charts."""

    def __init__(self) -> None:
        self._panels: dict[str, ChartPanel] = {}
        self._strips: list[tuple[ui.element, ui.label]] = []
        self._frame_count = 0
        with create_container("chart-grid card") as self.container:
            self._create_panels(_WIDE_CHART_TITLES)
            with create_container("panel packets"):
                with create_container("caption"):
                    create_label("Commands", "title")
                    self._offset_hint = create_label("", "hint")
                    create_packet_legend()
                for index, palette in enumerate(RUN_PALETTES):
                    with create_container("strip") as strip:
                        label = create_label("", "run-name").style(f"color: {palette[0]}")
                        create_canvas(f"packets{index}", "Each command, delivered or lost")
                    self._strips.append((strip, label))
            with create_container("small"):
                self._create_panels(_SMALL_CHART_TITLES)

    def draw_charts(
        self, frame: Frame, timeline: Timeline, run_names: list[str], *, small_chart_interval: int
    ) -> None:
        """Draw the charts into `frame`.

        Parameters
        ----------
        run_names : list of str
            The legend name of each displayed run.
        small_chart_interval : int
            Each small chart is drawn once in this many calls.
        """
        self._frame_count += 1
        histories = [track.history for track in timeline.tracks]
        top_chart = "output" if any(history.has_column("y1") for history in histories) else "state"
        has_reference = any(history.has_column("r1") for history in histories)
        self._panels["norm"].title.text = (
            _TRACKING_NORM_TITLE if has_reference else _SMALL_CHART_TITLES["norm"]
        )
        for index, (chart, panel) in enumerate(self._panels.items()):
            is_wide = chart in _WIDE_CHART_TITLES
            if is_wide or (index + self._frame_count) % small_chart_interval == 0:
                all_series = select_series(chart, timeline, overlaid=len(run_names) > 1)
                panel.update_legend(all_series, run_names)
                panel.hint.text = format_chart_hint(chart, all_series, timeline)
                panel.container.visible = chart in ("state", "input") or bool(all_series)
                if canvas := frame.clear_canvas(chart):
                    draw_line_chart(canvas, chart, all_series, timeline, labels_markers=chart == top_chart)
        self._draw_packet_strips(frame, timeline, run_names)

    def _create_panels(self, titles: dict[str, str]) -> None:
        for chart, title in titles.items():
            self._panels[chart] = ChartPanel(chart, title)

    def _draw_packet_strips(self, frame: Frame, timeline: Timeline, run_names: list[str]) -> None:
        for index, (strip, label) in enumerate(self._strips):
            strip.visible = index < len(run_names)
            label.text = run_names[index] if len(run_names) > 1 else ""
            canvas, track = frame.clear_canvas(f"packets{index}"), timeline.get_track(index)
            if canvas and track:
                draw_packet_strip(canvas, track, timeline)
        hint = ""
        if track := next((track for track in timeline.tracks if track.time_offset), None):
            hint = f"{run_names[track.index]} started {track.time_offset:,.0f} s later, so the losses differ"
        self._offset_hint.text = hint
