"""The MQTT client of the short-lived tools, `inject` and `check-device`: one aiomqtt session."""

import asyncio
import contextlib
import logging
import math
import socket
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Self, TypeVar

import aiomqtt
from aiomqtt.exceptions import MqttConnectError
from paho.mqtt.reasoncodes import ReasonCode

from node_core.errors import LossyloopError
from node_core.limits import MAX_MESSAGE_BYTES
from node_core.transport.broker import (
    HANDSHAKE_TIMEOUT,
    KEEPALIVE_SECONDS,
    NO_CONNACK_MESSAGE,
    Broker,
    create_client_id,
)
from node_core.transport.dotted_topics import TopicRestorer
from node_core.transport.faults import BrokerError

T = TypeVar("T")

_MAX_BATCH_SIZE = 20  # aiomqtt scans its pending calls at each one
_FLUSH_TIMEOUT = 0.5  # seconds
_QUICKACK = getattr(socket, "TCP_QUICKACK", None)
# paho logs each failure that it also reports, and the tools word those themselves.
_SILENT_LOGGER = logging.Logger("aiomqtt", logging.CRITICAL)


class ToolClient:
    """A session that does not reconnect, for use with `async with`. Entering raises `BadInput` if it fails.

    Parameters
    ----------
    broker
        The address and the login settings, as for the nodes.
    on_message
        Called with each message's topic, payload and retain flag.
    """

    def __init__(self, broker: Broker, *, on_message: Callable[[str, bytes, bool], None]) -> None:
        self.broker = broker
        self._on_message = on_message
        self._restorer = TopicRestorer()
        self._outgoing: asyncio.Queue[tuple[str, bytes | None]] = asyncio.Queue()  # None subscribes
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        """Connect, and start receiving."""
        broker = self.broker
        self._client = aiomqtt.Client(
            broker.host,
            broker.port,
            username=broker.username,
            password=broker.password,
            tls_context=broker.create_tls_context(),
            identifier=create_client_id(),
            timeout=HANDSHAKE_TIMEOUT,
            keepalive=KEEPALIVE_SECONDS,
            queue_type=_create_dispatching_queue(self._dispatch_message),
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            logger=_SILENT_LOGGER,
        )
        try:
            await self._client.__aenter__()
        except MqttConnectError as error:
            raise broker.create_login_error(error.rc) from None
        except aiomqtt.MqttError as error:
            cause = error.__context__
            if not isinstance(cause, OSError) or (isinstance(cause, TimeoutError) and not cause.args):
                cause = ConnectionError(NO_CONNACK_MESSAGE)
            raise broker.create_connection_error(cause) from None
        self._tasks = [
            asyncio.create_task(self._wait_for_disconnect()),
            asyncio.create_task(self._send_packets()),
        ]
        return self

    async def __aexit__(self, *_: object) -> None:
        """Send the queued messages, and disconnect."""
        flush_task = asyncio.create_task(self._outgoing.join())
        tasks = [flush_task, *self._tasks]
        try:
            await asyncio.wait(tasks, timeout=_FLUSH_TIMEOUT, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._client.timeout = _FLUSH_TIMEOUT
            with contextlib.suppress(aiomqtt.MqttError):
                await self._client.__aexit__(None, None, None)

    @property
    def connected(self) -> bool:
        """Whether the session is open."""
        return bool(self._tasks) and not any(task.done() for task in self._tasks)

    @property
    def is_congested(self) -> bool:
        """Whether messages are queued faster than they are sent."""
        return self._outgoing.qsize() >= _MAX_BATCH_SIZE

    def require_connection(self) -> None:
        """Raise `LossyloopError` if the session has ended, or a queued subscription was refused."""
        for task in self._tasks:
            if task.done():
                try:
                    task.result()
                except (aiomqtt.MqttError, OSError):
                    raise LossyloopError(
                        f"lost the connection to the broker at {self.broker}; if it is running, check its "
                        "ACL and its packet size limit"
                    ) from None

    def publish(self, topic: str, payload: bytes) -> None:
        """Queue a message with QoS 0. Messages are sent in order."""
        self._outgoing.put_nowait((topic, payload))

    def subscribe(self, topic_filter: str) -> None:
        """Queue a subscription. Repeating one makes the broker send its retained messages again."""
        self._outgoing.put_nowait((topic_filter, None))

    async def confirm_subscription(self, topic_filter: str) -> None:
        """Subscribe, and wait for the broker's reply.

        Raises
        ------
        BrokerError
            If the broker refuses the subscription, with a failure code or by disconnecting.
        LossyloopError
            If the session has ended, or the broker does not reply.
        """
        self.require_connection()
        self._restorer.add_filter(topic_filter)
        request = asyncio.create_task(self._client.subscribe(topic_filter))
        try:
            await asyncio.wait([request, self._tasks[0]], return_when=asyncio.FIRST_COMPLETED)
            is_granted = request.done() and not any(map(_is_failure, request.result()))
        except aiomqtt.MqttError:
            raise LossyloopError(
                f"the broker at {self.broker} did not confirm the subscription to {topic_filter}"
            ) from None
        finally:
            request.cancel()
        if not is_granted:
            raise BrokerError.from_refused_subscription(self.broker, topic_filter)

    async def _wait_for_disconnect(self) -> None:
        await anext(self._client.messages)  # the queue stays empty, so this ends only with `MqttError`

    def _dispatch_message(self, message: aiomqtt.Message) -> None:
        self._acknowledge_immediately()
        if len(message.payload) <= MAX_MESSAGE_BYTES:
            topic = self._restorer.restore_topic(message.topic.value)
            self._on_message(topic, bytes(message.payload), bool(message.retain))

    async def _send_packets(self) -> None:
        while True:
            batch = [await self._outgoing.get()]
            while not self._outgoing.empty() and len(batch) < _MAX_BATCH_SIZE:
                batch.append(self._outgoing.get_nowait())
            await asyncio.gather(*(self._send_packet(topic, payload) for topic, payload in batch))

    async def _send_packet(self, topic: str, payload: bytes | None) -> None:
        if payload is None:
            await self.confirm_subscription(topic)
        else:
            await self._client.publish(topic, payload, timeout=math.inf)  # a timeout costs a task
        self._outgoing.task_done()

    def _acknowledge_immediately(self) -> None:
        """Avoid the stalls of Nagle's algorithm at the broker, which would count as a device's jitter."""
        client_socket = self._client._client.socket()  # aiomqtt has no public accessor
        if _QUICKACK and isinstance(client_socket, socket.socket):
            with contextlib.suppress(OSError):
                client_socket.setsockopt(socket.IPPROTO_TCP, _QUICKACK, 1)


def _create_dispatching_queue(
    dispatch: Callable[[aiomqtt.Message], None],
) -> type[asyncio.Queue[aiomqtt.Message]]:
    """Return a `queue_type` that stores nothing: a backlog would distort the arrival times of messages."""

    class DispatchingQueue(asyncio.Queue[aiomqtt.Message]):
        def put_nowait(self, item: aiomqtt.Message) -> None:
            dispatch(item)

    return DispatchingQueue


async def await_on_selector_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine that uses `ToolClient`, on a loop in another thread if the running one cannot.

    aiomqtt needs `add_reader`, which Windows' default loop lacks. Cancellation is forwarded.
    """
    if not _is_proactor_loop(asyncio.get_running_loop()):
        return await coroutine
    loop = asyncio.SelectorEventLoop()
    task = loop.create_task(coroutine)
    close_lock = threading.Lock()

    def run_loop() -> None:
        loop.run_until_complete(asyncio.wait([task]))
        with close_lock:
            loop.close()

    completion = asyncio.ensure_future(asyncio.to_thread(run_loop))
    while not completion.done():
        try:
            await asyncio.shield(completion)
        except asyncio.CancelledError:
            with close_lock:
                if not loop.is_closed():
                    loop.call_soon_threadsafe(task.cancel)
    return task.result()


def _is_proactor_loop(loop: asyncio.AbstractEventLoop) -> bool:
    return isinstance(loop, getattr(asyncio, "ProactorEventLoop", ()))


def _is_failure(code: int | ReasonCode) -> bool:
    return isinstance(code, ReasonCode) and code.is_failure
