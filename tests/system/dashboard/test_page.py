"""The page in real Chromium, against real nodes."""

import csv
import functools
import http.server
import json
import re
import signal
import threading
import zipfile
from urllib.parse import urlsplit

import psutil
import pytest
from page_support import (
    click_button,
    click_slider,
    locate_status,
    measure_colour_fraction,
    read_displayed_step,
    record_canvas_labels,
    wait_for_confirmation,
    wait_for_label,
    wait_for_steps,
)
from playwright.sync_api import expect
from support import Sniffer, format_set_options, read_summary, wait_until

import lossyloop

# A stable plant and a long timeout, so that a stall on a loaded machine cannot end the run.
STABLE_PLANT = {
    "plant.A": "[[0,1],[-0.5,0.5]]",
    "plant.switch.0.A": "[[0,1],[-0.6,0.5]]",
    "clock.timeout": 60,
}
FIXED_GAIN = {"controller.kind": "gain", "controller.K": "[[0,0]]", "channel.actuator.quantizer": "none"}
INJECTED_RGB = [213, 94, 0]


def test_page_loss_slider_changes_measured_loss_without_external_requests(page, broker, dashboard, start_run):
    start_run("one", STABLE_PLANT | FIXED_GAIN | {"clock.period": 0.01, "channel.actuator.loss": 0})
    url = dashboard(f"--broker={broker.url}").url
    page.goto(f"{url}/?window=2")
    expect(locate_status(page, "one")).to_have_text("running")
    wait_for_steps(page, 20)
    assert measure_colour_fraction(page, "packets0", INJECTED_RGB) == 0

    record_canvas_labels(page)
    with Sniffer(broker, "one") as sniffer:
        click_slider(page, "actuator-loss", 0.6)
        (step,) = wait_for_confirmation(page, "command loss 60%")
        wait_for_label(page, "command loss 60%")
        wait_until(lambda: sum(command["k"] >= step for command in sniffer.get_messages("command")) > 350)
        sent = [command["k"] for command in sniffer.get_messages("command") if command["k"] >= step][:300]
        arrived = {actuation["k"] for actuation in sniffer.get_messages("actuation")}
    assert sum(k not in arrived for k in sent) / 300 == pytest.approx(0.6, abs=0.12)
    wait_until(lambda: 48 < float(page.locator("[data-metric=lost]").first.inner_text()[:-1]) < 72)
    wait_until(lambda: 0.45 < measure_colour_fraction(page, "packets0", INJECTED_RGB) < 0.7)

    click_button(page, "Pause")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    page.evaluate("new Promise(requestAnimationFrame)")  # a frame may be in flight
    paused_step = read_displayed_step(page)
    page.wait_for_timeout(700)
    assert read_displayed_step(page) == paused_step

    page.reload()
    expect(page.locator("[data-control=actuator-loss] .readout")).to_have_text("60%")
    assert wait_for_confirmation(page, "command loss 60%") == [step]
    wait_for_steps(page, 20)
    assert {urlsplit(requested).netloc for requested in page.urls if not requested.startswith("data:")} == {
        urlsplit(url).netloc
    }


def test_page_controls_with_overlaid_runs_change_both(page, broker, dashboard, start_run, tmp_path):
    runs = [start_run("one", STABLE_PLANT), start_run("two", STABLE_PLANT | FIXED_GAIN)]
    page.goto(dashboard(f"--broker={broker.url}").url)
    expect(page.locator(".run .state")).to_have_text(["running", "running"])
    expect(page.locator(".group .hint:visible")).to_have_text("on one and two")
    wait_for_steps(page, 15)

    click_slider(page, "actuator-loss", 0.3)
    wait_for_confirmation(page, "command loss 30%", 2)
    click_slider(page, "burst", 4 / 19)
    wait_for_confirmation(page, "command loss 30%, bursts of 5", 2)
    click_slider(page, "ack-loss", 0.1)
    wait_for_confirmation(page, "ack loss 10%", 2)
    click_button(page, "Kick")
    wait_for_confirmation(page, "kick 3", 2)
    click_button(page, "Switch dynamics")
    wait_for_confirmation(page, "switch to mode 1", 2)
    page.get_by_role("switch", name="Acks").click()
    wait_for_confirmation(page, "acks off", 1)
    click_button(page, "Observations")
    click_slider(page, "delay", 0.1)
    wait_for_confirmation(page, "observation delay 20 ms", 2)
    page.locator("[data-control=quantizer] .q-select").click()
    page.get_by_role("option", name="uniform, step 0.1").click()
    wait_for_confirmation(page, "observation quantizer uniform, step 0.1", 2)
    click_button(page, "Outage")
    last = max(wait_for_confirmation(page, "observation outage of 10", 2))
    page.get_by_label("Kick size").fill("")
    click_button(page, "Kick")
    expect(page.locator(".entry.notice").first).to_contain_text("refused")

    wait_until(lambda: all(read_summary(tmp_path / "runs" / run)["steps"] > last for run in ("one", "two")))
    for run in runs:
        run.send_signal(signal.SIGINT)
    expect(page.locator(".run .state")).to_have_text(["completed", "completed"])
    wait_until(
        lambda: all(read_summary(tmp_path / "runs" / r)["status"] == "completed" for r in ("one", "two"))
    )
    click_button(page, "one: completed")
    expect(page.locator(".run:visible .id")).to_have_text(["two"])
    page.wait_for_url(re.compile("show=two"))
    page.reload()
    expect(page.locator(".run:visible .id")).to_have_text(["two"])

    expected_changes = [
        ("channel.actuator.loss", 0.3),
        ("channel.actuator.loss", {"kind": "gilbert-elliott", "rate": 0.3, "burst": 5}),
        ("channel.ack.loss", 0.1),
        ("plant.kick", 3),
        ("plant.switch", 1),
        ("channel.sensor.delay", 0.02),
        ("channel.sensor.quantizer", {"kind": "uniform", "step": 0.1}),
        ("channel.sensor.drop", 10),
    ]
    for name, extra_changes in (("one", [("controller.acks", False)]), ("two", [])):
        changes = [(c["key"], c["value"]) for c in read_summary(tmp_path / "runs" / name)["changes"]]
        assert len(changes) == len(expected_changes + extra_changes)
        assert all(change in changes for change in expected_changes + extra_changes)


def test_page_after_broker_restart_recovers(page, broker, dashboard, start_run):
    start_run("one", STABLE_PLANT | FIXED_GAIN)
    page.goto(dashboard(f"--broker={broker.url}").url)
    expect(locate_status(page, "one")).to_have_text("running")
    broker.kill()
    expect(page.get_by_role("alert")).to_contain_text("unreachable")
    expect(locate_status(page, "one")).to_have_text("unknown")
    broker.start()
    expect(locate_status(page, "one")).to_have_text("running")
    expect(page.locator(".alert")).to_be_hidden()
    click_slider(page, "actuator-loss", 0.9)
    wait_for_confirmation(page, "command loss 90%")
    wait_until(lambda: measure_colour_fraction(page, "packets0", INJECTED_RGB) > 0.07)


def test_page_with_failing_runs_shows_status_and_escapes_markup(page, broker, dashboard, spawn, tmp_path):
    markup = "<img src=x onerror=window.injected=1>{{7*7}}`${window.injected=1}`"
    scenario = tmp_path / f"{markup}.toml"
    scenario.write_text(lossyloop.Scenario.load("demo").directory.joinpath("demo.toml").read_text())
    overrides = format_set_options(
        {"description": '"</script><b>bold</b>"', "clock.timeout": 60, "plant.bound": 1e100}
    )

    def start_nodes():
        options = f"--broker={broker.url}", "--run-id=one"
        return [
            spawn("node", role, scenario, *options, *overrides) for role in ("plant", "channel", "controller")
        ]

    nodes = start_nodes()
    page.goto(dashboard(f"--broker={broker.url}").url)
    expect(locate_status(page, "one")).to_have_text("running")
    # 1/1.5² and 1/2²: the products of the unstable eigenvalues are A's determinants.
    expect(page.locator(".limit").first).to_have_text("critical 44%")
    lossyloop.inject({"plant.switch": 1}, broker=broker.url, timeout=60)
    expect(page.locator(".limit").first).to_have_text("critical 25%")
    broker.publish("lossyloop/v1/one/changed", json.dumps({"key": "<b>bold</b>", "step": 1}))
    wait_for_confirmation(page, "<b>bold</b>")
    for _ in range(2):  # first as an update, then in the reloaded page's source
        expect(page.locator(".run .description").first).to_have_text(f"</script><b>bold</b> · {markup}")
        assert page.evaluate("[window.injected, document.querySelector('b, img')]") == [None, None]
        page.reload()

    lossyloop.inject({"plant.kick": 1e100}, broker=broker.url, timeout=60)
    expect(locate_status(page, "one")).to_have_text("diverged")
    expect(page.locator(".control-groups")).to_have_attribute("inert", "")
    for node in nodes:
        node.wait()

    plant, _, controller = start_nodes()
    expect(locate_status(page, "one")).to_have_text("running")
    expect(page.locator(".entry").first).to_contain_text("the previous run diverged")
    controller.kill()
    expect(page.locator(".controller .health").first).to_have_text("silent")
    plant.kill()
    expect(locate_status(page, "one")).to_have_text("dead")


def test_page_from_other_origin_cannot_connect(page, broker, dashboard, tmp_path):
    url = dashboard(f"--broker={broker.url}").url
    connect_script = """async url => {
        const socket = new WebSocket(url.replace('http', 'ws') + '/_nicegui_ws/socket.io/?EIO=4&transport=websocket');
        const opened = await new Promise(resolve => { socket.onopen = () => resolve(true); socket.onerror = () => resolve(false); });
        const polled = await fetch(url + '/_nicegui_ws/socket.io/?EIO=4&transport=polling').then(r => r.ok, () => false);
        return [opened, polled];
    }"""  # noqa: E501
    page.goto(url)
    expect(page.locator(".empty")).to_contain_text("No run is on this broker yet")
    assert page.evaluate(connect_script, url) == [True, True]

    (tmp_path / "index.html").write_text(f"<iframe src='{url}'></iframe>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}")
        assert page.evaluate(connect_script, url) == [False, False]
        assert page.frames[1].locator("#app").count() == 0
        other.shutdown()


def test_page_with_local_broker_runs_scenarios_serves_data_and_cleans_up(page, dashboard, tmp_path):
    server = dashboard()
    page.goto(server.url)
    expect(page.locator(".run .state")).to_have_text(["running", "running"])
    expect(page.locator(".controller .detail")).to_have_text(["aqc", "ddpg"])
    wait_for_steps(page, 10)
    click_button(page, "Scenarios")
    page.locator("[data-scenario='demo+demo-ddpg']").get_by_role("button", name="Stop").click()
    expect(page.locator(".run .state")).to_have_text(["completed", "completed"])

    def download_file(item, kind):
        with page.expect_download() as download:
            page.locator(".item").filter(has_text=item).get_by_role("link", name=kind).first.click()
        return download.value.path()

    (run_directory,) = tmp_path.glob("runs/demo-2*")
    wait_until(lambda: (run_directory / "plot.png").exists())
    click_button(page, "Data")
    buffered = list(csv.DictReader(download_file("Buffered steps", "CSV").read_text().splitlines()))
    with zipfile.ZipFile(download_file(run_directory.name, "ZIP")) as archive:
        trace = archive.read(f"{run_directory.name}/trace.csv")
    assert trace == (run_directory / "trace.csv").read_bytes()
    recorded = list(csv.DictReader(trace.decode().splitlines()))
    assert len(buffered) >= 10
    assert all(
        row[key] == recorded[int(row["k"])][key] for row in buffered for key in ("x1", "applied1", "cost")
    )
    assert "critical loss" in download_file(run_directory.name, "Report").read_text()
    click_button(page, "Close")

    click_button(page, "Scenarios")
    page.locator("[data-scenario=pendulum-realtime]").get_by_role("button", name="Start").click()
    expect(locate_status(page, "pendulum-realtime")).to_have_text("running")
    wait_until(
        lambda: measure_colour_fraction(page, "pendulum0", [0, 114, 178]) > 0.005, what="the pendulum's bob"
    )
    canvas_element = page.locator("[data-canvas=pendulum0]")
    first = canvas_element.evaluate("canvas => canvas.toDataURL()")
    click_button(page, "Kick")
    wait_until(
        lambda: canvas_element.evaluate("canvas => canvas.toDataURL()") != first, what="the pendulum to move"
    )

    children = psutil.Process(server.pid).children(recursive=True)
    assert len(children) >= 5
    server.kill()
    wait_until(lambda: all(map(has_exited, children)), what="the dashboard's child processes to exit")


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
