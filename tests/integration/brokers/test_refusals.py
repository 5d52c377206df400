"""A Mosquitto that refuses something gives an error with the cause, and never a completed run."""

import asyncio
import glob
import json

import pytest
from example_devices import CONTROLLER_SCENARIO
from large_scenario import create_large_scenario
from support import format_set_options, read_summary, run_cli, wait_until

import lossyloop
from lossyloop.devices.check import check_devices
from node_core.transport.connection import Connection
from node_core.transport.faults import BrokerError

ANONYMOUS = "allow_anonymous true\nset_tcp_nodelay true\n"
PREFIX = "lossyloop/v1/lab/"
REALTIME = {"clock.mode": "realtime", "clock.period": 0.01, "plant.A": [[0, 1], [-0.5, 0.5]]}


@pytest.fixture
def start_denying_broker(start_mosquitto, tmp_path):
    """Return a function that starts a broker which silently discards one topic of the run "lab"."""

    def start_broker(name):
        (tmp_path / "acl").write_text(f"topic readwrite lossyloop/#\ntopic deny {PREFIX}{name}\n")
        return start_mosquitto(f"{ANONYMOUS}acl_file {tmp_path}/acl")

    return start_broker


@pytest.fixture
def start_refusing_broker(start_mosquitto, tmp_path):
    """Return a function that starts a broker which refuses the subscription to one topic of that run."""
    plugins = glob.glob("/usr/lib/*/mosquitto_dynamic_security.so")
    if not plugins:
        pytest.skip("Mosquitto's dynamic security plugin is not installed")

    def start_broker(name):
        acl = {"acltype": "subscribeLiteral", "topic": PREFIX + name, "allow": False}
        actions = ["publishClientSend", "publishClientReceive", "subscribe", "unsubscribe"]
        config = {
            "defaultACLAccess": dict.fromkeys(actions, True),
            "roles": [{"rolename": "restricted", "acls": [acl]}],
            "groups": [{"groupname": "anonymous", "roles": [{"rolename": "restricted"}]}],
            "anonymousGroup": "anonymous",
        }
        path = tmp_path / "security.json"
        path.write_text(json.dumps(config))
        return start_mosquitto(f"{ANONYMOUS}plugin {plugins[0]}\nplugin_opt_config_file {path}")

    return start_broker


def count_connections(broker):
    return broker.log.read_text().count("New client connected")


def run_lab(broker, tmp_path, overrides=None):
    options = ["--broker", broker.url, "--run-id=lab", "--out", tmp_path / "run"]
    return run_cli("run", *options, *format_set_options(overrides or {}))


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("command", REALTIME | {"steps": 20}),
        ("actuation", REALTIME | {"steps": "none"}),
        ("ack", {}),
        ("telemetry", {}),
    ],
    ids=["short real-time run", "endless real-time run", "lockstep", "telemetry"],
)
def test_run_denied_topic_aborts_with_topic_denied(start_denying_broker, tmp_path, name, overrides):
    completed = run_lab(start_denying_broker(name), tmp_path, overrides)
    summary = read_summary(tmp_path / "run")
    assert (completed.returncode, summary["status"], summary["reason_code"]) == (1, "aborted", "topic_denied")
    assert f"does not deliver {PREFIX}{name} " in completed.stderr


def test_node_denied_heartbeats_names_the_topic(start_denying_broker):
    completed = run_cli("node", "plant", "--broker", start_denying_broker("#").url, "--run-id=lab")
    assert completed.returncode == 1
    assert f"{PREFIX}status/plant" in completed.stderr and "reason_code=topic_denied" in completed.stderr


def test_run_refused_subscription_names_the_filter(start_refusing_broker, tmp_path):
    with pytest.raises(BrokerError, match=f"refused the subscription to {PREFIX}actuation") as error:
        lossyloop.run(broker=start_refusing_broker("actuation").url, run_id="lab")
    assert error.value.reason_code == "subscription_refused"


def test_run_refused_inject_subscription_completes_with_warning(start_refusing_broker, tmp_path):
    completed = run_lab(start_refusing_broker("inject"), tmp_path)
    assert completed.returncode == 0
    assert "live changes are unavailable" in completed.stderr


def test_run_retain_disabled_names_the_setting_after_few_connections(start_mosquitto, tmp_path):
    broker = start_mosquitto(f"{ANONYMOUS}retain_available false")
    completed = run_lab(broker, tmp_path)
    assert completed.returncode == 1
    assert "retain_available" in completed.stderr and "reason_code=retain_unsupported" in completed.stderr
    assert count_connections(broker) <= 4 * 5  # each participant may connect once, and again four times


async def test_check_devices_retain_disabled_passes(start_mosquitto, start_example):
    broker = start_mosquitto(f"{ANONYMOUS}retain_available false")
    start_example("asyncio_controller", broker.url, "lab")
    reports = await check_devices(CONTROLLER_SCENARIO, broker=broker.url, run_id="lab")
    assert reports["controller"].findings and not reports["controller"].failed_checks


def test_run_model_above_packet_limit_names_the_size(start_mosquitto):
    broker = start_mosquitto(f"{ANONYMOUS}max_packet_size 20000")
    with pytest.raises(BrokerError, match=r"a message of \d{5} bytes on .*/status/plant") as error:
        lossyloop.run(create_large_scenario(10), broker=broker.url)
    assert error.value.reason_code == "message_too_large"


def test_run_telemetry_above_packet_limit_aborts_with_message_too_large(start_mosquitto):
    broker = start_mosquitto(f"{ANONYMOUS}max_packet_size 1500")
    result = lossyloop.run(set={"steps": 1000, "plant.noise": 0.01}, broker=broker.url)
    assert (result.status, result.reason_code) == ("aborted", "message_too_large"), result.summary["reason"]
    assert "max_packet_size" in result.summary["reason"]
    assert count_connections(broker) < 60


async def test_check_devices_denied_observations_blames_the_broker(start_denying_broker, start_example):
    broker = start_denying_broker("observation")
    start_example("asyncio_controller", broker.url, "lab")
    with pytest.raises(BrokerError, match=f"does not deliver {PREFIX}observation"):
        await check_devices(CONTROLLER_SCENARIO, broker=broker.url, run_id="lab", timeout=0.5)


def test_check_device_refused_subscription_names_the_filter(start_refusing_broker):
    url = start_refusing_broker("command").url
    completed = run_cli("check-device", CONTROLLER_SCENARIO, "--broker", url, "--run-id=lab")
    assert completed.returncode == 1
    assert f"{PREFIX}command" in completed.stderr and "reason_code=subscription_refused" in completed.stderr


def test_inject_denied_topic_names_the_topic(start_denying_broker, spawn, tmp_path):
    url = start_denying_broker("inject").url
    spawn(
        "run", "--broker", url, "--run-id=lab", "--out=run", "--set=steps=none", *format_set_options(REALTIME)
    )
    wait_until(lambda: read_summary(tmp_path / "run").get("steps"))
    with pytest.raises(BrokerError, match=f"does not deliver {PREFIX}inject"):
        lossyloop.inject({"plant.kick": [1, 1]}, broker=url, run_id="lab", timeout=0.6)


async def test_connection_server_that_always_disconnects_backs_off_and_reports():
    connection_count = 0

    async def accept_and_close(reader, writer):
        nonlocal connection_count
        connection_count += 1
        await reader.read(1000)
        writer.write(b"\x20\x02\x00\x00")
        writer.close()

    faults = asyncio.Queue()
    async with await asyncio.start_server(accept_and_close, "127.0.0.1", 0) as server:
        address = lossyloop.Broker("127.0.0.1", server.sockets[0].getsockname()[1])
        async with Connection(address, on_message=print, on_fault=faults.put_nowait, unstable_timeout=2):
            fault = await asyncio.wait_for(faults.get(), 30)
    assert fault.reason_code == "broker_timeout"
    assert 3 <= connection_count <= 10
