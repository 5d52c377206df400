"""However a run with a plant device ends, its commands stop long before clock.timeout."""

import signal
import sys

import psutil
import pytest
from example_devices import DAMPING_GAIN_EDIT, NO_BUFFER_EDIT, PLANT_SCENARIO, run_plant_device
from support import Sniffer, format_set_options, read_summary, wait_until

# The timeout is 3,000 steps.
OVERRIDES = {"steps": 10**6, "clock.timeout": 60, "channel.actuator.loss": 0}
MAX_STEPS_TO_STOP = 50  # fewer than the 75 steps after which a heartbeat is overdue
MAX_STEPS_TO_MISS_HEARTBEAT = 125


@pytest.fixture
def sniffer(broker):
    with Sniffer(broker, "rig") as sniffer:
        yield sniffer


@pytest.fixture
def start_run(broker, spawn, sniffer):
    """Return a function that starts `lossyloop run`, and waits for its commands."""

    def start_launcher(overrides=None):
        options = format_set_options(OVERRIDES | (overrides or {}))
        arguments = "--broker", broker.url, "--run-id=rig", "--out=out", *options
        run = spawn("run", PLANT_SCENARIO, *arguments, process_group=0)
        wait_for_commands(sniffer)
        return run

    return start_launcher


@pytest.fixture
def start_nodes(broker, spawn, sniffer):
    """Return a function that starts the three nodes without a launcher, and waits for their commands."""

    def start_processes(overrides=None):
        options = "--broker", broker.url, "--run-id=rig", *format_set_options(OVERRIDES | (overrides or {}))
        roles = "plant", "channel", "controller"
        nodes = {role: spawn("node", role, PLANT_SCENARIO, *options, process_group=0) for role in roles}
        wait_for_commands(sniffer)
        return nodes

    return start_processes


def get_last_step(sniffer, topic):
    return max((message["k"] for message in sniffer.get_messages(topic)), default=-1)


def wait_for_commands(sniffer):
    count = len(sniffer.get_payloads("actuation"))
    wait_until(lambda: len(sniffer.get_payloads("actuation")) > count + 10, what="commands")


def assert_commands_stop(sniffer, max_steps=MAX_STEPS_TO_STOP):
    """Assert that no command is for a step more than `max_steps` from now, and that the input is safe."""
    last_allowed_step = get_last_step(sniffer, "state") + max_steps
    wait_until(lambda: get_last_step(sniffer, "state") > last_allowed_step + 30)
    assert get_last_step(sniffer, "actuation") <= last_allowed_step
    assert sniffer.get_messages("state")[-1]["v"] == [0]


def find_node(run, module):
    return next(child for child in psutil.Process(run.pid).children() if module in child.cmdline())


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_launcher_interrupted_or_killed_stops_commands(
    broker, start_device, start_run, sniffer, signal_number
):
    start_device("plant_device", broker.url, "rig")
    start_run().send_signal(signal_number)
    assert_commands_stop(sniffer)


def test_launcher_suspended_stops_commands_and_aborts(broker, start_device, start_run, sniffer, tmp_path):
    start_device("plant_device", broker.url, "rig")
    run = start_run()
    run.send_signal(signal.SIGTSTP)
    assert_commands_stop(sniffer)
    assert psutil.Process(run.pid).status() == psutil.STATUS_STOPPED
    last_step = get_last_step(sniffer, "actuation")
    run.send_signal(signal.SIGCONT)
    assert run.wait(30) == 1
    summary = read_summary(tmp_path / "out")
    assert summary["reason_code"] == "interrupted" and "suspended" in summary["reason"]
    assert summary["delivered"] > 0 and get_last_step(sniffer, "actuation") == last_step


def test_python_api_suspended_with_controller_device_stops_commands(broker, start_device, spawn, sniffer):
    start_device("plant_device", broker.url, "rig")
    start_device("controller_device", broker.url, "rig", DAMPING_GAIN_EDIT)
    overrides = OVERRIDES | {"controller.kind": "external"}
    call = f"lossyloop.run({str(PLANT_SCENARIO)!r}, set={overrides}, broker={broker.url!r}, run_id='rig')"
    run = spawn("-c", f"import lossyloop; {call}", program=[sys.executable])
    wait_for_commands(sniffer)
    run.send_signal(signal.SIGSTOP)
    assert_commands_stop(sniffer)


@pytest.mark.parametrize(("role", "module"), [("plant", "plant_node"), ("controller", "controller_node")])
def test_launcher_with_killed_node_stops_commands_and_aborts(
    broker, start_device, start_run, sniffer, tmp_path, role, module
):
    start_device("plant_device", broker.url, "rig")
    run = start_run()
    find_node(run, module).kill()
    assert_commands_stop(sniffer)
    assert run.wait(30) == 1
    summary = read_summary(tmp_path / "out")
    assert (summary["reason_code"], summary["reason_role"]) == ("node_exited", role)


def test_channel_with_frozen_or_killed_plant_node_withholds_commands(
    broker, start_device, start_nodes, sniffer
):
    start_device("plant_device", broker.url, "rig")
    plant = start_nodes()["plant"]
    plant.send_signal(signal.SIGSTOP)
    assert_commands_stop(sniffer, MAX_STEPS_TO_MISS_HEARTBEAT)
    plant.send_signal(signal.SIGCONT)
    wait_for_commands(sniffer)
    plant.kill()
    assert_commands_stop(sniffer, 25)  # the last heartbeat is at most 25 steps old, so only the will tells


def test_plant_node_suspended_ends_run(broker, start_device, start_nodes, sniffer):
    start_device("plant_device", broker.url, "rig")
    nodes = start_nodes()
    nodes["plant"].send_signal(signal.SIGTSTP)
    assert_commands_stop(sniffer)
    assert nodes["plant"].wait(30) == 1
    assert "suspended" in nodes["channel"].communicate(timeout=30)[1]


def test_channel_without_plant_node_enforces_bound_on_outputs(
    broker, start_device, start_nodes, sniffer, tmp_path
):
    # The position is at its setpoint, which is beyond the bound, until the file exists. Then it is zero.
    reading = f"[0.0 if os.path.exists({str(tmp_path / 'fault')!r}) else 50.0]"
    edits = {'state.pop("x")[:1]': reading, "options.position_only)": "True)"}
    start_device("plant_device", broker.url, "rig", edits | NO_BUFFER_EDIT)
    overrides = {"plant.C": [[1, 0]], "reference.value": [50], "channel.actuator.delay": "100ms"}
    nodes = start_nodes(overrides)
    nodes["plant"].send_signal(signal.SIGSTOP)
    (tmp_path / "fault").touch()
    assert_commands_stop(sniffer)
    first_step = min(state["k"] for state in sniffer.get_messages("state") if state["y"] == [0])
    assert get_last_step(sniffer, "actuation") < first_step - 2  # the delayed commands were discarded too
    assert sniffer.get_messages("status/channel")[-1]["outcome"]["status"] == "diverged"


def test_run_beyond_bound_diverges_without_further_commands(broker, start_device, sniffer):
    start_device("plant_device", broker.url, "rig")
    result = run_plant_device(
        broker, OVERRIDES | {"controller": {"kind": "gain", "K": [[0, -5]]}, "plant.bound": 3}
    )
    sniffer.wait_until_drained()
    first_step = min(s["k"] for s in sniffer.get_messages("state") if s["x"][0] ** 2 + s["x"][1] ** 2 > 9)
    assert result.status == "diverged" and result.summary["final_norm"] > 3
    assert get_last_step(sniffer, "actuation") < first_step


def test_run_whose_device_takes_no_commands_aborts(broker, start_device):
    start_device("plant_device", broker.url, "rig", {'prefix + "actuation"': 'prefix + "other"'})
    result = run_plant_device(broker, OVERRIDES | {"steps": 50})
    assert result.reason_code == "device_timeout" and "lossyloop/v1/rig/actuation" in result.summary["reason"]


def test_predicting_controller_with_silent_plant_device_stops_commands(
    broker, start_device, start_run, sniffer
):
    device = start_device("plant_device", broker.url, "rig")
    start_run({"estimator.kind": "kalman"})
    device.kill()
    device.wait()
    sniffer.wait_until_drained()
    last_step, count = get_last_step(sniffer, "state"), len(sniffer.get_payloads("status/channel"))
    wait_until(lambda: len(sniffer.get_payloads("status/channel")) > count + 3)
    assert last_step < get_last_step(sniffer, "actuation") <= last_step + 25  # the watchdog's steps


def test_run_with_restarted_plant_device_sends_it_no_command(broker, start_device, start_run, sniffer):
    device = start_device("plant_device", broker.url, "rig")
    run = start_run()
    device.kill()
    device.wait()
    last_step = get_last_step(sniffer, "state")
    start_device("plant_device", broker.url, "rig")
    assert run.wait(30) == 1
    sniffer.wait_until_drained()
    steps = [message["k"] for message in sniffer.get_messages("actuation")]
    assert steps == sorted(steps) and steps[-1] <= last_step + 5


def test_run_with_restarted_controller_device_aborts(broker, start_device, start_run, sniffer, tmp_path):
    start_device("plant_device", broker.url, "rig")
    device = start_device("controller_device", broker.url, "rig", DAMPING_GAIN_EDIT)
    run = start_run({"controller.kind": "external"})
    device.kill()
    start_device("controller_device", broker.url, "rig", DAMPING_GAIN_EDIT)
    assert run.wait(30) == 1
    summary = read_summary(tmp_path / "out")
    assert (summary["reason_code"], summary["reason_role"]) == ("device_restarted", "controller")
    sniffer.wait_until_drained()
    commands = sniffer.get_messages("command")
    first_new = next(command for command in commands if command["instance"] != commands[0]["instance"])
    origin = max(status.get("origin", 0) for status in sniffer.get_messages("status/plant"))
    assert get_last_step(sniffer, "actuation") < origin + first_new["k"]


def test_plant_device_suspended_applies_safe_input_and_exits(broker, start_device):
    device = start_device(
        "plant_device", broker.url, "rig", {"self.force = v[0]": "print(v)"}, process_group=0
    )
    assert "connected" in device.stderr.readline()
    device.send_signal(signal.SIGTSTP)
    assert device.wait(30) == 0 and device.stdout.readlines()[-1] == "[0.0]\n"
