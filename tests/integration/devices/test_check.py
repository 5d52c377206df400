"""check-device passes the examples, and names the fault in each mutated copy."""

import asyncio
import json
import signal

import pytest
from example_devices import (
    CONTROLLER_SCENARIO,
    NO_BUFFER_EDIT,
    OFFSET_RIG_EDIT,
    OFFSET_RIG_OVERRIDES,
    PLANT_SCENARIO,
    POSITION_ONLY_EDITS,
)
from support import Sniffer, run_cli, wait_until

from lossyloop import BadInput, Scenario
from lossyloop.devices.check import check_devices

_ACCEPT_CONDITION = "self.last_command_k < k <= self.k and (self.k - k) * PERIOD <= WATCHDOG_TIMEOUT"
PLANT_MUTATIONS = {
    "format": {'"x": self.rig.read()': '"x": self.rig.read()[:1]'},
    "numbering": {'{"k": k, "x"': '{"k": 7, "x"'},
    "period": {"PERIOD = 0.02": "PERIOD = 0.04"},
    "receipt": {'"used": self.used': '"used": k - 1'},
    "age": {_ACCEPT_CONDITION: "self.last_command_k < k <= self.k"},
    "commands": {'prefix + "actuation"': 'prefix + "command"'},
    "order": {"self.last_command_k < k <= self.k": "k <= self.k"},
    "future": {"self.last_command_k < k <= self.k": "self.last_command_k < k"},
    "malformed": {"(ValueError, TypeError,": "(TypeError,", "keepalive=2": "keepalive=0"},
    "watchdog": {"(k - self.accept_step) * PERIOD > WATCHDOG_TIMEOUT": "False"},
    "limit": {"max(low, min(high, float(value)))": "min(high, value)"},
    "buffer": {"offset < len(self.sequence)": "False"},
    "non-finite": {" and all(map(math.isfinite, v))": ""},
}
CONTROLLER_MUTATIONS = {
    "probe": {"encode_command(PROBE_STEP,": "encode_command(0,"},
    "format": {'"u": sequence[0]': '"u": sequence[0][0]'},
    "commands": {"encode_command(k, self.law": "encode_command(k + 1, self.law"},
    "repeat": {"if k > self.k:": "if k >= self.k:", "self.law.act(k, x, r)": "[[secrets.randbits(31)]]"},
    "gaps": {"if k > self.k:": "if k == self.k + 1:"},
    "malformed": {"(ValueError, TypeError,": "(TypeError,"},
    "new run": {"self.__init__()": "pass"},
    "instance": {'"instance": INSTANCE': '"instance": k'},
}


async def check_mutated_devices(broker, start_device, device, scenario, faults, **options):
    """Start one device per fault, each with its own run id, and check them concurrently."""
    semaphore = asyncio.Semaphore(3)  # one event loop cannot answer many devices in time

    async def check_device(fault):
        run_id = fault.replace(" ", "-")
        async with semaphore:
            process = start_device(device, broker.url, run_id, faults[fault])
            assert "connected" in await asyncio.to_thread(process.stderr.readline)
            reports = await check_devices(scenario, broker=broker.url, run_id=run_id, **options)
            process.kill()
            return reports

    checks = map(check_device, faults)
    return dict(zip(faults, await asyncio.gather(*checks), strict=True))


async def test_check_devices_mutated_plant_fails_matching_check(broker, start_device):
    faults = PLANT_MUTATIONS | {"none": {}, "retain": {'"state", state)': '"state", state, retain=True)'}}
    reports = await check_mutated_devices(
        broker, start_device, "plant_device", PLANT_SCENARIO, faults, drive=0.1, overdrive=True
    )
    failed = {fault: report["plant"].failed_checks for fault, report in reports.items()}
    assert failed == {fault: [fault] for fault in PLANT_MUTATIONS} | {"none": [], "retain": []}
    statuses = {
        fault: {finding.check: finding.status for finding in reports[fault]["plant"].findings}
        for fault in faults
    }
    assert (statuses["none"]["retain"], statuses["retain"]["retain"]) == ("ok", "warning")
    assert statuses["none"]["non-finite"] == "ok"


async def test_check_devices_mutated_controller_fails_matching_check(broker, start_device):
    faults = CONTROLLER_MUTATIONS | {"none": {}}
    reports = await check_mutated_devices(
        broker, start_device, "controller_device", CONTROLLER_SCENARIO, faults, timeout=2.5
    )
    failed = {fault: report["controller"].failed_checks for fault, report in reports.items()}
    assert failed == {fault: [fault] for fault in CONTROLLER_MUTATIONS} | {"none": []}


async def test_check_devices_output_plant_with_buffer_trigger_and_offset_names_each_fault(
    broker, start_device
):
    overrides = OFFSET_RIG_OVERRIDES | {
        "plant.C": [[1, 0]],
        "controller.packet_length": 4,
        "channel.sensor.trigger": {"kind": "send-on-delta", "threshold": 0.1},
    }
    correct = OFFSET_RIG_EDIT | POSITION_ONLY_EDITS["plant_device"] | {"(-5.0, 5.0)": "(2.5, 5.0)"}
    sequence = "self.sequence = [clip_input(v) for v in sequence]"
    mutations = {
        "none": ({}, []),
        "whole-state": ({"options.position_only)": "False)"}, ["format"]),
        "no-buffer": (NO_BUFFER_EDIT, ["scenario"]),
        "no-hold": ({"len(self.sequence) > 1:": "True:"}, ["hold"]),
        "symmetric": ({"(-5.0, 5.0)": "(-5.0, 5.0)"}, ["limit"]),
        "unclipped-future": (
            {sequence: "self.sequence = [clip_input(sequence[0]), *sequence[1:]]"},
            ["limit"],
        ),
        "kept-future": ({sequence: f"{sequence} + self.sequence[len(sequence) :]"}, ["buffer"]),
    }
    faults = {fault: correct | edits for fault, (edits, _) in mutations.items()}
    scenario = Scenario.load(PLANT_SCENARIO, overrides)
    reports = await check_mutated_devices(
        broker, start_device, "plant_device", scenario, faults, drive=3.1, overdrive=True
    )
    failed = {fault: report["plant"].failed_checks for fault, report in reports.items()}
    assert failed == {fault: expected for fault, (_, expected) in mutations.items()}
    assert {"hold", "buffer", "limit"} <= {finding.check for finding in reports["none"]["plant"].findings}


async def test_check_devices_controller_with_outputs_and_without_future_fails_sequence(broker, start_device):
    overrides = {"plant.C": [[1, 0], [1, 1]], "reference.value": [1, 2], "controller.packet_length": 3}
    faults = {"none": {"PACKET_LENGTH = 1": "PACKET_LENGTH = 3"}, "single": {}}
    scenario = Scenario.load(CONTROLLER_SCENARIO, overrides)
    reports = await check_mutated_devices(broker, start_device, "controller_device", scenario, faults)
    assert [report["controller"].failed_checks for report in reports.values()] == [[], ["sequence"]]


def test_check_device_micropython_plant_passes(broker, start_device):
    start_device("esp32_plant", broker.url, "rig")
    process = run_cli(
        "check-device",
        PLANT_SCENARIO,
        "--broker",
        broker.url,
        "--run-id=rig",
        "--drive=0.1",
        "--overdrive",
        "--json",
    )
    assert process.returncode == 0, process.stdout
    assert {"check": "non-finite", "verdict": "ok"}.items() <= json.loads(process.stdout)["plant"][-1].items()


def test_check_device_without_drive_sends_nothing_and_on_sigint_restores_idle_input(
    broker, start_device, spawn
):
    start_device("plant_device", broker.url, "rig", PLANT_MUTATIONS["watchdog"])
    start_device("plant_device", broker.url, "driven", PLANT_MUTATIONS["watchdog"])
    with Sniffer(broker, "rig") as passive_sniffer, Sniffer(broker, "driven") as active_sniffer:
        passive_check = spawn("check-device", PLANT_SCENARIO, "--broker", broker.url, "--run-id=rig")
        active_check = spawn(
            "check-device", PLANT_SCENARIO, "--broker", broker.url, "--run-id=driven", "--drive=-0.2"
        )
        wait_until(lambda: any(state["v"] == [-0.2] for state in active_sniffer.get_messages("state")))
        active_check.send_signal(signal.SIGINT)
        assert active_check.communicate()[1] == "error: interrupted\n"
        wait_until(lambda: active_sniffer.get_messages("state")[-1]["v"] == [0])
        assert "skipped  plant commands" in passive_check.communicate()[0]
        assert (
            passive_check.returncode == 0
            and passive_sniffer.get_messages("state")
            and not passive_sniffer.get_payloads("actuation")
        )


def test_check_device_during_live_run_sends_nothing(broker, spawn):
    with Sniffer(broker, "rig") as sniffer:
        spawn("node", "plant", CONTROLLER_SCENARIO, "--broker", broker.url, "--run-id=rig")
        wait_until(lambda: sniffer.get_messages("status/plant"))
        process = run_cli("check-device", CONTROLLER_SCENARIO, "--broker", broker.url, "--run-id=rig")
        assert process.returncode == 2 and "the run 'rig' is live" in process.stderr
        assert not sniffer.get_payloads("observation")


def test_check_device_wrong_run_id_suggests_active_id(broker, start_device):
    assert "connected" in start_device("plant_device", broker.url, "rig").stderr.readline()
    process = run_cli("check-device", PLANT_SCENARIO, "--broker", broker.url, "--timeout=1")
    assert process.returncode == 1 and "a device publishes under the run id 'rig'" in process.stdout


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("aqc", {}, "the scenario has no device"),
        (CONTROLLER_SCENARIO, {"drive": 1}, "--drive requires a plant device"),
        (PLANT_SCENARIO, {"drive": 6}, "within plant.input_limit"),
        (PLANT_SCENARIO, {"drive": [1, 1]}, "a list of 1 number"),
        (PLANT_SCENARIO, {"drive": float("nan")}, "--drive"),
        (PLANT_SCENARIO, {"overdrive": True}, "requires --drive"),
    ],
)
async def test_check_devices_invalid_options_raise_bad_input(broker, scenario, options, message):
    with pytest.raises(BadInput, match=message):
        await check_devices(scenario, broker=broker.url, run_id="rig", **options)
