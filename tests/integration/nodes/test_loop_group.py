"""Several loops on one medium over a real broker, against the simulator."""

import numpy as np
import pytest
from loop_groups import (
    MIXED_GROUP,
    assert_same_loops,
    run_group_in_process,
    simulate_without_plot,
    wait_for_step,
)
from support import read_trace_bytes

import lossyloop
from lossyloop.launcher.injection import inject_async
from node_core.protocol.status import ReasonCode

SCHEDULER_SOURCE = """
class LargestError:
    def schedule(self, k, requests):
        return sorted(requests, key=lambda request: (-request.error, -request.age))

class Failing:
    def schedule(self, k, requests):
        assert k < 5
        return requests
"""
REALTIME = {"clock.mode": "realtime", "clock.period": 0.02, "steps": 75}
SCALAR_GROUP = {
    "steps": 400,
    "medium": {"slots": 1},
    "plant": {"A": 0.9, "B": 1, "noise": 0.1},
    "controller": {"kind": "gain", "K": 0.5},
    "loop": [{"name": "a"}, {"name": "b"}],
}


@pytest.fixture
def user_schedulers(tmp_path, monkeypatch):
    (tmp_path / "group_schedulers.py").write_text(SCHEDULER_SOURCE)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "overrides",
    [
        {"change": [{"step": 19, "key": "medium.slots", "value": 2}]},
        {"medium": {"slots": 2, "scheduler": "try-once-discard"}},
        {"medium": {"slots": 1, "scheduler": "max-age", "links": ["actuator"]}},
        {"medium": {"bits": 900, "scheduler": "slotted-aloha", "links": ["sensor", "actuator"]}},
        {"medium.scheduler": "group_schedulers:LargestError"},
    ],
    ids=["round-robin", "try-once-discard", "max-age", "slotted-aloha", "user"],
)
def test_lockstep_group_equals_simulator(broker, tmp_path, user_schedulers, overrides):
    scenario = lossyloop.Scenario.load(MIXED_GROUP, overrides)
    result = run_group_in_process(scenario, broker.url, tmp_path / "mqtt")
    expected = simulate_without_plot(scenario, tmp_path / "simulated")
    assert result.status == "completed"
    assert_same_loops(result, expected)
    for key in ("loops", "medium", "cost", "steps", "changes"):
        assert result.summary[key] == expected.summary[key]
    assert sum(loop["lost"]["not_scheduled"] for loop in result.summary["loops"].values()) > 0


def test_lockstep_group_diverging_loop_ends_alone(broker, tmp_path):
    loops = [{"name": "unstable", "plant": {"A": 3, "x0": 1, "bound": 50}}, {"name": "stable"}]
    scenario = SCALAR_GROUP | {"steps": 30, "loop": loops}
    result = run_group_in_process(scenario, broker.url, tmp_path / "mqtt")
    assert [loop.status for loop in result.loops.values()] == ["diverged", "completed"]
    assert_same_loops(result, simulate_without_plot(scenario, tmp_path / "simulated"))


def test_lockstep_group_with_aborted_loop_replays_exactly(broker, tmp_path):
    async def abort_first_loop(run_id, nodes):
        await wait_for_step(nodes["controller"][0], 10)
        nodes["controller"][0].abort_run(ReasonCode.NODE_ERROR, "aborted by the test")

    result = run_group_in_process(SCALAR_GROUP, broker.url, tmp_path / "mqtt", abort_first_loop)
    assert [loop.status for loop in result.loops.values()] == ["aborted", "completed"]
    assert result.loops["b"].delivered[-100:].all()
    assert_same_loops(result, simulate_without_plot(result.directory, tmp_path / "replay"))


def test_lockstep_group_failing_scheduler_aborts_every_loop(broker, tmp_path, user_schedulers):
    scenario = SCALAR_GROUP | {"medium": {"scheduler": "group_schedulers:Failing"}}
    result = run_group_in_process(scenario, broker.url, tmp_path / "mqtt")
    for loop in result.summary["loops"].values():
        assert (loop["status"], loop["steps"]) == ("aborted", 5)
        assert "Failing" in loop["reason"]


@pytest.mark.parametrize("scheduler", ["try-once-discard", "slotted-aloha"])
def test_realtime_group_replays_exactly(broker, tmp_path, scheduler):
    scenario = lossyloop.Scenario.load(MIXED_GROUP, REALTIME | {"medium.scheduler": scheduler})
    result = run_group_in_process(scenario, broker.url, tmp_path / "mqtt")
    assert result.status == "completed"
    assert 0 < result.summary["medium"]["use"] <= 1
    assert_same_loops(result, simulate_without_plot(result.directory, tmp_path / "replay"))
    for name, loop in result.loops.items():
        simulate_without_plot(loop.directory, tmp_path / name)
        assert read_trace_bytes(tmp_path / name) == read_trace_bytes(loop.directory)


@pytest.mark.parametrize("mode", ["lockstep", "realtime"])
def test_inject_changes_medium_and_loops_and_run_replays(broker, tmp_path, mode):
    steps = {}

    async def send_changes(run_id, nodes):
        await wait_for_step(nodes["channel"][0], 5)
        steps.update(await inject_async({"medium.slots": 2}, broker=broker.url, run_id=run_id))
        await inject_async({"medium.scheduler": "max-age"}, broker=broker.url, run_id=f"{run_id}-b")
        await inject_async({"plant.kick": [2]}, broker=broker.url, run_id=f"{run_id}-b")
        await inject_async({"channel.actuator.drop": 3}, broker=broker.url)
        with pytest.raises(lossyloop.BadInput, match="the budget keeps its unit"):
            await inject_async({"medium.bits": 64}, broker=broker.url, run_id=f"{run_id}-a")
        await wait_for_step(nodes["channel"][0], nodes["channel"][0].k + 20)
        for plant in nodes["plant"]:
            plant.request_stop()

    overrides = {"steps": None if mode == "realtime" else 10**6, "clock": {"mode": mode, "period": 0.02}}
    scenario = lossyloop.Scenario.load(SCALAR_GROUP, overrides)
    result = run_group_in_process(scenario, broker.url, tmp_path / "mqtt", send_changes)
    assert result.summary["reason_code"] == (None if mode == "realtime" else "interrupted")
    assert [change["key"] for change in result.summary["changes"]] == ["medium.slots", "medium.scheduler"]
    loop_keys = {name: [c["key"] for c in loop.summary["changes"]] for name, loop in result.loops.items()}
    assert loop_keys == {"a": ["channel.actuator.drop"], "b": ["plant.kick", "channel.actuator.drop"]}
    denied_steps = np.flatnonzero(result.loops["a"].cause == "not_scheduled")
    assert denied_steps.max() < steps["medium.slots"]
    replay = simulate_without_plot(result.directory, tmp_path / "replay", {"steps": result.summary["steps"]})
    assert_same_loops(result, replay)
