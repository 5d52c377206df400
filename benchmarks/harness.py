"""Helpers that several benchmarks share."""

import argparse
import contextlib
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lossyloop.launcher.brokers import find_free_port

LOSSYLOOP = [sys.executable, "-m", "lossyloop"]
ROLES = ("controller", "channel", "plant")
PEERS_DIRECTORY = Path(__file__).parent / "peers"


def parse_quick_flag(description: str | None) -> bool:
    """Parse a command line whose only option is --quick."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="shorter runs, and fewer of them")
    return parser.parse_args().quick


def print_result(label: str, value: str) -> None:
    """Print one row of results."""
    print(f"{label:<62} {value}", flush=True)


def is_listening(port: int) -> bool:
    """Return whether a server accepts connections on the loopback `port`."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def start_mosquitto(*, tcp_nodelay: bool = True, port: int | None = None) -> Iterator[str]:
    """Run a Mosquitto on loopback, and yield its URL."""
    executable = shutil.which("mosquitto")
    if not executable:
        sys.exit("this benchmark requires mosquitto on PATH")
    port = port or find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory, "mosquitto.conf")
        nodelay_line = "set_tcp_nodelay true\n" if tcp_nodelay else ""
        config_path.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n{nodelay_line}")
        with subprocess.Popen([executable, "-c", config_path], stderr=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None and not is_listening(port):
                    time.sleep(0.005)
                yield f"mqtt://127.0.0.1:{port}"
            finally:
                process.kill()


def run_peer(script: str, url: str, *arguments: object) -> list[float]:
    """Start a peer script's three processes, the plant last, and return the numbers that the plant prints."""
    port, processes = url.rpartition(":")[2], {}
    try:
        for role in ROLES:
            command = [sys.executable, PEERS_DIRECTORY / script, role, port, *map(str, arguments)]
            processes[role] = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            processes[role].stdout.readline()
        return [float(field) for field in processes["plant"].stdout.readline().split()]
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


def build_random_scenario(n: int, steps: int) -> dict:
    """Return AQC on a seeded, mildly unstable plant with n states and about n/5 inputs, at 15% loss."""
    rng = np.random.default_rng(n)
    A = rng.normal(size=(n, n))
    A *= 1.02 / np.abs(np.linalg.eigvals(A)).max()
    return {
        "steps": steps,
        "plant": {"A": A, "B": rng.normal(size=(n, max(1, n // 5))), "noise": 0.01},
        "channel": {"actuator": {"loss": 0.15, "quantizer": "adaptive-log"}},
        "controller": {"kind": "aqc"},
    }
