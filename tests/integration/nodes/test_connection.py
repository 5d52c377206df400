import asyncio
import contextlib
import random
import signal
import tracemalloc

import pytest

from node_core.errors import BadInput
from node_core.transport.broker import Broker
from node_core.transport.connection import Connection


async def wait_until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def serve_tcp(handle_client):
    listener = await asyncio.start_server(handle_client, "127.0.0.1", 0)
    yield Broker("127.0.0.1", listener.sockets[0].getsockname()[1])
    listener.close()


async def test_connection_fragmented_stream_delivers_complete_messages(broker, monkeypatch):
    """A proxy forwards the broker's bytes in fragments of random size."""
    monkeypatch.setattr("node_core.transport.codec.MAX_MESSAGE_BYTES", 3000)
    rng = random.Random(1)

    async def forward_bytes(reader, writer, get_size):
        while data := await reader.read(get_size()):
            writer.write(data)
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        writer.close()

    async def proxy_client(reader, writer):
        broker_reader, broker_writer = await asyncio.open_connection("127.0.0.1", broker.port)
        downstream = forward_bytes(broker_reader, writer, lambda: rng.choice([1, 1, 2, 3, 50, 700]))
        await asyncio.gather(forward_bytes(reader, broker_writer, lambda: 65536), downstream)

    sent = [rng.randbytes(rng.choice([0, 1, 120, 125, 130, 2000, 5000])) for _ in range(200)] + [b"end"]
    received = []
    async with serve_tcp(proxy_client) as address:
        skipped = []
        connection = Connection(
            address,
            on_message=lambda topic, payload, retained: received.append(payload),
            on_oversized=lambda: skipped.append(1),
        )
        connection.subscribe("t")
        async with connection:
            for payload in sent:
                connection.publish("t", payload)
            await wait_until(lambda: b"end" in received)
    assert received == [payload for payload in sent if len(payload) < 3000]
    assert len(skipped) == len(sent) - len(received) > 0


@pytest.mark.parametrize("response", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n" * 5, b"\x20\x02\x00\x05"])
async def test_connection_invalid_or_refusing_server_error_names_the_address(response):
    async def handle_client(reader, writer):
        await reader.read(1000)
        writer.write(response)
        writer.close()

    async with serve_tcp(handle_client) as address:
        with pytest.raises(BadInput, match=str(address)):
            await Connection(address, on_message=print).__aenter__()


async def test_connection_unanswered_handshake_is_retried():
    client_writers = []

    async def handle_client(reader, writer):
        client_writers.append(writer)
        await reader.read(1000)
        if len(client_writers) != 2:
            writer.write(b"\x20\x02\x00\x00")

    async with serve_tcp(handle_client) as address, Connection(address, on_message=print) as connection:
        client_writers[0].close()
        await wait_until(lambda: len(client_writers) == 3 and connection.connected)
    for writer in client_writers:
        writer.close()


async def test_connection_frozen_broker_memory_stays_bounded(broker):
    async with Connection(Broker.parse(broker.url), on_message=print) as connection:
        broker.process.send_signal(signal.SIGSTOP)
        tracemalloc.start()
        for _ in range(2000):
            connection.publish("t", bytes(100_000))
            await asyncio.sleep(0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 60e6
