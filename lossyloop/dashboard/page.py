"""The page of one browser tab: its layout, its toolbar and its refresh loop."""

import asyncio
import functools
from pathlib import Path
from urllib.parse import urlencode

from nicegui import background_tasks, ui

from lossyloop.dashboard.canvas import Frame, PageGeometry
from lossyloop.dashboard.chart_grid import ChartGrid
from lossyloop.dashboard.colours import RUN_PALETTES
from lossyloop.dashboard.controls import ControlPanel, ViewOnlyPanel
from lossyloop.dashboard.dialogs import Dialog
from lossyloop.dashboard.group_view import GroupView
from lossyloop.dashboard.monitored_run import MonitoredRun
from lossyloop.dashboard.run_card import RunCard
from lossyloop.dashboard.run_monitor import RunMonitor
from lossyloop.dashboard.run_selection import RunSelection
from lossyloop.dashboard.scenario_manager import ScenarioProcessManager
from lossyloop.dashboard.timeline import Timeline
from lossyloop.dashboard.widgets import create_button, create_container, create_label, set_data_attribute
from node_core.clock import read_clock
from node_core.errors import LossyloopError

ICON_SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32" fill="none" stroke-width="5">'
    '<path stroke="#0072B2" d="M25.5 21.5A11 11 0 1 1 16 5"/>'
    '<path stroke="#D55E00" stroke-dasharray="4 3" d="M19 5.4A11 11 0 0 1 26.8 18"/></svg>'
)
_WINDOW_LABELS = {"2": "2 s", "10": "10 s", "30": "30 s", "all": "All"}
_DEFAULT_WINDOW = "10"
_FRAME_INTERVAL_SECONDS = 0.1
_LABEL_INTERVAL_SECONDS = 0.5
_FAST_LOOP_PERIOD_SECONDS = 0.01  # beside a loop with a shorter period, the charts skip every other frame
_RECENT_CHANGE_SECONDS = 2.5 * _FRAME_INTERVAL_SECONDS  # no frame is skipped for this long after a change
_ASSET_DIRECTORY = Path(__file__).parent


class Page:
    """Builds the page for the current client, and refreshes it until the client is deleted.

    Parameters
    ----------
    monitor : RunMonitor
    scenario_manager : ScenarioProcessManager or None
        None if the broker is external, in which case the page cannot start scenarios.
    runs_directory : Path
        The recorded runs that can be downloaded.
    selected_ids : list of str
        The runs to display, from the URL's `show` parameter.
    window : str
        The URL's `window` parameter: "2", "10", "30" or "all". Any other value selects the default.
    is_authorized : bool
        If False, the page only displays runs: no element that changes or downloads one is created.
    """

    def __init__(
        self,
        monitor: RunMonitor,
        scenario_manager: ScenarioProcessManager | None,
        runs_directory: Path,
        selected_ids: list[str],
        window: str,
        *,
        is_authorized: bool,
    ) -> None:
        self._is_authorized = is_authorized
        self._monitor, self._scenario_manager = monitor, scenario_manager
        self._selection = RunSelection(monitor, selected_ids)
        self._client = ui.context.client
        self._geometry = PageGeometry()
        self._is_paused = False
        self._skipped_charts = False  # in the last frame
        self._label_update_time = 0.0
        # Each key identifies what was last rendered, so that unchanged content is not sent again.
        self._chips_key: object = None
        self._log_key: object = None
        self._charts_key: object = None
        ui.add_css((_ASSET_DIRECTORY / "style.css").read_text("utf-8"))
        ui.add_head_html(f"<script>{(_ASSET_DIRECTORY / 'draw.js').read_text('utf-8')}</script>")
        ui.colors(primary=RUN_PALETTES[0][0])

        self._create_toolbar(runs_directory, window if window in _WINDOW_LABELS else _DEFAULT_WINDOW)
        self._alert = create_label("", "alert").props("role=alert")
        with create_container("layout", "main"):
            with create_container("view"):
                self._placeholder = create_label("", "empty card")
                with create_container("cards") as self._card_container:
                    self._cards = [RunCard(index, palette[0]) for index, palette in enumerate(RUN_PALETTES)]
                self._chart_grid = ChartGrid()
                self._group_view = GroupView(self._on_loop_open)
            self._control_panel = ControlPanel(monitor.change_sender) if is_authorized else ViewOnlyPanel()
        self._selection.update_runs()
        self._update_labels()
        background_tasks.create(self._run_refresh_loop(), name="page")

    def _create_toolbar(self, runs_directory: Path, window: str) -> None:
        dialog = Dialog()
        with create_container("toolbar", "header"):
            with create_container("brand"):
                ui.html(ICON_SVG, sanitize=False)
                create_label("lossyloop")
            self._chips = create_container("chips", "nav")
            with create_container("tools"):
                self._window_toggle = ui.toggle(_WINDOW_LABELS, value=window)
                self._window_toggle.props("no-caps dense unelevated :ripple=false")
                self._window_toggle.on_value_change(self._on_view_change)
                self._pause_button = create_button("Pause", "pause")
                self._pause_button.on_click(lambda: self._set_paused(not self._is_paused))
                if not self._is_authorized:
                    return
                if manager := self._scenario_manager:
                    on_start = functools.partial(self._start_runs, manager)
                    create_button("Restart", "replay").on_click(lambda: self._restart_runs(manager))
                    create_button("Scenarios", "playlist_play").on_click(
                        lambda: dialog.show_scenarios(manager, on_start)
                    )
                create_button("Data", "download").on_click(
                    lambda: dialog.show_downloads(self._selection.runs, runs_directory)
                )

    async def _run_refresh_loop(self) -> None:
        while not self._client.is_deleted:
            start_time = read_clock()
            if self._client.has_socket_connection:
                with self._client:
                    await self._refresh_page(start_time)
            # After a slow frame, the browser is left idle for as long, up to one frame interval.
            elapsed = read_clock() - start_time
            await asyncio.sleep(max(_FRAME_INTERVAL_SECONDS - elapsed, min(elapsed, _FRAME_INTERVAL_SECONDS)))

    async def _refresh_page(self, now: float) -> None:
        self._selection.update_runs()
        runs = self._selection.runs
        log_key = (
            self._selection.shows_group,
            [(run.id, run.log[-1].timestamp if run.log else None) for run in runs],
        )
        labels_due = now - self._label_update_time > _LABEL_INTERVAL_SECONDS or log_key != self._log_key
        if labels_due:
            self._label_update_time, self._log_key = now, log_key
            self._update_labels()

        window = self._window_toggle.value
        timeline = Timeline(runs, None if window == "all" else float(window))
        charts_key = [track.history.end_step for track in timeline.tracks], window, self._geometry
        charts_changed = charts_key != self._charts_key
        self._charts_key = charts_key
        # Unchanged charts are still sent with the labels, because the response reports a resized window.
        if self._is_paused or not (charts_changed or labels_due):
            return
        frame = Frame(self._geometry)
        for index, (run, card) in enumerate(zip(self._list_overlaid_runs(), self._cards, strict=False)):
            track = timeline.get_track(index)
            if labels_due:
                card.draw_metrics(frame, run, track)
            card.draw_animation(frame, run, track)
        self._draw_charts(frame, timeline, now, charts_changed)
        self._geometry = await frame.send_to_client(self._client)

    def _list_overlaid_runs(self) -> list[MonitoredRun]:
        return [] if self._selection.shows_group else self._selection.runs

    def _draw_charts(self, frame: Frame, timeline: Timeline, now: float, charts_changed: bool) -> None:
        runs = self._selection.runs
        has_fast_loop = any(
            run.is_live and run.plant and run.plant.period < _FAST_LOOP_PERIOD_SECONDS for run in runs
        )
        has_recent_change = any(
            run.log and now - run.log[-1].timestamp < _RECENT_CHANGE_SECONDS for run in runs
        )
        self._skipped_charts = has_fast_loop and not (self._skipped_charts or has_recent_change)
        if self._skipped_charts:
            return
        if self._selection.shows_group:
            self._group_view.draw_charts(frame, runs, timeline)
            return
        interval = 1
        if charts_changed:
            interval = 4 if has_fast_loop else 2
        self._chart_grid.draw_charts(
            frame, timeline, self._selection.legend_names, small_chart_interval=interval
        )

    def _update_labels(self) -> None:
        runs, connection = self._selection.runs, self._monitor.connection
        self._update_chips()
        manager = self._scenario_manager
        running_ids = manager.poll_running_ids() if manager else []
        alerts = [f"{run_id}: {error}" for run_id, error in manager.errors.items()] if manager else []
        if not connection.connected:
            alerts = [f"The broker at {connection.broker} is unreachable. Reconnecting…"]
        self._alert.text = "\n".join(alerts)

        overlaid_runs = self._list_overlaid_runs()
        self._placeholder.visible = not runs
        self._card_container.visible = self._chart_grid.container.visible = bool(overlaid_runs)
        self._group_view.container.visible = self._selection.shows_group
        if self._selection.shows_group and not self._is_paused:
            self._group_view.update_labels(runs)
        if pending_ids := self._selection.selected_ids or running_ids:
            self._placeholder.text = f"Waiting for {' and '.join(pending_ids)}…"
        else:
            command = f"lossyloop run demo --broker {connection.broker}"
            self._placeholder.text = f"No run is on this broker yet. Start one with\n{command}"
        for index, card in enumerate(self._cards):
            card.container.visible = index < len(overlaid_runs)
            if card.container.visible and not self._is_paused:
                card.update_labels(runs[index])
        self._control_panel.update_controls(runs)

    def _update_chips(self) -> None:
        indices = {run_id: str(index) for index, run_id in enumerate(self._selection.displayed_ids)}
        statuses: dict[str, str] = {}
        for run in self._monitor.list_runs():  # the live ones come first, so a group runs while any loop does
            if statuses.get(run.scenario_run_id, "completed") == "completed":
                statuses[run.scenario_run_id] = run.status
            if run.id in indices:  # a loop that is displayed alone
                statuses[run.id] = run.status
        chips = [(run_id, status, indices.get(run_id, "")) for run_id, status in statuses.items()]
        if chips == self._chips_key:
            return
        self._chips_key = chips
        with self._chips.clear():
            for run_id, status, index in chips:
                chip = create_button(run_id if status == "running" else f"{run_id}: {status}").classes("chip")
                chip.on_click(functools.partial(self._on_chip_click, run_id))
                chip.props["aria-pressed"] = "true" if index else "false"
                set_data_attribute(chip, "state", status)
                set_data_attribute(chip, "index", index)

    def _on_chip_click(self, run_id: str) -> None:
        self._selection.toggle_run(run_id)
        self._on_view_change()

    def _on_loop_open(self, run_id: str) -> None:
        self._selection.selected_ids = [run_id]
        self._on_view_change()

    def _on_view_change(self) -> None:
        """Store the view in the URL, so that a reload or a bookmark restores it."""
        parameters = {"show": ",".join(self._selection.selected_ids), "window": self._window_toggle.value}
        query = urlencode({name: value for name, value in parameters.items() if value}, safe=",")
        ui.navigate.history.replace(f"/?{query}")
        self._set_paused(False)

    def _set_paused(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        self._pause_button.text = "Resume" if is_paused else "Pause"
        self._pause_button.icon = "play_arrow" if is_paused else "pause"

    async def _restart_runs(self, manager: ScenarioProcessManager) -> None:
        scenario_run_ids = dict.fromkeys(run.scenario_run_id for run in self._selection.runs)
        run_ids = tuple(run_id for run_id in scenario_run_ids if run_id in manager.presets)
        await self._start_runs(manager, run_ids, None)

    async def _start_runs(
        self, manager: ScenarioProcessManager, run_ids: tuple[str, ...], unbounded: bool | None
    ) -> None:
        with self._client:
            try:
                await manager.start_runs(*run_ids, unbounded=unbounded)
            except LossyloopError as error:
                ui.notify(str(error), type="warning")
            else:
                self._selection.selected_ids = list(run_ids)
                self._on_view_change()
