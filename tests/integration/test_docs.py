"""The manual's examples run, its commands exist, and its links resolve."""

import re

import pytest
import typer
from markdown_examples import (
    copy_examples,
    extract_code_blocks,
    extract_commands,
    list_pages,
    run_python_examples,
)
from scenario_files import list_loop_scenarios
from support import ROOT, run_cli

import lossyloop
from lossyloop.cli import app
from node_core.config.documents import parse_toml

PAGES = list_pages(ROOT)


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def examples_directory(tmp_path, monkeypatch):
    copy_examples(ROOT, tmp_path)
    monkeypatch.chdir(tmp_path)


@parametrize_pages([page for page in PAGES if extract_code_blocks(page, "python")])
def test_python_examples_in_new_process_succeed(page, tmp_path):
    run_python_examples(page, tmp_path)


@parametrize_pages([page for page in PAGES if extract_code_blocks(page, "toml")])
def test_toml_examples_are_valid_scenarios_or_fragments(page):
    for text in extract_code_blocks(page, "toml"):
        data = parse_toml(text, page.name)
        if not ("plant" in data and "controller" in data):
            data = lossyloop.Scenario.load("aqc").data | data
        for scenario in list_loop_scenarios(data):
            assert lossyloop.Loop(scenario).plant.model.n


@parametrize_pages([page for page in PAGES if extract_commands(page)])
def test_documented_commands_and_options_exist(page):
    commands = typer.main.get_command(app).commands
    for name, *arguments in extract_commands(page):
        known_options = {"--help"}
        for parameter in commands[name].params:
            known_options.update(parameter.opts, parameter.secondary_opts)
        used_options = {argument.partition("=")[0] for argument in arguments if argument.startswith("--")}
        assert used_options <= known_options, (name, arguments)


@parametrize_pages(PAGES)
def test_links_resolve_to_file_and_heading(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{target}#{anchor}"


def test_readme_output_matches_default_scenario():
    lines = run_cli("simulate").stdout.splitlines()
    shown_lines = [line for line in lines if line.startswith(("status ", "cost ", "lost "))]
    assert len(shown_lines) == 3
    assert "\n".join(shown_lines) in (ROOT / "README.md").read_text()
