"""The examples, commands and names in the release's manual work with the current code."""

import json
import shlex
import sys

import pytest
import typer
from markdown_examples import (
    copy_examples,
    extract_code_blocks,
    extract_commands,
    list_pages,
    run_python_examples,
)
from support import read_summary, run_cli

import lossyloop
from lossyloop.cli import app

from .release import assert_files_identical, assert_json_extends

PYTHON_PAGES = [
    "README.md",
    "docs/dashboard.md",
    "docs/ddpg.md",
    "docs/extending.md",
    "docs/policy-iteration.md",
    "docs/realtime.md",
    "docs/reproduction.md",
    "docs/runs.md",
    "docs/scenarios.md",
    "docs/studies.md",
]
# Each sequence runs in one directory, and must create the files that the pattern matches.
COMMAND_SEQUENCES = {
    "ddpg": (["run ddpg --set channel.actuator.loss=30%"], "runs/*/plot.png"),
    "plugins": (["run examples/own_parts.toml"], "runs/*/own_parts.py"),
    "realtime": (["run aqc --set clock.mode=realtime --set clock.period=10ms"], "runs/*/timing.csv"),
    "report": (["simulate aqc --json", "report runs --out week.html"], "week.html"),
    "sweep": (
        [
            "sweep aqc --vary channel.actuator.loss=0:0.6:0.05 --vary controller.kind=aqc,aqc-rls"
            " --set 'plant.x0={uniform=1}' --set steps=400 --out study",
            "sweep study --metric cost --format pdf --table latex",
            "run study/cells/7 --set run=123",
        ],
        "study/plot.pdf",
    ),
}


@pytest.fixture(scope="module")
def documented_commands(release_root):
    return [arguments for page in list_pages(release_root) for arguments in extract_commands(page)]


def remove_prose(value):
    """Replace the sentences in a command's JSON output, whose wording may change, with None."""
    if isinstance(value, list):
        return [remove_prose(item) for item in value]
    if isinstance(value, dict):
        return {key: remove_prose(item) for key, item in value.items()}
    return None if isinstance(value, str) and " " in value else value


def test_python_pages_of_release_are_all_listed(release_root):
    pages = [page for page in list_pages(release_root) if extract_code_blocks(page, "python")]
    assert pages == [release_root / name for name in PYTHON_PAGES]


@pytest.mark.parametrize("name", PYTHON_PAGES)
def test_python_examples_of_release_run(release_root, tmp_path, name):
    copy_examples(release_root, tmp_path)
    run_python_examples(release_root / name, tmp_path)


def test_grid_world_example_of_release_runs(release_root, spawn):
    process = spawn(release_root / "examples" / "grid_world.py", program=[sys.executable])
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert "wall" in output


def test_commands_of_release_all_parse(documented_commands):
    """This includes the commands that cannot run here, as they name a host, a port or a device."""
    commands = typer.main.get_command(app).commands
    assert len(documented_commands) > 40
    for name, *arguments in documented_commands:
        assert commands[name].make_context(name, arguments).args == []


@pytest.mark.parametrize("name", COMMAND_SEQUENCES)
def test_commands_of_release_run(release_root, documented_commands, tmp_path, name):
    copy_examples(release_root, tmp_path)
    commands, output_pattern = COMMAND_SEQUENCES[name]
    for arguments in map(shlex.split, commands):
        assert arguments in documented_commands
        completed = run_cli(*arguments, cwd=tmp_path)
        assert completed.returncode == 0, completed.stderr
    assert list(tmp_path.glob(output_pattern))


@pytest.mark.usefixtures("without_plots")
def test_scenario_printed_by_release_runs_on_separately_started_nodes(release, broker, spawn, tmp_path):
    scenario = tmp_path / "mine.toml"
    scenario.write_text(release.run_cli("scenarios", "aqc", cwd=tmp_path))
    options = [scenario, "--run-id", "lab1", "--broker", broker.url]
    processes = [
        spawn("record", *options),
        spawn("node", "plant", *options, "--wait-for-recorder"),
        spawn("node", "channel", *options),
        spawn(*options, program=[sys.executable, "-m", "controller_node"]),
    ]
    for process in processes:
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
    (directory,) = tmp_path.glob("runs/*")
    assert read_summary(directory)["run_id"] == "lab1"
    release.call_api("simulate", scenario, out=tmp_path / "expected")
    assert_files_identical(directory / "trace.csv", tmp_path / "expected" / "trace.csv")


@pytest.mark.parametrize("command", ["analyze aqc", "design pendulum", "forecast pendulum-lossy --runs 10"])
def test_json_output_extends_that_of_release(release, tmp_path, command):
    arguments = [*command.split(), "--json"]
    expected = json.loads(release.run_cli(*arguments, cwd=tmp_path))
    actual = json.loads(run_cli(*arguments, cwd=tmp_path).stdout)
    assert_json_extends(remove_prose(actual), remove_prose(expected))


def test_attributes_named_in_prose_of_release_exist():
    """The manual names these outside its code blocks, or in their comments."""
    from lossyloop.mdp import MDP, value_iteration

    with pytest.raises(lossyloop.BadInput):
        lossyloop.simulate("aqc", set={"steps": -1})
    result = lossyloop.simulate("aqc")
    for name in ("k", "t", "x", "u", "v", "applied", "delivered", "cause", "gain", "sector"):
        assert len(getattr(result, name)) == 100, name
    assert len(result.trace["x1"]) == 100
    assert not result.timing

    reproduction = lossyloop.reproduce("grid-world")
    for name in ("claims", "figures", "tables", "left_out"):
        assert hasattr(reproduction, name), name
    assert value_iteration(MDP(transitions=[[[1.0]]], rewards=[[1.0]], discount=0.5)) is not None

    env = lossyloop.make_env("aqc", nominal=True, reward="cost", length=5, input_bound=3)
    observation, info = env.reset(seed=1)
    assert info.keys() >= {"k", "x", "cost"}
    assert observation == pytest.approx(info["x"] / env.state_scale)
    assert env.input_bound == pytest.approx(3)
