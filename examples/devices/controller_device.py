"""A controller as a device. It needs only `pip install paho-mqtt`.

    python controller_device.py --broker mqtt://192.168.1.10:1883 --run-id rig

Put your control law in `ControlLaw`. The rest implements the protocol of docs/protocol.md.
"""

import argparse
import contextlib
import json
import math
import os
import queue
import secrets
import socket
import sys
from urllib.parse import unquote, urlsplit

import paho.mqtt.client as mqtt

STATE_COUNT = 2  # the measured values: the states, or the outputs if the plant has C
PACKET_LENGTH = 1  # the inputs in each command; the scenario's controller.packet_length
PROBE_STEP = -1
INSTANCE = secrets.randbits(31)  # new at each start, so that a run notices a restart


def multiply_matrix_vector(matrix, vector):
    """Return the product as a list."""
    return [sum(entry * value for entry, value in zip(row, vector, strict=True)) for row in matrix]


class ControlLaw:
    """u = -K(x - r). Each run gets a new instance, and `act` is called once a step, so it may keep state."""

    K = ((-3.75, 1.25),)
    AB = ((0.0, 1.0, 0.0), (-1.5, 0.5, 0.4))  # [A B], which predicts the states for the later inputs

    def act(self, k, x, r):
        """Return the inputs of PACKET_LENGTH steps from k on, for the measurement x and the setpoint r."""
        sequence = []
        for _ in range(PACKET_LENGTH):
            if sequence:
                x = multiply_matrix_vector(self.AB, [*x, *sequence[-1]])
            error = [value - setpoint for value, setpoint in zip(x, r, strict=True)]
            sequence.append([-value for value in multiply_matrix_vector(self.K, error)])
        return sequence


class Device:
    """The protocol state: the last step, and its command for retransmission."""

    def __init__(self):
        self.law, self.k, self.command = ControlLaw(), PROBE_STEP, None

    def get_command(self, k, x, r):
        """Return the command for observation k, or None if a newer observation was processed."""
        if k == PROBE_STEP:  # a run is about to start
            self.__init__()
            return encode_command(PROBE_STEP, ControlLaw().act(0, x, r))
        if k > self.k:
            self.k, self.command = k, encode_command(k, self.law.act(k, x, r))
        return self.command if k == self.k else None


def encode_command(k, sequence):
    """Return the payload for a sequence of inputs."""
    command = {"k": k, "u": sequence[0], "instance": INSTANCE}
    if len(sequence) > 1:
        command["future"] = sequence[1:]
    return json.dumps(command)


def parse_observation(payload):
    """Return k, the measurement and the setpoint, or None if the payload is not a valid observation."""
    try:
        observation = json.loads(payload)
        k, x = observation["k"], observation["y" if "y" in observation else "x"]
        r = observation.get("r", [0.0] * STATE_COUNT)
        if type(k) is int and len(x) == len(r) == STATE_COUNT and all(map(math.isfinite, [*x, *r])):
            return k, x, r
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        pass
    return None


def main():
    """Respond to observations until Ctrl-C."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--broker", type=urlsplit, default="mqtt://127.0.0.1", help="mqtt[s]://[user@]host")
    parser.add_argument("--run-id", default="rig")
    options = parser.parse_args()
    url, prefix, device = options.broker, f"lossyloop/v1/{options.run_id}/", Device()
    if not url.hostname or url.password:
        parser.error("--broker must look like mqtt://user@host:1883; a password goes in LOSSYLOOP_PASSWORD")

    def on_connect(client, userdata, flags, code, properties):
        print(f"{url.hostname}: {code if code.is_failure else 'connected'}", file=sys.stderr)
        if not code.is_failure:
            client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # avoids a 40 ms delay
            client.subscribe(prefix + "observation")

    def on_connect_fail(client, userdata):
        print(f"{url.hostname}: {sys.exc_info()[1]}", file=sys.stderr)

    def on_message(client, userdata, message):
        if not message.retain and (observation := parse_observation(message.payload)):
            observations.put(observation)

    observations = queue.SimpleQueue()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_connect, client.on_connect_fail, client.on_message = on_connect, on_connect_fail, on_message
    if url.username:
        client.username_pw_set(unquote(url.username), os.environ.get("LOSSYLOOP_PASSWORD"))
    if url.scheme == "mqtts":
        client.tls_set(os.environ.get("LOSSYLOOP_CA_FILE") or None)
    client.reconnect_delay_set(0.2, 1)
    client.connect_async(url.hostname, url.port or (8883 if url.scheme == "mqtts" else 1883), keepalive=2)
    client.loop_start()
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            observation = observations.get()
            while not observations.empty():  # a law that is slower than the period skips to the newest
                observation = max(observation, observations.get())
            if command := device.get_command(*observation):
                client.publish(prefix + "command", command)


if __name__ == "__main__":
    main()
