"""Finding a live run on a broker, from its plant's heartbeats."""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec

from lossyloop.launcher.tool_client import ToolClient
from node_core.clock import read_clock
from node_core.errors import BadInput, LossyloopError
from node_core.protocol.encoding import DECODE_ERRORS
from node_core.protocol.group_membership import GroupMembership
from node_core.protocol.status import decode_status
from node_core.protocol.topics import TOPIC_ROOT, Topics
from node_core.runtime.lifecycle import LIVENESS_TIMEOUT
from node_core.transport.dotted_topics import decode_alias

_ALL_PLANTS_FILTER = f"{TOPIC_ROOT}/+/status/plant"
# All in seconds.
_SINGLE_RUN_WAIT = 0.1  # for its retained status, before the search includes the loops of a group
_POLL_INTERVAL = 0.005
_RETAINED_STATUS_WAIT = 0.05


class RunFinder:
    """Tracks the runs in the phase `running`. The caller passes each message to `handle_message`.

    A run with several loops is found by its own run id, and has the topics of each live loop.
    """

    def __init__(self) -> None:
        self._runs: dict[str, bool] = {}  # whether a live heartbeat reported the run, and not a retained one
        self._retained_run_ids: set[str] = set()
        self._memberships: dict[str, GroupMembership] = {}  # by the loop's run id

    def handle_message(self, topic: str, payload: bytes, retained: bool) -> None:
        """Process a plant's heartbeat, and ignore any other message."""
        topic = decode_alias(topic)
        with contextlib.suppress(*DECODE_ERRORS, BadInput):
            topics = Topics(topic.removeprefix(f"{TOPIC_ROOT}/").partition("/")[0])
            if topic != topics.get_status_topic("plant"):
                return
            status, run_id = decode_status(payload), topics.run_id
            if status.phase == "running":
                self._memberships.pop(run_id, None)
                if "group" in status.metadata:
                    self._memberships[run_id] = msgspec.convert(status.metadata["group"], GroupMembership)
                self._runs[run_id] = self._runs.get(run_id, False) or not retained
                if retained:
                    self._retained_run_ids.add(run_id)
            elif status.phase != "asking":
                self._runs.pop(run_id, None)

    async def find_run(self, client: ToolClient, topics: Topics, timeout: float) -> list[Topics]:
        """Return the topics of each loop of the run `topics.run_id`.

        Raises
        ------
        BadInput
            If it is not live within `timeout` seconds.
        """
        run_id = topics.run_id
        await client.confirm_subscription(topics.get_status_topic("plant"))
        deadline = read_clock() + max(timeout, LIVENESS_TIMEOUT)
        await _wait_until(client, lambda: run_id in self._runs, read_clock() + _SINGLE_RUN_WAIT)
        if run_id not in self._runs:
            # An ACL may allow only the one run id, and a broker may refuse by disconnecting.
            with contextlib.suppress(LossyloopError):
                async with ToolClient(client.broker, on_message=self.handle_message) as wildcard_client:
                    await wildcard_client.confirm_subscription(_ALL_PLANTS_FILTER)
                    await _wait_until(
                        client, lambda: run_id in self._runs or run_id in self._list_live_run_ids(), deadline
                    )
                    if run_id not in self._runs and (loops := await self._find_loops(client, run_id)):
                        return loops
            await _wait_until(client, lambda: run_id in self._runs, deadline)
        if run_id in self._runs:
            return [topics]
        other_run_ids = self._list_live_run_ids()
        alternatives = f"; live runs: {', '.join(other_run_ids)}" if other_run_ids else ""
        raise BadInput(f"no run {run_id!r} is live on {client.broker}{alternatives}")

    async def find_only_run(self, client: ToolClient, timeout: float) -> list[Topics]:
        """Return the topics of each loop of the only live run.

        Raises
        ------
        BadInput
            If several runs are live, or none appears within `timeout` seconds.
        """
        await client.confirm_subscription(_ALL_PLANTS_FILTER)
        start_time = read_clock()
        has_requested_retained = False
        while True:
            await _receive_messages(client, _POLL_INTERVAL)
            if self._runs and not has_requested_retained:
                has_requested_retained = True
                # A repeated subscription gets the retained statuses, and the next reply follows them all.
                for _ in range(2):
                    await client.confirm_subscription(_ALL_PLANTS_FILTER)
                    await _receive_messages(client, _RETAINED_STATUS_WAIT)
            # A broker that has sent one retained status has sent all. RabbitMQ sends none for a wildcard,
            # and then the list is complete only when every live plant has had time for a heartbeat.
            if len(self._runs) == 1 and self._runs.keys() <= self._retained_run_ids:
                return [Topics(next(iter(self._runs)))]
            elapsed_seconds, run_ids = read_clock() - start_time, self._list_live_run_ids()
            if len(run_ids) > 1:
                raise BadInput(f"several runs are live ({', '.join(run_ids)}); specify the run id")
            if elapsed_seconds > LIVENESS_TIMEOUT:
                if run_ids:
                    return await self._find_loops(client, run_ids[0]) or [Topics(run_ids[0])]
                if elapsed_seconds > timeout:
                    raise BadInput(f"no run is live on {client.broker}")

    async def _find_loops(self, client: ToolClient, run_id: str) -> list[Topics]:
        """Return the live loops of the group `run_id`, once each has had time for a heartbeat."""

        def list_live_loops() -> list[tuple[str, GroupMembership]]:
            loops = self._memberships.items()
            return [(key, loop) for key, loop in loops if loop.run_id == run_id and self._runs.get(key)]

        def has_all_loops() -> bool:
            loops = list_live_loops()
            return not loops or len(loops) == loops[0][1].count

        await _wait_until(client, has_all_loops, read_clock() + LIVENESS_TIMEOUT)
        return [Topics(key) for key, _ in sorted(list_live_loops(), key=lambda item: item[1].index)]

    def _list_live_run_ids(self) -> list[str]:
        live_ids = [run_id for run_id, is_live in self._runs.items() if is_live]
        return sorted(
            {self._memberships[key].run_id if key in self._memberships else key for key in live_ids}
        )


async def _wait_until(client: ToolClient, condition: Callable[[], bool], deadline: float) -> None:
    """Receive messages until `condition` holds, or until the `read_clock` value `deadline`."""
    while not condition() and read_clock() < deadline:
        await _receive_messages(client, _POLL_INTERVAL)


async def _receive_messages(client: ToolClient, duration: float) -> None:
    await asyncio.sleep(duration)
    client.require_connection()
