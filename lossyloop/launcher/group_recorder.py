"""Recording several loops over MQTT: a `Recorder` for each, and the top-level files of their directory."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from lossyloop.launcher.recorder import Recorder
from lossyloop.records.group_recording import get_loop_directory, write_group_files
from lossyloop.records.group_result import GroupResult
from lossyloop.records.output_directory import create_output_directory
from lossyloop.records.recording import Recording
from lossyloop.records.scenario_file import write_scenario
from lossyloop.simulation.loop_group import LoopGroup
from node_core.config.changes import Change
from node_core.config.loop_set import LoopSet
from node_core.errors import LossyloopError
from node_core.protocol.group_membership import list_memberships
from node_core.protocol.status import INTERRUPTED_OUTCOME
from node_core.transport.broker import Broker


class GroupRecorder:
    """Records one run of a scenario with [[loop]]. The caller runs each of `recorders`.

    Parameters
    ----------
    group
        Describes the run, and is never stepped.
    create_output_directory
        Returns the top-level run directory. Called when the first loop starts.
    announced_loops
        The scenario that the nodes read. The default is that of `group`.

    Attributes
    ----------
    recorders
        The participant of each loop, by the loop's name.
    """

    def __init__(
        self,
        group: LoopGroup,
        broker: Broker,
        run_id: str,
        *,
        create_output_directory: Callable[[], Path],
        announced_loops: LoopSet | None = None,
    ) -> None:
        self._group, self._run_id = group, run_id
        self._create_output_directory = create_output_directory
        self._directory: Path | None = None
        self._realtime = any(loop.context.realtime for loop in group.loops.values())
        self._written_change_count: int | None = None
        self.recorders: dict[str, Recorder] = {}
        loop_set = announced_loops or group.loop_set
        for member, membership in zip(loop_set.members, list_memberships(loop_set, run_id), strict=True):
            self.recorders[member.name] = recorder = Recorder(
                group.loops[member.name],
                broker,
                membership.loop_run_id,
                create_output_directory=partial(self._create_loop_directory, member.name),
                fingerprint=member.scenario.fingerprint,
                before_write=self._write_checkpoint,
            )
            recorder.join_group(membership, loop_set.scenario.fingerprint)

    def finish_recording(self) -> GroupResult:
        """Write the top-level files and return the run, after each recorder has ended.

        Raises
        ------
        LossyloopError
            If no loop started, or a summary could not be written.
        """
        if self._directory is None:
            outcome = next((r.outcome for r in self.recorders.values() if r.outcome), INTERRUPTED_OUTCOME)
            raise LossyloopError(f"the run did not start: {outcome.reason}")
        for name, recorder in self.recorders.items():
            if recorder.recording is None:  # it ended between the common start and its own
                loop, directory = self._group.loops[name], self._create_loop_directory(name)
                recorder.recording = Recording(loop, directory, realtime=self._realtime)
                recorder.recording.close(recorder.outcome or INTERRUPTED_OUTCOME, [])
        summaries = {name: recorder.get_result().summary for name, recorder in self.recorders.items()}
        stopped_names = [] if self._realtime else self._list_stopped_loops()
        for name in stopped_names:
            recording = self.recorders[name].recording
            assert recording
            step_count = recording.summary.step_count
            write_scenario(
                self._group.loops[name], recording.directory, recording.live_changes, step_count=step_count
            )
        write_group_files(
            self._group,
            self._directory,
            summaries,
            self._get_medium_changes(),
            {"run_id": self._run_id},
            realtime=self._realtime,
            replays_grants=bool(stopped_names),
        )
        return GroupResult(self._directory)

    def _list_stopped_loops(self) -> list[str]:
        """Return the loops that were stopped from outside while others went on with more of the medium."""
        end_steps, stopped_names = {}, []
        for member in self._group.loop_set.members:
            recorder = self.recorders[member.name]
            assert recorder.recording
            step_count = recorder.recording.summary.step_count
            end_steps[member.name] = (step_count * member.period_multiple, member.period_multiple)
            if recorder.get_result().status != "diverged" and step_count != recorder.context.steps:
                stopped_names.append(member.name)
        last_step = max(end_step - multiple for end_step, multiple in end_steps.values())
        has_early_stop = any(end_steps[name][0] <= last_step for name in stopped_names)
        return stopped_names if has_early_stop else []

    def _get_medium_changes(self) -> list[Change]:
        """Return the live changes of the medium. Each loop has those up to its end."""
        return max((recorder.medium_changes for recorder in self.recorders.values()), key=len)

    def _create_loop_directory(self, name: str) -> Path:
        self._directory = self._directory or self._create_output_directory()
        directory = get_loop_directory(self._directory, name)
        if not directory.exists():
            write_scenario(self._group.loops[name], create_output_directory(directory))
        return directory

    def _write_checkpoint(self, change_count: int) -> None:
        """Make the top-level scenario reproduce the rows that follow, in case this process is killed."""
        if self._written_change_count is not None and change_count <= self._written_change_count:
            return
        assert self._directory
        changes = self._get_medium_changes()
        self._written_change_count = len(changes)
        entries = {"run_id": self._run_id}
        write_group_files(self._group, self._directory, {}, changes, entries, realtime=self._realtime)
