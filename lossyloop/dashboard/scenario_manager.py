"""Bundled scenarios on the dashboard's own broker, each in a child process that exits with the dashboard."""

import asyncio
import json
from pathlib import Path
from typing import Any, NamedTuple

from lossyloop.launcher.child_process import ChildProcess
from node_core.config.loop_set import LoopSet, has_loops
from node_core.config.scenario import Scenario, list_bundled_scenarios
from node_core.context import RunContext
from node_core.errors import BadInput

DEMO_RUN_IDS = ("demo", "demo-ddpg")
_MAX_CONCURRENT_RUNS = 4
_STOP_TIMEOUT_SECONDS = 8.0
_MIN_REALTIME_PERIOD_SECONDS = 0.001
_DEFAULT_PERIOD_SECONDS = 0.05
_MAX_RECORDED_STEPS = 72_000


class ScenarioPreset(NamedTuple):
    """A scenario that the page can start.

    Attributes
    ----------
    overrides : dict
        Scenario overrides that always apply.
    unbounded_overrides : dict
        Further overrides for a real-time run without a step limit; empty if the period is too short.
    """

    scenario_name: str
    description: str
    overrides: dict[str, Any]
    unbounded_overrides: dict[str, Any]


def _create_preset(name: str, scenario: Scenario) -> ScenarioPreset:
    clock = LoopSet(scenario).clock if has_loops(scenario) else RunContext(scenario).config.clock
    period = clock.period if "period" in scenario.get_table("clock") else _DEFAULT_PERIOD_SECONDS
    unbounded_overrides = {}
    if period >= _MIN_REALTIME_PERIOD_SECONDS:
        unbounded_overrides = {
            "clock.mode": "realtime",
            "clock.period": period,
            "steps": None,
            "record.limit": _MAX_RECORDED_STEPS,
        }
    return ScenarioPreset(name, scenario.data.get("description", ""), {}, unbounded_overrides)


def _load_presets() -> dict[str, ScenarioPreset]:
    presets = {
        name: _create_preset(name, Scenario.load(path)) for name, path in list_bundled_scenarios().items()
    }
    aqc_id, ddpg_id = DEMO_RUN_IDS
    ddpg_preset = presets[aqc_id]._replace(
        description="The demo under a DDPG policy, with the same kicks and losses",
        overrides={"controller.kind": "ddpg"},
    )
    return {aqc_id: presets[aqc_id], ddpg_id: ddpg_preset} | presets


class ScenarioProcessManager:
    """Starts and stops presets on the broker at `broker_url`, and records them under `runs_directory`.

    Attributes
    ----------
    presets : dict of str to ScenarioPreset
        The presets by run id, starting with the two demo runs.
    errors : dict of str to str
        The error message of each run whose last start failed.
    """

    def __init__(self, broker_url: str, runs_directory: Path) -> None:
        self.presets = _load_presets()
        self.errors: dict[str, str] = {}
        self._broker_url, self._runs_directory = broker_url, runs_directory
        self._processes: dict[str, ChildProcess] = {}
        self._is_unbounded: dict[str, bool] = {}
        self._lock = asyncio.Lock()

    def poll_running_ids(self) -> list[str]:
        """Reap the processes that have exited, collect their errors, and return the other runs' ids."""
        for run_id, process in list(self._processes.items()):
            if process.has_exited:
                if error := process.read_line():
                    self.errors[run_id] = error
                self._processes.pop(run_id).close(0)
        return list(self._processes)

    async def start_runs(self, *run_ids: str, unbounded: bool | None = None) -> None:
        """Start presets together, restarting those that are running.

        Parameters
        ----------
        *run_ids : str
            Keys of `presets`.
        unbounded : bool, optional
            Whether to run in real time until stopped. By default as at the last start, and initially true.

        Raises
        ------
        BadInput
            If the limit on concurrent runs would be exceeded.
        """
        async with self._lock:
            run_count = len({*self.poll_running_ids(), *run_ids})
            if run_count > _MAX_CONCURRENT_RUNS:
                raise BadInput(
                    f"cannot run {run_count} scenarios at once; the limit is {_MAX_CONCURRENT_RUNS}"
                )
            await self._stop_processes(run_ids)
            for run_id in run_ids:
                if unbounded is not None:
                    self._is_unbounded[run_id] = unbounded
                self._start_process(run_id)

    async def stop_runs(self, *run_ids: str) -> None:
        """Stop those of `run_ids` that are running, and wait for their processes."""
        async with self._lock:
            await self._stop_processes(run_ids)

    async def close(self) -> None:
        """Stop all runs, and wait for their processes."""
        async with self._lock:
            await self._stop_processes(tuple(self._processes))

    def _start_process(self, run_id: str) -> None:
        preset = self.presets[run_id]
        overrides = preset.overrides
        if self._is_unbounded.get(run_id, True):
            overrides = overrides | preset.unbounded_overrides
        self.errors.pop(run_id, None)
        self._processes[run_id] = ChildProcess(
            "lossyloop.dashboard.scenario_process",
            preset.scenario_name,
            json.dumps(overrides),
            self._broker_url,
            run_id,
            str(self._runs_directory),
        )

    async def _stop_processes(self, run_ids: tuple[str, ...]) -> None:
        processes = [self._processes.pop(run_id) for run_id in run_ids if run_id in self._processes]
        await asyncio.gather(
            *(asyncio.to_thread(process.close, _STOP_TIMEOUT_SECONDS) for process in processes)
        )
