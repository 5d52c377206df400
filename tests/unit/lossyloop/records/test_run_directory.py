import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import read_summary, run_cli

import lossyloop

STORED_RUNS = Path(__file__).parents[3] / "stored" / "runs"


def test_simulate_command_writes_documented_files(tmp_path):
    process = run_cli("simulate", "--out", tmp_path, "--json")
    summary = json.loads(process.stdout)
    assert summary == read_summary(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "scenario.toml",
        "trace.csv",
        "summary.json",
        "plot.png",
    }
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    rows = list(csv.DictReader((tmp_path / "trace.csv").read_text().splitlines()))
    assert list(rows[0])[:7] == ["k", "t", "x1", "x2", "u1", "v1", "delivered"]
    assert summary["cost"] == pytest.approx(
        sum(float(row["x1"]) ** 2 + float(row["x2"]) ** 2 for row in rows)
    )
    assert summary["lost"]["injected"] == sum(row["delivered"] == "0" for row in rows[1:])
    assert summary["gain"] == [[float(rows[-1]["K1_1"]), float(rows[-1]["K1_2"])]]


def test_run_command_existing_directory_is_not_overwritten(tmp_path):
    for _ in range(2):
        run_cli("simulate", cwd=tmp_path)
    first, _second = (tmp_path / "runs").iterdir()
    before = {path: path.read_bytes() for path in first.iterdir()}
    process = run_cli("run", "--out", first)
    assert process.returncode == 2
    assert "already exists" in process.stderr
    assert before == {path: path.read_bytes() for path in first.iterdir()}


def test_simulate_record_limit_truncates_trace_only():
    complete, limited = lossyloop.simulate(), lossyloop.simulate(set={"record.limit": 30})
    assert (len(limited.x), limited.summary["steps"], limited.cost) == (30, 100, complete.cost)


def test_load_truncated_row_is_omitted(tmp_path):
    complete = lossyloop.simulate(out=tmp_path).x
    trace = tmp_path / "trace.csv"
    trace.write_bytes(trace.read_bytes()[:-3])
    np.testing.assert_array_equal(lossyloop.load(tmp_path).x, complete[:-1])


def test_simulate_non_utf8_directory_name_is_replaced(tmp_path):
    directory = shutil.copytree(STORED_RUNS / "format-1-lockstep", tmp_path / "caf\udce9")
    assert lossyloop.simulate(directory).summary["scenario"] == "caf?"


def test_load_newer_format_raises_bad_input(tmp_path):
    (tmp_path / "summary.json").write_text('{"format": 99}')
    with pytest.raises(lossyloop.BadInput, match="newer"):
        lossyloop.load(tmp_path)


@pytest.mark.parametrize("name", ["format-1-lockstep", "format-1-realtime"])
def test_load_stored_run_opens_and_reproduces(tmp_path, name):
    stored = lossyloop.load(shutil.copytree(STORED_RUNS / name, tmp_path / name))
    assert stored.x.shape == (stored.summary["steps"], 2)
    assert stored.plot().axes
    repeated = lossyloop.simulate(stored.directory)
    assert (repeated.cause == stored.cause).all()
    np.testing.assert_allclose(repeated.x, stored.x, rtol=1e-6, atol=1e-9)


def test_scenario_file_empty_table_is_preserved(tmp_path):
    change = {"step": 5, "key": "channel.actuator.quantizer", "value": {}}
    first = lossyloop.simulate(set={"change": [change]}, out=tmp_path)
    np.testing.assert_array_equal(lossyloop.simulate(tmp_path).x, first.x)


def test_plot_unsupported_suffix_raises_bad_input(tmp_path):
    with pytest.raises(lossyloop.BadInput, match="'html' is not supported"):
        lossyloop.simulate().plot(tmp_path / "plot.html")
