"""Simulating one run in one process, with the same run directory as a run over MQTT."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lossyloop.formatting.progress import ProgressCallback, ignore_progress
from lossyloop.records.files import PLOT_FILE
from lossyloop.records.group_recording import open_group_directory
from lossyloop.records.group_simulator import record_group_simulation
from lossyloop.records.interrupts import defer_interrupts
from lossyloop.records.output_directory import open_run_directory
from lossyloop.records.recording import Recording
from lossyloop.records.result import Result
from lossyloop.simulation.loop import Loop, build_simulation_loop
from lossyloop.simulation.loop_group import build_simulation_group
from lossyloop.simulation.trace import Row
from node_core.config.loop_set import has_loops
from node_core.config.scenario import DEFAULT_SCENARIO, Scenario, ScenarioSource
from node_core.errors import LossyloopError
from node_core.protocol.status import INTERRUPTED_OUTCOME, Outcome, ReasonCode

_ROWS_PER_WRITE = 500


def simulate(
    scenario: ScenarioSource = DEFAULT_SCENARIO,
    *,
    set: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Result:
    """Run a scenario in this process, without MQTT.

    Parameters
    ----------
    scenario : str, path-like, mapping or Scenario
        A bundled scenario's name, a TOML file, a run directory, or the scenario's tables.
    set : mapping, optional
        Overrides by dotted key, such as `{"channel.actuator.loss": 0.3}`.
    out : str or path-like, optional
        A new or empty directory for the run's files. By default no file is kept.

    Returns
    -------
    Result
        The run. If it fails after it has started, its `status` is `aborted`.

    Raises
    ------
    BadInput
        If the scenario is invalid, endless or has an external device, or if `out` is not empty.
    """
    loaded = Scenario.load(scenario, set)
    with open_simulation(loaded, out) as (record, _):
        result = record(ignore_progress)
        if out is None:
            result.detach_from_directory(loaded)
        else:
            result.plot(Path(out, PLOT_FILE))
    if result.reason_code == ReasonCode.INTERRUPTED:
        raise KeyboardInterrupt
    return result


@contextmanager
def open_simulation(
    scenario: Scenario, output_directory: str | os.PathLike[str] | None, parent_directory: Path | None = None
) -> Iterator[tuple[Callable[[ProgressCallback], Result], int | None]]:
    """Validate a scenario of one or several loops, and reserve its directory as `open_run_directory` does.

    Yields
    ------
    record
        The function that simulates and records the run.
    step_count
        The run's length.
    """
    if has_loops(scenario):
        group = build_simulation_group(scenario)
        with open_group_directory(group, output_directory, parent_directory) as directory:
            yield partial(record_group_simulation, group, directory), group.loop_set.steps
    else:
        loop = build_simulation_loop(scenario)
        with open_run_directory(loop, output_directory, parent_directory) as directory:
            yield partial(record_simulation, loop, directory), loop.context.steps


def record_simulation(loop: Loop, directory: Path, on_progress: ProgressCallback = ignore_progress) -> Result:
    """Step `loop` to its end, and record it in `directory`.

    On a stop signal or a failure, the status is `aborted`, and the completed steps are kept.
    """
    plant, step_count = loop.plant, loop.context.steps or 0
    rows: list[Row] = []
    with defer_interrupts() as deferral:
        recording = Recording(loop, directory, realtime=False)
        start_time = time.perf_counter()
        try:
            while plant.k < step_count and not plant.diverged:
                if rows:
                    completed_rows, rows = rows, []
                    recording.append_rows(completed_rows)
                    on_progress(plant.k)
                last_step = min(step_count, plant.k + _ROWS_PER_WRITE)
                with deferral.allow_interrupts(), np.errstate(all="ignore"):
                    while plant.k < last_step and not plant.diverged:
                        rows.append(loop.build_row(loop.step()))
            outcome = Outcome(plant.status)
        except KeyboardInterrupt:
            outcome = INTERRUPTED_OUTCOME
        except LossyloopError as error:
            reason_code = ReasonCode.WRITE_FAILED if recording.write_failed else ReasonCode.NODE_ERROR
            outcome = Outcome.from_reason(reason_code, str(error))
        elapsed_seconds = time.perf_counter() - start_time
        recording.summary.controller_report = loop.controller.build_report()
        recording.summary.channel_report = loop.network.build_report()
        recording.close(outcome.with_duration(elapsed_seconds), rows)
    return Result(directory)
