import numpy as np
import pytest
from support import read_trace_bytes, run_cli

import lossyloop

GROUP = {
    "steps": 60,
    "plant": {"A": 1.05, "B": 1, "noise": 0.1},
    "channel": {"sensor": {"loss": 0.2}},
    "controller": {"kind": "gain", "K": 0.8},
    "medium": {"slots": 2, "scheduler": "slotted-aloha", "links": ["sensor", "actuator"]},
    "loop": [{"name": "fast", "count": 2}, {"name": "slow", "clock": {"period": 4}, "seed": 9}],
    "change": [{"step": 30, "key": "medium.scheduler", "value": "max-age"}],
}


def test_group_directory_and_each_loop_directory_reproduce_the_traces(tmp_path, request):
    result = lossyloop.simulate(GROUP, out=tmp_path / "run")
    request.getfixturevalue("without_plots")
    repeated = lossyloop.simulate(tmp_path / "run", out=tmp_path / "repeated")
    assert repeated.summary["loops"] == result.summary["loops"]
    assert list(lossyloop.load(tmp_path / "run").loops) == ["fast-1", "fast-2", "slow"]
    for name, loop in result.loops.items():
        lossyloop.simulate(loop.directory, out=tmp_path / name)
        assert read_trace_bytes(tmp_path / name) == read_trace_bytes(loop.directory)
        assert read_trace_bytes(repeated.loops[name].directory) == read_trace_bytes(loop.directory)
    assert (tmp_path / "run" / "plot.png").stat().st_size > 10_000


@pytest.mark.usefixtures("without_plots")
def test_stored_group_takes_a_new_budget_and_seed(tmp_path):
    lossyloop.simulate(GROUP, out=tmp_path / "run")
    overrides = {"medium.slots": 4, "seed": 3}
    assert (
        lossyloop.simulate(tmp_path / "run", set=overrides).cost
        == lossyloop.simulate(GROUP, set=overrides).cost
    )


def test_group_summary_agrees_with_the_loops_files():
    result = lossyloop.simulate(GROUP)
    grants = np.concatenate(
        [loop.grants[c] for loop in result.loops.values() for c in ("sensor1", "actuator")]
    )
    assert result.summary["medium"]["use"] == pytest.approx((grants == 1).sum() / 120)
    assert result.summary["medium"]["collisions"] == (grants == 3).sum() > 0
    assert result.cost == pytest.approx(sum(loop.cost for loop in result.loops.values()))
    loop = result.loops["fast-1"]
    is_denied = (loop.grants["sensor1"] > 1) | (loop.grants["actuator"] > 1)
    np.testing.assert_array_equal(loop.cause == "not_scheduled", is_denied)
    assert loop.summary["lost"]["not_scheduled"] == is_denied.sum()
    with pytest.raises(lossyloop.BadInput, match="fast-1, fast-2, slow"):
        _ = result.x


def test_failing_loop_ends_alone(tmp_path):
    (tmp_path / "failing_law.py").write_text(
        "class Law:\n    def act(self, k, x):\n        assert k < 100\n"
        "        return [-6.9 * x[0] - 0.9 * x[1]]\n"
    )
    loops = 'loop=[{name="bad", controller={kind="failing_law:Law"}}, {name="good"}]'
    (tmp_path / "s.toml").write_text(run_cli("scenarios", "three-pendulums").stdout)
    completed = run_cli(
        "simulate", "s.toml", "--set", loops, "--set", "plant.x0=[0.1, 0]", "--out", "run", cwd=tmp_path
    )
    assert completed.returncode == 1
    assert "loop bad: failing_law:Law raised AssertionError" in completed.stderr
    loops = lossyloop.load(tmp_path / "run").summary["loops"]
    assert (loops["bad"]["status"], loops["good"]["status"], loops["good"]["steps"]) == (
        "aborted",
        "completed",
        500,
    )


def get_slow_loop_cost(traces):
    return traces["slow"].cost


def test_group_sweep_row_equals_its_run():
    vary = {"medium.scheduler": ["try-once-discard", "slotted-aloha"], "loop.0.count": [1, 3]}
    overrides = {"plant.bound": 2, "change": None}
    sweep = lossyloop.sweep(GROUP, set=overrides, vary=vary, runs=3, workers=1, metrics=[get_slow_loop_cost])
    assert "diverged" in sweep.runs["status"]
    for row in (0, 5, 7, 11):
        summary = lossyloop.simulate(sweep.scenario(row)).summary
        assert sweep.runs["cost"][row] == summary["cost"]
        assert sweep.runs["status"][row] == summary["status"]
        assert sweep.runs["get_slow_loop_cost"][row] == summary["loops"]["slow"]["cost"]
        for column, key in (("mean_age", "mean_age"), ("medium_use", "use"), ("collisions", "collisions")):
            assert sweep.runs[column][row] == pytest.approx(summary["medium"][key])
