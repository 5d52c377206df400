"""The release's example devices run against the current nodes."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import run_cli

import lossyloop

from .release import assert_files_identical

pytestmark = pytest.mark.usefixtures("without_plots")
RUN_ID = "rig"


@pytest.fixture
def devices(release_root):
    return release_root / "examples" / "devices"


@pytest.fixture
def start_device(devices, broker, spawn, tmp_path):
    """Return a function that connects one of the release's devices to `broker`."""

    def start_script(name):
        if name != "esp32_plant.py":
            return spawn(devices / name, "--broker", broker.url, "--run-id", RUN_ID, program=[sys.executable])
        import_check = ["micropython", "-c", "import umqtt.simple"]
        if not shutil.which("micropython") or subprocess.run(import_check, capture_output=True).returncode:
            pytest.skip("MicroPython with umqtt.simple is not installed")
        source = (devices / name).read_text()
        assert "1883" in source
        (tmp_path / name).write_text(source.replace("1883", str(broker.port)))
        return spawn(name, program=["micropython"])

    return start_script


def test_controller_device_of_release_gives_identical_trace(release, devices, start_device, broker, tmp_path):
    start_device("controller_device.py")
    scenario, overrides = devices / "controller.toml", {"channel.sensor": {"loss": 0.1, "duplicate": 0.2}}
    options = {"set": overrides, "broker": broker.url, "run_id": RUN_ID}
    result = lossyloop.run(scenario, out=tmp_path / "actual", **options)
    assert result.status == "completed", result.summary["reason"]
    release.call_api("run", scenario, out=tmp_path / "expected", **options)
    assert_files_identical(tmp_path / "actual" / "trace.csv", tmp_path / "expected" / "trace.csv")


@pytest.mark.parametrize("name", ["plant_device.py", "esp32_plant.py"])
def test_plant_device_of_release_is_damped(devices, start_device, broker, name):
    start_device(name)
    result = lossyloop.run(devices / "plant.toml", broker=broker.url, run_id=RUN_ID)
    assert result.status == "completed", result.summary["reason"]
    assert result.summary["final_norm"] < 0.1 * result.summary["peak"]
    delivered = result.delivered
    assert delivered.mean() > 0.3
    np.testing.assert_allclose(result.applied[delivered], np.clip(result.v[delivered], -5, 5), rtol=1e-9)


@pytest.mark.parametrize(("role", "options"), [("controller", []), ("plant", ["--drive", "0.1"])])
def test_check_device_accepts_device_of_release(devices, start_device, broker, role, options):
    start_device(f"{role}_device.py")
    connection = ["--broker", broker.url, "--run-id", RUN_ID]
    completed = run_cli("check-device", devices / f"{role}.toml", *connection, *options)
    assert completed.returncode == 0, completed.stdout + completed.stderr
