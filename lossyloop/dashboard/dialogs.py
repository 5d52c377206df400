"""The page's two dialogs: one starts and stops scenarios, the other lists downloads."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import quote

from nicegui import ui

from lossyloop.dashboard.downloads import list_recorded_runs
from lossyloop.dashboard.formatting import format_run_summary
from lossyloop.dashboard.monitored_run import MonitoredRun
from lossyloop.dashboard.scenario_manager import DEMO_RUN_IDS, ScenarioProcessManager
from lossyloop.dashboard.widgets import create_button, create_container, create_label


class Dialog:
    """A modal dialog whose content is rebuilt each time it opens."""

    def __init__(self) -> None:
        with ui.dialog() as self._dialog:
            self._content = create_container("dialog-content card")

    def show_scenarios(
        self, manager: ScenarioProcessManager, on_start: Callable[[tuple[str, ...], bool], Awaitable[None]]
    ) -> None:
        """List the presets. `on_start` receives the run ids, and whether the runs are to be unbounded."""

        def create_item(title: str, description: str, run_ids: tuple[str, ...]) -> None:
            async def start_runs() -> None:
                self._dialog.close()
                await on_start(run_ids, bool(unbounded_switch.value))

            async def stop_runs() -> None:
                self._dialog.close()
                await manager.stop_runs(*run_ids)

            with create_container("item").props(f"data-scenario={'+'.join(run_ids)}"):
                _create_item_text(title, description)
                is_running = not set(run_ids).isdisjoint(manager.poll_running_ids())
                if is_running:
                    create_button("Stop", "stop").on_click(stop_runs)
                create_button("Restart" if is_running else "Start", "play_arrow").on_click(start_runs)

        with self._open_empty("Scenarios"):
            unbounded_switch = ui.switch(
                "In real time and until stopped, where the period allows", value=True
            )
            create_item("AQC against DDPG", "The next two, started together and overlaid", DEMO_RUN_IDS)
            for run_id, preset in manager.presets.items():
                create_item(run_id, preset.description, (run_id,))

    def show_downloads(self, displayed_runs: list[MonitoredRun], runs_directory: Path) -> None:
        """List the histories of `displayed_runs`, and the recorded runs in `runs_directory`."""
        with self._open_empty("Data"):
            for run in displayed_runs:
                if run.reader and run.reader.history.end_step:
                    start_step = run.reader.history.start_step
                    with create_container("item"):
                        _create_item_text(run.id, f"Buffered steps, from step {start_step:,} to the newest")
                        _create_download_link("CSV", "live", f"{run.id}.csv")
            results = list_recorded_runs(runs_directory)
            create_label("Recorded runs" if results else f"No run is recorded in {runs_directory}", "title")
            for name, result in results.items():
                with create_container("item"):
                    _create_item_text(name, format_run_summary(result.summary))
                    _create_download_link("Report", "recorded", f"{name}.html")
                    _create_download_link("ZIP", "recorded", f"{name}.zip")

    def _open_empty(self, title: str) -> ui.element:
        with self._content.clear(), create_container("line"):
            create_label(title, "headline")
            create_button("", "close").props("aria-label=Close").on_click(self._dialog.close)
        self._dialog.open()
        return self._content


def _create_item_text(name: str, description: str) -> None:
    with create_container("item-text"):
        create_label(name, "name")
        create_label(description, "hint")


def _create_download_link(label: str, route: str, filename: str) -> None:
    link = create_button(label, "download")
    link.props.update(href=f"/{route}/{quote(filename)}", download=filename)
