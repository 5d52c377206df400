"""Recording the runs whose nodes a user starts, as the main job of a process."""

from collections.abc import Callable
from pathlib import Path

from lossyloop.launcher.group_recorder import GroupRecorder
from lossyloop.launcher.recorder import Recorder
from lossyloop.launcher.retention import mark_prunable, prune_runs
from lossyloop.records.group_recording import write_group_files
from lossyloop.records.output_directory import create_output_directory, create_timestamped_directory
from lossyloop.records.result import Result
from lossyloop.records.scenario_file import write_scenario
from lossyloop.simulation.loop import Loop
from lossyloop.simulation.loop_group import LoopGroup
from node_core.config.loop_set import has_loops
from node_core.config.scenario import Scenario
from node_core.errors import BadInput
from node_core.runtime.file_limit import raise_open_file_limit
from node_core.runtime.process import serve_participants
from node_core.transport.broker import Broker


def record_runs(
    scenario: Scenario,
    broker: Broker,
    run_id: str,
    *,
    output_directory: Path | None,
    parent_directory: Path,
    max_megabytes: float | None,
    restart: bool,
    on_result: Callable[[Result], None],
) -> None:
    """Record a run, or with `restart` a series of them, and call `on_result` with each.

    Parameters
    ----------
    output_directory, parent_directory
        The run directory, or if that is None, the parent of a new one for each run.
    max_megabytes
        The size above which `prune_runs` deletes earlier runs, or None to keep all.
    """

    def reserve_directory() -> Path:
        if output_directory:
            return create_output_directory(output_directory)
        return create_timestamped_directory(parent_directory, run_id)

    if has_loops(scenario):
        if max_megabytes is not None:
            raise BadInput("--max-megabytes deletes only runs of a single loop; this scenario has [[loop]]")
        return _record_groups(LoopGroup(scenario), broker, run_id, reserve_directory, restart, on_result)
    loop = Loop(scenario)

    def create_run_directory() -> Path:
        directory = reserve_directory()
        write_scenario(loop, directory)
        if max_megabytes is not None:
            prune_runs(parent_directory, max_megabytes)
            mark_prunable(directory)
        return directory

    serve_participants(
        lambda: [Recorder(loop, broker, run_id, create_output_directory=create_run_directory)],
        restart=restart,
        on_run_end=lambda recorders: on_result(recorders[0].get_result()),
    )


def _record_groups(
    group: LoopGroup,
    broker: Broker,
    run_id: str,
    reserve_directory: Callable[[], Path],
    restart: bool,
    on_result: Callable[[Result], None],
) -> None:
    group_recorder: GroupRecorder

    def create_run_directory() -> Path:
        directory = reserve_directory()
        write_group_files(group, directory, {})
        return directory

    def create_recorders() -> list[Recorder]:
        nonlocal group_recorder
        group_recorder = GroupRecorder(group, broker, run_id, create_output_directory=create_run_directory)
        return list(group_recorder.recorders.values())

    def report_result(_: object) -> None:
        on_result(group_recorder.finish_recording())

    raise_open_file_limit()
    serve_participants(create_recorders, restart=restart, on_run_end=report_result)
