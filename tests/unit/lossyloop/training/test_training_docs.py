"""The manual's tables of training options."""

import inspect
import re
from pathlib import Path

import typer
from msgspec.structs import asdict

from lossyloop.cli.training import commands
from lossyloop.training.api import train
from lossyloop.training.settings import PRESETS, load_settings

MANUAL = (Path(__file__).parents[4] / "docs" / "ddpg.md").read_text(encoding="utf-8")


def read_table_rows(heading):
    section = MANUAL.split(f"### {heading}\n")[1].split("\n#")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in row] for row in rows[2:]]


def test_manual_settings_table_has_every_setting_with_its_preset_values():
    rows = read_table_rows("Settings")
    assert [row[0].strip("`") for row in rows] == list(asdict(PRESETS["default"]))
    for column, preset in enumerate(("default", "paper"), 1):
        documented_values = {row[0].strip("`"): row[column].strip("`") for row in rows}
        assert load_settings("default", documented_values) == PRESETS[preset]


def test_manual_options_table_has_every_command_option_and_python_argument():
    rows = read_table_rows("Options")
    parameters = typer.main.get_command(commands).params
    options = {name for parameter in parameters for name in (*parameter.opts, *parameter.secondary_opts)}
    expected_options = {name for name in options if name.startswith("--") and "completion" not in name}
    assert {name for row in rows for name in re.findall(r"--[\w-]+", row[0])} == expected_options
    arguments = {name for row in rows for name in re.findall(r"`\**(\w+)", row[1])}
    assert arguments >= set(inspect.signature(train).parameters)
