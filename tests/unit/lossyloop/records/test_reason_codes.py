"""The `reason_code` of summary.json."""

import json
import shutil

import pytest
from support import ROOT, read_summary

import lossyloop
from lossyloop.records.recording import Recording
from lossyloop.records.simulator import record_simulation


def simulate_failing_controller(directory, exception):
    (directory / "failing.py").write_text(
        f"class Failing:\n    def act(self, k, x):\n        if k == 3:\n            raise {exception}\n"
        "        return [0.0]\n"
    )
    overrides = {"controller": {"kind": "failing:Failing"}, "channel.actuator.quantizer": "none"}
    scenario = lossyloop.Scenario("failing", lossyloop.Scenario.load("aqc", overrides).data, directory)
    return lossyloop.simulate(scenario, out=directory / "run")


def test_summary_completed_run_has_null_reason():
    summary = lossyloop.simulate().summary
    assert [summary[key] for key in ("reason", "reason_code", "reason_role")] == [None, None, None]


def test_summary_open_recording_is_unfinished(tmp_path):
    Recording(lossyloop.Loop("aqc"), tmp_path, realtime=False)
    result = lossyloop.load(tmp_path)
    assert (result.status, result.reason_code, len(result.x)) == ("aborted", "unfinished", 0)


def test_simulate_keyboard_interrupt_saves_run_and_propagates(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        simulate_failing_controller(tmp_path, "KeyboardInterrupt")
    result = lossyloop.load(tmp_path / "run")
    assert (result.status, result.reason_code, len(result.x)) == ("aborted", "interrupted", 3)


def test_simulate_error_with_text_interrupted_is_node_error(tmp_path):
    result = simulate_failing_controller(tmp_path, "__import__('lossyloop').LossyloopError('interrupted')")
    assert (result.status, result.reason_code, len(result.x)) == ("aborted", "node_error", 3)


@pytest.mark.parametrize("step_count", [700, 2000], ids=["last write", "earlier write"])
def test_record_simulation_unwritable_trace_is_write_failed(tmp_path, step_count):
    def replace_trace_with_directory(completed):
        (tmp_path / "trace.csv").unlink()
        (tmp_path / "trace.csv").mkdir()

    loop = lossyloop.Loop(lossyloop.Scenario.load("aqc", {"steps": step_count}))
    result = record_simulation(loop, tmp_path, replace_trace_with_directory)
    assert (result.status, result.reason_code, result.summary["steps"]) == ("aborted", "write_failed", 500)
    assert f"cannot write to {tmp_path}" in result.summary["reason"]


def test_load_aborted_summary_without_reason_code_opens(tmp_path):
    directory = shutil.copytree(ROOT / "tests/stored/runs/format-1-lockstep", tmp_path / "run")
    summary = read_summary(directory) | {"status": "aborted", "reason": "interrupted"}
    assert "reason_code" not in summary
    (directory / "summary.json").write_text(json.dumps(summary))
    result = lossyloop.load(directory)
    assert (result.summary, result.reason_code, len(result.x)) == (summary, None, summary["steps"])
