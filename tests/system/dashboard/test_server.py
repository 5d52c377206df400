"""The `dashboard` command and its web server, without a browser."""

import http.client
import io
import os
import re
import shutil
import signal
import socket
import subprocess
import zipfile
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect
from starlette.responses import PlainTextResponse
from support import ROOT, find_free_port, read_summary, run_cli, wait_until

import lossyloop
from lossyloop.dashboard.access import ClientAddressMiddleware, parse_networks
from node_core.runtime.event_loop import run_blocking

UPGRADE_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "bG9zc3lsb29wIGtleSAxNg==",
}
WEBSOCKET_PATH = "/_nicegui_ws/socket.io/?EIO=4&transport=websocket"


def request_path(server, path, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", urlsplit(server.url).port, timeout=60)
    try:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        response.body = b"" if response.status == 101 else response.read()
        return response
    finally:
        connection.close()


def test_server_on_any_mapped_port_serves_only_same_origin(broker, dashboard):
    server = dashboard(f"--broker={broker.url}")
    listening = [c.laddr.ip for c in psutil.Process(server.pid).net_connections() if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    cases = [
        ("127.0.0.1:9999", "http://127.0.0.1:9999", True),  # a container's mapped port
        ("localhost:9999", "http://localhost:9999", True),
        ("[::1]:9999", "http://[::1]:9999", True),
        ("127.0.0.1:9999", "http://127.0.0.1:9998", False),
        ("127.0.0.1:9999", "null", False),
        ("rebound.example:9999", "http://rebound.example:9999", False),
        ("127.0.0.1.rebound.example", "http://127.0.0.1.rebound.example", False),
        ("[", "http://[", False),
    ]
    for host, origin, allowed in cases:
        headers = {"Host": host, "Origin": origin}
        statuses = (
            request_path(server, "/", headers).status,
            request_path(server, WEBSOCKET_PATH, headers | UPGRADE_HEADERS).status,
        )
        assert statuses == ((200, 101) if allowed else (403, 403)), headers
    assert request_path(server, "/", {"Host": "rebound.example"}).status == 403
    assert request_path(server, "/health", {"Host": "dashboard:8080"}).body == b"ok\n"
    assert "frame-ancestors 'none'" in request_path(server, "/").headers["Content-Security-Policy"]


def test_server_with_password_and_symlinks_exposes_neither(start_mosquitto, dashboard, tmp_path):
    secret, passwords = "correct-horse-battery", tmp_path / "passwords"
    subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, "anna", secret], check=True)
    broker = start_mosquitto(f"password_file {passwords}")
    inside = lossyloop.simulate(out=tmp_path / "runs" / "inside").directory
    outside = lossyloop.simulate(out=tmp_path / "outside").directory
    (tmp_path / "runs" / "link").symlink_to(outside)
    (inside / "passwords").symlink_to(passwords)
    working_directory = tmp_path / "cwd"
    working_directory.mkdir()

    environment = os.environ | {"LOSSYLOOP_PASSWORD": secret}
    environment["LOSSYLOOP_BROKER"] = broker.url.replace("//", "//anna@")
    server = dashboard(f"--runs={tmp_path / 'runs'}", env=environment, cwd=working_directory)
    page = request_path(server, "/").body.decode()
    assert "mqtt://anna@127.0.0.1" in page
    archive = request_path(server, "/recorded/inside.zip").body
    assert b"inside/trace.csv" in archive
    assert b"inside/passwords" not in archive
    for name in ("link", "..%2Foutside", "..", "missing"):
        assert request_path(server, f"/recorded/{name}.zip").status == 404
    assert request_path(server, "/live/missing.csv").status == 404

    server.send_signal(signal.SIGTERM)
    assert server.wait() == 0
    assert secret not in page + server.stdout.read() + (tmp_path / "dashboard.log").read_text()
    assert not list(working_directory.iterdir())


def test_archive_of_run_with_copied_files_holds_only_data(broker, dashboard, tmp_path):
    for name in ("format-1-user-classes", "format-1-ddpg"):
        shutil.copytree(ROOT / "tests/stored/runs" / name, tmp_path / "runs" / name)
    server = dashboard(f"--broker={broker.url}")
    for directory in (tmp_path / "runs").iterdir():
        assert [*directory.glob("*.py"), *directory.glob("*.onnx")]
        archive = zipfile.ZipFile(io.BytesIO(request_path(server, f"/recorded/{directory.name}.zip").body))
        expected = [f"{directory.name}/{name}" for name in ("scenario.toml", "summary.json", "trace.csv")]
        assert archive.namelist() == expected


def test_server_beyond_loopback_requires_token_for_controls_and_downloads(broker, dashboard, tmp_path):
    shutil.copytree(ROOT / "tests/stored/runs/format-1-lqr", tmp_path / "runs" / "run")
    server = dashboard(f"--broker={broker.url}", "--host=0.0.0.0")
    query = urlsplit(server.url).query
    login = request_path(server, f"/?show=a&{query}")
    assert (login.status, login.headers["Location"]) == (303, "/?show=a")
    assert "HttpOnly" in login.headers["Set-Cookie"]
    cookie = login.headers["Set-Cookie"].partition(";")[0]

    for suffix, headers, is_authorized in [
        ("", {}, False),
        ("?token=", {}, False),
        ("?token=%C3%A9", {}, False),
        (f"?{query[:-1]}", {"Cookie": cookie[:-1]}, False),
        ("", {"Cookie": cookie}, True),
    ]:
        page = request_path(server, f"/{suffix}", headers)
        assert page.status == 200 and query.removeprefix("token=").encode() not in page.body
        assert (b"Switch dynamics" in page.body, b"View only" in page.body) == (
            is_authorized,
            not is_authorized,
        )
        assert request_path(server, f"/recorded/run.zip{suffix}", headers).status == (
            200 if is_authorized else 403
        )
        for path in ("/recorded/missing.html", "/live/missing.csv"):
            assert request_path(server, path + suffix, headers).status == (404 if is_authorized else 403)
    assert request_path(server, f"/recorded/run.zip?{query}").status == 200


def test_page_beyond_loopback_is_view_only_until_link_is_opened(broker, dashboard, page, spawn):
    server = dashboard(f"--broker={broker.url}", "--host=0.0.0.0")
    spawn("run", "demo", f"--broker={broker.url}")
    page.goto(server.url.partition("?")[0])
    expect(page.get_by_text("View only")).to_be_visible()
    expect(page.locator("canvas:visible").first).to_be_visible()
    expect(page.get_by_role("button", name=re.compile("Kick|Data"))).to_have_count(0)

    page.goto(server.url)
    assert "token" not in page.url
    page.get_by_role("button", name="Kick").click()
    expect(page.locator(".entry").first).to_contain_text(re.compile("kick", re.IGNORECASE))


@pytest.mark.parametrize(
    ("client", "scope_type", "expected"),
    [
        ("127.0.0.1", "http", 200),
        ("10.1.2.3", "http", 200),
        ("10.1.3.3", "http", 403),
        ("fe80::1", "http", 403),
        ("10.1.3.3", "websocket", "websocket.close"),
    ],
)
def test_client_address_middleware_serves_only_listed_networks(client, scope_type, expected):
    messages = []

    async def send_message(message):
        messages.append(message)

    middleware = ClientAddressMiddleware(PlainTextResponse("ok"), parse_networks(["10.1.2.0/255.255.255.0"]))
    run_blocking(middleware({"type": scope_type, "client": (client, 1234)}, None, send_message))
    assert messages[0].get("status", messages[0]["type"]) == expected


def test_server_on_sigint_completes_demo_runs(dashboard, tmp_path):
    server = dashboard()
    wait_until(
        lambda: [read_summary(run).get("steps", 0) > 0 for run in tmp_path.glob("runs/*")] == [True] * 2
    )
    children = psutil.Process(server.pid).children(recursive=True)
    run_processes = [child for child in children if "resource_tracker" not in " ".join(child.cmdline())]
    server.send_signal(signal.SIGINT)
    assert server.wait() == 0
    assert not [child for child in run_processes if child.is_running()]
    summaries = [read_summary(run) for run in tmp_path.glob("runs/*")]
    assert {(s["controller"], s["status"]) for s in summaries} == {
        ("aqc", "completed"),
        ("ddpg", "completed"),
    }


@pytest.mark.parametrize("invalid_option", ["port", "broker", "runs", "network"])
def test_command_with_invalid_option_prints_one_error_line(invalid_option, tmp_path):
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        option, message = {
            "port": (f"--port={occupied.getsockname()[1]}", "address already in use"),
            "broker": (f"--broker=127.0.0.1:{find_free_port()}", "no MQTT broker answers"),
            "network": ("--allow-from=10.1.2", "--allow-from='10.1.2' is invalid"),
            "runs": ("--runs=file", "--runs=file is not a directory"),
        }[invalid_option]
        process = run_cli("dashboard", "--port=0", option, cwd=tmp_path)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
    assert message in process.stderr
    assert os.listdir(tmp_path) == ["file"]
