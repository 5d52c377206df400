"""The choice of the runs that one page displays."""

from lossyloop.dashboard.colours import RUN_PALETTES
from lossyloop.dashboard.monitored_run import MonitoredRun
from lossyloop.dashboard.run_monitor import MAX_DISPLAYED_LOOPS, RunMonitor
from lossyloop.dashboard.scenario_manager import DEMO_RUN_IDS
from node_core.clock import read_clock

_MAX_DISPLAYED_RUNS = len(RUN_PALETTES)
_MAX_LEGEND_NAME_LENGTH = 20


class RunSelection:
    """The displayed runs: those that the user selected, or else an automatic choice.

    Attributes
    ----------
    selected_ids : list of str
        The user's selection, which can name runs that do not exist yet.
    runs : list of MonitoredRun
        The displayed runs, as of the last `update_runs`.
    shows_group : bool
        Whether `runs` are the loops of one medium, which are displayed side by side and not overlaid.
    """

    def __init__(self, monitor: RunMonitor, selected_ids: list[str]) -> None:
        self._monitor = monitor
        self.selected_ids = list(dict.fromkeys(filter(None, selected_ids)))[:_MAX_DISPLAYED_RUNS]
        self.runs: list[MonitoredRun] = []
        self.shows_group = False

    @property
    def legend_names(self) -> list[str]:
        """The runs' controller kinds if those are distinct, and else their ids."""
        kinds = [run.controller.kind[:_MAX_LEGEND_NAME_LENGTH] for run in self.runs if run.controller]
        return kinds if len(set(kinds)) == len(self.runs) else [run.id for run in self.runs]

    @property
    def displayed_ids(self) -> list[str]:
        """The id of the displayed group, or else those of the displayed runs."""
        return [self.runs[0].scenario_run_id] if self.shows_group else [run.id for run in self.runs]

    def update_runs(self) -> None:
        """Recompute `runs`, and protect them from eviction."""
        all_runs, runs_by_id = self._monitor.list_runs(), self._monitor.runs
        group_id = ""
        if self.selected_ids:
            self.runs = [runs_by_id[run_id] for run_id in self.selected_ids if run_id in runs_by_id]
            group_id = self.selected_ids[0]
        elif self.shows_group or not self._monitor.is_discovering:
            # Not during discovery, or the controls would act on whichever run was heard first.
            self.runs = self._choose_default_runs(all_runs)
            group_id = self.runs[0].scenario_run_id if self.runs else ""
        loops = _select_loops(all_runs, group_id)
        # A single run and a group may have had the same id, one after the other.
        single_run = runs_by_id.get(group_id)
        self.shows_group = bool(loops) and not (
            single_run and single_run.discovery_time > max(loop.discovery_time for loop in loops)
        )
        if self.shows_group:
            self.runs = loops
        for run in self.runs:
            run.last_display_time = read_clock()

    def toggle_run(self, run_id: str) -> None:
        """Hide an overlaid run, or display a hidden one as the second run. A group is displayed alone."""
        displayed_ids = self.displayed_ids
        if self.shows_group or _select_loops(self._monitor.list_runs(), run_id):
            self.selected_ids = [run_id]
        elif run_id in displayed_ids:
            self.selected_ids = [other for other in displayed_ids if other != run_id] or displayed_ids
        else:
            self.selected_ids = [*displayed_ids[:1], run_id]

    def _choose_default_runs(self, all_runs: list[MonitoredRun]) -> list[MonitoredRun]:
        """Choose a live run and one with a matching plant. Ended runs stay until a later run starts."""
        runs = [run for run in self.runs if run.id in self._monitor.runs and (run.is_live or run.reader)]
        if not any(run.is_live for run in runs):
            end_time = max((run.last_heartbeat_time for run in runs), default=0.0)
            later = [run for run in all_runs if run.discovery_time > end_time and (run.is_live or run.reader)]
            runs = later[:1] or runs or all_runs[:1]
        matching_runs = [
            run
            for run in all_runs
            if run.is_live and run not in runs and _get_plant_signature(run) == _get_plant_signature(runs[0])
        ]
        runs = [*runs, *matching_runs][:_MAX_DISPLAYED_RUNS]
        return sorted(runs, key=lambda run: (run.id != DEMO_RUN_IDS[0], run.id))


def _select_loops(all_runs: list[MonitoredRun], group_id: str) -> list[MonitoredRun]:
    """Return a group's first loops in order, without those of an earlier scenario under the same id."""
    loops_by_index, count = {}, 0
    for run in sorted(all_runs, key=lambda run: (run.is_live, run.discovery_time)):
        if run.group and run.group.run_id == group_id:
            loops_by_index[run.group.index], count = run, run.group.count
    return [loops_by_index[index] for index in sorted(loops_by_index) if index < count][:MAX_DISPLAYED_LOOPS]


def _get_plant_signature(run: MonitoredRun) -> tuple[str, int, int, float, str | None] | None:
    plant, group_id = run.plant, run.group.run_id if run.group else None
    return (plant.kind, plant.n, plant.m, plant.period, group_id) if plant else None
