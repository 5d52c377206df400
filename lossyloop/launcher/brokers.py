"""A private broker on a free loopback port: Mosquitto if it is installed, else amqtt.

Run as a module, this starts the broker, prints its port and name, and stops it when standard input closes.
"""

import contextlib
import logging
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from lossyloop.launcher.child_process import ChildProcess
from node_core.clock import read_clock
from node_core.errors import BadInput, LossyloopError
from node_core.runtime.scheduling import request_short_time_slice

logger = logging.getLogger(__name__)

BROKER_STOP_TIMEOUT_SECONDS = 2.0
_CHOICE_VARIABLE = "LOSSYLOOP_LOCAL_BROKER"
# Packages install Mosquitto here, and an ordinary user's PATH often lacks these.
_SYSTEM_DIRECTORIES = ("/usr/local/sbin", "/usr/sbin", "/opt/homebrew/sbin")
_HOST = "127.0.0.1"
_MAX_START_ATTEMPTS = 3  # another program may bind the free port before the broker does
_START_TIMEOUT_SECONDS = 5.0
_POLL_INTERVAL_SECONDS = 0.005


class LocalBroker(ChildProcess):
    """The broker's process. The constructor starts it, and does not block.

    Raises
    ------
    BadInput
        If LOSSYLOOP_LOCAL_BROKER names an unknown broker, or one that is not installed.
    """

    def __init__(self) -> None:
        choice = _get_broker_choice()
        if choice not in ("", "mosquitto", "amqtt"):
            raise BadInput(f"{_CHOICE_VARIABLE} must be mosquitto or amqtt, got {choice[:60]!r}")
        if choice == "mosquitto" and not find_mosquitto():
            raise BadInput(
                f"{_CHOICE_VARIABLE}=mosquitto, but it is not on PATH or in {', '.join(_SYSTEM_DIRECTORIES)}"
            )
        super().__init__(__name__)

    def wait_for_url(self) -> str:
        """Block until the broker listens, log its name, and return its URL. Call this once.

        Raises
        ------
        LossyloopError
            If the broker exits first.
        """
        port, _, name = self.read_line().partition(" ")
        if not port.isdecimal():
            raise LossyloopError(
                f"could not start a broker on {_HOST}; start one, and pass its URL as --broker"
            )
        url = f"mqtt://{_HOST}:{port}"
        logger.info("broker: %s on %s", name, url)
        return url


@contextlib.contextmanager
def local_broker() -> Iterator[str]:
    """Run an MQTT broker on a free loopback port for the duration of a `with` block.

    Yields
    ------
    str
        The broker's URL.

    Raises
    ------
    LossyloopError
        If the broker cannot be started.
    """
    broker = LocalBroker()
    try:
        yield broker.wait_for_url()
    finally:
        broker.close(BROKER_STOP_TIMEOUT_SECONDS)


def find_free_port() -> int:
    """Return a loopback TCP port that is unbound at the time of the call."""
    with socket.create_server((_HOST, 0)) as server:
        return server.getsockname()[1]


def find_mosquitto() -> str | None:
    """Return the path of Mosquitto's executable, or None if it is not installed."""
    return shutil.which("mosquitto") or shutil.which("mosquitto", path=os.pathsep.join(_SYSTEM_DIRECTORIES))


def _get_broker_choice() -> str:
    return os.environ.get(_CHOICE_VARIABLE, "").strip().lower()


def _start_mosquitto(executable: str, port: int) -> subprocess.Popen[bytes] | None:
    """Return the process once it listens on `port`, or None if it does not."""
    with tempfile.TemporaryDirectory(prefix="lossyloop-") as directory:
        config_path = Path(directory, "mosquitto.conf")
        config_path.write_text(f"listener {port} {_HOST}\nallow_anonymous true\nset_tcp_nodelay true\n")
        process = subprocess.Popen(
            [executable, "-c", config_path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        deadline = read_clock() + _START_TIMEOUT_SECONDS
        while process.poll() is None and read_clock() < deadline:
            with contextlib.suppress(OSError), socket.create_connection((_HOST, port), timeout=1):
                return process
            time.sleep(_POLL_INTERVAL_SECONDS)
    process.kill()
    return None


def _serve_mosquitto(executable: str) -> bool:
    """Run Mosquitto until standard input closes. Return False if it did not start."""
    for _ in range(_MAX_START_ATTEMPTS):
        port = find_free_port()
        process = _start_mosquitto(executable, port)
        if process:
            try:
                _print_port_and_wait(port, f"Mosquitto ({executable})")
            finally:
                process.kill()
                process.wait()
            return True
    return False


async def _serve_amqtt(name: str) -> None:
    import asyncio

    from amqtt.broker import Broker
    from amqtt.errors import BrokerError

    logging.disable()
    for _ in range(_MAX_START_ATTEMPTS):
        port = find_free_port()
        listeners = {"default": {"type": "tcp", "bind": f"{_HOST}:{port}"}}
        plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        broker = Broker({"listeners": listeners, "plugins": plugins})
        with contextlib.suppress(BrokerError):
            await broker.start()
            await asyncio.to_thread(_print_port_and_wait, port, name)
            os._exit(0)  # amqtt's shutdown is slow, and it has no state to save


def _print_port_and_wait(port: int, name: str) -> None:
    """Send `port` and the broker's `name` to the parent, and block until standard input closes."""
    with contextlib.suppress(OSError):
        os.write(1, f"{port} {name}\n".encode(errors="replace"))
        os.read(0, 1)


def main() -> None:
    """Run Mosquitto, or else amqtt, until standard input closes."""
    request_short_time_slice()
    choice = _get_broker_choice()
    executable = None if choice == "amqtt" else find_mosquitto()
    if (executable and _serve_mosquitto(executable)) or choice == "mosquitto":
        return
    from node_core.runtime.event_loop import run_event_loop

    run_event_loop(_serve_amqtt(f"amqtt ({executable} did not start)" if executable else "amqtt"))


if __name__ == "__main__":
    main()
