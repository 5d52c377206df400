"""The output of `lossyloop schema`, checked by the jsonschema library."""

import json

import pytest
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from scenario_files import SCENARIO_FILES, format_test_id
from support import run_cli

import lossyloop


@pytest.fixture(scope="module")
def schema():
    completed = run_cli("schema")
    assert completed.returncode == 0, completed.stderr
    return json.loads(completed.stdout)


@pytest.fixture(scope="module")
def validator(schema):
    return Draft202012Validator(schema)


def find_table_schemas(node):
    """Yield each subschema that lists all the keys of a table."""
    if isinstance(node, dict):
        if "additionalProperties" in node:
            yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from find_table_schemas(child)


def test_schema_is_valid_in_its_declared_dialect(schema):
    assert validator_for(schema, default=None) is Draft202012Validator
    Draft202012Validator.check_schema(schema)


def test_schema_every_key_has_description_and_valid_default(schema):
    keys = [item for table in find_table_schemas(schema) for item in table["properties"].items()]
    assert {"steps", "noise", "burst", "rho", "K0"} <= {name for name, _ in keys}
    for name, key_schema in keys:
        assert key_schema.get("description"), name
        if "default" in key_schema:
            assert Draft202012Validator(key_schema).is_valid(key_schema["default"]), name


@pytest.mark.parametrize("path", SCENARIO_FILES, ids=format_test_id)
def test_schema_accepts_scenario_file(validator, path):
    validator.validate(lossyloop.Scenario.load(path).data)


@pytest.mark.parametrize(
    "overrides",
    [
        {"stpes": 5},
        {"clock.peroid": 0.1},
        {"plant.nosie": 0.1},
        {"plant.kicks": {"every": 5, "size": 1, "sise": 1}},
        {"channel.actuatr.loss": 0.1},
        {"channel.actuator.los": 0.1},
        {"channel.actuator.loss": {"kind": "gilbert-elliott", "rate": 0.1, "brust": 2}},
        {"channel.sensor.delay": {"kind": "uniform", "high": 1, "jitter": 1}},
        {"channel.sensor.quantizer": {"kind": "log", "rho": 0.5, "maximum": 1}},
        {"controller.gama": 0.3},
        {"controller.K": [1, 2]},
        {"plant.gravity": 9.81},
        {"controller.kind": "aqx"},
        {"plant.on_loss": "keep"},
        {"plant.A": None},
        {"channel.actuator.loss": 1.5},
        {"steps": 0},
    ],
    ids=str,
)
def test_schema_and_loader_both_reject_invalid_key_or_value(validator, overrides):
    scenario = lossyloop.Scenario.load("aqc", overrides)
    assert not validator.is_valid(scenario.data)
    with pytest.raises(lossyloop.BadInput):
        lossyloop.Loop(scenario)
