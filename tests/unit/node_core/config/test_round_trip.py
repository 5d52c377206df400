"""A dumped configuration loads to the same configuration."""

import tomllib

import msgspec
import numpy as np
import pytest
import tomli_w
from scenario_files import SCENARIO_FILES, format_test_id, list_loop_scenarios

import lossyloop
from node_core.config.base import Config, get_fields
from node_core.config.loader import dump_config


def assert_configs_equal(actual, expected, path="config"):
    """Compare the structs key by key, which also detects a key that `dump_config` omits."""
    if isinstance(expected, Config):
        assert type(actual) is type(expected), path
        for name in get_fields(type(expected)):
            assert_configs_equal(getattr(actual, name), getattr(expected, name), f"{path}.{name}")
    elif isinstance(expected, tuple):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_configs_equal(*pair, f"{path}.{index}")
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, err_msg=path, strict=True)
    else:
        assert actual == expected, path


@pytest.mark.parametrize("path", SCENARIO_FILES, ids=format_test_id)
def test_dump_config_through_toml_round_trips(path):
    for scenario in list_loop_scenarios(path):
        config = lossyloop.Loop(scenario).config
        table = dump_config(config)
        document = tomllib.loads(tomli_w.dumps(table))
        reloaded = lossyloop.Loop(lossyloop.Scenario(path.stem, document, path.parent)).config
        assert_configs_equal(reloaded, config)
        assert dump_config(reloaded) == table


def test_dump_config_writes_defaults_and_standard_spellings():
    scenario = {"Steps": 3, "clock": {"period": "10ms"}, "plant": {"a": 2, "B": 1, "on-loss": "HOLD"}}
    table = dump_config(lossyloop.Loop(scenario | {"controller": {"kind": "LQR"}}).config)
    assert (table["steps"], table["seed"], table["clock"]["period"]) == (3, 0, 0.01)
    plant = table["plant"]
    assert (plant["kind"], plant["A"], plant["on_loss"]) == ("linear", [[2]], "hold")
    assert (table["controller"]["kind"], table["controller"]["start"]) == ("lqr", 0)


def test_config_assignment_to_any_table_raises():
    config = lossyloop.Loop("aqc").config
    for table in (config, config.clock, config.plant, config.channel.actuator, config.controller):
        with pytest.raises(AttributeError, match="immutable"):
            setattr(table, msgspec.structs.fields(table)[0].name, None)
