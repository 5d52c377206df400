"""Tracking, traffic and user metrics: each row equals its run's summary, and each metric can be plotted."""

import pickle
import shutil

import numpy as np
import pytest
from feature_scenarios import load_feature_scenario
from support import ROOT, run_cli

import lossyloop
from lossyloop import BadInput
from lossyloop.sweeps.batches import create_batch

LOSS = "channel.actuator.loss"
TRACE_ARRAYS = ("k", "t", "x", "u", "v", "applied", "delivered")
DIVERGING = {"plant.bound": 5, "plant.x0": {"uniform": 1}, LOSS: 0.4, "steps": 40}


def compute_energy(run):
    return np.sum(run.applied**2)


def convert_to_float(value):
    return np.nan if value is None else value


@pytest.mark.parametrize(
    "scenario",
    [
        *map(load_feature_scenario, ["state-setpoint", "sine", "buffer-kalman", "state-triggers"]),
        load_feature_scenario("sensor-trigger", {"plant.bound": 3.93, "plant.noise": 0.03}),
        lossyloop.Scenario.load("aqc", DIVERGING),
    ],
)
def test_sweep_row_and_trace_equal_single_run(scenario):
    traces = []
    study = lossyloop.sweep(scenario, runs=4, metrics={"count": lambda run: traces.append(run) or len(run.k)})
    for index, trace in enumerate(traces):
        result = lossyloop.simulate(study.scenario(index))
        summary, row = result.summary, {name: column[index] for name, column in study.runs.items()}
        expected = {name: summary[name] for name in ("status", "cost", "peak", "final_norm", "delivered")}
        expected |= {"lost": sum(summary["lost"].values()), "late": summary["lost"]["late"]}
        expected["late_applied"] = summary.get("late_commands", {}).get("applied", 0)
        expected["count"] = summary["steps"]
        expected["packets"] = sum(counts["sent"] for counts in summary["packets"].values())
        for link, counts in summary["packets"].items():
            expected |= {f"{link}_{name}": convert_to_float(count) for name, count in counts.items()}
        np.testing.assert_equal({name: row[name] for name in expected}, expected)
        assert ("iae" in row) == ("tracking" in summary)
        for name, values in summary.get("tracking", {}).items():
            columns = [name] if len(values) == 1 else [f"{name}{i + 1}" for i in range(len(values))]
            assert [row[column] if np.isfinite(row[column]) else None for column in columns] == values
        for name in TRACE_ARRAYS:
            np.testing.assert_array_equal(getattr(trace, name), getattr(result, name), err_msg=name)
        if "iae" in row and row["status"] == "completed":
            assert row["iae"] == pytest.approx(np.abs(trace.r - trace.y).sum() * 0.02)
    assert len(traces) == 4
    assert "bound" not in scenario.data["plant"] or set(study.runs["status"]) == {"completed", "diverged"}


def test_sweep_reference_ranks_working_controller_above_idle_one():
    overrides = {"plant.x0": [0, 0], "plant.noise": 0, "plant.measurement_noise": 0, "steps": 300}
    controllers = [{"kind": "pid", "kp": 1e-9}, {"kind": "lqr"}]
    study = lossyloop.sweep(
        load_feature_scenario("encoder", overrides), vary={"controller": controllers}, runs=3, tolerance=0.02
    )
    assert study.cells["converged"].tolist() == [0, 1]
    assert study.cells["iae_median"][0] == pytest.approx(290 * 0.02)
    assert study.pairs["cheaper"].tolist() == [3] and study.cells["settling_time_median"][0] == np.inf


def test_user_metric_closure_with_workers_equals_one_process(tmp_path):
    offset = 100
    arguments = {
        "set": DIVERGING,
        "runs": 30,
        "metrics": {"shifted": lambda run: compute_energy(run) - offset},
    }
    serial, parallel = lossyloop.sweep(**arguments), lossyloop.sweep(**arguments, workers=2, batch=7)
    assert (serial.directory / "runs.csv").read_bytes() == (parallel.directory / "runs.csv").read_bytes()
    assert serial.cells["shifted_median"] == pytest.approx(np.median(serial.runs["shifted"]))
    assert serial.plot(metrics=["shifted"]).axes[0].get_ylim()[0] < serial.cells["shifted_p05"] < 0
    offset = 99
    with pytest.raises(BadInput, match="function shifted has changed"):
        lossyloop.sweep(**arguments, out=serial.directory)


def test_user_metric_non_finite_values_read_back():
    values = iter([np.nan, -np.inf, np.inf, 2.5, True])
    study = lossyloop.sweep(set={"steps": 2}, runs=5, metrics={"value": lambda run: next(values)})
    np.testing.assert_array_equal(study.runs["value"], [np.nan, -np.inf, np.inf, 2.5, 1])
    assert (study.cells["value_median"], study.cells["value_p05"]) == (1.75, -np.inf)


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ([lambda run: 0], "name must be"),
        ({"cost": compute_energy}, "another column"),
        ({"cost_median": compute_energy}, "another column"),
        ({"seed": compute_energy}, "another column"),
        ([compute_energy, compute_energy], "another column"),
        (["energy"], "module:function"),
        (["absent_module:energy"], "cannot be loaded"),
        ([3], "must be a function"),
        ({"state": lambda run: run.x}, r"one real number, got the shape \(2, 2\)"),
        ({"typo": lambda run: run.xx}, r"run 0 of cell 0, the metric typo raised AttributeError"),
    ],
)
def test_user_metric_invalid_raises_with_cause(metrics, message):
    with pytest.raises(BadInput, match=message):
        lossyloop.sweep(set={"steps": 2}, vary={"seed": [1]}, runs=1, metrics=metrics)


def test_sweep_command_user_metric_resumes_from_its_copy(tmp_path):
    (tmp_path / "mine.py").write_text("def energy(run):\n    return (run.applied**2).sum()\n")
    options = ["--runs=3", "--set=steps=9", "--out=out", "--metric=mine:energy"]
    process = run_cli("sweep", *options, "--against=pakets", cwd=tmp_path)
    assert "did you mean 'packets'" in process.stderr and not (tmp_path / "out").exists()
    assert "energy median" in run_cli("sweep", *options, "--against=packets", cwd=tmp_path).stdout
    for path in ("mine.py", "out/cells.csv", "out/runs.csv"):
        (tmp_path / path).unlink()
    assert run_cli("sweep", "out", "--metric=ENERGY", cwd=tmp_path).returncode == 0
    study = lossyloop.load_sweep(tmp_path / "out")
    assert study.runs["energy"][2] == compute_energy(lossyloop.simulate(study.scenario(2)))


def test_plot_any_metric_and_cost_against_traffic():
    vary = {"channel.sensor.trigger.threshold": [0.02, 0.05], LOSS: [0, 0.2]}
    study = lossyloop.sweep(load_feature_scenario("sensor-trigger"), vary=vary, runs=3)
    x, y = study.plot(against="sensor_sent").axes[0].lines[1].get_data()
    np.testing.assert_array_equal(x, study.grid("sensor_sent_median")[:, 1])
    np.testing.assert_allclose(10**y, study.grid("cost_median")[:, 1])
    metrics = [name for name in study.runs if f"{name}_median" in study.cells and "bits" not in name]
    assert {"lost", "final_norm", "late_applied", "overshoot"} < set(metrics)
    assert len(study.plot(kind="curves", metrics=[*metrics, "diverged"]).axes) == len(metrics) + 1
    mesh = study.plot(metrics=["overshoot"]).axes[0].collections[0]
    np.testing.assert_array_equal(mesh.get_array(), study.grid("overshoot_median").T)


def test_plot_metric_missing_from_sweep_raises_with_cause(tmp_path):
    study = lossyloop.load_sweep(shutil.copytree(ROOT / "tests/stored/sweeps/format-1", tmp_path / "old"))
    for metric, message in (("iae", r"needs a scenario with \[reference\]"), ("packets", "not a metric")):
        with pytest.raises(BadInput, match=message):
            study.plot(metrics=[metric])
    log_quantizer = {"steps": 2, "channel.actuator.quantizer": {"kind": "log", "rho": 0.5}}
    with pytest.raises(BadInput, match="finite number of levels"):
        lossyloop.sweep(set=log_quantizer, runs=1).plot(against="actuator_bits")


def test_batch_pickled_for_worker_contains_no_path_object():
    study = lossyloop.sweep(set={"steps": 2}, runs=1)
    assert b"pathlib" not in pickle.dumps(create_batch(study.directory, study.plan, 0, range(1)))
