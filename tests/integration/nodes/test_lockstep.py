import asyncio
import json
import os
import re
import signal
import subprocess

import numpy as np
import psutil
import pytest
from support import (
    ROOT,
    Sniffer,
    assert_as_simulated,
    find_free_port,
    read_summary,
    run_cli,
    wait_until,
)

import lossyloop

JITTER = {"kind": "uniform", "high": 0.012}
TWO_INPUTS = {
    "steps": 300,
    "clock": {"period": 0.01},
    "plant": {
        "time": "continuous",
        "A": [[1.1, 4, 0], [0, -0.9, 1], [0.3, 0, 1.2]],
        "B": [[10, 0], [0, 3], [2, 10]],
        "noise": 0.01,
        "measurement_noise": 0.001,
        "on_loss": "hold",
    },
    "channel": {
        "actuator": {"loss": 0.1, "delay": JITTER, "duplicate": 0.2, "quantizer": "adaptive-log"},
        "sensor": {"loss": 0.1, "delay": JITTER, "duplicate": 0.2, "quantizer": {"kind": "log", "rho": 0.99}},
        "ack": {
            "loss": {"kind": "gilbert-elliott", "rate": 0.2, "burst": 3},
            "delay": JITTER | {"high": 0.04},
        },
    },
    "controller": {"kind": "aqc"},
    "change": [
        {"step": 100, "key": "channel.actuator.quantizer", "value": {"kind": "uniform", "step": 0.01}},
        {"step": 150, "key": "controller.acks", "value": False},
    ],
}


@pytest.mark.parametrize("choice", ["", "amqtt"], ids=["mosquitto", "amqtt"])
def test_run_without_a_broker_starts_one_and_matches_the_simulator(tmp_path, spawn, choice):
    process = spawn("run", env=os.environ | {"PATH": "/usr/bin:/bin", "LOSSYLOOP_LOCAL_BROKER": choice})
    children, listeners = {}, set()
    while process.poll() is None:
        try:
            for child in psutil.Process(process.pid).children(recursive=True):
                children[child] = child.cmdline() or children.get(child, [])
                listeners |= {c.laddr.ip for c in child.net_connections() if c.status == "LISTEN"}
            process.wait(0.02)
        except (psutil.Error, subprocess.TimeoutExpired):
            pass
    output, errors = process.communicate()
    assert process.returncode == 0
    uses_mosquitto = not choice and any(map(os.path.exists, ["/usr/sbin/mosquitto", "/usr/bin/mosquitto"]))
    expected_name = r"Mosquitto \(/.*mosquitto\)" if uses_mosquitto else "amqtt"
    assert re.fullmatch(rf"broker: {expected_name} on mqtt://127.0.0.1:\d+\n", errors)
    assert "completed after 100 steps" in output
    commands = [" ".join(command) for command in children.values()]
    for module in ("plant_node", "channel", "controller_node"):
        assert any(f"-m {module} " in command for command in commands)
    assert any("mosquitto -c" in command for command in commands) == uses_mosquitto
    assert listeners == {"127.0.0.1"}
    assert not any(child.is_running() for child in children)
    (output_directory,) = (tmp_path / "runs").iterdir()
    assert (output_directory / "plot.png").stat().st_size > 10_000
    assert_as_simulated(output_directory)


@pytest.mark.parametrize(
    ("scenario", "overrides"),
    [
        (TWO_INPUTS, {}),
        ("aqc", {"controller.acks": False, "channel.actuator.quantizer": None}),
        ("aqc", {"controller": {"kind": "gain", "K": [0, 0]}, "steps": 5000}),
        (ROOT / "examples/own_parts.toml", {}),
    ],
    ids=["every link model", "no acks", "diverging", "own classes"],
)
def test_lockstep_trace_matches_the_simulator(tmp_path, broker, scenario, overrides):
    result = lossyloop.run(scenario, set=overrides, broker=broker.url, out=tmp_path / "run")
    assert result.status == ("diverged" if "controller" in overrides else "completed")
    assert_as_simulated(tmp_path / "run")


@pytest.mark.parametrize(
    "order", [("plant", "channel", "controller", "recorder"), ("controller", "recorder", "channel", "plant")]
)
def test_nodes_any_start_order_complete_the_run(create_stack, order):
    run = create_stack("aqc")
    for role in order:
        assert re.search("waiting|running", run.start_processes(role).processes[role].stderr.readline())
    assert run.wait_for_summary()["status"] == "completed"
    assert [process.wait(30) for process in run.processes.values()] == [0] * 4
    assert_as_simulated(run.output_directory)


async def test_run_async_shared_broker_runs_are_independent(broker):
    settings = [{"seed": seed, "steps": 1500, "plant.noise": 0.01} for seed in (1, 2)]
    results = await asyncio.gather(*(lossyloop.run_async(set=s, broker=broker.url) for s in settings))
    results.append(lossyloop.run(broker=broker.url))  # blocking, as in a notebook
    for result, overrides in zip(results, [*settings, {}], strict=True):
        np.testing.assert_array_equal(result.x, lossyloop.simulate(set=overrides).x)


def test_run_id_in_use_is_refused_until_the_run_is_killed(tmp_path, create_stack):
    run = create_stack("aqc", {"steps": 10**8, "plant.noise": 0.01}).start_processes().wait_for_steps(10)
    for command in (["run", "--out", tmp_path / "second"], ["node", "channel"]):
        completed = run_cli(*command, *run.connection_options)
        assert completed.returncode == 2
        assert "in use by a live run" in completed.stderr
    assert not (tmp_path / "second").exists()
    run.wait_for_steps(10)
    for process in run.processes.values():
        process.kill()  # which leaves their heartbeats retained on the broker
    assert lossyloop.run(broker=run.broker.url, run_id=run.run_id).status == "completed"


def test_node_different_scenario_is_refused(create_stack):
    run = create_stack("aqc").start_processes("plant")
    assert "waiting for the channel" in run.processes["plant"].stderr.readline()
    completed = run_cli("node", "channel", "--set", "seed=2", *run.connection_options)
    assert completed.returncode == 2
    assert "different scenario" in completed.stderr
    assert (
        run.start_processes("channel", "controller", "recorder").wait_for_summary()["status"] == "completed"
    )


def test_node_start_timeout_error_names_the_missing_roles(broker):
    completed = run_cli("node", "plant", "--broker", broker.url, "--set", "clock.start_timeout=1")
    assert completed.returncode == 1
    assert "timed out after clock.start_timeout=1 s; missing: channel, controller" in completed.stderr


@pytest.mark.parametrize("command", [["run"], ["node", "plant"], ["inject", "plant.kick=1"]])
def test_command_no_broker_error_names_the_address(tmp_path, command):
    url = f"mqtt://127.0.0.1:{find_free_port()}"
    completed = run_cli(*command, "--broker", url, cwd=tmp_path)
    assert (completed.returncode, completed.stderr) == (
        2,
        f"error: no MQTT broker answers at {url}: connection refused\n",
    )
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_run_signal_stops_all_children_and_keeps_the_trace(tmp_path, spawn, signal_number):
    overrides = ["--set=steps=100000000", "--set=plant.noise=0.01"]
    process = spawn("run", *overrides, "--out", tmp_path / "run", start_new_session=True)
    wait_until(lambda: read_summary(tmp_path / "run").get("steps"))
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal_number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    wait_until(lambda: all(map(has_exited, children)), 20, "the child processes to exit")
    result = lossyloop.load(tmp_path / "run")
    assert result.status == "aborted"
    assert result.summary["reason_code"] == (
        "unfinished" if signal_number == signal.SIGKILL else "interrupted"
    )
    expected = lossyloop.simulate(set={"steps": len(result.x), "plant.noise": 0.01})
    np.testing.assert_array_equal(result.x, expected.x)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_lockstep_messages_in_mosquitto_sub_match_the_summary(broker):
    with Sniffer(broker, "wire") as sniffer:
        summary = json.loads(
            run_cli("run", "--broker", broker.url, "--run-id=wire", "--json", cwd=broker.log.parent).stdout
        )
        wait_until(lambda: sniffer.get_messages("actuation")[-1]["k"] == 99)
    actuations = {message["k"]: message.get("v") for message in sniffer.get_messages("actuation")}
    acks = {message["k"]: message for message in sniffer.get_messages("ack")}
    assert sum(v is None for v in actuations.values()) == summary["lost"]["injected"] + 1
    for k in range(99):
        assert (acks[k]["delivered"], acks[k]["v"]) == (actuations[k] is not None, actuations[k] or [0])
    assert {key for message in sniffer.get_messages("observation") for key in message} == {"k", "x", "s"}


def test_run_exception_in_user_class_aborts_with_node_error(tmp_path, monkeypatch, broker):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "class C:\n  def act(self, k, x):\n    print('hi')\n    return 1 / (7 - k)"
    )
    completed = run_cli("run", "--set=controller={kind='mine:C'}", "--json", "--broker", broker.url)
    summary = json.loads(completed.stdout)
    assert (completed.returncode, summary["status"], summary["steps"]) == (1, "aborted", 7)
    assert (summary["reason_code"], summary["reason_role"]) == ("node_error", "controller")
    assert "ZeroDivisionError" in summary["reason"]
    assert "mine.py, line 4" in completed.stderr
