"""The controls of a shared medium: its scheduler and its budget."""

from nicegui import ui

from lossyloop.dashboard.change_sender import SendChange
from lossyloop.dashboard.formatting import truncate_text
from lossyloop.dashboard.monitored_run import MonitoredRun
from lossyloop.dashboard.node_metadata import MediumMetadata
from lossyloop.dashboard.widgets import create_button, create_container, create_label
from node_core.config.registry import list_builtin_kinds

_MAX_SCHEDULER_NAME_LENGTH = 40


class MediumControl:
    """Sends each change to one live loop, whose channel applies it to the medium of all."""

    def __init__(self, send_change: SendChange) -> None:
        self._send_change = send_change
        self._runs: list[MonitoredRun] = []
        self._builtin_schedulers = list_builtin_kinds("scheduler")
        self._budget_key = "slots"
        self._shown_budget: tuple[str, int] | None = None  # so that heartbeats do not overwrite an entry
        with create_container("group").props("data-control=medium") as self._container:
            create_label("Medium", "title")
            with create_container("line"):
                create_label("Scheduler")
                self._scheduler_select = ui.select(self._builtin_schedulers)
                self._scheduler_select.props("dense outlined options-dense aria-label=Scheduler")
                self._scheduler_select.on("update:model-value", self._on_scheduler_change, [None])
            with create_container("line"):
                create_button("Budget", "tune").on_click(self._on_budget_submit)
                self._budget_input: ui.number = ui.number(min=1, precision=0)
                self._budget_input.props('dense outlined aria-label="Budget in each step"')
                self._budget_input.on("keyup.enter", self._on_budget_submit, [])
        self._container.visible = False

    def update_targets(self, live_runs: list[MonitoredRun]) -> None:
        """Target the medium of the first run that has one."""
        self._runs = [run for run in live_runs if _get_medium(run)][:1]
        self._container.visible = bool(self._runs)

    def update_values(self) -> None:
        """Show the medium's current settings."""
        medium = _get_medium(self._runs[0]) if self._runs else None
        if medium is None:
            return
        scheduler = truncate_text(medium.scheduler, _MAX_SCHEDULER_NAME_LENGTH)
        options = list(dict.fromkeys([*self._builtin_schedulers, scheduler]))
        if options != self._scheduler_select.options:
            self._scheduler_select.set_options(options)
        self._scheduler_select.value = scheduler
        budget = ("bits", medium.bits) if medium.bits else ("slots", medium.slots or 1)
        if budget != self._shown_budget:
            self._shown_budget = budget
            self._budget_key, self._budget_input.value = budget
            self._budget_input.suffix = self._budget_key

    async def _on_scheduler_change(self) -> None:
        if self._scheduler_select.value in self._builtin_schedulers:
            await self._send_change("medium.scheduler", self._scheduler_select.value, self._runs)

    async def _on_budget_submit(self) -> None:
        self._shown_budget = None  # a refused budget is replaced by the current one
        await self._send_change(f"medium.{self._budget_key}", self._budget_input.value, self._runs)


def _get_medium(run: MonitoredRun) -> MediumMetadata | None:
    return run.channel.medium if run.channel else None
