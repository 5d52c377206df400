"""Hosting participants in a process: its event loop, signals, restarts and supervision by a parent."""

import asyncio
import contextlib
import gc
import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Sequence
from typing import Any, TypeVar

import numpy as np

from node_core.config.scenario import Scenario
from node_core.errors import LossyloopError
from node_core.protocol.status import Outcome, ReasonCode
from node_core.runtime.event_loop import handle_stop_signals, run_event_loop
from node_core.runtime.node import Node
from node_core.runtime.node_group import NodeFactory, create_nodes
from node_core.runtime.participant import RunParticipant
from node_core.runtime.reporting import HeartbeatReporter, configure_logging
from node_core.runtime.scheduling import request_short_time_slice
from node_core.runtime.suspension import handle_own_suspension, handle_parent_suspension
from node_core.transport.broker import Broker

logger = logging.getLogger(__name__)

ParticipantT = TypeVar("ParticipantT", bound=RunParticipant)

_SHUTDOWN_TIMEOUT = 10.0  # seconds; a node that takes longer to stop is blocked in a user's class
_RESTART_DELAY = 3.0  # seconds between two runs, so that the dashboard shows the last outcome


def serve_participants(
    create_participants: Callable[[], Sequence[ParticipantT]],
    *,
    restart: bool = False,
    supervised: bool = False,
    wait_for_recorder: bool = False,
    on_run_end: Callable[[Sequence[ParticipantT]], None] | None = None,
) -> list[Outcome]:
    """Participate in a run, as the main job of this process.

    Parameters
    ----------
    create_participants
        Called once for each run. It returns a participant for each loop that this process serves.
    restart
        Whether to restart an endless scenario whenever it ends, until a signal arrives. A run whose
        plant is a device never restarts, so that hardware is not driven again unattended.
    supervised
        Whether a parent process started this one. It then logs no progress, and stops when its standard
        input closes, as that does when the parent exits.
    wait_for_recorder
        Whether the run must not start without a recorder.
    on_run_end
        Called with the participants after each run.

    Returns
    -------
    list of Outcome
        The outcome of each participant. It is empty if a signal ended a series of restarts.
    """

    async def run_participant(participant: ParticipantT) -> Outcome:
        reporter = HeartbeatReporter(participant, log_progress=not supervised)
        return await participant.join_run(
            wait_for_recorder=wait_for_recorder, on_heartbeat=reporter.report_heartbeat
        )

    async def run_participants(participants: Sequence[ParticipantT]) -> list[Outcome]:
        outcomes = await join_runs(participants, run_participant)
        if on_run_end:
            on_run_end(participants)
        return outcomes

    async def run_until_stopped() -> list[Outcome]:
        participants = create_participants()
        stop_event = asyncio.Event()

        def request_stop() -> None:
            stop_event.set()
            for participant in participants:
                participant.request_stop()

        if supervised:
            _monitor_parent(request_stop)
        gc.freeze()  # a full collection would otherwise traverse every imported module, and miss deadlines
        with handle_stop_signals(request_stop), _end_on_suspension(participants, supervised):
            while restart and all(map(_may_restart, participants)):
                try:
                    await run_participants(participants)
                except LossyloopError as error:
                    logger.error("%s: %s", participants[0].role, error)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stop_event.wait(), _RESTART_DELAY)
                    return []
                participants = create_participants()
            return await run_participants(participants)

    configure_logging()
    np.seterr(all="ignore")
    return run_event_loop(run_until_stopped())


async def join_runs(
    participants: Sequence[ParticipantT], join_run: Callable[[ParticipantT], Coroutine[Any, Any, Outcome]]
) -> list[Outcome]:
    """Await `join_run` for each participant concurrently, and return their outcomes.

    Loops start together or not at all. So if one participant cannot join, the others are cancelled, and its
    error is raised.
    """
    tasks = [asyncio.create_task(join_run(participant)) for participant in participants]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def serve_node(
    create_node: NodeFactory,
    role: str,
    scenario: Scenario,
    broker: Broker,
    run_id: str,
    *,
    loop_names: Collection[str] = (),
    wait_for_recorder: bool,
    restart: bool,
    supervised: bool = False,
) -> None:
    """Run the node of `role` for each loop. See `create_nodes`, and `serve_participants` for the options.

    Raises
    ------
    LossyloopError
        If a node cannot join the run, or its run is aborted and no parent process reports that.
    """

    def create_participants() -> list[Node]:
        nodes = create_nodes(create_node, role, scenario, broker, run_id, loop_names)
        if nodes[0].context.realtime:
            request_short_time_slice()
        return nodes

    outcomes = serve_participants(
        create_participants, restart=restart, supervised=supervised, wait_for_recorder=wait_for_recorder
    )
    for outcome in outcomes:
        if outcome.status == "aborted" and not supervised:
            raise LossyloopError(f"the run was aborted: {outcome.reason}")


def _may_restart(participant: RunParticipant) -> bool:
    return participant.context.steps is None and not participant.context.is_external("plant")


def _end_on_suspension(
    participants: Sequence[RunParticipant], supervised: bool
) -> contextlib.AbstractContextManager[None]:
    """Return a context in which Ctrl-Z ends each loop that drives a plant device."""
    role = participants[0].role
    drivers = [participant for participant in participants if participant.context.is_external("plant")]

    def abort_runs() -> None:
        for driver in drivers:
            driver.abort_run(ReasonCode.INTERRUPTED, "the run was suspended, so the commands were stopped")

    if not drivers or role == "recorder":
        return contextlib.nullcontext()
    if not supervised:
        return handle_own_suspension(abort_runs)
    # One node is enough, and the plant node is not in the path of the commands.
    return handle_parent_suspension(abort_runs) if role == "plant" else contextlib.nullcontext()


def _monitor_parent(on_parent_exit: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    parent_pipe = os.dup(0)
    with open(os.devnull) as null_device:  # so that no library or user's class blocks on the pipe
        os.dup2(null_device.fileno(), 0)

    def wait_for_end_of_file() -> None:
        os.read(parent_pipe, 1)
        with contextlib.suppress(RuntimeError):  # the loop has closed already
            loop.call_soon_threadsafe(on_parent_exit)
        time.sleep(_SHUTDOWN_TIMEOUT)
        os._exit(1)

    threading.Thread(target=wait_for_end_of_file, daemon=True).start()
