"""Setpoints, the buffer, the safety filter and several loops, in real Chromium against real nodes."""

import csv
import re
import signal
import zipfile

import numpy as np
from page_support import (
    click_button,
    click_slider,
    locate_status,
    measure_colour_fraction,
    wait_for_confirmation,
    wait_for_steps,
)
from playwright.sync_api import expect
from support import wait_until

import lossyloop
from channel.grants import GRANTED

ENDLESS = {"clock.mode": "realtime", "clock.timeout": 60, "steps": 100_000}
NOT_SCHEDULED_RGB = [153, 153, 153]
BLUE_RGB = [0, 114, 178]


def stop_run(process, directory):
    process.send_signal(signal.SIGINT)
    process.wait()
    return lossyloop.load(directory)


def test_page_setpoint_control_changes_reference_and_labels_stay_text(
    page, broker, dashboard, start_run, tmp_path
):
    markup = "<b>{{7*7}}</b>"
    overrides = ENDLESS | {"clock.period": 0.05, "signals.outputs": f'["{markup}"]'}
    run = start_run("one", overrides, "servo")
    page.goto(dashboard(f"--broker={broker.url}").url)
    expect(locate_status(page, "one")).to_have_text("running")
    expect(page.locator("[data-panel=output] .legend-entry")).to_have_text([f"{markup} (rad)", "reference"])
    expect(page.locator("[data-panel=state] .legend-entry")).to_have_text(
        ["angle (rad)", "speed (rad/s)", "estimate"]
    )
    expect(page.locator(".field-name")).to_have_text(f"{markup} (rad)")
    assert page.locator("b").count() == 0
    wait_until(lambda: measure_colour_fraction(page, "output", BLUE_RGB) > 0)

    expect(page.get_by_label("Setpoint 1")).to_have_value("1")
    page.get_by_label("Setpoint 1").fill("-0.5")
    wait_for_steps(page, 15)  # heartbeats must not overwrite the entry
    click_button(page, "Apply")
    (step,) = wait_for_confirmation(page, "setpoint -0.5")
    wait_for_steps(page, 20)
    reference = stop_run(run, tmp_path / "runs" / "one").r[:, 0]
    assert reference[step - 1] == 1
    assert set(reference[step:]) == {-0.5}


def test_page_packet_length_slider_shows_buffer_and_moves_limit(page, broker, dashboard, start_run):
    start_run("one", {"clock.timeout": 60, "channel.actuator.loss": 0.3})
    url = dashboard(f"--broker={broker.url}").url
    page.goto(url)
    limit, panel = page.locator(".limit").first, page.locator("[data-panel=buffer_offset]")
    expect(limit).to_have_text("critical 44%")  # 1/1.5²
    wait_for_steps(page, 5)
    expect(panel).to_be_hidden()

    click_slider(page, "packet-length", 3 / 9)
    (step,) = wait_for_confirmation(page, "packet length 4")
    expect(limit).to_have_text("critical 67%")  # 1/1.5
    expect(panel.locator(".hint")).to_have_text(re.compile(r"^[1-9][\d.]*% of steps"))
    wait_for_steps(page, 40)
    expected_offset, has_buffer = 0, False
    for row in csv.DictReader(page.request.get(f"{url}/live/one.csv").text().splitlines()):
        if row["delivered"] == "1":
            expected_offset, has_buffer = 0, int(row["k"]) >= step
        else:
            has_buffer = has_buffer and expected_offset < 3
            expected_offset = expected_offset + 1 if has_buffer else 0
        assert float(row["buffer_offset"]) == expected_offset


def test_page_safety_filter_chart_shows_fraction_in_trace(page, broker, dashboard, start_run, tmp_path):
    page.goto(f"{dashboard(f'--broker={broker.url}').url}/?window=all")
    overrides = {"controller.kind": "gain", "controller.K": "[[0,0]]", "controller.safety_filter": "true"}
    start_run("one", overrides | {"clock.mode": "lockstep", "steps": 200, "plant.noise": 0.01}).wait()
    fraction = lossyloop.load(tmp_path / "runs" / "one").trace["filtered"].mean()
    assert 0.1 < fraction < 1
    expect(page.locator("[data-panel=filtered] .hint")).to_have_text(f"{fraction:.0%} of steps")
    wait_until(lambda: measure_colour_fraction(page, "filtered", BLUE_RGB) > 0)


def test_page_several_loops_shows_grants_and_changes_medium(page, broker, dashboard, start_run, tmp_path):
    overrides = ENDLESS | {"clock.period": 0.05, "plant.bound": 1e100, "plant.on_loss": "zero"}
    run = start_run("one", overrides, "three-pendulums")
    url = dashboard(f"--broker={broker.url}").url
    page.goto(url)
    expect(page.locator(".tile .state")).to_have_text(["running"] * 3)
    expect(page.locator(".chip .block")).to_have_text(["one"])
    wait_until(lambda: measure_colour_fraction(page, "medium", BLUE_RGB) > 0.01)
    wait_until(lambda: measure_colour_fraction(page, "loop2-packets", NOT_SCHEDULED_RGB) > 0.01)

    page.locator("[data-control=medium] .q-select").click()
    page.get_by_role("option", name="max-age").click()
    wait_for_confirmation(page, "scheduler max-age")
    page.get_by_label("Budget in each step").fill("2")
    click_button(page, "Budget")
    (step,) = wait_for_confirmation(page, "budget 2 slots")
    click_button(page, "pendulum-2")
    expect(page.locator(".run:visible .id")).to_have_text(["one-pendulum-2"])
    wait_for_steps(page, 20)

    result = stop_run(run, tmp_path / "runs" / "one")
    carried_counts = np.sum(
        [loop.grants["sensor1"][: step + 10] == GRANTED for loop in result.loops.values()], axis=0
    )
    assert (carried_counts[:step].max(), carried_counts[step:].max()) == (1, 2)
    (tmp_path / "one.zip").write_bytes(page.request.get(f"{url}/recorded/one.zip").body())
    with zipfile.ZipFile(tmp_path / "one.zip") as archive:
        assert "one/loops/pendulum-3/grants.csv" in archive.namelist()
