"""A sweep's memory under long delays, and its directory after a stop signal or a full disk."""

import errno
import signal
import tracemalloc
from pathlib import Path

import pytest
import tomli_w
from feature_scenarios import load_feature_scenario
from support import wait_until

import lossyloop
from lossyloop import LossyloopError
from lossyloop.formatting.figures import create_figure
from lossyloop.sweeps.batch_size import compute_max_batch_size
from lossyloop.sweeps.batches import Batch, simulate_batch
from lossyloop.sweeps.result import Sweep

MAX_BATCH_BYTES = 128 << 20
SAMPLE_RUN_COUNT = 400
LONG_DELAY = {"kind": "exponential", "mean": 300}
JITTER = {"kind": "uniform", "high": 1}  # 50 periods


@pytest.mark.parametrize(
    "scenario",
    [
        lossyloop.Scenario.load("aqc", {"steps": 60, "channel.sensor.delay": LONG_DELAY}),
        lossyloop.Scenario.load(
            "aqc", {"steps": 20, "channel.sensor.delay": {"kind": "normal", "mean": 3000, "jitter": 300}}
        ),
        lossyloop.Scenario.load(
            "aqc", {"steps": 60, "plant.on_late": "apply", "channel.actuator.delay": LONG_DELAY}
        ),
        load_feature_scenario(
            "kalman", {"steps": 60, "channel.sensor.delay": JITTER, "channel.ack.delay": JITTER}
        ),
    ],
)
def test_batch_size_long_delays_keeps_memory_within_budget(scenario):
    planned_size = compute_max_batch_size(lossyloop.Loop(scenario))
    run_count = min(planned_size, SAMPLE_RUN_COUNT)
    tracemalloc.start()
    try:
        simulate_batch(Batch(0, range(run_count), str(write_scenario(scenario)), 1e-3))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes * planned_size / run_count < MAX_BATCH_BYTES


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_scenario(scenario):
    Path("scenario.toml").write_text(tomli_w.dumps(scenario.data))
    return Path.cwd()


@pytest.mark.parametrize(
    ("signal_number", "awaited_file"),
    [(signal.SIGTERM, "cells/2/scenario.toml"), (signal.SIGHUP, "unfinished/0-0-1.npy")],
)
def test_sweep_stop_signal_leaves_directory_that_same_call_completes(signal_number, awaited_file, spawn):
    process = spawn("sweep", "--set=steps=2", "--vary=seed=1:10:1", "--runs=1", "--out=out")
    wait_until(Path("out", awaited_file).exists)
    process.send_signal(signal_number)
    assert "Traceback" not in process.communicate()[1] and process.returncode > 0
    study = lossyloop.sweep(set={"steps": 2}, vary={"seed": range(1, 11)}, runs=1, out="out")
    assert len(study.runs["cost"]) == 10 and not list(Path("out").rglob(".*"))


@pytest.mark.parametrize(
    "file_name", ["scenario.toml", "sweep.json", "1-0-2.npy", "runs.csv", "cells.csv", "table.md", "plot.png"]
)
def test_sweep_disk_full_at_each_file_can_be_repeated(file_name, monkeypatch):
    arguments = {"set": {"steps": 2}, "vary": {"seed": [1, 2]}, "runs": 2, "out": "out"}
    open_path = Path.open

    def open_on_full_disk(path, mode="r", *others, **options):
        file = open_path(path, mode, *others, **options)
        if "r" not in mode and file_name in path.name:
            file.close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return file

    def plot_empty_figure(*_, **__):
        return create_figure(1, 1)

    monkeypatch.setattr(Sweep, "plot", plot_empty_figure)
    with monkeypatch.context() as patch, pytest.raises(LossyloopError, match="No space left"):
        patch.setattr(Path, "open", open_on_full_disk)
        lossyloop.sweep(**arguments)
    assert [path for path in Path().rglob("[!.]*.*") if not path.stat().st_size] == []
    assert len(lossyloop.sweep(**arguments).runs["cost"]) == 4
    assert not list(Path("out").rglob(".*")) and not Path("out/unfinished").exists()
