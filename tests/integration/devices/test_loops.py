"""The example devices in real loops."""

import ast
import sys

import numpy as np
import pytest
from example_devices import CONTROLLER_SCENARIO, EXAMPLES_DIRECTORY, PLANT_SCENARIO, wait_for_summary_count
from support import Sniffer, format_set_options, read_summary, run_cli, wait_until

import lossyloop


def test_example_devices_import_only_stdlib_and_mqtt_clients():
    scripts = list(EXAMPLES_DIRECTORY.glob("*.py"))
    for script in scripts:
        nodes = list(ast.walk(ast.parse(script.read_text())))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        assert {name.split(".")[0] for name in names} - sys.stdlib_module_names <= {
            "aiomqtt",
            "paho",
            "umqtt",
            "network",
        }
    assert len(scripts) == 4


@pytest.mark.parametrize("device", ["plant_device", "esp32_plant"])
def test_plant_device_with_invalid_messages_and_broker_restart_is_damped(
    broker, start_device, spawn, tmp_path, device
):
    start_device(device, broker.url, "rig")
    run_directory, topic = tmp_path / "out", "lossyloop/v1/rig/state"
    state_template = '{"k":%d,"x":[777,777],"v":[0]}'
    broker.publish(topic, state_template % 10**9, "-r")
    run = spawn(
        "run",
        PLANT_SCENARIO,
        "--broker",
        broker.url,
        "--run-id=rig",
        "--out",
        run_directory,
        "--set=steps=none",
    )
    wait_for_summary_count(run_directory, "delivered", 20)
    for payload in ("not JSON", '{"k":5,"x":[1],"v":[0]}', state_template % 0, state_template % 10**9):
        broker.publish(topic, payload)
    with Sniffer(broker, "rig") as sniffer:
        wait_until(
            lambda: any(len(status["ignored"]) == 4 for status in sniffer.get_messages("status/plant"))
        )
    broker.kill()
    broker.start()
    wait_until(lambda: read_summary(run_directory)["lost"]["transport"])
    wait_for_summary_count(run_directory, "delivered", read_summary(run_directory)["delivered"] + 20)
    # In open loop, this decay takes 15 minutes.
    wait_until(lambda: read_summary(run_directory)["final_norm"] < 0.02)

    with Sniffer(broker, "rig") as sniffer:
        run.terminate()
        assert run.wait() == 0, run.stderr.read()
        wait_until(
            lambda: [state for state in sniffer.get_messages("state")[-1:] if state["v"] == [0]],
            what="the watchdog",
        )

    result = lossyloop.load(run_directory)
    assert result.status == "completed" and 0.8 < result.summary["peak"] < 3
    assert result.summary["ignored"]["plant"] == {"retained": 1, "malformed": 2, "stale": 1, "future": 1}
    used = result.delivered
    np.testing.assert_allclose(result.applied[used], np.clip(result.v[used], -5, 5), rtol=1e-9)
    np.testing.assert_allclose(
        result.u[used], -result.x[used] @ np.array(result.summary["gain"]).T, atol=1e-12
    )
    recorded = ~np.isnan(result.x[:, 0] + result.applied[:, 0])
    running_cost = result.x**2 @ [10, 1] + 0.1 * result.applied[:, 0] ** 2
    step_costs = np.diff(result.trace["cost"], prepend=0)
    np.testing.assert_allclose(step_costs[recorded], 0.02 * running_cost[recorded], atol=1e-12)
    assert result.summary["estimated_steps"] == (~recorded).sum() > 0 and (step_costs[~recorded] > 0).all()

    simulation_overrides = {"plant.kind": "linear", "plant.x0": [1, 0], "steps": len(used)}
    dropped = lossyloop.simulate(PLANT_SCENARIO, set=simulation_overrides).cause == "injected"
    assert ((result.cause == "injected") == dropped)[recorded].all()


def test_controller_device_matches_simulated_gain_with_packets_under_256_bytes(
    broker, start_device, tmp_path
):
    run_id, K = "r" * 40, (0.7 * np.eye(4)).tolist()
    start_device(
        "controller_device",
        broker.url,
        run_id,
        {"((-3.75, 1.25),)": str(K), "STATE_COUNT = 2": "STATE_COUNT = 4"},
    )
    overrides = {
        "plant.A": (np.eye(4) + np.eye(4, k=1) / 7).tolist(),
        "plant.B": np.eye(4).tolist(),
        "plant.x0": [-1e-7 / 3] * 4,
        "channel.sensor.loss": 0.2,
        "channel.sensor.duplicate": 0.2,
    }
    with Sniffer(broker, run_id) as sniffer:
        process = run_cli(
            "run",
            CONTROLLER_SCENARIO,
            "--broker",
            broker.url,
            "--run-id",
            run_id,
            *format_set_options(overrides),
            cwd=tmp_path,
        )
        assert process.returncode == 0, process.stderr
        wait_until(lambda: any(message["k"] == 99 for message in sniffer.get_messages("actuation")))

    (run_directory,) = tmp_path.glob("runs/*")
    result = lossyloop.load(run_directory)
    expected = lossyloop.simulate(
        CONTROLLER_SCENARIO, set=overrides | {"controller.kind": "gain", "controller.K": K}
    )
    assert (result.x == expected.x).all() and (result.cause == expected.cause).all()
    for name in ("observation", "command", "ack", "actuation"):
        assert (
            160 < 7 + len(f"lossyloop/v1/{run_id}/{name}") + max(map(len, sniffer.get_payloads(name))) <= 256
        )


def test_run_with_killed_device_aborts(broker, start_device, spawn, tmp_path):
    options = "--broker", broker.url, *format_set_options({"steps": 10**7, "clock.timeout": 3})
    cases = {"plant": (PLANT_SCENARIO, "no new state"), "controller": (CONTROLLER_SCENARIO, "no command")}
    devices = {role: start_device(f"{role}_device", broker.url, role) for role in cases}
    runs = {role: spawn("run", cases[role][0], "--run-id", role, "--out", role, *options) for role in cases}
    for role, device in devices.items():
        wait_for_summary_count(tmp_path / role, "steps", 0)
        device.kill()
    for role, run in runs.items():
        assert run.wait() == 1
        result = lossyloop.load(tmp_path / role)
        assert result.summary["reason"] == f"the {role} device sent {cases[role][1]} for 3 s"
        assert (result.reason_code, result.summary["reason_role"]) == ("device_timeout", role)
        assert result.status == "aborted" and len(result.x) == result.summary["steps"] > 0


def test_run_with_restarted_plant_device_aborts(broker, start_device, spawn, tmp_path):
    process, run_directory = start_device("plant_device", broker.url, "rig"), tmp_path / "out"
    overrides = format_set_options({"steps": "none", "clock.timeout": 60})
    run = spawn(
        "run", PLANT_SCENARIO, "--broker", broker.url, "--run-id=rig", "--out", run_directory, *overrides
    )
    wait_for_summary_count(run_directory, "steps", 0)
    process.kill()
    start_device("plant_device", broker.url, "rig")
    assert run.wait() == 1
    assert read_summary(run_directory)["reason"].startswith("the plant device restarted: its k went from")
    assert read_summary(run_directory)["reason_code"] == "device_restarted"


def test_run_with_mismatched_device_period_aborts(broker, start_device, tmp_path):
    start_device("plant_device", broker.url, "rig", {"PERIOD = 0.02": "PERIOD = 0.004"})
    overrides = format_set_options({"steps": "none", "clock.timeout": 600})
    process = run_cli("run", PLANT_SCENARIO, "--broker", broker.url, "--run-id=rig", *overrides, cwd=tmp_path)
    assert process.returncode == 1 and "but clock.period is 0.02 s" in process.stderr
