"""Runs, `inject`, `check-device` and the page's discovery work on each kind of broker."""

import asyncio
import subprocess

import pytest
from example_devices import CONTROLLER_SCENARIO, PLANT_SCENARIO
from large_scenario import create_large_scenario
from other_brokers import RABBITMQ, Amqtt, RabbitMq
from support import MOSQUITTO, Mosquitto, assert_as_simulated, read_summary, wait_until

import lossyloop
from lossyloop.dashboard.run_monitor import RunMonitor
from lossyloop.dashboard.run_selection import RunSelection
from lossyloop.devices.check import check_devices
from node_core.transport.faults import BrokerError

PASSWORD = "conformance"
# Open-loop stable, so that a busy machine cannot make it diverge.
REALTIME_OPTIONS = ["--set=steps=none", "--set=clock.period=0.05", "--set=plant.A=[[0,1],[-0.5,0.5]]"]
BROKER_NAMES = ["mosquitto", "restricted-mosquitto", "amqtt", "rabbitmq"]

pytestmark = pytest.mark.xdist_group("conformance")


def start_restricted_mosquitto(directory):
    """Start a Mosquitto with a login, an ACL, a packet limit, and Nagle's algorithm left on."""
    (directory / "passwords").write_text(f"lab:{PASSWORD}\n")
    subprocess.run(["mosquitto_passwd", "-U", directory / "passwords"], check=True, capture_output=True)
    (directory / "acl").write_text("user lab\ntopic readwrite lossyloop/v1/#\n")
    settings = f"password_file {directory}/passwords\nacl_file {directory}/acl\nmax_packet_size 128000"
    broker = Mosquitto(directory, settings)
    broker.url = broker.url.replace("://", "://lab@")
    return broker


@pytest.fixture(scope="module")
def get_broker_url(tmp_path_factory):
    """Return a function that gives the URL of a broker by name. Each broker starts once."""
    factories = {
        "mosquitto": (MOSQUITTO, Mosquitto),
        "restricted-mosquitto": (MOSQUITTO, start_restricted_mosquitto),
        "amqtt": (True, lambda directory: Amqtt()),
        "rabbitmq": (RABBITMQ, RabbitMq),
    }
    brokers = {}

    def get_url(name):
        is_installed, start_broker = factories[name]
        if not is_installed:
            pytest.skip(f"{name} is not installed")
        if name not in brokers:
            brokers[name] = start_broker(tmp_path_factory.mktemp(name))
        return brokers[name].url

    yield get_url
    for broker in brokers.values():
        broker.kill()


@pytest.fixture(params=BROKER_NAMES)
def url(request, get_broker_url, monkeypatch):
    if request.param == "restricted-mosquitto":
        monkeypatch.setenv("LOSSYLOOP_PASSWORD", PASSWORD)
    return get_broker_url(request.param)


def test_run_lockstep_with_60_states_equals_simulator(url, tmp_path):
    result = lossyloop.run(create_large_scenario(400), broker=url, run_id="large.v1.0", out=tmp_path / "run")
    assert (result.status, result.summary["steps"]) == ("completed", 400)
    assert_as_simulated(tmp_path / "run")


def wait_for_delivery(process, directory):
    wait_until(lambda: process.poll() is not None or read_summary(directory).get("delivered"))
    assert process.poll() is None, process.communicate()


async def discover_and_change_runs(url):
    """Act as the page: return each selection that it displays, and change the second of its runs."""
    monitor = RunMonitor(lossyloop.Broker.parse(url))
    selection, selections = RunSelection(monitor, []), set()
    async with monitor.connection, asyncio.timeout(30):
        while len(selection.runs) < 2 or not all(run.reader for run in selection.runs):
            await asyncio.sleep(0.005)
            selection.update_runs()
            selections.add(tuple(run.id for run in selection.runs))
        await monitor.change_sender.send_change(selection.runs[1:], "channel.sensor.loss", 0.1)
    return selections - {()}


def test_inject_two_realtime_runs_changes_only_the_named_one(url, spawn, tmp_path):
    processes = {
        run_id: spawn("run", "demo", "--broker", url, "--run-id", run_id, "--out", run_id, *REALTIME_OPTIONS)
        for run_id in ("first", "second.1")
    }
    for run_id, process in processes.items():
        wait_for_delivery(process, tmp_path / run_id)
    for _ in range(3):
        with pytest.raises(lossyloop.BadInput, match=r"several runs are live \(first, second.1\)"):
            lossyloop.inject({"plant.kick": [1, 1]}, broker=url)
    assert asyncio.run(discover_and_change_runs(url)) == {("first", "second.1")}

    expected_steps = {}
    for run_id, named_id in [("first", "first"), ("second.1", None)]:
        steps = lossyloop.inject({"channel.actuator.loss": 0.5}, broker=url, run_id=named_id)
        expected_steps[run_id] = steps["channel.actuator.loss"]
        wait_until(lambda run_id=run_id: read_summary(tmp_path / run_id)["steps"] > expected_steps[run_id])
        processes[run_id].terminate()
        assert processes[run_id].wait(60) == 0

    changes = {run_id: read_summary(tmp_path / run_id)["changes"] for run_id in processes}
    for run_id in processes:
        live_changes = [change for change in changes[run_id] if change["key"].startswith("channel.")]
        expected = {"step": expected_steps[run_id], "key": "channel.actuator.loss", "value": 0.5}
        assert live_changes[-1] == expected
        assert len(live_changes) == (1 if run_id == "first" else 2)
        assert not [change for change in changes[run_id] if change["key"] == "plant.kick"]
        assert_as_simulated(tmp_path / run_id)


async def test_check_devices_example_devices_pass(url, start_example):
    start_example("plant_device", url, "rig.1")
    start_example("asyncio_controller", url, "law")
    plant, controller = await asyncio.gather(
        check_devices(PLANT_SCENARIO, broker=url, run_id="rig.1", drive=0.1),
        check_devices(CONTROLLER_SCENARIO, broker=url, run_id="law"),
    )
    for report, last_check in [(plant["plant"], "watchdog"), (controller["controller"], "new run")]:
        statuses = {finding.check: finding.status for finding in report.findings}
        assert not report.failed_checks, report
        assert (statuses[last_check], statuses["retain"]) == ("ok", "ok")


@pytest.mark.parametrize(
    ("run_id", "reason_code"), [("deny-write", "topic_denied"), ("deny-read", "subscription_refused")]
)
def test_run_rabbitmq_topic_permission_names_the_topic(get_broker_url, run_id, reason_code):
    try:
        summary = lossyloop.run(broker=get_broker_url("rabbitmq"), run_id=run_id).summary
        actual_code, reason = summary["reason_code"], summary["reason"]
    except BrokerError as error:  # the handshake has not ended yet
        actual_code, reason = error.reason_code, error.reason
    assert actual_code == reason_code
    assert f"lossyloop/v1/{run_id}/command" in reason
