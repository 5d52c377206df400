import contextlib
import os
import signal
import subprocess

from node_core.runtime.scheduling import BLAS_NO_SPIN_ENVIRONMENT

os.environ.update(BLAS_NO_SPIN_ENVIRONMENT | os.environ)  # OpenBLAS reads it when NumPy is imported

import psutil
import pytest
from hypothesis import HealthCheck, settings
from support import LOSSYLOOP, MOSQUITTO, Mosquitto

import lossyloop

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs inherit SIGINT as ignored

for name in [name for name in os.environ if name.startswith("LOSSYLOOP_") and "_TEST_" not in name]:
    del os.environ[name]
if MOSQUITTO:
    os.environ["PATH"] += os.pathsep + os.path.dirname(MOSQUITTO)


@pytest.fixture
def without_plots(monkeypatch):
    """Skip plot.png, which costs more than most runs."""
    monkeypatch.setattr(lossyloop.Result, "plot", lambda *_: None)


@pytest.fixture
def start_mosquitto(tmp_path):
    """Return a function that starts a broker for this test, with optional Mosquitto settings."""
    if not MOSQUITTO:
        pytest.skip("Mosquitto is not installed")
    brokers = []

    def start_broker(*settings):
        brokers.append(Mosquitto(tmp_path, *settings))
        return brokers[-1]

    yield start_broker
    for broker in brokers:
        broker.kill()


@pytest.fixture
def broker(start_mosquitto):
    return start_mosquitto()


@pytest.fixture
def spawn(tmp_path):
    """Return a function that starts `lossyloop` or `program` in `tmp_path`. Teardown kills the processes."""
    processes = []

    def start_process(*arguments, program=LOSSYLOOP, **options):
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path}
        processes.append(subprocess.Popen([*program, *map(str, arguments)], **defaults | options))
        return processes[-1]

    yield start_process
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.poll() is None:
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
        process.kill()
        with process:
            pass
