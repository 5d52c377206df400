"""Starting and supervising the processes of a run with several loops."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from lossyloop.launcher.group_recorder import GroupRecorder
from lossyloop.launcher.recorder import Recorder
from lossyloop.launcher.run_launcher import NodeAssignment, RunLauncher
from lossyloop.records.group_recording import get_loop_directory, open_group_directory
from lossyloop.records.output_directory import open_run_directory
from lossyloop.records.result import Result
from lossyloop.simulation.loop_group import LoopGroup
from node_core.config.loop_set import LoopSet, prefix_loop_errors
from node_core.config.scenario import Scenario
from node_core.device_guards import require_input_limit
from node_core.protocol.group_membership import compute_max_run_id_length, list_memberships
from node_core.runtime.file_limit import raise_open_file_limit
from node_core.transport.broker import Broker

_MAX_PROCESSES_PER_ROLE = 4  # beyond this many loops, plants share processes, and so do controllers


class GroupLauncher(RunLauncher):
    """`RunLauncher` for a scenario with [[loop]] or [medium]. One channel process holds the medium."""

    def _build_loops(self, run_id: str | None) -> None:
        self._group = group = LoopGroup(self._scenario)
        for name, loop in group.loops.items():
            with prefix_loop_errors(name):
                require_input_limit(loop.context)
        if run_id is None:
            run_id = self._create_run_id(compute_max_run_id_length(group.loop_set))
        self._run_id, self.step_count = run_id, group.loop_set.steps
        memberships = list_memberships(group.loop_set, run_id)
        self._loops = {membership.loop_run_id: group.loops[membership.loop] for membership in memberships}
        raise_open_file_limit()

    @contextlib.contextmanager
    def _open_directory(self) -> Iterator[Path]:
        with contextlib.ExitStack() as directories:
            directory = directories.enter_context(
                open_group_directory(self._group, self._output_directory, self._parent_directory)
            )
            for name, loop in self._group.loops.items():
                directories.enter_context(open_run_directory(loop, get_loop_directory(directory, name)))
            yield directory

    def _get_loop_directory(self, directory: Path, recorder: Recorder) -> Path:
        assert recorder.membership
        return get_loop_directory(directory, recorder.membership.loop)

    def _create_recorders(self, directory: Path, broker: Broker) -> list[Recorder]:
        self._group_recorder = GroupRecorder(
            self._group,
            broker,
            self._run_id,
            create_output_directory=lambda: directory,
            announced_loops=LoopSet(Scenario.load(directory)),  # the nodes read the directory's copy
        )
        return list(self._group_recorder.recorders.values())

    def _assign_nodes(self, recorders: list[Recorder]) -> list[NodeAssignment]:
        assignments = [NodeAssignment("channel", recorders)]
        for role in ("controller", "plant"):
            hosted = [r for r in recorders if role == "plant" or not r.context.is_external(role)]
            process_count = min(len(hosted), _MAX_PROCESSES_PER_ROLE)
            for index in range(process_count):
                share = hosted[index::process_count]
                options = [f"--loop={recorder.membership.loop}" for recorder in share if recorder.membership]
                assignments.append(NodeAssignment(role, share, options))
        return assignments

    def _finish_recording(self, recorders: list[Recorder]) -> Result:
        return self._group_recorder.finish_recording()
