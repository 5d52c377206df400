"""A broker on a public address. 127.0.0.2 represents the LAN, and a second project a second host."""

import secrets

import pytest
from credential_checks import CommandLineMonitor, assert_in_no_file
from support import read_summary, run_cli

from compose.engine import run_docker
from compose.stack import LOOP_SERVICES

pytestmark = [pytest.mark.xdist_group("compose"), pytest.mark.timeout(1800)]  # includes the image build


def test_broker_public_address_without_password_refuses_to_start(create_stack):
    stack = create_stack(listen="127.0.0.2")
    assert stack.run_compose("up", "-d", "plant", check=False).returncode != 0
    assert "needs a password; set LOSSYLOOP_PASSWORD" in stack.run_compose("logs", "broker").stdout
    assert not any(
        stack.inspect_container(service)["State"]["Running"] for service in ("broker", *LOOP_SERVICES)
    )


def test_controller_on_other_network_authenticates_and_matches_simulator(create_stack):
    secret = secrets.token_hex(8)
    shared = {"scenario": "aqc", "password": f"-${secret}#%s\\n"}
    with CommandLineMonitor() as command_lines:
        main = create_stack(listen="127.0.0.2", **shared)
        other = create_stack(remote_broker="mqtt://lossyloop@main-host:1883", **shared)
        main.run_compose("up", "-d", "--scale", "controller=0", "plant")
        refused = run_cli("inject", "plant.kick=1", "--broker", f"mqtt://127.0.0.2:{main.port}")
        assert "refused the connection" in refused.stderr

        other.run_compose("up", "--no-deps", "--no-start", "controller")
        link = f"{other.name}_default", main.get_container_name("broker")
        run_docker("network", "connect", "--alias", "main-host", *link)
        try:
            other.run_compose("up", "--no-deps", "-d", "controller")
            assert (
                other.wait_for_exit_codes("controller")
                + main.wait_for_exit_codes("plant", "channel", "recorder")
                == [0] * 4
            )
        finally:
            run_docker("network", "disconnect", *link)

    networks = [
        set(stack.inspect_container(role)["NetworkSettings"]["Networks"])
        for stack, role in [(main, "plant"), (other, "controller")]
    ]
    assert networks == [{f"{main.name}_default"}, {f"{other.name}_default"}]
    (directory,) = main.list_run_directories()
    assert read_summary(directory)["status"] == "completed"
    assert (directory / "trace.csv").read_text() == main.simulate_trace("aqc")
    assert secret not in main.run_compose("logs").stdout + other.run_compose("logs").stdout
    assert command_lines.has_recorded("lossyloop record") and not command_lines.has_recorded(secret)
    assert_in_no_file(secret, directory)
