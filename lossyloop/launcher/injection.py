"""The client that sends live changes to a run."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lossyloop.launcher.change_client import ChangeClient, ReplyTimeoutError, create_change_request
from lossyloop.launcher.run_finder import RunFinder
from lossyloop.launcher.tool_client import ToolClient, await_on_selector_loop
from node_core.config.changes import is_medium_key
from node_core.errors import BadInput
from node_core.protocol.change_messages import ChangeRequest
from node_core.protocol.encoding import encode_message
from node_core.protocol.topics import DEFAULT_BROKER, Topics
from node_core.runtime.event_loop import run_blocking
from node_core.transport.broker import Broker
from node_core.transport.faults import BrokerError

_ECHO_TIMEOUT = 1.0  # seconds


def inject(
    changes: Mapping[str, Any],
    *,
    broker: str | Broker = DEFAULT_BROKER,
    run_id: str | None = None,
    timeout: float = 5.0,
) -> dict[str, int]:
    """Change scenario keys of a live run, one after the other.

    This also works inside a running event loop, such as a notebook's.

    Parameters
    ----------
    changes
        The new value of each dotted key, such as ``{"channel.actuator.loss": 0.3}``.
    broker
        The URL of the run's MQTT broker.
    run_id
        The run to change. It can be omitted if the broker has exactly one live run. With several
        loops, the change goes to all of them, or with the run id RUN-NAME to the loop NAME alone.
    timeout
        The seconds to wait for the run, and then for each reply.

    Returns
    -------
    dict of str to int
        The step at which each key's change takes effect.

    Raises
    ------
    BadInput
        If the broker or the run is not found, or a change is refused. The run continues, and the changes
        before the refused one stay in effect.
    LossyloopError
        If a node does not reply within `timeout`, or the broker refuses a subscription or a topic.
    """
    return run_blocking(inject_async(changes, broker=broker, run_id=run_id, timeout=timeout))


async def inject_async(
    changes: Mapping[str, Any] | Iterable[tuple[str, Any]],
    *,
    broker: str | Broker = DEFAULT_BROKER,
    run_id: str | None = None,
    timeout: float = 5.0,
    on_confirmed: Callable[[str, int], None] | None = None,
) -> dict[str, int]:
    """Change scenario keys of a live run: `inject` as a coroutine, with the same errors.

    Parameters
    ----------
    changes
        As for `inject`, or (key, value) pairs, in which a key can repeat.
    broker, run_id, timeout
        As for `inject`.
    on_confirmed
        Called with the key and the step of each change, when its node confirms it.

    Returns
    -------
    dict of str to int
        The step at which each key's last change takes effect.
    """
    pairs = changes.items() if isinstance(changes, Mapping) else changes
    requests = [create_change_request(key, value) for key, value in pairs]
    topics = None if run_id is None else Topics(run_id)
    injector = _Injector(Broker.parse(broker), timeout)
    return await await_on_selector_loop(injector.send_requests(topics, requests, on_confirmed))


class _Injector:
    """One session that finds a run and sends it requests."""

    def __init__(self, broker: Broker, timeout: float) -> None:
        self._timeout = timeout
        self._client = ToolClient(broker, on_message=self._handle_message)
        self._finder = RunFinder()
        self._change_client = ChangeClient(self._publish_request)
        self._echo_event = asyncio.Event()

    async def send_requests(
        self,
        topics: Topics | None,
        requests: list[ChangeRequest],
        on_confirmed: Callable[[str, int], None] | None,
    ) -> dict[str, int]:
        steps = {}
        async with self._client as client:
            if topics is None:
                loops = await self._finder.find_only_run(client, self._timeout)
            else:
                loops = await self._finder.find_run(client, topics, self._timeout)
            for loop in loops:
                await client.confirm_subscription(loop.changed)
            for request in requests:
                steps[request.key] = await self._send_to_loops(loops, request)
                if on_confirmed:
                    on_confirmed(request.key, steps[request.key])
        return steps

    async def _send_to_loops(self, loops: list[Topics], request: ChangeRequest) -> int:
        """Send a change of the medium once, and any other to every loop. Return the first loop's step."""
        if len(loops) == 1 or is_medium_key(request.key):
            return await self._send_request(loops[0], request)
        steps: list[int] = []
        for loop in loops:
            try:
                # With an id of its own, so that a repeated reply of the previous loop does not confirm it.
                steps.append(
                    await self._send_request(loop, create_change_request(request.key, request.value))
                )
            except (BadInput, ReplyTimeoutError) as error:
                remark = f"; the change has taken effect in the {len(steps)} loops before it" if steps else ""
                raise type(error)(f"{loop.run_id}: {error}{remark}") from None
        return steps[0]

    async def _send_request(self, topics: Topics, request: ChangeRequest) -> int:
        try:
            return await self._change_client.send_request(topics, request, self._timeout)
        except ReplyTimeoutError as error:
            if not await self._is_request_delivered(topics, request):
                raise BrokerError.from_undelivered_topic(
                    self._client.broker, topics.inject, "inject client", "subscribers"
                ) from None
            raise ReplyTimeoutError(
                f"{error}; the run has stopped, or the broker's ACL denies {topics.changed} "
                "and the change has taken effect"
            ) from None

    async def _is_request_delivered(self, topics: Topics, request: ChangeRequest) -> bool:
        """Send the request, which is idempotent, once more, and return whether it comes back."""
        await self._client.confirm_subscription(topics.inject)
        self._publish_request(topics.inject, encode_message(request))
        try:
            await asyncio.wait_for(self._echo_event.wait(), _ECHO_TIMEOUT)
        except TimeoutError:
            self._client.require_connection()
            return False
        return True

    def _publish_request(self, topic: str, payload: bytes) -> None:
        self._client.require_connection()
        self._client.publish(topic, payload)

    def _handle_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if topic.endswith("/changed"):
            self._change_client.handle_reply(payload)
        elif topic.endswith("/inject") and not retained:
            self._echo_event.set()
        else:
            self._finder.handle_message(topic, payload, retained)
