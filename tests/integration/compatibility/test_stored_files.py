"""Runs, sweeps and policies that the release wrote open with all their content."""

import csv
import json
import shutil

import numpy as np
import pytest
from support import ROOT, read_summary

import lossyloop

STORED = ROOT / "tests" / "stored"
RUN_NAMES = sorted(path.name for path in (STORED / "runs").iterdir())
SIMULATED_RUN_NAMES = [name for name in RUN_NAMES if "external" not in name]
SWEEP_NAMES = sorted(path.name for path in (STORED / "sweeps").iterdir())
# The files come from another machine, whose last bits may differ.
TOLERANCE = {"rtol": 1e-5, "atol": 1e-8}


def copy_stored(kind, name, directory):
    return shutil.copytree(STORED / kind / name, directory / name)


def read_csv_columns(path):
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, zip(*rows, strict=True), strict=True))


def assert_columns_loaded(loaded, path):
    """Assert that `loaded` has every column of the CSV file, and the values of each numeric one."""
    for name, cells in read_csv_columns(path).items():
        assert len(loaded[name]) == len(cells), name
        try:
            expected = [float(cell or "nan") for cell in cells]
        except ValueError:
            continue
        np.testing.assert_array_equal(np.asarray(loaded[name], dtype=float), expected, err_msg=name)


def test_stored_runs_cover_every_controller_kind_of_release():
    kinds = {read_summary(STORED / "runs" / name)["controller"] for name in RUN_NAMES}
    assert kinds >= {"aqc", "aqc-rls", "lqr", "gain", "ddpg", "pi-offline", "pi-online", "external"}


@pytest.mark.parametrize("name", RUN_NAMES)
def test_load_stored_run_returns_all_content(tmp_path, name):
    directory = copy_stored("runs", name, tmp_path)
    summary, columns = read_summary(directory), read_csv_columns(directory / "trace.csv")
    result = lossyloop.load(directory)

    assert {key: result.summary[key] for key in summary} == summary
    assert (result.status, result.cost) == (summary["status"], summary["cost"])
    assert_columns_loaded(result.trace, directory / "trace.csv")
    if summary["mode"] == "realtime":
        assert_columns_loaded(result.timing, directory / "timing.csv")
    assert tuple(result.cause) == columns["cause"]
    for attribute in ("x", "u", "v", "applied"):
        expected = [cells for column, cells in columns.items() if column.rstrip("0123456789") == attribute]
        np.testing.assert_array_equal(getattr(result, attribute), np.array(expected, dtype=float).T)
    if summary["gain"] is not None:
        np.testing.assert_array_equal(result.gain[-1], summary["gain"])
    assert lossyloop.Scenario.load(directory).data["steps"] == summary["steps"]


@pytest.mark.usefixtures("without_plots")
@pytest.mark.parametrize("name", SIMULATED_RUN_NAMES)
def test_simulate_stored_run_repeats_its_trace(tmp_path, name):
    directory = copy_stored("runs", name, tmp_path)
    stored, repeated = lossyloop.load(directory), lossyloop.simulate(directory)
    assert list(repeated.trace) == list(stored.trace)
    for column, expected in stored.trace.items():
        np.testing.assert_allclose(repeated.trace[column], expected, err_msg=column, **TOLERANCE)
    for key in ("status", "steps", "delivered", "idle", "lost", "changes"):
        assert repeated.summary[key] == stored.summary[key], key


def test_report_stored_runs_and_sweeps_includes_each(tmp_path):
    directories = [copy_stored("runs", name, tmp_path) for name in RUN_NAMES]
    directories += [copy_stored("sweeps", name, tmp_path / "sweeps") for name in SWEEP_NAMES]
    lossyloop.report(*directories, out=tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert [directory.name for directory in directories if directory.name not in html] == []


@pytest.mark.parametrize("name", SWEEP_NAMES)
def test_load_sweep_stored_sweep_returns_all_content(tmp_path, name):
    directory = copy_stored("sweeps", name, tmp_path)
    plan = json.loads((directory / "sweep.json").read_text())
    sweep = lossyloop.load_sweep(directory)
    assert_columns_loaded(sweep.runs, directory / "runs.csv")
    assert_columns_loaded(sweep.cells, directory / "cells.csv")
    if plan["compare"]:
        assert_columns_loaded(sweep.pairs, directory / "pairs.csv")
    assert sweep.grid("cost_median").shape == tuple(len(axis["labels"]) for axis in plan["axes"])
    costs = [lossyloop.simulate(sweep.scenario(row)).cost for row in range(len(sweep.runs["cost"]))]
    np.testing.assert_allclose(costs, sweep.runs["cost"], rtol=1e-3)


def test_simulate_stored_policy_stabilizes_its_plant():
    overrides = {"plant.switch": None, "channel.actuator.loss": 0}
    policy = {"controller.policy": str(STORED / "policies" / "format-1.onnx")}
    result = lossyloop.simulate("ddpg", set=overrides | policy)
    assert result.summary["final_norm"] < 1e-6
    assert result.summary["notes"] == []  # its metadata was read, and matches the plant
    assert result.cost != lossyloop.simulate("ddpg", set=overrides).cost
