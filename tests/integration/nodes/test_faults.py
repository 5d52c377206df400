import signal
import subprocess
import time

import numpy as np
import pytest
from support import Sniffer, assert_as_simulated, format_set_options, read_summary, run_cli, wait_until

import lossyloop

LOCKSTEP = {"steps": 10**8, "plant.noise": 0.01, "clock.timeout": 3}
# Open-loop stable, so that the state stays bounded during an outage.
REALTIME = {
    "clock.period": 0.01,
    "clock.timeout": 3,
    "plant.A": [[0, 1], [-0.5, 0.5]],
    "plant.on_loss": "hold",
}
MODES = {"lockstep": ("aqc", LOCKSTEP), "realtime": ("demo", REALTIME)}


def assert_trace_matches_simulator(output_directory):
    """Assert that the recorded steps equal the simulator's, and return the loaded run."""
    result = lossyloop.load(output_directory)
    realtime = result.summary["mode"] == "realtime"
    replayed = lossyloop.simulate(output_directory, set=None if realtime else {"steps": len(result.x)})
    assert len(replayed.x) > 0
    for name, column in replayed.trace.items():
        np.testing.assert_array_equal(column, result.trace[name][: len(column)])
    return result


@pytest.mark.parametrize("mode", MODES)
def test_run_broker_restart_continues(create_stack, mode):
    run = create_stack(*MODES[mode]).start_processes().wait_for_steps(50)
    for pause in (0.0, 4.0):  # the second is longer than clock.timeout
        run.broker.kill()
        time.sleep(pause)
        run.broker.start()
        run.wait_for_steps(600)
    run.processes["plant"].terminate()
    summary = run.wait_for_summary()
    result = assert_trace_matches_simulator(run.output_directory)
    if mode == "lockstep":
        assert summary["reason_code"] == "interrupted"
    else:
        assert summary["status"] == "completed"
        assert summary["lost"]["transport"] >= 300
        assert result.delivered[-100:].any()
        assert_as_simulated(run.output_directory)


def test_lockstep_briefly_frozen_process_trace_is_unchanged(create_stack):
    run = create_stack("aqc", LOCKSTEP | {"clock.timeout": 10}).start_processes().wait_for_steps(50)
    for process in [run.broker.process, *run.processes.values()]:
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.7)
        process.send_signal(signal.SIGCONT)
        run.wait_for_steps(300)
    run.processes["plant"].terminate()
    assert run.wait_for_summary()["reason_code"] == "interrupted"
    assert_trace_matches_simulator(run.output_directory)


@pytest.mark.parametrize(
    ("mode", "role", "signal_number"),
    [
        ("lockstep", "plant", signal.SIGSTOP),
        ("lockstep", "channel", signal.SIGKILL),
        ("lockstep", "controller", signal.SIGSTOP),
        ("realtime", "plant", signal.SIGKILL),
        ("realtime", "channel", signal.SIGSTOP),
        ("realtime", "controller", signal.SIGKILL),
    ],
)
def test_run_killed_or_frozen_node_aborts_with_peer_timeout(create_stack, mode, role, signal_number):
    run = create_stack(*MODES[mode]).start_processes().wait_for_steps(50)
    run.processes[role].send_signal(signal_number)
    summary = run.wait_for_summary()
    assert (summary["status"], summary["reason_code"], summary["reason_role"]) == (
        "aborted",
        "peer_timeout",
        role,
    )
    assert summary["reason"] == f"the {role} sent no heartbeat for clock.timeout=3 s"
    run.processes[role].send_signal(signal.SIGCONT)
    assert all(process.wait(60) != 0 for process in run.processes.values())
    result = assert_trace_matches_simulator(run.output_directory)
    if mode == "realtime" and role != "plant":
        assert "transport" in result.cause[-100:]
        assert not result.applied[-100:].any()  # the watchdog has ended the hold


def test_node_restarted_during_a_run_is_refused(create_stack):
    run = create_stack("aqc", LOCKSTEP | {"clock.timeout": 8}).start_processes().wait_for_steps(50)
    run.processes["controller"].kill()
    assert (
        "in use by a live run"
        in run.start_processes("controller").processes["controller"].communicate(timeout=60)[1]
    )
    assert "controller sent no heartbeat" in run.wait_for_summary()["reason"]
    assert_trace_matches_simulator(run.output_directory)


def test_run_frozen_broker_aborts_with_broker_timeout(create_stack):
    run = create_stack("aqc", LOCKSTEP | {"clock.broker_timeout": 3}).start_processes().wait_for_steps(50)
    run.broker.process.send_signal(signal.SIGSTOP)
    summary = run.wait_for_summary()
    assert summary["reason_code"] == "broker_timeout"
    assert "could not reach the broker" in summary["reason"]
    assert [process.wait(60) for process in run.processes.values()] == [1] * 4
    assert_trace_matches_simulator(run.output_directory)


@pytest.mark.parametrize("mode", MODES)
def test_recorder_killed_leaves_a_loadable_directory(create_stack, mode):
    run = create_stack(*MODES[mode]).start_processes()
    wait_until(lambda: read_summary(run.output_directory).get("steps"))
    run.processes["recorder"].kill()
    if mode == "lockstep":
        assert "the recorder sent no heartbeat" in run.processes["plant"].communicate(timeout=60)[1]
    else:  # the loop may be driving hardware
        with Sniffer(run.broker, run.run_id) as sniffer:
            wait_until(
                lambda: any("recorder" not in s["peers"] for s in sniffer.get_messages("status/plant"))
            )
            count = len(sniffer.get_messages("actuation"))
            wait_until(lambda: len(sniffer.get_messages("actuation")) > count + 100)
    result = assert_trace_matches_simulator(run.output_directory)
    assert result.status == "aborted"
    assert result.plot().axes


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300k", "tmpfs", disk], capture_output=True)
    if mounted.returncode:
        pytest.skip("cannot mount a small file system here")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("command", ["run", "simulate"])
def test_run_full_disk_aborts_with_write_failed(small_disk, command):
    completed = run_cli(command, *format_set_options(LOCKSTEP), "--out", small_disk / "run")
    assert completed.returncode == 1
    assert "No space left on device" in completed.stderr
    summary = assert_trace_matches_simulator(small_disk / "run").summary
    assert summary["reason_code"] == "write_failed"
    assert "No space left on device" in summary["reason"]


@pytest.mark.parametrize("mode", MODES)
def test_participants_invalid_messages_are_counted_and_ignored(create_stack, mode):
    run = create_stack(*MODES[mode])
    loop_topics = ("state", "observation", "command", "actuation", "ack")

    def format_packet(k, value, token):
        """Return a payload for any loop topic, valid if `value` is."""
        x, v = f"[{value},{value}]", f"[{value}]"
        return f'{{"k":{k},"x":{x},"u":{v},"v":{v},"delivered":true,"s":"{token}"}}'

    for name in loop_topics:
        run.broker.publish(run.topic_prefix + name, format_packet(0, 777, ""), "--retain")
    run.broker.publish(run.topic_prefix + "inject", "plant.kick=777", "--retain")
    run.broker.publish(run.topic_prefix + "status/plant", "{", "--retain")
    run.start_processes().wait_for_steps(100)
    with Sniffer(run.broker, run.run_id) as sniffer:
        token = wait_until(lambda: sniffer.get_messages("status/plant"))[-1]["instance"]
    malformed_payloads = [
        b"\xff\x00",
        "",
        "[" * 50_000,
        '{"k":"5"}',
        '{"k":1,"x":[1],"u":[],"v":[1,2]}',
        "null",
    ]
    for name in (*loop_topics, "telemetry", "inject", "status/plant", "status/nobody"):
        for payload in malformed_payloads:
            run.broker.publish(run.topic_prefix + name, payload)
    for name in loop_topics:
        for payload in (
            format_packet(3, 777, token),
            format_packet(10**12, 777, token),
            format_packet(run.count_rows() + 5, 777, "an-earlier-run"),
            format_packet(run.count_rows() + 5, "NaN", token),
            format_packet(run.count_rows() + 5, "1e999", token),
        ):
            run.broker.publish(run.topic_prefix + name, payload)
    run.broker.publish(run.topic_prefix + "actuation", b" " * (5 << 20))
    run.wait_for_steps(200).processes["plant"].terminate()
    summary = run.wait_for_summary()

    assert summary["reason"] == ("interrupted" if mode == "lockstep" else None)
    result = assert_trace_matches_simulator(run.output_directory)
    assert len(result.x) == summary["steps"]
    assert 777 not in result.applied
    assert result.delivered[-100:].any()
    assert not [change for change in summary["changes"] if change["key"] == "plant.kick"]
    for role in ("plant", "channel", "controller"):
        assert {"malformed", "retained", "stale", "future", "foreign"} <= set(summary["ignored"][role])
    assert summary["ignored"]["plant"]["oversized"] == 1
    assert summary["ignored"]["recorder"]["malformed"] >= len(malformed_payloads)
