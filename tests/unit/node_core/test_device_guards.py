import shutil

import pytest
from example_devices import PLANT_SCENARIO
from support import ROOT

import lossyloop
from channel.__main__ import create_node as create_channel
from lossyloop.records.scenario_file import write_scenario
from node_core.context import RunContext
from node_core.device_guards import check_watchdog_timeout, find_max_packet_length, require_input_limit
from plant_node.__main__ import create_node as create_plant


def load_context(overrides):
    return RunContext(lossyloop.Scenario.load(PLANT_SCENARIO, overrides))


@pytest.mark.parametrize(
    ("limit", "key"),
    [(None, "input_limit"), ({"min": 0}, "input_limit.max"), ({"max": 1}, "input_limit.min")],
)
def test_run_external_plant_with_open_input_range_is_refused(limit, key):
    with pytest.raises(lossyloop.BadInput, match=f"plant.{key} is required .*inf"):
        lossyloop.run(PLANT_SCENARIO, set={"plant.input_limit": limit})


@pytest.mark.parametrize("create_node", [create_plant, create_channel])
def test_node_external_plant_without_input_limit_is_refused(create_node):
    with pytest.raises(lossyloop.BadInput, match="input_limit is required"):
        create_node(
            load_context({"plant.input_limit": None}), lossyloop.Broker.parse("mqtt://127.0.0.1"), "rig"
        )


@pytest.mark.parametrize("limit", ["inf", float("inf"), {"min": 0, "max": "inf"}])
def test_infinite_input_limit_is_accepted_and_stored(tmp_path, limit):
    loop = lossyloop.Loop(lossyloop.Scenario.load(PLANT_SCENARIO, {"plant.input_limit": limit}))
    write_scenario(loop, tmp_path)
    stored = RunContext(lossyloop.Scenario.load(tmp_path))
    require_input_limit(loop.context)
    require_input_limit(stored)
    limits = stored.config.plant.build_input_limits(1)
    assert limits is None or limits.upper[0] == float("inf")


def test_stored_device_run_without_input_limit_opens(tmp_path):
    directory = shutil.copytree(ROOT / "tests/stored/runs/format-1-external-plant", tmp_path / "run")
    path = directory / "scenario.toml"
    path.write_text(path.read_text().replace("input_limit = [5.0]\n", ""))
    assert "input_limit" not in lossyloop.load(directory).scenario.data["plant"]
    lossyloop.report(directory, out=tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size


def test_find_max_packet_length_includes_scheduled_changes():
    change = {"step": 9, "key": "controller.packet_length", "value": 7}
    assert find_max_packet_length(load_context({"controller.packet_length": 2, "change": [change]})) == 7


def test_check_watchdog_timeout_without_reported_watchdog_assumes_half_second():
    trigger = {"kind": "send-on-delta", "threshold": 1}
    overrides = {"channel.sensor.trigger": trigger, "channel.actuator.trigger": trigger}
    check_watchdog_timeout(load_context(overrides), None)
    slow = load_context(overrides | {"clock.period": 0.1})
    check_watchdog_timeout(slow, 1.0)
    with pytest.raises(lossyloop.BadInput, match=r"0\.7 s apart.*taken as 0\.5 s"):
        check_watchdog_timeout(slow, None)
