"""Finite scenarios."""

import os
import subprocess

import pytest
from support import ROOT, read_summary

import lossyloop
from compose.engine import run_docker
from compose.stack import DDPG_LOOP_SERVICES, LOOP_SERVICES, OWNER

pytestmark = [pytest.mark.xdist_group("compose"), pytest.mark.timeout(1800)]  # includes the image build
CONTROLLER_SOURCE = """
import os, time

class Law:
    def act(self, k, x):
        time.sleep(0.05 * os.path.exists("throttle"))
        return [2.4 * x[0] - 0.5 * x[1]]
"""


def test_user_scenario_broker_restart_matches_simulator_and_user_owns_output(create_stack):
    stack = create_stack(scenario="my loop.toml", set="steps=2000 plant.noise=0.01")
    text = (ROOT / "examples/devices/controller.toml").read_text()
    (stack.directory / "my loop.toml").write_text(text.replace('"external"', '"law:Law"'))
    (stack.directory / "law.py").write_text(CONTROLLER_SOURCE)
    (stack.directory / "throttle").touch()
    stack.runs.rmdir()  # Docker then creates it, as root

    stack.run_compose("up", "-d", "plant")
    directory = stack.wait_for_run()
    run_docker("kill", stack.get_container_name("broker"))
    assert read_summary(directory)["steps"] < 2000
    run_docker("start", stack.get_container_name("broker"))
    (stack.directory / "throttle").unlink()

    assert stack.wait_for_exit_codes(*LOOP_SERVICES) == [0] * 4
    assert (read_summary(directory)["status"], read_summary(directory)["controller"]) == (
        "completed",
        "law:Law",
    )
    expected = stack.simulate_trace("my loop.toml", "--set=steps=2000", "--set=plant.noise=0.01")
    assert (directory / "trace.csv").read_text() == expected
    assert (directory / "plot.png").stat().st_size > 10_000

    user = {"user": OWNER[0], "group": OWNER[1], "extra_groups": []} if os.geteuid() == 0 else {}
    subprocess.run(
        "truncate -s 0 runs/*/trace.csv && rm -r runs", shell=True, cwd=stack.directory, check=True, **user
    )
    assert not stack.runs.exists()


def test_compare_profile_runs_aqc_and_ddpg_on_identical_losses(create_stack):
    stack = create_stack(scenario="aqc", owner=(os.getuid(), os.getgid()))
    completed = stack.run_compose(
        "--profile", "compare", "up", "plant", "recorder", "plant-ddpg", "recorder-ddpg"
    )

    assert stack.wait_for_exit_codes(*LOOP_SERVICES, *DDPG_LOOP_SERVICES) == [0] * 8
    assert completed.stdout.count("completed after 100 steps") == 2
    (first,), (second,) = stack.list_run_directories(), stack.list_run_directories("ddpg")
    assert [read_summary(directory)["controller"] for directory in (first, second)] == ["aqc", "ddpg"]
    aqc, ddpg = lossyloop.load(first), lossyloop.load(second)
    assert 0 < aqc.summary["lost"]["injected"] < 50
    assert (aqc.delivered == ddpg.delivered).all() and (aqc.x != ddpg.x).any()
    assert (first / "trace.csv").read_text() == stack.simulate_trace("aqc")
    assert first.stat().st_uid != 0  # even if root owns the clone


def test_recorder_invalid_scenario_exits_with_error_message(create_stack):
    stack = create_stack(set="channel.actuator.loss=7")
    completed = stack.run_compose("up", "--no-deps", "recorder", check=False)
    assert "error: channel.actuator.loss" in completed.stdout + completed.stderr
    assert stack.wait_for_exit_codes("recorder") == [2]
    assert not stack.list_run_directories()
