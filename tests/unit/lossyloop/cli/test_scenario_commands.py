"""The commands `schema` and `scenarios`."""

import json
import tomllib

from jsonschema import Draft202012Validator
from support import run_cli


def test_schema_command_output_validates_scenario_and_rejects_unknown_key():
    schema = json.loads(run_cli("schema").stdout)
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    scenario = tomllib.loads(run_cli("scenarios", "aqc").stdout)
    validator.validate(scenario)
    assert not validator.is_valid(scenario | {"stepz": 10})


def test_scenarios_command_unknown_name_suggests_closest():
    process = run_cli("scenarios", "reacter")
    assert process.returncode == 2
    assert "reactor" in process.stderr
