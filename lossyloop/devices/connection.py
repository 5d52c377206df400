"""The checker's MQTT connection to one device."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import msgspec

from lossyloop.launcher.tool_client import ToolClient
from node_core.clock import read_clock
from node_core.errors import BadInput, LossyloopError
from node_core.model import Model
from node_core.protocol.data_messages import DataMessage
from node_core.protocol.encoding import DECODE_ERRORS
from node_core.protocol.status import HEARTBEAT_INTERVAL
from node_core.protocol.topics import TOPIC_ROOT, Topics
from node_core.transport.broker import Broker
from node_core.transport.faults import BrokerError

PacketT = TypeVar("PacketT", bound=DataMessage)

MALFORMED_PAYLOADS = (b"", b"\xff\xfe", b"{", b"[]", b"null", b"{}")
_HEADER_BYTES = 7  # what Arduino's PubSubClient reserves beside the topic and the payload
_POLL_INTERVAL = 0.01  # seconds
_ECHO_TIMEOUT = 2.0  # seconds
_HINT_DELAY = 0.3  # seconds; a wildcard receives every run's traffic, so only a silent device justifies it
_MAX_OTHER_RUN_IDS = 100
_MAX_SHOWN_RUN_IDS = 5


@dataclass(frozen=True)
class ReceivedPacket(Generic[PacketT]):
    """A valid packet with its monotonic arrival time in seconds, and its size in bytes with the header."""

    packet: PacketT
    arrival_time: float
    size: int


class DeviceConnection(Generic[PacketT]):
    """Records what a device publishes on one topic. Enter `connect()` before use.

    Once a heartbeat shows that a run with the same id is live, nothing more is published.

    Parameters
    ----------
    broker : Broker
    topics : Topics
        The topics of the device's run id.
    topic : str
        The topic on which the device publishes.
    packet_type : type
        The message type of that topic.
    model : Model
        Gives the expected vector lengths.

    Attributes
    ----------
    transport : ToolClient
        The session with the device's topic. Its filters do not overlap, as a broker may deliver a copy
        for each one that matches.
    received : list of ReceivedPacket
        The valid packets, in order of arrival.
    on_packet : callable
        Called with each valid packet, unless the responses to earlier ones are still queued.
    decode_error : str or None
        The description of the first invalid message.
    has_retained_message : bool
        Whether the broker delivered a retained message on `topic`.
    """

    def __init__(
        self, broker: Broker, topics: Topics, topic: str, packet_type: type[PacketT], model: Model
    ) -> None:
        self.topics, self.topic, self.model = topics, topic, model
        self.received: list[ReceivedPacket[PacketT]] = []
        self.on_packet: Callable[[PacketT], None] = lambda packet: None
        self.decode_error: str | None = None
        self.has_retained_message = False
        self.transport = ToolClient(broker, on_message=self._on_message)
        self._diagnostic_client = ToolClient(broker, on_message=self._on_diagnostic_message)
        self._diagnostic_stack = contextlib.AsyncExitStack()
        self._hint_filter = f"{TOPIC_ROOT}/+/{topic.removeprefix(topics.prefix)}"
        self._hint_time = math.inf  # when to look for a silent device under other run ids
        self._published_topics: set[str] = set()
        self._unconfirmed_topics: set[str] = set()  # on which the diagnostic client has received nothing
        self._packet_type = packet_type
        self._is_run_live = False
        self._other_run_ids: set[str] = set()  # with traffic on the same kind of topic

    @contextlib.asynccontextmanager
    async def connect(self, *published_topics: str) -> AsyncIterator[Self]:
        """Connect and subscribe. `published_topics` are those whose delivery `require_delivery` checks.

        Raises
        ------
        BadInput
            If the broker is unreachable or refuses the login.
        BrokerError
            If it refuses a subscription that the check needs.
        """
        async with self.transport, self._diagnostic_stack as stack:
            await self.transport.confirm_subscription(self.topics.get_status_topic("+"))
            await self.transport.confirm_subscription(self.topic)
            # These only explain a failure, so a broker may refuse them, even by disconnecting.
            with contextlib.suppress(LossyloopError):
                client = await stack.enter_async_context(self._diagnostic_client)
                for topic in published_topics:
                    await client.confirm_subscription(topic)
                    self._unconfirmed_topics.add(topic)
                self._hint_time = read_clock() + _HINT_DELAY
            yield self

    async def require_delivery(self) -> None:
        """Raise `BrokerError` if the broker has delivered nothing that was published on some topic."""
        await self.wait_until(lambda: not self._published_topics & self._unconfirmed_topics, _ECHO_TIMEOUT)
        undelivered_topics = self._published_topics & self._unconfirmed_topics
        if undelivered_topics and self._diagnostic_client.connected:
            raise BrokerError.from_undelivered_topic(
                self.transport.broker, min(undelivered_topics), "checker", "subscribers"
            )

    @property
    def has_traffic(self) -> bool:
        """Whether the device has published a message, valid or not."""
        return bool(self.received or self.decode_error)

    def publish_message(self, topic: str, payload: bytes) -> None:
        """Publish a payload, unless a run is live."""
        if not self._is_run_live:
            self._published_topics.add(topic)
            self.transport.publish(topic, payload)

    async def wait_until(self, condition: Callable[[], object], timeout: float) -> bool:
        """Wait for at most `timeout` seconds, and return whether `condition()` is true.

        Raises
        ------
        BadInput
            If a run with the same id is live.
        LossyloopError
            If the connection to the broker is lost.
        """
        deadline = read_clock() + timeout
        while True:
            if self._is_run_live:
                raise BadInput(
                    f"the run {self.topics.run_id!r} is live, and a check would disturb it; stop it first"
                )
            self.transport.require_connection()
            if condition() or read_clock() > deadline:
                return bool(condition())
            if self.has_traffic and not self._unconfirmed_topics:
                await self._diagnostic_stack.aclose()  # its copies would double the load on the broker
            elif not self.has_traffic and read_clock() > self._hint_time:
                self._hint_time = math.inf
                self._diagnostic_client.subscribe(self._hint_filter)
            await asyncio.sleep(_POLL_INTERVAL)

    async def receive_messages(self, duration: float) -> None:
        """Receive for `duration` seconds. It raises as `wait_until` does."""
        await self.wait_until(lambda: False, duration)

    async def require_no_live_run(self) -> None:
        """Receive for over two heartbeat intervals, and raise `BadInput` if a heartbeat arrives."""
        duration = 2.5 * HEARTBEAT_INTERVAL
        self._hint_time += duration  # a controller device is silent until it is probed
        await self.receive_messages(duration)

    def format_run_id_hint(self) -> str:
        """Return a clause that names other run ids with traffic on this kind of topic, or else the ACL."""
        run_ids = ", ".join(sorted(self._other_run_ids)[:_MAX_SHOWN_RUN_IDS])
        if run_ids:
            return f"; a device publishes under the run id {run_ids}"
        return "; the broker's ACL may deny that topic"

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if topic.startswith(self.topics.get_status_topic("")):
            if payload and not retained:
                self._is_run_live = True
        elif topic == self.topic and retained:
            self.has_retained_message = True
        elif topic == self.topic:
            self._record_packet(payload)

    def _on_diagnostic_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if retained:
            return
        if topic.startswith(self.topics.prefix):
            self._unconfirmed_topics.discard(topic)
        elif len(self._other_run_ids) < _MAX_OTHER_RUN_IDS:
            self._other_run_ids.add(ascii(topic.removeprefix(f"{TOPIC_ROOT}/").partition("/")[0][:40]))

    def _record_packet(self, payload: bytes) -> None:
        try:
            packet = msgspec.json.decode(payload, type=self._packet_type)
            if not packet.has_dimensions(self.model.p, self.model.m):
                raise msgspec.DecodeError("a list has the wrong length")
        except DECODE_ERRORS as error:
            if self.decode_error is None:
                self.decode_error = f"{str(error)[:200]}, in {str(payload[:120]).removeprefix('b')}"
            return
        size = _HEADER_BYTES + len(self.topic) + len(payload)
        self.received.append(ReceivedPacket(packet, read_clock(), size))
        # A backlog would delay every later response, until the device rightly ignores them as expired.
        if not self.transport.is_congested:
            self.on_packet(packet)
