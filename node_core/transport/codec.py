"""A sans-I/O MQTT codec: paho, with its socket replaced by memory buffers.

paho spends far longer on a small message than the loop's maths does. But packets of one topic and
size differ only in the payload, which comes last. So the bytes that paho encoded or decoded before a
payload are cached, and the next such packet costs one lookup.
"""

import io
from collections.abc import Callable
from typing import Any, TypeAlias

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion

from node_core.limits import MAX_MESSAGE_BYTES
from node_core.transport.broker import KEEPALIVE_SECONDS, Broker, create_client_id

Message: TypeAlias = tuple[str, bytes, bool]  # the topic, the payload, and whether it was retained

_PINGREQ, _PINGRESP = b"\xc0\x00", b"\xd0\x00"
_HEADER_CACHE_SIZE = 2000
_KEY_BYTES = 5  # the start of a packet, which holds its type, its size and the length of its topic
_MAX_LENGTH_BYTES = 4  # of the variable-length integer that gives a packet's size


class ProtocolError(Exception):
    """The received bytes are not valid MQTT."""


class _MemorySocket:
    """The part of the socket interface that paho uses."""

    def __init__(self, outgoing: list[bytes]) -> None:
        self._outgoing = outgoing
        self.recv = io.BytesIO().read

    def send(self, data: bytes) -> int:
        self._outgoing.append(bytes(data))
        return len(data)

    def setblocking(self, flag: bool) -> None:
        pass

    def close(self) -> None:
        pass


class _Client(paho.Client):
    memory_socket: _MemorySocket

    def _create_socket(self) -> Any:
        return self.memory_socket


class Codec:
    """The encoder and decoder of one MQTT session.

    Parameters
    ----------
    on_connack
        Called with the reason code of the broker's CONNACK.
    on_oversized
        Called for each packet above `MAX_MESSAGE_BYTES`, which is discarded without being buffered.
    on_pingresp
        Called for each PINGRESP.
    on_subscription_refused
        Called with each filter whose SUBACK has a failure code.
    restore_topic
        Maps the topic of a received message to the one to return.
    will
        The topic and the payload of the session's last will.

    Attributes
    ----------
    outgoing
        The encoded packets to send, starting with CONNECT. The caller clears the list after sending.
    """

    def __init__(
        self,
        broker: Broker,
        *,
        on_connack: Callable[[Any], None],
        on_oversized: Callable[[], None],
        on_pingresp: Callable[[], None] = lambda: None,
        on_subscription_refused: Callable[[str], None] = lambda topic_filter: None,
        restore_topic: Callable[[str], str] = lambda topic: topic,
        will: tuple[str, bytes] | None = None,
    ) -> None:
        self.outgoing: list[bytes] = []
        self._on_oversized = on_oversized
        self._on_pingresp = on_pingresp
        self._on_subscription_refused = on_subscription_refused
        self._restore_topic = restore_topic
        self._pending_filters: dict[int | None, str] = {}  # by packet identifier
        self._subacks: list[tuple[int, list[Any]]] = []
        self._encode_cache: dict[tuple[str, int, bool], bytes] = {}
        self._decode_cache: dict[
            bytes, tuple[bytes, int, str]
        ] = {}  # the header, the packet's size, the topic
        self._parsed_messages: list[paho.MQTTMessage] = []
        self._fragments: list[bytes] = []  # of an incomplete packet
        self._missing_byte_count = 0
        self._is_discarding = False
        self.client = client = _Client(CallbackAPIVersion.VERSION2, create_client_id())
        client.memory_socket = _MemorySocket(self.outgoing)
        client.on_message = lambda _client, _data, message: self._parsed_messages.append(message)
        client.on_connect = lambda _client, _data, _flags, code, _properties: on_connack(code)
        client.on_subscribe = lambda _client, _data, mid, codes, _props: self._subacks.append((mid, codes))
        if will:
            client.will_set(*will)
        if broker.username:
            client.username_pw_set(broker.username, broker.password)
        client.connect(broker.host, broker.port, KEEPALIVE_SECONDS)

    @property
    def has_pending_subscriptions(self) -> bool:
        """Whether a SUBSCRIBE has got no SUBACK yet."""
        return bool(self._pending_filters)

    def encode_cached_publish(self, topic: str, payload: bytes, retain: bool) -> bool:
        """Append a PUBLISH packet if one of that topic and size was encoded before, and return whether so."""
        header = self._encode_cache.get((topic, len(payload), retain))
        if header is None:
            return False
        self.outgoing.append(header + payload)
        return True

    def encode_publish(self, topic: str, payload: bytes, retain: bool) -> None:
        """Append a PUBLISH packet with QoS 0 to `outgoing`."""
        if self.encode_cached_publish(topic, payload, retain):
            return
        if not self.client.publish(topic, payload, 0, retain).rc:
            header = self.outgoing[-1].removesuffix(payload)
            _store_in_cache(self._encode_cache, (topic, len(payload), retain), header)

    def encode_subscribe(self, topic_filter: str) -> None:
        """Append a SUBSCRIBE packet with QoS 0 to `outgoing`."""
        _, packet_id = self.client.subscribe(topic_filter)
        self._pending_filters[packet_id] = topic_filter

    def encode_ping(self) -> None:
        """Append a PINGREQ packet to `outgoing`."""
        self.outgoing.append(_PINGREQ)

    def decode_messages(self, data: bytes) -> list[Message]:
        """Return the messages that `data`, the next bytes of the stream, completes.

        Raises
        ------
        ProtocolError
            If the stream is not valid MQTT.
        """
        if self._missing_byte_count:
            if self._missing_byte_count > len(data):
                self._missing_byte_count -= len(data)
                if not self._is_discarding:
                    self._fragments.append(data)
                return []
            data = (
                data[self._missing_byte_count :]
                if self._is_discarding
                else b"".join([*self._fragments, data])
            )
            self._fragments, self._missing_byte_count, self._is_discarding = [], 0, False
        messages: list[Message] = []
        start, size = 0, len(data)
        while start < size:
            cached = self._decode_cache.get(data[start : start + _KEY_BYTES])
            if cached and (end := start + cached[1]) <= size and data.startswith(cached[0], start):
                messages.append((cached[2], data[start + len(cached[0]) : end], False))
            else:
                # paho would buffer a packet of any size, so it receives complete ones only.
                end = _find_packet_end(data, start)
                oversized = end - start > MAX_MESSAGE_BYTES
                if end > size:
                    self._fragments, self._missing_byte_count, self._is_discarding = (
                        [data[start:]],
                        end - size,
                        oversized,
                    )
                if oversized:
                    self._on_oversized()
                elif end <= size:
                    messages += self._parse_packet(data[start:end])
            start = end
        return messages

    def _parse_packet(self, packet: bytes) -> list[Message]:
        self.client.memory_socket.recv = io.BytesIO(packet).read
        try:
            if self.client.loop_read():
                raise ProtocolError
            message = self._parsed_messages.pop() if self._parsed_messages else None
            topic = self._restore_topic(message.topic) if message else ""
        except Exception as error:  # paho's parser has no common exception type
            raise ProtocolError from error
        if message is None:
            self._report_reply(packet)
            return []
        payload = bytes(message.payload)
        if not (message.retain or message.qos):
            _store_in_cache(
                self._decode_cache, packet[:_KEY_BYTES], (packet.removesuffix(payload), len(packet), topic)
            )
        return [(topic, payload, message.retain)]

    def _report_reply(self, packet: bytes) -> None:
        if packet == _PINGRESP:
            self._on_pingresp()
        elif self._subacks:
            packet_id, codes = self._subacks.pop()
            topic_filter = self._pending_filters.pop(packet_id, None)
            if topic_filter and any(code.is_failure for code in codes):
                self._on_subscription_refused(topic_filter)


def _store_in_cache(cache: dict[Any, Any], key: object, value: object) -> None:
    if len(cache) >= _HEADER_CACHE_SIZE:
        cache.clear()
    cache[key] = value


def _find_packet_end(data: bytes, start: int) -> int:
    """Return the end index of the packet at `start`, or `len(data) + 1` if its length field is incomplete."""
    length = 0
    for i, byte in enumerate(data[start + 1 : start + 1 + _MAX_LENGTH_BYTES]):
        length |= (byte & 127) << 7 * i
        if byte < 128 or i == _MAX_LENGTH_BYTES - 1:
            return start + i + 2 + length
    return len(data) + 1
