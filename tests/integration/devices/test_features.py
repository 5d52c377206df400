"""Outputs, setpoints, operating points, buffers and triggers, with the example devices in real loops."""

import asyncio
import time

import numpy as np
import pytest
from example_devices import (
    CONTROLLER_SCENARIO,
    NO_BUFFER_EDIT,
    OFFSET_RIG_EDIT,
    OFFSET_RIG_OVERRIDES,
    PLANT_SCENARIO,
    POSITION_ONLY_EDITS,
    POSITION_SCENARIO,
    run_plant_device,
)
from support import Sniffer, wait_until

import lossyloop


@pytest.mark.parametrize("device", ["plant_device", "esp32_plant"])
def test_position_device_with_kalman_filter_and_buffer_reaches_setpoint(broker, start_device, device):
    start_device(device, broker.url, "rig", POSITION_ONLY_EDITS[device])
    with Sniffer(broker, "rig") as sniffer:
        result = run_plant_device(broker, scenario=POSITION_SCENARIO)
        states = {state["k"]: state for state in sniffer.get_messages("state")}
        commands = {command["k"]: command for command in sniffer.get_messages("actuation")}
    trace = result.trace
    assert result.status == "completed" and np.isnan(result.x).all()
    assert not any("x" in state for state in states.values())
    assert np.nanmax(np.abs(trace["y1"][-25:] - 0.5)) < 0.03
    assert np.nanmedian(np.abs(trace["xhat1"] - trace["y1"])) < 0.01
    assert (result.delivered & np.isnan(trace["measured1"])).sum() > 10  # predicted commands
    assert (trace["buffer_offset"] > 0).sum() > 40

    played = [
        (state["v"], commands[k - 1 - state["offset"]]["future"][state["offset"] - 1])
        for k, state in states.items()
        if state["offset"] and states.get(k - state["offset"], {}).get("used") == k - 1 - state["offset"]
    ]
    np.testing.assert_allclose(*zip(*played, strict=True), rtol=1e-9)
    assert (
        max(command["k"] for command in commands.values()) - min(commands) < 300
    )  # none after the last step

    # The target input of a setpoint r is 4r.
    error, u = trace["y1"] - trace["r1"], result.applied[:, 0] - 4 * trace["r1"]
    assert result.cost == pytest.approx(0.02 * np.nansum(error**2 + 0.01 * u**2), rel=0.15)
    assert result.summary["tracking"]["iae"][0] == pytest.approx(0.02 * np.nansum(np.abs(error)), rel=0.15)


def test_plant_device_at_operating_point_with_asymmetric_limits_is_damped(broker, start_device):
    start_device("plant_device", broker.url, "rig", OFFSET_RIG_EDIT | {"(-5.0, 5.0)": "(-99.0, 99.0)"})
    with Sniffer(broker, "rig") as sniffer:
        result = run_plant_device(broker, OFFSET_RIG_OVERRIDES | {"controller.packet_length": 3})
        inputs = [[command["v"], *command["future"]] for command in sniffer.get_messages("actuation")]
    assert result.status == "completed" and result.summary["final_norm"] < 0.1 * result.summary["peak"] < 0.3
    assert result.u.min() < 2.5 or result.u.max() > 5
    assert np.min(inputs) >= 2.5 and np.max(inputs) <= 5
    running_cost = (result.x - [20, 0]) ** 2 @ [10, 1] + 0.1 * (result.applied[:, 0] - 3) ** 2
    assert result.cost == pytest.approx(0.02 * np.nansum(running_cost), rel=0.15)


def test_plant_device_losing_a_third_of_states_has_true_cost_and_predicted_commands(broker, start_device):
    edits = {
        "if client.is_connected():": "if client.is_connected() and k % 3:",
        "return [self.position, self.velocity]": "return [1.0, 0.0]",
    }
    start_device("plant_device", broker.url, "rig", edits)
    overrides = {"steps": 90, "cost.R": 1e-9, "channel.actuator.loss": 0, "estimator.kind": "kalman"}
    result = run_plant_device(broker, overrides | {"controller": {"kind": "gain", "K": [[1, 1]]}})
    is_lost = np.isnan(result.x[:, 0])
    assert result.cost == pytest.approx(90 * 0.02 * 10)
    assert result.summary["estimated_steps"] == (is_lost | np.isnan(result.applied[:, 0])).sum() >= 60
    assert result.delivered[is_lost].mean() > 0.3


def test_plant_device_sending_in_bursts_has_jitter_of_burst_interval(broker, start_device):
    publish = 'client.publish(prefix + "state", state)'
    edits = {
        "start_time, k = time.perf_counter(), 0": "start_time, k, queued = time.perf_counter(), 0, []",
        publish: "queued.append(state)\n"
        "                while k % 15 == 0 and queued:\n"
        '                    client.publish(prefix + "state", queued.pop(0))',
    }
    start_device("plant_device", broker.url, "rig", edits)
    jitter = run_plant_device(broker, {"steps": 90}).summary["jitter"]
    assert jitter["max"] > 0.26 and 0.1 < jitter["p50"] < 0.25


def test_sensor_trigger_with_plant_device_does_not_trip_watchdog(broker, start_device):
    start_device("plant_device", broker.url, "rig")
    trigger = {"kind": "send-on-delta", "threshold": 100}
    overrides = {"steps": 100, "channel": {"sensor": {"trigger": trigger}}, "plant.input_limit": 0.1}
    result = run_plant_device(broker, overrides)
    assert result.status == "completed" and result.summary["packets"]["sensor"]["sent"] <= 12
    assert result.summary["idle"] > 70 and result.summary["lost"]["injected"] == 0
    assert (result.applied[result.delivered.argmax() :] != 0).all()


def test_plant_device_with_own_trigger_has_idle_and_estimated_steps(broker, start_device):
    silence = 'if k % 4:\n            state |= {"x": None, "silent": True}\n        if self.position_only:'
    start_device("plant_device", broker.url, "rig", {"if self.position_only:": silence})
    result = run_plant_device(broker, {"steps": 60, "channel.actuator.loss": 0})
    assert result.status == "completed" and result.summary["estimated_steps"] >= 45
    assert result.summary["idle"] > 35 and "plant" not in result.summary["ignored"]


@pytest.mark.parametrize(
    ("edits", "overrides", "message"),
    [
        (NO_BUFFER_EDIT, {"controller.packet_length": 4}, 'packet_length=4 needs .* have no "buffer"'),
        (
            {"WATCHDOG_TIMEOUT = 0.5": "WATCHDOG_TIMEOUT = 0.1"},
            {"channel.sensor.trigger": {"kind": "send-on-delta", "threshold": 1}},
            "max_silence=8, commands can be 0.18 s apart, but the plant device's watchdog is 0.1 s",
        ),
    ],
)
def test_run_with_unsuitable_plant_device_is_refused_before_any_command(
    broker, start_device, edits, overrides, message
):
    start_device("plant_device", broker.url, "rig", edits)
    with Sniffer(broker, "rig") as sniffer:
        with pytest.raises(lossyloop.BadInput, match=message):
            run_plant_device(broker, overrides)
        sniffer.wait_until_drained()
        assert not sniffer.get_payloads("actuation")


async def test_live_changes_with_plant_device_respect_buffer_and_move_setpoint(broker, start_device):
    start_device("plant_device", broker.url, "rig", {"BUFFER_LENGTH = 16": "BUFFER_LENGTH = 3"})
    connection = {"broker": broker.url, "run_id": "rig"}
    overrides = {"reference.value": [0, 0], "steps": 300}
    run = asyncio.create_task(lossyloop.run_async(PLANT_SCENARIO, set=overrides, **connection))
    await lossyloop.inject_async({"reference.value": [0.5, 0]}, timeout=30, **connection)
    with pytest.raises(lossyloop.BadInput, match=r'packet_length=4 needs .* "buffer": 3'):
        await lossyloop.inject_async({"controller.packet_length": 4}, **connection)
    await lossyloop.inject_async({"controller.packet_length": 3}, **connection)
    result = await run
    assert [change["value"] for change in result.summary["changes"] if "length" in change["key"]] == [3]
    assert np.nanmax(np.abs(result.x[-10:, 0] - 0.5)) < 0.05


def test_controller_device_with_sequences_equals_simulated_gain(broker, start_device):
    start_device("controller_device", broker.url, "rig", {"PACKET_LENGTH = 1": "PACKET_LENGTH = 4"})
    overrides = {"controller.packet_length": 4, "channel.actuator.loss": 0.5, "plant.noise": 0.1}
    result = lossyloop.run(CONTROLLER_SCENARIO, set=overrides, broker=broker.url, run_id="rig")
    gain = {"controller.kind": "gain", "controller.K": [[-3.75, 1.25]]}
    expected = lossyloop.simulate(CONTROLLER_SCENARIO, set=overrides | gain)
    np.testing.assert_allclose(result.x, expected.x, atol=1e-9)
    assert (result.trace["buffer_offset"] == expected.trace["buffer_offset"]).all()
    assert result.trace["buffer_offset"].max() == 3


def test_controller_device_with_outputs_follows_reference(broker, start_device):
    start_device(
        "controller_device", broker.url, "rig", {"((-3.75, 1.25),)": "((0.5,),)", "COUNT = 2": "COUNT = 1"}
    )
    overrides = {
        "plant": {"A": [[1, 0.1], [0, 0.5]], "B": [[0], [1]], "C": [[2, 0]], "x0": [0, 0]},
        "reference": {"kind": "step", "step": 10, "value": [3]},
    }
    result = lossyloop.run(CONTROLLER_SCENARIO, set=overrides, broker=broker.url, run_id="rig")
    np.testing.assert_allclose(result.u[:, 0], 0.5 * (result.trace["r1"] - result.trace["y1"]))
    assert result.summary["tracking"]["final_error"][0] < 1e-3


async def test_controller_device_without_instance_restarted_gets_note(broker, start_device):
    edits = {', "instance": INSTANCE': ""}
    device = start_device("controller_device", broker.url, "rig", edits)
    overrides = {"clock": {"mode": "realtime", "period": 0.02}, "steps": 200}
    with Sniffer(broker, "rig") as sniffer:
        run = lossyloop.run_async(CONTROLLER_SCENARIO, set=overrides, broker=broker.url, run_id="rig")

        def restart_device():
            wait_until(lambda: sniffer.get_payloads("actuation"))
            device.kill()
            time.sleep(0.5)
            start_device("controller_device", broker.url, "rig", edits)

        result, _ = await asyncio.gather(run, asyncio.to_thread(restart_device))
    assert any("may have restarted" in note for note in result.summary["notes"])


# Ticks that wrap after 2,048 ms, where a board's wrap after 12 days.
_SHORT_TICKS = """import time as real_time

class time:
    sleep_ms = real_time.sleep_ms
    ticks_ms = lambda: real_time.ticks_ms() % 2048
    ticks_add = lambda ticks, delta: (ticks + delta) % 2048
    ticks_diff = lambda later, earlier: (later - earlier + 1024) % 2048 - 1024
"""


def test_esp32_plant_after_outage_of_over_half_tick_range_keeps_its_clock(broker, start_device):
    start_device("esp32_plant", broker.url, "rig", {"import time\n": _SHORT_TICKS})

    def measure_start_time():
        """Return the time of the device's step 0, by its latest state."""
        with Sniffer(broker, "rig") as sniffer:
            wait_until(lambda: len(sniffer.get_payloads("state")) > 5)
            return time.monotonic() - 0.02 * sniffer.get_messages("state")[-1]["k"]

    start_time = measure_start_time()
    broker.kill()
    time.sleep(1.2)
    broker.start()
    assert measure_start_time() == pytest.approx(start_time, abs=0.5)  # a missed wrap would add 2 s
