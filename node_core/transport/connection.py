"""An MQTT connection that reconnects automatically: paho, driven from the asyncio loop.

asyncio owns the socket, and paho reads and writes packets in memory (`codec`). That costs one system call a
read, lets several packets share one write, and works with TLS and on Windows' default loop.
Everything is QoS 0. Nothing is queued while disconnected: a newer message supersedes an older one, and
the nodes retransmit those that must arrive.
"""

import asyncio
import contextlib
import logging
import math
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeAlias, cast

from node_core.clock import read_clock
from node_core.errors import BadInput
from node_core.protocol.status import ReasonCode
from node_core.transport.acceptance import AcceptanceTracker, Trial
from node_core.transport.broker import HANDSHAKE_TIMEOUT, NO_CONNACK_MESSAGE, Broker
from node_core.transport.codec import Codec, ProtocolError
from node_core.transport.dotted_topics import TopicRestorer
from node_core.transport.faults import BrokerError

logger = logging.getLogger(__name__)

# All in seconds.
_MIN_HANDSHAKE_TIMEOUT = 0.6
_MIN_RECONNECT_DELAY = 0.1
_MAX_RECONNECT_DELAY = 0.5  # peers that reconnect sooner wait only `clock.timeout` for this one
_MIN_STABLE_DURATION = 1.0  # of a session that resets the backoff
_DISCONNECT_TIMEOUT = 0.5
_KEEPALIVE_POLL_INTERVAL = 1.0

_MAX_UNSENT_BYTES = 16 << 20  # more than this means that the broker has stopped reading
_QUICKACK = getattr(socket, "TCP_QUICKACK", None)

MessageCallback: TypeAlias = Callable[[str, bytes, bool], None]


class _Session(asyncio.Protocol):
    """One TCP connection, from the handshake to its loss."""

    def __init__(
        self,
        create_codec: Callable[[Callable[[Any], None]], Codec],
        *,
        on_message: MessageCallback,
        on_read_complete: Callable[[], None] | None,
    ) -> None:
        loop = asyncio.get_running_loop()
        self.connack: asyncio.Future[Any] = loop.create_future()  # the CONNACK's code, or None
        self.closed = asyncio.Event()
        self.codec = create_codec(self._set_connack)
        self.start_time = read_clock()
        self.is_aborted = False  # whether this end closed it
        self._on_message = on_message
        self._on_read_complete = on_read_complete
        self._has_written = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(_MAX_UNSENT_BYTES)
        self._socket = transport.get_extra_info("socket")
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.write_outgoing()

    def connection_lost(self, error: Exception | None) -> None:
        self._set_connack(None)
        self.closed.set()

    def pause_writing(self) -> None:
        self.abort()

    def abort(self) -> None:
        self.is_aborted = True
        self.transport.abort()

    def write_outgoing(self) -> None:
        outgoing = self.codec.outgoing
        if outgoing and not self.transport.is_closing():
            self.transport.write(b"".join(outgoing))
            self._has_written = True
        outgoing.clear()

    def data_received(self, data: bytes) -> None:
        self._has_written = False
        try:
            messages = self.codec.decode_messages(data)
        except ProtocolError:
            return self.abort()
        for topic, payload, retained in messages:
            self._on_message(topic, payload, retained)
        if self._on_read_complete:
            self._on_read_complete()
        # A broker that leaves Nagle's algorithm on holds its next packet until this one is
        # acknowledged. A reply does that; without one, the kernel would wait 40 ms.
        if _QUICKACK and not self._has_written and not self.transport.is_closing():
            self._socket.setsockopt(socket.IPPROTO_TCP, _QUICKACK, 1)

    def _set_connack(self, code: Any) -> None:
        if not self.connack.done():
            self.connack.set_result(code)


class Connection:
    """A connection to `broker`, for use with `async with`. Entering raises `BadInput` if it cannot connect.

    Parameters
    ----------
    on_message
        Called with each message's topic, payload and retain flag.
    on_read_complete
        Called after the last message of each socket read.
    on_connect
        Called after the first connection and after each reconnection.
    on_oversized
        Called for each message that is discarded because of its size.
    on_fault
        Called when the broker has refused a subscription or a kind of message, or keeps disconnecting.
        Refused packets are not sent again, so that the others still arrive. By default the error is logged.
    unstable_timeout
        The seconds for which the broker may close each new connection at once, before that is a fault.

    Attributes
    ----------
    published_counts
        The number of messages passed to a session, by topic.
    """

    def __init__(
        self,
        broker: Broker,
        *,
        on_message: MessageCallback,
        on_read_complete: Callable[[], None] | None = None,
        on_connect: Callable[[], None] = lambda: None,
        on_oversized: Callable[[], None] = lambda: None,
        on_fault: Callable[[BrokerError], None] = lambda error: logger.error("%s", error),
        unstable_timeout: float = math.inf,
    ) -> None:
        self.broker = broker
        self.published_counts: defaultdict[str, int] = defaultdict(int)
        self._on_message = on_message
        self._on_read_complete = on_read_complete
        self._on_connect = on_connect
        self._on_oversized = on_oversized
        self._on_fault = on_fault
        self._unstable_timeout = unstable_timeout
        self._topics: list[str] = []
        self._will: tuple[str, bytes] | None = None
        self._session: _Session | None = None
        self._tls_context = broker.create_tls_context()
        self._tracker = AcceptanceTracker(broker)
        self._restorer = TopicRestorer()

    async def __aenter__(self) -> Self:
        """Connect, and start the task that reconnects."""
        start_time = read_clock()
        try:
            await self._open_session(HANDSHAKE_TIMEOUT)
        except OSError as error:
            raise self.broker.create_connection_error(error) from None
        self._on_connect()
        # A broker that is shutting down may accept a connection and never reply. So later handshakes get
        # a short timeout, scaled by the duration of the first.
        handshake_timeout = _MIN_HANDSHAKE_TIMEOUT + 3 * (read_clock() - start_time)
        self._maintenance_task = asyncio.create_task(self._maintain_session(handshake_timeout), name="mqtt")
        return self

    async def __aexit__(self, *_: object) -> None:
        """Send the pending packets, and disconnect."""
        self._maintenance_task.cancel()
        session, self._session = self._session, None
        if session:
            session.codec.client.disconnect()
            session.write_outgoing()
            # The broker closes first: closing with unread data sends RST, which can discard sent packets.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(session.closed.wait(), _DISCONNECT_TIMEOUT)
            session.transport.abort()

    @property
    def connected(self) -> bool:
        """Whether the broker has accepted a session that has not been lost since."""
        return self._session is not None

    @property
    def is_subscribed(self) -> bool:
        """Whether there is a session, in which the broker has replied to every subscription."""
        return self._session is not None and not self._session.codec.has_pending_subscriptions

    @property
    def replaces_dots(self) -> bool:
        """Whether the broker has delivered a topic with a slash in place of a dot."""
        return self._restorer.has_restored

    def set_will(self, topic: str, payload: bytes) -> None:
        """Have the broker publish `payload` whenever a later session ends without a DISCONNECT."""
        self._will = topic, payload

    def subscribe(self, *topics: str) -> None:
        """Subscribe to `topics` now, and again after each reconnection."""
        self._topics += topics
        for topic in topics:
            self._restorer.add_filter(topic)
        if self._session:
            self._send_subscriptions(self._session, topics)

    def publish(self, topic: str, payload: bytes, *, retain: bool = False, more: bool = False) -> None:
        """Send a message, or discard it while disconnected. With `more`, it shares the next one's write."""
        if session := self._session:
            self.published_counts[topic] += 1
            if not session.codec.encode_cached_publish(topic, payload, retain):
                self._encode_new_publish(session.codec, topic, payload, retain)
            if not more:
                session.write_outgoing()

    def reset(self) -> None:
        """Abort the current session, which triggers a reconnection."""
        if self._session:
            self._session.abort()

    def _send_subscriptions(self, session: _Session, topics: Iterable[str]) -> None:
        for topic in topics:
            trial = Trial(topic)
            if not self._tracker.is_refused(trial):
                session.codec.encode_subscribe(topic)
                self._request_confirmation(session.codec, trial)
        session.write_outgoing()

    def _encode_new_publish(self, codec: Codec, topic: str, payload: bytes, retain: bool) -> None:
        tracker = self._tracker
        if retain and payload and not tracker.accepts_retained:
            # An empty message separates a refusal of the retain flag from one of the size.
            self._encode_new_publish(codec, topic, b"", retain)
        trial = Trial(topic, len(payload), retain)
        if tracker.is_accepted(trial) or not (tracker.is_refused(trial) or tracker.is_isolating):
            codec.encode_publish(topic, payload, retain)
            self._request_confirmation(codec, trial)

    def _request_confirmation(self, codec: Codec, trial: Trial) -> None:
        if not self._tracker.is_accepted(trial):
            codec.encode_ping()
            self._tracker.add_ping(trial)

    def _create_codec(self, on_connack: Callable[[Any], None]) -> Codec:
        def report_refusal(topic_filter: str) -> None:
            self._on_fault(BrokerError.from_refused_subscription(self.broker, topic_filter))

        return Codec(
            self.broker,
            on_connack=on_connack,
            on_oversized=self._on_oversized,
            on_pingresp=self._tracker.handle_pingresp,
            on_subscription_refused=report_refusal,
            restore_topic=self._restorer.restore_topic,
            will=self._will,
        )

    async def _open_session(self, handshake_timeout: float) -> None:
        session = _Session(
            self._create_codec, on_message=self._on_message, on_read_complete=self._on_read_complete
        )
        try:
            async with asyncio.timeout(handshake_timeout):
                loop, broker = asyncio.get_running_loop(), self.broker
                await loop.create_connection(lambda: session, broker.host, broker.port, ssl=self._tls_context)
                code = await session.connack
            if code is None:
                raise ConnectionError(NO_CONNACK_MESSAGE)
            if code.is_failure:
                raise broker.create_login_error(code)
        except BaseException:
            if hasattr(session, "transport"):
                session.abort()
            raise
        self._session = session
        self._send_subscriptions(session, self._topics)

    async def _maintain_session(self, handshake_timeout: float) -> None:
        delay = 0.0
        short_session_count, unstable_start_time = 0, 0.0
        while True:
            assert self._session
            session = self._session
            await self._wait_until_closed(session)
            logger.debug("lost the connection to %s; reconnecting", self.broker)
            self._session = None
            fault = self._tracker.handle_disconnect(by_broker=not session.is_aborted)
            now = read_clock()
            if now - session.start_time >= _MIN_STABLE_DURATION:
                delay, short_session_count = 0.0, 0
            elif short_session_count and now - unstable_start_time > self._unstable_timeout:
                self._on_fault(self._create_unstable_error(short_session_count, now - unstable_start_time))
                short_session_count = 0
            else:
                unstable_start_time = unstable_start_time if short_session_count else now
                short_session_count += 1
            while not self._session:
                await asyncio.sleep(delay)
                delay = min(max(2 * delay, _MIN_RECONNECT_DELAY), _MAX_RECONNECT_DELAY)
                try:
                    await self._open_session(handshake_timeout)
                except (OSError, BadInput) as error:
                    logger.debug("reconnecting to %s failed: %s", self.broker, error)
                if fault:  # only now, so that the handler can tell its peers
                    self._on_fault(fault)
                    fault = None
            self._on_connect()

    async def _wait_until_closed(self, session: _Session) -> None:
        while not session.closed.is_set():
            try:
                await asyncio.wait_for(session.closed.wait(), _KEEPALIVE_POLL_INTERVAL)
            except TimeoutError:
                session.write_outgoing()
                if session.codec.client.loop_misc():
                    session.abort()
                elif session.codec.outgoing:
                    self._tracker.add_ping(None)
                session.write_outgoing()

    def _create_unstable_error(self, session_count: int, seconds: float) -> BrokerError:
        reason = (
            f"the broker at {self.broker} closed {session_count} connections in {seconds:.0f} s, each within "
            f"{_MIN_STABLE_DURATION:g} s; see its log for the cause"
        )
        return BrokerError(ReasonCode.BROKER_TIMEOUT, reason)
