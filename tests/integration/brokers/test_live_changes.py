"""`inject` changes the setpoint and the packet length of a live run, at one step on every node."""

import asyncio

import numpy as np
import pytest
from feature_scenarios import load_feature_scenario
from support import Sniffer, assert_as_simulated, read_summary, wait_until

import lossyloop
from lossyloop.launcher import tool_client

MODES = {"lockstep": {"steps": 2500}, "realtime": {"clock.mode": "realtime", "steps": 200}}


def get_packet_lengths(sniffer):
    commands = sniffer.get_messages("command")
    return {command["k"]: 1 + len(command.get("future", [])) for command in commands if "u" in command}


@pytest.mark.parametrize("mode", MODES)
async def test_inject_setpoint_and_packet_length_take_effect_at_the_reported_step(broker, tmp_path, mode):
    """The blocking `inject` is called inside a running event loop, as in a notebook."""
    scenario = load_feature_scenario("setpoint-change", MODES[mode] | {"change": []})
    directory = tmp_path / "run"
    with Sniffer(broker, "live") as sniffer:
        options = {"broker": broker.url, "run_id": "live"}
        run = asyncio.get_running_loop().run_in_executor(
            None, lambda: lossyloop.run(scenario, out=directory, **options)
        )
        wait_until(lambda: sniffer.get_payloads("command"))
        first = lossyloop.inject({"reference.value": [-0.5], "controller.packet_length": 3}, **options)
        second = lossyloop.inject({"reference.value": [0.25]}, **options)
        result = await run
        sniffer.wait_until_drained()
        packet_lengths = get_packet_lengths(sniffer)

    assert result.status == "completed"
    expected_reference = np.full(len(result.x), 0.5)
    expected_reference[first["reference.value"] :] = -0.5
    expected_reference[second["reference.value"] :] = 0.25
    np.testing.assert_array_equal(result.trace["r1"], expected_reference)
    length_step = first["controller.packet_length"]
    assert packet_lengths == {k: 1 if k < length_step else 3 for k in packet_lengths}
    assert set(packet_lengths.values()) == {1, 3}
    assert abs(np.median(result.trace["y1"][-30:]) - 0.25) < 0.05
    assert len(read_summary(directory)["changes"]) == 3
    assert_as_simulated(directory)


async def test_await_on_selector_loop_proactor_loop_forwards_result_and_cancellation(broker, monkeypatch):
    monkeypatch.setattr(tool_client, "_is_proactor_loop", lambda loop: True)
    with pytest.raises(lossyloop.BadInput, match="no run 'absent' is live"):
        await lossyloop.inject_async({"plant.kick": 1}, broker=broker.url, run_id="absent", timeout=0.1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(lossyloop.inject_async({"plant.kick": 1}, broker=broker.url, timeout=600), 0.3)
