"""Simulating several loops on one medium into a run directory."""

import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from lossyloop.formatting.progress import ProgressCallback, ignore_progress
from lossyloop.records.group_recording import get_loop_directory, write_group_files
from lossyloop.records.group_result import GroupResult
from lossyloop.records.interrupts import defer_interrupts
from lossyloop.records.output_directory import open_run_directory
from lossyloop.records.recording import Recording
from lossyloop.records.result import Result
from lossyloop.simulation.loop_group import LoopGroup
from lossyloop.simulation.trace import Row
from node_core.errors import LossyloopError
from node_core.protocol.status import INTERRUPTED_OUTCOME, Outcome, ReasonCode

_STEPS_PER_WRITE = 200


def record_group_simulation(
    group: LoopGroup, directory: Path, on_progress: ProgressCallback = ignore_progress
) -> GroupResult:
    """Step `group` to its end, and record it in `directory`. See `record_simulation`."""
    rows: dict[str, list[Row]] = {name: [] for name in group.loops}
    with defer_interrupts() as deferral, ExitStack() as directories:
        recordings = {}
        for name, loop in group.loops.items():
            loop_directory = directories.enter_context(
                open_run_directory(loop, get_loop_directory(directory, name))
            )
            recordings[name] = Recording(loop, loop_directory, realtime=False)
        start_time, failure = time.perf_counter(), None
        try:
            while not group.has_ended:
                for name, recording in recordings.items():
                    completed_rows, rows[name] = rows[name], []
                    recording.append_rows(completed_rows)
                on_progress(group.k)
                with deferral.allow_interrupts(), np.errstate(all="ignore"):
                    _simulate_steps(group, rows)
        except KeyboardInterrupt:
            failure = INTERRUPTED_OUTCOME
        except LossyloopError as error:
            has_write_error = any(recording.write_failed for recording in recordings.values())
            reason_code = ReasonCode.WRITE_FAILED if has_write_error else ReasonCode.NODE_ERROR
            failure = Outcome.from_reason(reason_code, str(error))
        elapsed_seconds = time.perf_counter() - start_time
        for name, recording in recordings.items():
            loop = group.loops[name]
            outcome = failure if failure and group.is_running(name) else Outcome(loop.plant.status)
            if name in group.errors:
                outcome = Outcome.from_reason(ReasonCode.NODE_ERROR, str(group.errors[name]))
            recording.summary.controller_report = loop.controller.build_report()
            recording.summary.channel_report = loop.network.build_report()
            recording.close(outcome.with_duration(elapsed_seconds), rows[name])
        write_group_files(
            group, directory, {name: Result(r.directory).summary for name, r in recordings.items()}
        )
    return GroupResult(directory)


def _simulate_steps(group: LoopGroup, rows: dict[str, list[Row]]) -> None:
    for _ in range(_STEPS_PER_WRITE):
        for name, step in group.step().items():
            rows[name].append(group.loops[name].build_row(step))
        if group.has_ended:
            return
