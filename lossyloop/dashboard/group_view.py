"""The view of several loops on one medium: a tile for each loop, and a timeline of who transmitted."""

from collections.abc import Callable

from channel.grants import COLLIDED, DENIED, GRANTED
from lossyloop.dashboard.canvas import Frame
from lossyloop.dashboard.chart_grid import ChartPanel, create_packet_legend
from lossyloop.dashboard.charts import draw_line_chart
from lossyloop.dashboard.colours import GRANT_COLOURS, RUN_PALETTES
from lossyloop.dashboard.metrics import compute_metrics
from lossyloop.dashboard.monitored_run import MonitoredRun
from lossyloop.dashboard.pendulum import PENDULUM_COLUMNS, draw_pendulum
from lossyloop.dashboard.series import select_series
from lossyloop.dashboard.strips import draw_medium_timeline, draw_packet_strip
from lossyloop.dashboard.timeline import Timeline, Track
from lossyloop.dashboard.widgets import (
    create_button,
    create_canvas,
    create_container,
    create_label,
    create_legend_entry,
    set_data_attribute,
)

_GRANT_LABELS = {GRANTED: "carried", DENIED: "not scheduled", COLLIDED: "collided"}
_MEDIUM_WINDOW_STEPS = 150  # of the fastest loop, so that each step has a block of its own
_MAX_TILES_PER_FRAME = 4
_MAX_DETAILED_TILES = 4  # with more loops, a tile has neither an animation nor a legend


class _LoopTile:
    def __init__(self, index: int, on_open: Callable[[str], None]) -> None:
        self._name, self._run_id = f"loop{index}", ""
        with create_container("tile") as self.container:
            with create_container("line"):
                self._button = create_button("", "open_in_full").on_click(lambda: on_open(self._run_id))
                self._status_label = create_label("", "state")
            self._metrics_line = create_container("hint")
            create_canvas(f"{self._name}-pendulum", "The pendulum").classes("pendulum")
            self._panel = ChartPanel(self._name, "State")
            with create_container("strip"):
                create_canvas(f"{self._name}-packets", "Each command, delivered or lost")

    def update_labels(self, run: MonitoredRun) -> None:
        self._run_id = run.id
        set_data_attribute(self.container, "run", run.id)
        self._button.text = run.group.loop if run.group else run.id
        self._status_label.text = run.status
        set_data_attribute(self._status_label, "state", run.status)
        kind = run.plant.kind if run.plant and run.plant.kind in PENDULUM_COLUMNS else ""
        set_data_attribute(self.container, "kind", kind)

    def draw_charts(self, frame: Frame, timeline: Timeline, track: Track | None) -> None:
        chart_canvas, strip_canvas, pendulum_canvas = (
            frame.clear_canvas(self._name + suffix) for suffix in ("", "-packets", "-pendulum")
        )
        if track is None:
            frame.set_text(self._metrics_line, "")
            return
        metrics = compute_metrics(track)
        frame.set_text(self._metrics_line, f"{metrics['lost']} lost, cost per step {metrics['cost']}")
        chart = "output" if track.history.has_column("y1") else "state"
        timeline = timeline.select_track(track)
        all_series = select_series(chart, timeline, overlaid=False)
        self._panel.title.text = chart.capitalize()
        self._panel.update_legend(all_series, [track.run.id])
        if chart_canvas:
            draw_line_chart(chart_canvas, chart, all_series, timeline, labels_markers=True)
        if strip_canvas:
            draw_packet_strip(strip_canvas, track, timeline)
        if pendulum_canvas and track.run.plant and track.run.plant.kind in PENDULUM_COLUMNS:
            draw_pendulum(pendulum_canvas, track.run.plant.kind, track.history, RUN_PALETTES[0][0])


class GroupView:
    """The loops of one run, side by side. `on_open` receives the run id of the loop whose name is clicked."""

    def __init__(self, on_open: Callable[[str], None]) -> None:
        self._on_open = on_open
        self._tiles: list[_LoopTile] = []
        self._next_tile_index = 0
        with create_container("loop-group card") as self.container:
            with create_container("heading"):
                self._id_label = create_label("", "id")
                self._count_label = create_label("", "hint")
                self._step_counter = create_container("step")
            self._tile_container = create_container("tiles")
            with create_container("caption"):
                create_packet_legend()
            with create_container("panel").props("data-panel=medium"):
                with create_container("caption"):
                    create_label("Medium", "title")
                    with create_container("legend"), create_container("legend-group"):
                        for result, label in _GRANT_LABELS.items():
                            create_legend_entry(label, GRANT_COLOURS[result], "block")
                create_canvas("medium", "Who transmitted, over time")

    def update_labels(self, loops: list[MonitoredRun]) -> None:
        """Show a tile for each of `loops`, which must not be empty."""
        first = loops[0]
        total_count = first.group.count if first.group else len(loops)
        self._id_label.text = first.scenario_run_id
        self._count_label.text = f"{len(loops)} of {total_count} loops" if len(loops) < total_count else ""
        set_data_attribute(self.container, "compact", str(len(loops) > _MAX_DETAILED_TILES).lower())
        with self._tile_container:
            self._tiles += [_LoopTile(index, self._on_open) for index in range(len(self._tiles), len(loops))]
        for index, tile in enumerate(self._tiles):
            tile.container.visible = index < len(loops)
            if tile.container.visible:
                tile.update_labels(loops[index])

    def draw_charts(self, frame: Frame, loops: list[MonitoredRun], timeline: Timeline) -> None:
        """Draw the medium's timeline into `frame`, and the next few tiles in turn."""
        clock_step = max(run.latest_step * run.group.period_multiple for run in loops if run.group)
        frame.set_text(self._step_counter, f"step {clock_step:,}")
        tile_count = min(len(loops), len(self._tiles))
        for _ in range(min(tile_count, _MAX_TILES_PER_FRAME)):
            index = self._next_tile_index % tile_count
            self._tiles[index].draw_charts(frame, timeline, timeline.get_track(index))
            self._next_tile_index = index + 1
        if canvas := frame.clear_canvas("medium"):
            period = min((track.history.layout.period for track in timeline.tracks), default=1.0)
            draw_medium_timeline(canvas, Timeline(loops, _MEDIUM_WINDOW_STEPS * period))
