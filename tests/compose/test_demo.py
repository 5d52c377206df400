"""What `docker compose up` gives in a fresh clone."""

import json
import os
import re
import signal
import subprocess
import urllib.request

import pytest
from support import read_summary, wait_until

from compose.engine import run_docker
from compose.lan_host import LanHost, exchange_bytes, get_lan_skip_reason
from compose.stack import LOOP_SERVICES, OWNER, Stack
from lossyloop.launcher.retention import mark_prunable

pytestmark = [pytest.mark.xdist_group("compose"), pytest.mark.timeout(1800)]  # includes the image build
SERVICES = ("broker", "dashboard", *LOOP_SERVICES)


def create_prunable_run(parent_directory, name):
    directory = parent_directory / name
    directory.mkdir()
    (directory / "summary.json").write_text("{}")
    mark_prunable(directory)
    os.chown(directory, *OWNER)
    os.utime(directory, (0, 0))
    return directory


@pytest.fixture(scope="module")
def demo(images, tmp_path_factory):
    with Stack(images, tmp_path_factory.mktemp("clone")) as stack:
        stack.run_compose("up", "--wait")
        yield stack


def test_compose_up_all_services_are_healthy_and_dashboard_responds(demo):
    assert sorted(demo.run_compose("ps", "--services").stdout.split()) == sorted(SERVICES)
    assert {demo.inspect_container(service)["State"]["Health"]["Status"] for service in SERVICES} == {
        "healthy"
    }
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{demo.dashboard_port}/", timeout=60) as page:
        assert b"lossyloop" in page.read()


def test_compose_up_no_process_has_root_or_capabilities(demo):
    for service in SERVICES:
        status = run_docker("exec", demo.get_container_name(service), "cat", "/proc/1/status")
        assert "0" not in re.search(r"Uid:(.*)", status)[1].split(), service
        assert re.search(r"CapEff:\s+0+\n", status), service


def test_compose_up_binds_loopback_limits_logs_and_mounts_dashboard_read_only(demo):
    containers = {service: demo.inspect_container(service) for service in SERVICES}
    published = {
        (binding["HostIp"], int(binding["HostPort"]))
        for container in containers.values()
        for bindings in container["NetworkSettings"]["Ports"].values()
        for binding in bindings or []
    }
    assert published == {("127.0.0.1", demo.port), ("127.0.0.1", demo.dashboard_port)}
    assert all("max-size" in item["HostConfig"]["LogConfig"]["Config"] for item in containers.values())
    assert {mount["RW"] for mount in containers["dashboard"]["Mounts"]} == {False}


def test_compose_file_builds_each_image_in_one_service(demo):
    config = json.loads(demo.run_compose("--profile", "compare", "config", "--format", "json").stdout)
    services = config["services"].values()
    built_images = [service["image"] for service in services if "build" in service]
    assert sorted(built_images) == sorted({service["image"] for service in services})
    assert {service["pull_policy"] for service in services} == {"never"}


def test_published_ports_lan_client_is_refused_and_local_client_needs_no_password(demo):
    if reason := get_lan_skip_reason():
        pytest.skip(reason)
    # MQTT 3.1.1 CONNECT with a clean session, then DISCONNECT.
    mqtt_request = bytes.fromhex("100c00044d5154540402003c0000 e000")
    http_request = b"GET / HTTP/1.0\r\nHost: 127.0.0.1\r\nX-Forwarded-For: 127.0.0.1\r\n\r\n"
    assert exchange_bytes("127.0.0.1", demo.port, mqtt_request) == bytes.fromhex("20020000")
    page = exchange_bytes("127.0.0.1", demo.dashboard_port, http_request)
    assert page.startswith(b"HTTP/1.1 200") and b"Switch dynamics" in page

    def get_address(service):
        (network,) = demo.inspect_container(service)["NetworkSettings"]["Networks"].values()
        return network["IPAddress"]

    # A LAN host can route either 127.0.0.1 or a container's own address through the Docker host.
    brokers = [("127.0.0.1", demo.port), (get_address("broker"), 1883)]
    dashboards = [("127.0.0.1", demo.dashboard_port), (get_address("dashboard"), 8080)]
    with LanHost() as host:
        broker_responses = [host.exchange_bytes(*address, mqtt_request) for address in brokers]
        page_responses = [host.exchange_bytes(*address, http_request) for address in dashboards]
    if int(run_docker("version", "--format", "{{.Server.Version}}").split(".")[0]) < 28:
        assert None not in broker_responses + page_responses, "expected the TCP connections to succeed"
    assert not any(broker_responses)
    assert all(response is None or response.startswith(b"HTTP/1.1 403") for response in page_responses)


def test_node_image_excludes_torch(demo):
    packages = run_docker(
        "exec", demo.get_container_name("plant"), "sh", "-c", "ls /opt/venv/lib/*/site-packages"
    ).split()
    assert "onnxruntime" in packages and "torch" not in packages


def test_compose_exec_applies_changes_and_down_completes_run(demo):
    directory = demo.wait_for_run()
    output = demo.run_compose("exec", "channel", "lossyloop", "inject", "channel.actuator.loss=0.3").stdout
    step = int(re.search(r"took effect at step (\d+)", output)[1])
    demo.run_compose(
        "exec", "broker", "mosquitto_pub", "-t", "lossyloop/v1/demo/inject", "-m", "plant.kick=[1,0]"
    )
    wait_until(lambda: len(read_summary(directory)["changes"]) == 2)

    demo.run_compose("down")
    summary = read_summary(directory)
    assert (summary["status"], summary["mode"], summary["controller"]) == ("completed", "realtime", "aqc")
    assert summary["changes"][0] == {"step": step, "key": "channel.actuator.loss", "value": 0.3}
    assert demo.list_run_directories() == [directory] and (directory / "plot.png").exists()
    assert {(path.stat().st_uid, path.stat().st_gid) for path in [directory, *directory.iterdir()]} == {OWNER}


def test_compose_up_controller_variable_selects_ddpg_and_sigint_completes_run(create_stack):
    stack = create_stack(controller="ddpg")
    null_streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(stack.build_command("up"), cwd=stack.directory, **null_streams) as up:
        try:
            directory = stack.wait_for_run()
        finally:
            up.send_signal(signal.SIGINT)
    assert stack.wait_for_exit_codes(*LOOP_SERVICES) == [0] * 4
    assert (read_summary(directory)["status"], read_summary(directory)["controller"]) == ("completed", "ddpg")


@pytest.mark.parametrize("variables", [{}, {"run_id": "demo"}], ids=["default", "named"])
def test_recorder_over_disk_limit_deletes_only_unnamed_demo_runs(create_stack, variables):
    stack = create_stack(demo_megabytes=0, **variables)
    old, renamed = (create_prunable_run(stack.runs, "demo-20200101-00000" + digit) for digit in "01")
    renamed = renamed.rename(stack.runs / "lecture")
    stack.run_compose("up", "-d", "plant")
    directory = stack.wait_for_run(after=old)
    assert renamed.exists()
    assert (old.exists(), (directory / ".prunable").exists()) == (
        (True, False) if variables else (False, True)
    )
