"""Passwords and TLS, against a real Mosquitto."""

import os
import secrets
import subprocess

import pytest
from credential_checks import CommandLineMonitor, assert_in_no_file
from example_devices import DAMPING_GAIN_EDIT, PLANT_SCENARIO, wait_for_summary_count
from support import read_summary, run_cli

import lossyloop
from lossyloop import BadInput, Broker

SECRET = f"pä55 {secrets.token_hex(8)}"


@pytest.fixture(scope="module")
def credentials_directory(tmp_path_factory):
    """A directory with a password file, and two certificates for 127.0.0.1 made as in docs/hardware.md."""
    directory = tmp_path_factory.mktemp("credentials")
    for name in ("broker", "other"):
        request = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=broker "
            f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
        )
        subprocess.run(request.split(), cwd=directory, check=True, capture_output=True)
    (directory / "passwords").write_text(f"lab:{SECRET}\n", "utf-8")
    subprocess.run(["mosquitto_passwd", "-U", directory / "passwords"], check=True, capture_output=True)
    (directory / "secret").write_text(f"{SECRET}\r\n", "utf-8")
    return directory


@pytest.fixture
def tls_broker(start_mosquitto, credentials_directory):
    files = (
        f"password_file {credentials_directory}/passwords\n"
        f"certfile {credentials_directory}/broker.crt\nkeyfile {credentials_directory}/broker.key"
    )
    return start_mosquitto(f"allow_anonymous false\nset_tcp_nodelay true\nlog_type all\n{files}")


def test_run_with_two_devices_over_tls_leaks_no_password(
    tls_broker, credentials_directory, start_device, spawn, tmp_path
):
    url, run_directory = f"mqtts://lab@127.0.0.1:{tls_broker.port}", tmp_path / "out"
    env = os.environ | {"LOSSYLOOP_CA_FILE": str(credentials_directory / "broker.crt")}
    password_env, password_file_env = (
        env | {"LOSSYLOOP_PASSWORD": SECRET},
        env | {"LOSSYLOOP_PASSWORD_FILE": str(credentials_directory / "secret")},
    )
    with CommandLineMonitor() as monitor:
        plant = start_device("plant_device", url, "rig", env=password_env)
        controller = start_device("controller_device", url, "rig", DAMPING_GAIN_EDIT, env=password_env)
        changes = "--set=steps=none", "--set=controller.kind=external"
        run = spawn(
            "run",
            PLANT_SCENARIO,
            "--broker",
            url,
            "--run-id=rig",
            "--out",
            run_directory,
            *changes,
            env=password_file_env,
        )
        wait_for_summary_count(run_directory, "delivered", 20)
        inject = run_cli("inject", "channel.actuator.loss=0", "--broker", url, env=password_env)
        output = inject.stdout + inject.stderr
        for process in (run, plant, controller):
            process.terminate()
            output += "".join(process.communicate())

    assert (run.returncode, inject.returncode, read_summary(run_directory)["status"]) == (
        0,
        0,
        "completed",
    ), output
    assert read_summary(run_directory)["changes"][0]["key"] == "channel.actuator.loss"
    assert monitor.has_recorded(f"--broker={url}") and not monitor.has_recorded(SECRET)
    assert url in output and SECRET not in output
    assert_in_no_file(SECRET, tmp_path)  # the run's directory and the broker's log


@pytest.mark.parametrize(
    ("url", "password", "ca_file", "message"),
    [
        ("mqtts://lab@127.0.0.1", "wrong-word", "broker.crt", r"refused the connection \(Not authorized\)"),
        ("mqtts://127.0.0.1", SECRET, "broker.crt", "give the user name in the URL"),
        ("mqtts://lab@127.0.0.1", SECRET, "other.crt", "no TLS connection .* self.signed"),
        ("mqtts://lab@127.0.0.1", SECRET, None, "no TLS connection .* LOSSYLOOP_CA_FILE"),
        ("mqtts://lab@localhost", SECRET, "broker.crt", "not valid for 'localhost'"),
        ("mqtts://lab@127.0.0.1", SECRET, "absent.crt", "cannot use .*absent.crt as the CA file"),
        ("mqtts://lab@127.0.0.1", SECRET, "secret", "cannot use .*secret as the CA file"),
        ("mqtt://lab@127.0.0.1", SECRET, None, r"does it require TLS \(mqtts://\)"),
        (f"mqtts://lab:{SECRET}@127.0.0.1", SECRET, "broker.crt", "would show in the process list"),
    ],
    ids=[
        "password",
        "no user",
        "untrusted CA",
        "no CA",
        "name",
        "absent CA",
        "bad CA",
        "no TLS",
        "in the URL",
    ],
)
def test_inject_failed_authentication_reports_cause_without_password(
    tls_broker, credentials_directory, monkeypatch, url, password, ca_file, message
):
    monkeypatch.setenv("LOSSYLOOP_PASSWORD", password)
    monkeypatch.setenv("LOSSYLOOP_CA_FILE", str(credentials_directory / ca_file) if ca_file else "")
    with pytest.raises(BadInput, match=message) as error:
        lossyloop.inject({"plant.kick": 1}, broker=f"{url}:{tls_broker.port}")
    assert password not in str(error.value)


def test_broker_str_and_repr_omit_password():
    broker = Broker("127.0.0.1", username="lab", password=SECRET)
    assert "lab" in str(broker) and SECRET not in f"{broker} {broker!r}"


def test_micropython_plant_connects_only_with_correct_password(
    start_mosquitto, credentials_directory, start_device
):
    broker = start_mosquitto(f"allow_anonymous false\npassword_file {credentials_directory}/passwords")
    for password, line in [("wrong", "no connection: MQTTException(5,)\n"), (SECRET, "connected\n")]:
        edits = {"USER, PASSWORD = None, None": f"USER, PASSWORD = 'lab', {password.encode()!r}"}
        assert start_device("esp32_plant", broker.url, "rig", edits).stdout.readline() == line
