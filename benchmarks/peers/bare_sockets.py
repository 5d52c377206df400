"""The transport limit: the same five messages per step, pre-encoded, on blocking sockets, with no parsing.

Usage: bare_sockets.py ROLE PORT STEPS [PERIOD]. The plant prints its steps/s or, with a period, the
fraction of deadlines that it missed.
"""

import socket
import sys
import time

import paho.mqtt.client as paho

from node_core.runtime.scheduling import request_short_time_slice

SUBSCRIPTIONS = {"plant": ["actu"], "channel": ["stat", "comm"], "controller": ["obse", "ackn"]}
PACKET_SIZE = 100


def build_packet(topic: str) -> bytes:
    return (bytes([0x30, PACKET_SIZE - 2, 0, len(topic)]) + topic.encode()).ljust(PACKET_SIZE, b"0")


def connect_client(role: str, port: int) -> tuple[paho.Client, socket.socket]:
    client, subscribed = paho.Client(paho.CallbackAPIVersion.VERSION2), []
    client.on_subscribe = lambda *_: subscribed.append(True)
    client.connect("127.0.0.1", port, keepalive=600)
    client.subscribe([(topic, 0) for topic in SUBSCRIPTIONS[role]])
    while not subscribed:
        client.loop()
    connection = client.socket()
    connection.setblocking(True)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return client, connection


def run_plant(connection: socket.socket, steps: int, period: float) -> float:
    state, k, miss_count = build_packet("stat"), 0, steps
    start_time = time.perf_counter()
    while k < steps:
        if period:
            time.sleep(max(0.0, start_time + k * period - time.perf_counter()))
        connection.send(state)
        connection.recv(PACKET_SIZE, socket.MSG_WAITALL)
        current_step = int((time.perf_counter() - start_time) / period) if period else k
        if current_step == k:
            miss_count -= 1
        k = max(current_step, k + 1)
    return miss_count / steps if period else steps / (time.perf_counter() - start_time)


def main(role: str, port: str, steps: str, period: str = "0") -> None:
    if float(period):
        request_short_time_slice()
    _client, connection = connect_client(role, int(port))
    command, actuation, ack_and_observation = (
        build_packet("comm"),
        build_packet("actu"),
        build_packet("ackn") + build_packet("obse"),
    )
    print("ready", flush=True)
    if role == "plant":
        print(run_plant(connection, int(steps), float(period)))
    while role == "channel":
        connection.recv(PACKET_SIZE, socket.MSG_WAITALL)
        connection.send(ack_and_observation)
        connection.recv(PACKET_SIZE, socket.MSG_WAITALL)
        connection.send(actuation)
    while role == "controller":
        connection.recv(2 * PACKET_SIZE, socket.MSG_WAITALL)
        connection.send(command)


if __name__ == "__main__":
    main(*sys.argv[1:])
