"""Real brokers and processes for tests."""

import itertools
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

import lossyloop

ROOT = Path(__file__).parent.parent
MOSQUITTO = shutil.which("mosquitto", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
LOSSYLOOP = [sys.executable, "-m", "lossyloop"]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def create_run_id():
    return f"t{secrets.token_hex(4)}"


def wait_until(condition, timeout=60, what="the condition"):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def format_set_options(overrides):
    """Convert a dictionary of overrides to --set options."""
    return [f"--set={key}={value}" for key, value in overrides.items()]


def run_cli(*arguments, timeout=120, **options):
    """Run `lossyloop` to completion, and assert that stderr has no traceback."""
    command = [*LOSSYLOOP, *map(str, arguments)]
    completed = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert "Traceback" not in completed.stderr, completed.stderr
    return completed


def read_summary(directory):
    """Return the run's summary.json, or an empty dictionary if it does not exist yet."""
    path = Path(directory, "summary.json")
    return json.loads(path.read_text()) if path.exists() else {}


class Mosquitto:
    """A Mosquitto on loopback that can be killed and restarted. `log` is the path of its log file."""

    def __init__(self, directory, settings="allow_anonymous true\nset_tcp_nodelay true"):
        self.port = find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.log = Path(directory, f"mosquitto-{self.port}.log")
        self._config_path = self.log.with_suffix(".conf")
        # As root, Mosquitto would become a user that cannot read the test's files.
        self._config_path.write_text(f"user root\nlistener {self.port} 127.0.0.1\n{settings}\n")
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen([MOSQUITTO, "-c", self._config_path], stdout=log, stderr=log)
        wait_until(self._is_listening, what="Mosquitto")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def publish(self, topic, payload, *flags):
        """Send one message with mosquitto_pub."""
        payload = payload if isinstance(payload, bytes) else payload.encode()
        command = ["mosquitto_pub", "-h", "127.0.0.1", "-p", str(self.port), "-t", topic, *flags]
        subprocess.run([*command, "-s" if payload else "-n"], input=payload, check=True)

    def _is_listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0


class Sniffer:
    """mosquitto_sub on every topic of a run except telemetry: a client independent of lossyloop."""

    def __init__(self, broker, run_id):
        self._prefix = f"lossyloop/v1/{run_id}/"
        self._broker = broker
        self._lines = []
        command = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(broker.port), "-v", "-t", f"{self._prefix}#"]
        self._process = subprocess.Popen([*command, "-T", f"{self._prefix}telemetry"], stdout=subprocess.PIPE)
        self._reader = threading.Thread(target=self._read_lines, daemon=True)
        self._reader.start()
        self.wait_until_drained()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._reader.join()
        self._process.stdout.close()

    def wait_until_drained(self):
        """Wait until every message that the broker has routed so far has been read."""
        topic = f"marker-{secrets.token_hex(4)}"

        def publish_and_check():
            self._broker.publish(self._prefix + topic, "{}")
            return self.get_payloads(topic)

        wait_until(publish_and_check, what="the marker message")

    def get_payloads(self, topic):
        """Return the bytes of each JSON object received so far on `topic`."""
        prefix = f"{self._prefix}{topic} ".encode()
        return [line[len(prefix) : -1] for line in self._lines[:] if line.startswith(prefix + b"{")]

    def get_messages(self, topic):
        """Return the decoded messages received so far on `topic`, such as "ack" or "status/plant"."""
        return [json.loads(payload) for payload in self.get_payloads(topic)]

    def _read_lines(self):
        for line in self._process.stdout:
            self._lines.append(line)


def step_batch(scenario, runs, steps, overrides=None):
    """Step a batch, and return the loop with the list of its steps."""
    loop = lossyloop.Loop(lossyloop.Scenario.load(scenario, overrides), runs)
    with np.errstate(all="ignore"):
        return loop, [loop.step() for _ in range(steps)]


def is_within_binomial_bounds(count, trials, probability):
    """Return whether `count` lies within four standard deviations of its mean."""
    return abs(count - trials * probability) <= 4 * (trials * probability * (1 - probability)) ** 0.5


def get_burst_lengths(lost):
    """Return the length of each sequence of consecutive true values."""
    return [len(list(group)) for is_lost, group in itertools.groupby(lost) if is_lost]


def read_trace_bytes(directory):
    return Path(directory, "trace.csv").read_bytes()


def assert_as_simulated(directory):
    """Assert that simulating the run directory reproduces its trace and its summary metrics."""
    simulated = lossyloop.simulate(directory, out=directory / "simulated").summary
    assert read_trace_bytes(directory) == read_trace_bytes(directory / "simulated")
    summary = read_summary(directory)
    for key in ("status", "steps", "cost", "peak", "final_norm", "gain", "lost"):
        assert summary[key] == simulated[key]
