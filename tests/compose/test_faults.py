"""Consecutive faults in one endless demo."""

import pytest
from support import read_summary, wait_until

import lossyloop
from compose.engine import run_docker
from compose.stack import Stack, is_recording, wait_for_final_summary

pytestmark = [pytest.mark.xdist_group("compose"), pytest.mark.timeout(1800)]  # includes the image build


@pytest.fixture(scope="module")
def demo(images, tmp_path_factory):
    with Stack(images, tmp_path_factory.mktemp("clone"), set="clock.timeout=3 plant.bound=none") as stack:
        stack.run_compose("up", "-d", "plant")
        yield stack


def test_run_broker_restart_continues(demo):
    directory = demo.wait_for_run()
    run_docker("kill", demo.get_container_name("broker"))
    run_docker("start", demo.get_container_name("broker"))
    wait_until(lambda: read_summary(directory)["lost"]["transport"])
    delivered = read_summary(directory)["delivered"]
    wait_until(lambda: read_summary(directory)["delivered"] > delivered + 10)
    assert is_recording(directory) and demo.list_run_directories() == [directory]


@pytest.mark.parametrize(
    ("service", "fault", "repair"),
    [
        ("controller", "kill", "start"),
        ("channel", "pause", "unpause"),
        ("plant", "network disconnect {}_default", "network connect {}_default"),
    ],
)
def test_run_node_failure_aborts_with_reason_and_recovery_starts_new_run(demo, service, fault, repair):
    directory = demo.wait_for_run()
    run_docker(*fault.format(demo.name).split(), demo.get_container_name(service))
    try:
        summary = wait_for_final_summary(directory)
    finally:
        run_docker(*repair.format(demo.name).split(), demo.get_container_name(service))
    assert (summary["status"], summary["reason_code"]) == ("aborted", "peer_timeout")
    assert summary["reason"] == f"the {service} sent no heartbeat for clock.timeout=3 s"
    assert len(lossyloop.load(directory).x) == summary["steps"]
    demo.wait_for_run(after=directory)


def test_loop_recorder_killed_continues_and_directory_loads(demo):
    directory = demo.wait_for_run()
    run_docker("kill", demo.get_container_name("recorder"))
    assert demo.wait_for_exit_codes("recorder") == [137]
    result = lossyloop.load(directory)
    assert result.status == "aborted" and len(result.x) > 0

    def is_plant_running_without_recorder():
        subscribe_command = "mosquitto_sub", "-t", "lossyloop/v1/demo/status/plant", "-R", "-C", 1
        status = run_docker("exec", demo.get_container_name("broker"), *subscribe_command)
        return '"phase":"running"' in status and '"recorder"' not in status

    wait_until(is_plant_running_without_recorder)
    demo.run_compose("restart", "recorder", "plant")
    demo.wait_for_run(after=directory)
