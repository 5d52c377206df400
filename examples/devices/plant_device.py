"""A plant as a device, as on a Raspberry Pi. It needs only `pip install paho-mqtt`.

    python plant_device.py --broker mqtt://192.168.1.10:1883 --run-id rig

Put your sensor and actuator in `Rig`. The rest implements the protocol of docs/protocol.md.
"""

import argparse
import json
import math
import os
import signal
import socket
import sys
import threading
import time
from urllib.parse import unquote, urlsplit

import paho.mqtt.client as mqtt

PERIOD = 0.02  # seconds; the scenario's clock.period
INPUT_RANGE = [(-5.0, 5.0)]  # the lowest and highest value of each input; the scenario's plant.input_limit
SAFE_INPUT = [0.0]  # the input while no commands arrive, and after a sequence
BUFFER_LENGTH = 16  # the most inputs taken from one command; the largest controller.packet_length
WATCHDOG_TIMEOUT = 0.5  # seconds without a command before SAFE_INPUT applies; also a command's maximum age


class Rig:
    """Simulated hardware: a mass on a spring, with very little damping."""

    def __init__(self):
        self.position, self.velocity, self.force = 1.0, 0.0, 0.0
        self.time = time.perf_counter()

    def read(self):
        """Measure the state."""
        now = time.perf_counter()
        while self.time < now:
            self.velocity += 0.001 * (self.force - 4 * self.position - 0.01 * self.velocity)
            self.position += 0.001 * self.velocity
            self.time += 0.001
        return [self.position, self.velocity]

    def write(self, v):
        """Drive the actuator."""
        self.read()
        self.force = v[0]


class Device:
    """The protocol state. Commands arrive on paho's thread and steps on the main one, hence the lock."""

    def __init__(self, rig, position_only):
        self.rig = rig
        self.position_only = position_only  # whether to send the output y, in place of the state x
        self.lock = threading.Lock()
        self.k = -1  # the step of the last published state
        self.last_command_k = -1  # the k of the last accepted command
        self.used = None  # that k, if the command was accepted in this step
        self.accept_step = 0  # the step in which it was accepted
        self.sequence = []  # its inputs, for that step and the following ones
        self.apply_input(SAFE_INPUT)

    def apply_input(self, v, offset=0):
        """Write v to the actuator. Keep it, and its index in the sequence, for the next state message."""
        self.v, self.offset = v, offset
        self.rig.write(v)

    def begin_step(self, k):
        """Begin step k, and return its state message."""
        with self.lock:
            state = {"k": k, "x": self.rig.read(), "v": self.v, "used": self.used}
            state |= {"offset": self.offset, "buffer": BUFFER_LENGTH, "watchdog": WATCHDOG_TIMEOUT}
            self.k, self.used = k, None
            offset = k - self.accept_step
            if (k - self.accept_step) * PERIOD > WATCHDOG_TIMEOUT:
                self.apply_input(SAFE_INPUT)
            elif offset < len(self.sequence):  # in force unless this step's command arrives
                self.apply_input(self.sequence[offset], offset)
            elif len(self.sequence) > 1:  # a single input is held instead
                self.apply_input(SAFE_INPUT)
        if self.position_only:
            state["y"] = state.pop("x")[:1]
        return json.dumps(state, separators=(",", ":"))

    def on_message(self, client, userdata, message):
        """Apply a command if it is valid, newer than the last one, and neither expired nor early."""
        if hasattr(socket, "TCP_QUICKACK"):  # otherwise a broker with Nagle's algorithm delays the next one
            client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        command = None if message.retain else parse_command(message.payload)
        if command:
            k, sequence = command
            with self.lock:
                if self.last_command_k < k <= self.k and (self.k - k) * PERIOD <= WATCHDOG_TIMEOUT:
                    self.last_command_k, self.used, self.accept_step = k, k, self.k
                    self.sequence = [clip_input(v) for v in sequence]
                    self.apply_input(self.sequence[0])

    def disable_actuator(self):
        """Apply the safe input, and reject all further commands."""
        with self.lock:
            self.last_command_k = math.inf
            self.apply_input(SAFE_INPUT)


def clip_input(v):
    """Return v within INPUT_RANGE."""
    return [max(low, min(high, float(value))) for value, (low, high) in zip(v, INPUT_RANGE, strict=True)]


def parse_command(payload):
    """Return k and the sequence of inputs, or None if the payload is not a valid command."""
    try:
        command = json.loads(payload)
        k, sequence = command["k"], [command["v"], *command.get("future", [])]
        if type(k) is int and all(
            len(v) == len(INPUT_RANGE) and all(map(math.isfinite, v)) for v in sequence
        ):
            return k, sequence[:BUFFER_LENGTH]
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        pass
    return None


def create_client(url, topic, on_message):
    """Return a client that connects and reconnects in the background."""

    def on_connect(client, userdata, flags, code, properties):
        print(f"{url.hostname}: {code if code.is_failure else 'connected'}", file=sys.stderr)
        if not code.is_failure:
            client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # avoids a 40 ms delay
            client.subscribe(topic)

    def on_connect_fail(client, userdata):
        print(f"{url.hostname}: {sys.exc_info()[1]}", file=sys.stderr)

    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_connect, client.on_connect_fail, client.on_message = on_connect, on_connect_fail, on_message
    if url.username:
        client.username_pw_set(unquote(url.username), os.environ.get("LOSSYLOOP_PASSWORD"))
    if url.scheme == "mqtts":
        client.tls_set(os.environ.get("LOSSYLOOP_CA_FILE") or None)
    client.reconnect_delay_set(0.2, 1)
    client.connect_async(url.hostname, url.port or (8883 if url.scheme == "mqtts" else 1883), keepalive=2)
    client.loop_start()
    return client


def main():
    """Publish a state every PERIOD until a signal arrives."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--broker", type=urlsplit, default="mqtt://127.0.0.1", help="mqtt[s]://[user@]host")
    parser.add_argument("--run-id", default="rig")
    parser.add_argument("--position-only", action="store_true", help="send y, for plant_position.toml")
    options = parser.parse_args()
    if not options.broker.hostname or options.broker.password:
        parser.error("--broker must look like mqtt://user@host:1883; a password goes in LOSSYLOOP_PASSWORD")
    prefix = f"lossyloop/v1/{options.run_id}/"

    device = Device(Rig(), options.position_only)
    client = create_client(options.broker, prefix + "actuation", device.on_message)
    # Ctrl-Z exits too: a suspended process has no watchdog.
    for name in {"SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP"} & set(dir(signal)):
        signal.signal(getattr(signal, name), lambda *_: sys.exit())
    try:
        start_time, k = time.perf_counter(), 0
        while True:
            state = device.begin_step(k)
            if client.is_connected():
                client.publish(prefix + "state", state)
            # k follows the clock: a step whose time has passed is skipped.
            k = max(k + 1, int((time.perf_counter() - start_time) / PERIOD))
            time.sleep(max(0.0, start_time + k * PERIOD - time.perf_counter()))
    finally:
        device.disable_actuator()


if __name__ == "__main__":
    main()
