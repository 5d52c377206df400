"""Several loops as separate processes, with devices."""

import json

import pytest
import tomli_w
from example_devices import CONTROLLER_SCENARIO, PLANT_SCENARIO
from loop_groups import assert_same_loops, run_group_in_process, simulate_without_plot
from support import create_run_id, read_summary, read_trace_bytes, run_cli, wait_until

import lossyloop
from channel.__main__ import create_node
from node_core.runtime.node_group import create_nodes
from node_core.transport.broker import Broker

SIMULATED_LOOP = {
    "name": "sim",
    "plant": {"A": 0.9, "B": 1, "noise": 0.1},
    "controller": {"kind": "gain", "K": 0.5},
}


def test_run_with_controller_device_equals_simulator(broker, start_device, tmp_path):
    device_loop = {"name": "device", "scenario": str(CONTROLLER_SCENARIO)}
    medium = {"slots": 2, "links": ["sensor", "actuator"], "scheduler": "try-once-discard"}
    scenario = {"steps": 60, "medium": medium, "loop": [device_loop, SIMULATED_LOOP]}
    start_device("controller_device", broker.url, "rig-device")
    result = lossyloop.run(scenario, broker=broker.url, run_id="rig", out=tmp_path / "mqtt")
    device_loop["controller"] = {"kind": "gain", "K": [[-3.75, 1.25]]}
    expected = lossyloop.simulate(scenario)
    assert result.status == "completed"
    for name, loop in result.loops.items():
        assert loop.x == pytest.approx(expected.loops[name].x)
        assert list(loop.cause) == list(expected.loops[name].cause)


def test_plant_device_shares_slot_with_simulated_plant(broker, start_device, tmp_path):
    async def start_plant_device(run_id, nodes):
        start_device("plant_device", broker.url, f"{run_id}-device")

    scenario = {
        "steps": 100,
        "clock": {"mode": "realtime", "period": 0.02},
        "medium": {"slots": 1},
        "loop": [{"name": "device", "scenario": str(PLANT_SCENARIO)}, SIMULATED_LOOP],
    }
    result = run_group_in_process(scenario, broker.url, tmp_path / "mqtt", start_plant_device)
    assert result.status == "completed"
    assert result.summary["medium"]["use"] <= 1
    for loop in result.loops.values():
        assert 25 < (loop.grants["sensor1"] == 1).sum() < 75
    assert not result.scenario.data["medium"]["replay"]
    simulate_without_plot(result.loops["sim"].directory, tmp_path / "replay")
    assert read_trace_bytes(tmp_path / "replay") == read_trace_bytes(result.loops["sim"].directory)


def test_killed_node_ends_its_loop_alone_and_run_replays_over_mqtt(broker, spawn, tmp_path):
    directory = tmp_path / "mqtt"
    scenario = {
        "steps": 80,
        "clock": {"mode": "realtime", "period": 0.05, "timeout": 2},
        "medium": {"slots": 2},
        "loop": [SIMULATED_LOOP | {"count": 3}],
    }
    (tmp_path / "group.toml").write_text(tomli_w.dumps(scenario))
    options = ["group.toml", "--broker", broker.url, "--run-id", create_run_id()]
    recorder = spawn("record", *options, "--out", directory, "--json")
    spawn("node", "plant", *options, "--wait-for-recorder")
    spawn("node", "channel", *options)
    spawn("node", "controller", *options, "--loop", "sim-1", "--loop", "sim-3")
    controller = spawn("node", "controller", *options, "--loop", "sim-2")
    wait_until(lambda: read_summary(directory / "loops" / "sim-2").get("steps"))
    controller.kill()
    loops = json.loads(recorder.communicate(timeout=90)[0])["loops"]
    assert [loop["reason_code"] for loop in loops.values()] == [None, "peer_timeout", None]
    assert (loops["sim-1"]["steps"], loops["sim-3"]["steps"], recorder.returncode) == (80, 80, 1)

    result = lossyloop.load(directory)
    run_cli("run", directory, "--broker", broker.url, "--out", tmp_path / "replay")
    assert_same_loops(lossyloop.load(tmp_path / "replay"), result)
    lossyloop.run(result.loops["sim-1"].directory, broker=broker.url, out=tmp_path / "alone")
    assert read_trace_bytes(tmp_path / "alone") == read_trace_bytes(result.loops["sim-1"].directory)


@pytest.mark.parametrize(
    ("role", "scenario", "run_id", "loop_names", "message"),
    [
        ("channel", "three-pendulums", "r", ["pendulum-1"], "--loop does not apply to the channel"),
        ("plant", "three-pendulums", "r", ["pendulum-4"], "'pendulum-4' names no loop"),
        ("plant", "aqc", "r", ["1"], r"requires a scenario with \[\[loop\]\]"),
        ("channel", "three-pendulums", "r" * 30, [], "has 30 characters; expected at most 29"),
    ],
)
def test_create_nodes_invalid_selection_is_refused(role, scenario, run_id, loop_names, message):
    broker = Broker.parse("mqtt://127.0.0.1:1")  # nothing connects
    with pytest.raises(lossyloop.BadInput, match=message):
        create_nodes(create_node, role, lossyloop.Scenario.load(scenario), broker, run_id, loop_names)
