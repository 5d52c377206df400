"""Starting and supervising the processes of one run over MQTT."""

import asyncio
import contextlib
import logging
import os
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lossyloop.formatting.progress import ProgressCallback, ignore_progress
from lossyloop.launcher.brokers import BROKER_STOP_TIMEOUT_SECONDS, LocalBroker
from lossyloop.launcher.child_process import ChildProcess
from lossyloop.launcher.recorder import Recorder
from lossyloop.records.files import PLOT_FILE, SCENARIO_FILE
from lossyloop.records.output_directory import open_run_directory
from lossyloop.records.result import Result
from lossyloop.simulation.loop import Loop
from node_core.clock import read_clock
from node_core.config.scenario import Scenario
from node_core.device_guards import require_input_limit
from node_core.errors import BadInput, LossyloopError
from node_core.protocol.status import Outcome, ReasonCode
from node_core.protocol.topics import MAX_RUN_ID_LENGTH, NODE_MODULES, Topics
from node_core.runtime.lifecycle import TICK_INTERVAL
from node_core.runtime.process import join_runs
from node_core.transport.broker import Broker
from node_core.transport.faults import BrokerError

logger = logging.getLogger(__name__)

_GRACEFUL_STOP_TIMEOUT_SECONDS = 3.0
_NODE_EXIT_TIMEOUT_SECONDS = 1.0
_RUN_ID_POLL_INTERVAL_SECONDS = 0.002
_MAX_RUN_ID_STEM_LENGTH = 30


class NodeAssignment(NamedTuple):
    """What one process runs: the node of `role` in the loop of each recorder, with further `options`."""

    role: str
    recorders: list[Recorder]
    options: Sequence[str] = ()


class RunLauncher:
    """One run over MQTT: a broker if none is given, a process for each node, and the recorder in this one.

    The constructor validates the scenario, and starts nothing.

    Parameters
    ----------
    scenario : Scenario
        The scenario to run.
    output_directory, parent_directory : path-like, optional
        As for `open_run_directory`. If both are None, no file is kept.
    broker : str or Broker, optional
        By default one is started on loopback.
    run_id : str, optional
        By default the scenario's name, with a random suffix if `broker` is given.
    save_plot : bool
        Whether to write plot.png to the run directory.

    Attributes
    ----------
    step_count : int or None
        The scenario's steps, or None if it is endless.
    result : Result or None
        Set when the run has ended, even if `run` is cancelled.
    """

    def __init__(
        self,
        scenario: Scenario,
        *,
        output_directory: str | os.PathLike[str] | None = None,
        parent_directory: Path | None = None,
        broker: str | Broker | None = None,
        run_id: str | None = None,
        save_plot: bool = True,
    ) -> None:
        self._broker = None if broker is None else Broker.parse(broker)
        self._scenario = scenario
        self._build_loops(run_id)
        self.result: Result | None = None
        self._output_directory = output_directory
        self._parent_directory = parent_directory
        self._save_plot = save_plot
        self._local_broker: LocalBroker | None = None
        self._nodes: dict[ChildProcess, NodeAssignment] = {}
        self._stop_deadline: float | None = None

    @property
    def run_ids(self) -> list[str]:
        """The run id of each loop."""
        return list(self._loops)

    def request_stop(self) -> None:
        """End the run gracefully. A second call ends it without waiting for the nodes."""
        timeout = _GRACEFUL_STOP_TIMEOUT_SECONDS if self._stop_deadline is None else 0.0
        self._stop_deadline = read_clock() + timeout

    async def run(self, on_progress: ProgressCallback = ignore_progress) -> Result:
        """Execute the run, and return its result. Cancellation stops it gracefully, and then propagates.

        Parameters
        ----------
        on_progress : ProgressCallback
            Called periodically with the number of recorded steps.

        Raises
        ------
        LossyloopError
            If the run cannot start, or its summary cannot be written.
        """
        task = asyncio.create_task(self._execute_run(on_progress))
        cancelled = False
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError:
                cancelled = True
                self.request_stop()
        if cancelled:
            task.exception()  # marks it as retrieved, so that asyncio does not log it
            raise asyncio.CancelledError
        return task.result()

    # The steps that differ for several loops

    def _build_loops(self, run_id: str | None) -> None:
        """Validate the scenario, and set `_run_id`, `step_count`, and `_loops` by their run ids."""
        self._run_id = self._create_run_id(MAX_RUN_ID_LENGTH) if run_id is None else Topics(run_id).run_id
        loop = Loop(self._scenario)
        require_input_limit(loop.context)
        self._loops, self.step_count = {self._run_id: loop}, loop.context.steps

    def _open_directory(self) -> contextlib.AbstractContextManager[Path]:
        return open_run_directory(self._loops[self._run_id], self._output_directory, self._parent_directory)

    def _get_loop_directory(self, directory: Path, recorder: Recorder) -> Path:
        return directory

    def _create_recorders(self, directory: Path, broker: Broker) -> list[Recorder]:
        recorder = Recorder(
            self._loops[self._run_id],
            broker,
            self._run_id,
            create_output_directory=lambda: directory,
            fingerprint=Scenario.load(directory).fingerprint,  # the nodes read the directory's copy
        )
        return [recorder]

    def _assign_nodes(self, recorders: list[Recorder]) -> list[NodeAssignment]:
        # A controller device replaces its node. A plant device has a node that monitors it.
        has_controller_node = not recorders[0].context.is_external("controller")
        roles = [role for role in reversed(NODE_MODULES) if role != "controller" or has_controller_node]
        return [NodeAssignment(role, recorders) for role in roles]

    def _finish_recording(self, recorders: list[Recorder]) -> Result:
        return recorders[0].get_result()

    # The common steps

    def _create_run_id(self, max_length: int) -> str:
        suffix = "" if self._broker is None else f"-{secrets.token_hex(3)}"
        stem_length = min(_MAX_RUN_ID_STEM_LENGTH, max_length - len(suffix))
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", self._scenario.name)[:stem_length].strip("-") or "run"
        return stem + suffix

    async def _execute_run(self, on_progress: ProgressCallback) -> Result:
        with self._open_directory() as directory:
            try:
                recorders = await self._record_run(directory, on_progress)
            finally:
                await asyncio.to_thread(self._close_processes)
            self.result = result = self._finish_recording(recorders)
            if self._output_directory is None and self._parent_directory is None:
                result.detach_from_directory(self._scenario)
            elif self._save_plot:
                await asyncio.to_thread(result.plot, directory / PLOT_FILE)
            return result

    async def _record_run(self, directory: Path, on_progress: ProgressCallback) -> list[Recorder]:
        broker = self._broker
        if broker is None:
            self._local_broker = LocalBroker()
            broker = Broker.parse(await asyncio.to_thread(self._local_broker.wait_for_url))
        recorders = self._create_recorders(directory, broker)

        async def join_run(recorder: Recorder) -> Outcome:
            with recorder.provide_recorded_grants(self._get_loop_directory(directory, recorder)):
                return await recorder.join_run()

        task = asyncio.create_task(join_runs(recorders, join_run), name="recorder")
        try:
            # The nodes start only after the recorders have verified that the run ids are unused.
            while any(r.phase == "asking" for r in recorders) and not task.done() and not self._stop_deadline:
                await asyncio.wait([task], timeout=_RUN_ID_POLL_INTERVAL_SECONDS)
            if all(recorder.phase == "waiting" for recorder in recorders):
                if self._broker:  # a local one has announced itself
                    logger.info("broker: %s", broker)
                self._start_nodes(directory, broker, recorders)
                self._log_instructions(broker, recorders)
            while not task.done():
                if any(recorder.recording for recorder in recorders):
                    on_progress(max(map(_count_clock_steps, recorders)), "running")
                self._forward_stop_request(recorders)
                self._check_processes(recorders)
                await asyncio.wait([task], timeout=TICK_INTERVAL)
        finally:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
        return recorders

    def _start_nodes(self, directory: Path, broker: Broker, recorders: list[Recorder]) -> None:
        arguments = [
            str(directory.absolute() / SCENARIO_FILE),
            f"--broker={broker}",
            f"--run-id={self._run_id}",
            "--supervised",
            "--wait-for-recorder",
        ]
        for assignment in self._assign_nodes(recorders):
            module, environment = NODE_MODULES[assignment.role], broker.get_environment()
            process = ChildProcess(module, *arguments, *assignment.options, environment=environment)
            self._nodes[process] = assignment

    def _log_instructions(self, broker: Broker, recorders: list[Recorder]) -> None:
        """Log how to connect a device and change the run, if the run is paced by a clock or a device."""
        if not any(r.context.realtime or r.context.is_external("controller") for r in recorders):
            return
        for recorder in recorders:
            for role in filter(recorder.context.is_external, ("plant", "controller")):
                logger.info("waiting for the %s device on %s, under %s", role, broker, recorder.topics.prefix)
        logger.info(
            "to change this run: lossyloop inject --broker %s --run-id %s channel.actuator.loss=0.3",
            broker,
            self._run_id,
        )
        if self.step_count is None:
            logger.info("to end it: Ctrl-C")

    def _forward_stop_request(self, recorders: list[Recorder]) -> None:
        if self._stop_deadline is None:
            return
        if any(recorder.recording for recorder in recorders) and read_clock() < self._stop_deadline:
            for process, assignment in self._nodes.items():
                if assignment.role == "plant":  # it then ends the run for all participants
                    process.request_stop()
        else:
            for recorder in recorders:
                recorder.request_stop()

    def _check_processes(self, recorders: list[Recorder]) -> None:
        """Handle an exit of the broker or of a node."""
        if all(recorder.outcome for recorder in recorders):
            return
        if self._local_broker and self._local_broker.has_exited:
            for recorder in recorders:
                recorder.abort_run(ReasonCode.BROKER_EXITED, "the broker process exited")
            self.request_stop()
            return
        if any(recorder.recording for recorder in recorders):
            return self._check_running_nodes()
        for node, assignment in self._nodes.items():
            if node.has_exited:
                exit_status = node.process.returncode
                cause = (
                    node.read_line().removeprefix("error: ")
                    or f"its process exited with status {exit_status}"
                )
                if (reason_code := node.read_line()) in list(ReasonCode):  # its last status was lost
                    raise BrokerError(ReasonCode(reason_code), f"the {assignment.role} failed: {cause}")
                error_type = BadInput if exit_status == BadInput.exit_status else LossyloopError
                raise error_type(f"the {assignment.role} could not start: {cause}")

    def _check_running_nodes(self) -> None:
        """End a loop with a device as soon as a node has died. In other loops, its heartbeats time out."""
        for node, assignment in self._nodes.items():
            if not (exit_status := node.process.poll()):
                continue
            for recorder in assignment.recorders:
                if recorder.outcome or not any(map(recorder.context.is_external, ("plant", "controller"))):
                    continue
                recorder.report_node_exit(assignment.role, exit_status)
                for other_node, other_assignment in self._nodes.items():
                    if other_assignment.recorders == [recorder]:  # it serves no other loop
                        other_node.request_stop()

    def _close_processes(self) -> None:
        deadline = read_clock() + _NODE_EXIT_TIMEOUT_SECONDS
        for node in self._nodes:
            node.request_stop()
        for node in self._nodes:
            node.close(max(0.0, deadline - read_clock()))
        if self._local_broker:
            self._local_broker.close(BROKER_STOP_TIMEOUT_SECONDS)


def _count_clock_steps(recorder: Recorder) -> int:
    if not recorder.recording:
        return 0
    period_multiple = recorder.membership.period_multiple if recorder.membership else 1
    return recorder.recording.summary.step_count * period_multiple
