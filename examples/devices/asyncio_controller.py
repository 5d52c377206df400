"""A controller as a device, on asyncio. It needs only `pip install "aiomqtt<3"`.

    python asyncio_controller.py --broker mqtt://192.168.1.10:1883 --run-id rig

Put your control law in `ControlLaw`. The rest implements the protocol of docs/protocol.md.
"""

import argparse
import asyncio
import contextlib
import json
import math
import os
import secrets
import socket
import ssl
import sys
from urllib.parse import unquote, urlsplit

import aiomqtt

MEASUREMENT_COUNT = 2
PROBE_STEP = -1
RECONNECT_DELAY = 0.5  # seconds
INSTANCE = secrets.token_hex(4)  # tells a run that this process has restarted


class ControlLaw:
    """u = -Kx. Each run gets a new instance, and `act` is called once per step, so it may keep state."""

    K = ((-3.75, 1.25),)

    async def act(self, k, x):
        """Return the inputs for the measurement x at step k. It may await other I/O."""
        return [-sum(gain * value for gain, value in zip(row, x, strict=True)) for row in self.K]


class Device:
    """The protocol state: the last step, and its command for retransmission."""

    def __init__(self):
        self.law, self.k, self.command = ControlLaw(), PROBE_STEP, None

    async def get_command(self, k, x):
        """Return the command for observation k, or None if a newer observation was processed."""
        if k == PROBE_STEP:  # a run is about to start
            self.__init__()
            return encode_command(k, await ControlLaw().act(0, x))
        if k > self.k:
            self.k, self.command = k, encode_command(k, await self.law.act(k, x))
        return self.command if k == self.k else None


def encode_command(k, u):
    return json.dumps({"k": k, "u": u, "instance": INSTANCE})


def parse_observation(payload):
    """Return k and the measurement, or None if the payload is not a valid observation."""
    try:
        observation = json.loads(payload)
        k, x = observation["k"], observation.get("x", observation.get("y"))
        if type(k) is int and len(x) == MEASUREMENT_COUNT and all(map(math.isfinite, x)):
            return k, x
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        pass
    return None


async def serve_observations(client, prefix, device):
    """Respond to observations until the connection is lost."""
    newest = None
    async for message in client.messages:
        observation = None if message.retain else parse_observation(message.payload)
        if observation and (newest is None or observation[0] == PROBE_STEP or observation > newest):
            newest = observation
        if newest and len(client.messages) == 0:  # a control law slower than the period skips to the newest
            if command := await device.get_command(*newest):
                await client.publish(prefix + "command", command)
            newest = None


async def run_device(url, run_id):
    """Connect, and reconnect whenever the connection is lost."""
    prefix, device = f"lossyloop/v1/{run_id}/", Device()
    uses_tls = url.scheme == "mqtts"
    ca_file = os.environ.get("LOSSYLOOP_CA_FILE") or None
    while True:
        client = aiomqtt.Client(
            url.hostname,
            url.port or (8883 if uses_tls else 1883),
            username=unquote(url.username) if url.username else None,
            password=os.environ.get("LOSSYLOOP_PASSWORD"),
            tls_context=ssl.create_default_context(cafile=ca_file) if uses_tls else None,
            keepalive=2,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],  # avoids a 40 ms delay
        )
        try:
            async with client:
                (code,) = await client.subscribe(prefix + "observation")
                if code.is_failure:
                    sys.exit(f"{url.hostname}: the broker refused the subscription to {prefix}observation")
                print(f"{url.hostname}: connected", file=sys.stderr)
                await serve_observations(client, prefix, device)
        except aiomqtt.MqttError as error:
            print(f"{url.hostname}: {error}", file=sys.stderr)
        await asyncio.sleep(RECONNECT_DELAY)


def main():
    """Respond to observations until Ctrl-C."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--broker", type=urlsplit, default="mqtt://127.0.0.1", help="mqtt[s]://[user@]host")
    parser.add_argument("--run-id", default="rig")
    options = parser.parse_args()
    if not options.broker.hostname or options.broker.password:
        parser.error("--broker must look like mqtt://user@host:1883; a password goes in LOSSYLOOP_PASSWORD")
    # aiomqtt needs a selector loop, which is not the default on Windows.
    with (
        contextlib.suppress(KeyboardInterrupt),
        asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner,
    ):
        runner.run(run_device(options.broker, options.run_id))


if __name__ == "__main__":
    main()
