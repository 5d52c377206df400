"""The report section of one run, of a run of several loops, and of one sweep."""

from pathlib import Path
from typing import Any

from lossyloop.analysis.api import analyze
from lossyloop.formatting.run_summary import format_summary
from lossyloop.formatting.tables import Table
from lossyloop.records.files import LOOPS_DIRECTORY, SCENARIO_FILE
from lossyloop.records.group_result import GroupResult
from lossyloop.records.result import Result
from lossyloop.reports import markup
from lossyloop.reports.scenario_keys import abbreviate_value, flatten_keys
from lossyloop.sweeps.manifest import get_cell_directory
from lossyloop.sweeps.result import Sweep
from node_core.config.files import read_text
from node_core.config.names import normalize_key
from node_core.errors import BadInput
from node_core.limits import MAX_SCENARIO_BYTES

_MAX_CHANGE_ROWS = 100


def render_run_section(result: Result, directory: Path) -> str:
    """Render the summary, plot, changes, limits and scenario of the run stored in `directory`."""
    summary = result.summary
    definitions = [("controller", summary["controller"]), ("clock", summary["mode"])]
    definitions += format_summary(summary | {"notes": []})
    parts = [
        markup.render_element("p", result.scenario.data.get("description", "")),
        markup.render_definitions(definitions),
        markup.render_notes(summary["notes"]),
    ]
    if len(result.t):
        alt_text = "The run's state, input, lost commands and gain over time"
        parts.append(markup.render_image(result.plot(), alt_text))
    if summary["changes"]:
        parts.append(_render_changes(summary["changes"]))
    parts += [
        markup.render_element("h3", "Limits"),
        _render_limits(result),
        _render_scenario("Scenario", directory),
    ]
    return "".join(parts)


def render_group_section(result: GroupResult, directory: Path) -> str:
    """Render the totals, the plot and the scenario of the run of several loops stored in `directory`."""
    summary = result.summary
    parts = [
        markup.render_element("p", result.scenario.data.get("description", "")),
        markup.render_definitions([("clock", summary["mode"]), *format_summary(summary | {"notes": []})]),
        markup.render_notes(summary["notes"]),
        markup.render_image(result.plot(), "Each loop's distance from its target, and who transmitted"),
    ]
    if summary.get("changes"):
        parts.append(_render_changes(summary["changes"]))
    parts += [
        markup.render_notes(
            [f"For one loop's own plot and limits: lossyloop report DIR/{LOOPS_DIRECTORY}/NAME"]
        ),
        _render_scenario("Scenario", directory),
    ]
    return "".join(parts)


def render_sweep_section(sweep: Sweep) -> str:
    """Render the varied keys, plot, tables and first scenario of a sweep."""
    varied_keys = [(axis.key, ", ".join(axis.labels)) for axis in sweep.plan.axes]
    parts = [
        markup.render_element("p", sweep.description),
        markup.render_definitions(varied_keys),
        markup.render_notes(sweep.notes),
        markup.render_image(sweep.plot(), "The fraction of converged runs, and their cost, for each cell"),
    ]
    tables = {
        "Metrics": sweep.table(),
        "Paired comparison": sweep.pairs_table(),
        "Limits": sweep.limits_table(),
    }
    for title, table in tables.items():
        if table and len(table.header) > len(varied_keys):
            parts.append(markup.render_table(table, title))
    parts.append(_render_scenario("Scenario of the first cell", get_cell_directory(sweep.directory, 0)))
    return "".join(parts)


def _render_changes(changes: list[dict[str, Any]]) -> str:
    rows = [
        [f"{change['step']:,}", change["key"], abbreviate_value(change["value"])]
        for change in changes[:_MAX_CHANGE_ROWS]
    ]
    html = markup.render_table(Table(["step", "key", "value"], rows), "Changes")
    if len(changes) > len(rows):
        html += markup.render_notes([f"The scenario below lists the other {len(changes) - len(rows):,}."])
    return html


def _render_limits(result: Result) -> str:
    scenario = result.scenario
    # `analyze` builds the loop, which would import plugins from a directory that may be untrusted.
    for key, value in flatten_keys(scenario.data):
        if isinstance(value, str) and ":" in value and normalize_key(key) != "description":
            return markup.render_notes(
                [f"A report does not load {abbreviate_value(value)}. For the limits: lossyloop analyze DIR"]
            )
    try:
        analysis = analyze(scenario, set={"channel.replay": None})
    except BadInput as error:
        message = str(error).replace(str(scenario.directory), ".")
        return markup.render_notes([f"Cannot compute the limits: {message}"])
    additional_notes = [note for note in analysis.notes if note not in result.summary["notes"]]
    return markup.render_table(analysis.as_table()) + markup.render_notes(additional_notes)


def _render_scenario(title: str, directory: Path) -> str:
    return markup.render_listing(title, read_text(directory / SCENARIO_FILE, MAX_SCENARIO_BYTES))
