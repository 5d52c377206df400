"""The commands that execute one run, and those that describe scenarios."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from lossyloop.cli.common import (
    RUNS_DIRECTORY,
    JsonOption,
    OutOption,
    ScenarioArgument,
    SetOption,
    load_scenario,
)
from lossyloop.formatting.progress import show_progress
from lossyloop.formatting.run_summary import format_summary
from lossyloop.records.files import PLOT_FILE
from node_core.errors import LossyloopError

if TYPE_CHECKING:
    from lossyloop.records.result import Result

commands = typer.Typer()


@commands.command()
def run(
    scenario: ScenarioArgument = "aqc",
    set: SetOption = None,
    out: OutOption = None,
    json: JsonOption = False,
    broker: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="LOSSYLOOP_BROKER",
            help="mqtt://[user@]host:port or mqtts://. The default is a private broker on loopback.",
        ),
    ] = None,
    run_id: Annotated[str | None, typer.Option(metavar="ID", help="The run's name on the broker.")] = None,
) -> None:
    """Run a scenario as three processes over MQTT."""
    from lossyloop.launcher.launcher_factory import create_launcher
    from node_core.runtime.event_loop import handle_stop_signals, run_event_loop

    launcher = create_launcher(
        load_scenario(scenario, set),
        output_directory=out,
        parent_directory=RUNS_DIRECTORY,
        broker=broker,
        run_id=run_id,
        save_plot=False,  # `report_result` saves it after the summary is printed
    )

    async def execute_run() -> "Result":
        with (
            handle_stop_signals(launcher.request_stop),
            show_progress("starting", launcher.step_count) as update_progress,
        ):
            return await launcher.run(update_progress)

    report_result(run_event_loop(execute_run()), json)


@commands.command()
def simulate(
    scenario: ScenarioArgument = "aqc", set: SetOption = None, out: OutOption = None, json: JsonOption = False
) -> None:
    """Run a scenario in one process, without MQTT."""
    from lossyloop.records.simulator import open_simulation

    with (
        open_simulation(load_scenario(scenario, set), out, RUNS_DIRECTORY) as (record, step_count),
        show_progress("simulating", step_count) as update_progress,
    ):
        result = record(update_progress)
    report_result(result, json)


@commands.command()
def scenarios(
    name: Annotated[str | None, typer.Argument(help="Print this scenario's TOML, as a template.")] = None,
) -> None:
    """List the bundled scenarios, or print one."""
    from lossyloop.simulation.catalog import scenarios
    from node_core.config.fields import Choice, parse_argument
    from node_core.config.scenario import list_bundled_scenarios

    if name is not None:
        files = list_bundled_scenarios()
        path = files[parse_argument("scenario", name, Choice(*files))]
        print(path.read_text("utf-8"), end="")
        return
    descriptions = scenarios()
    name_width = max(map(len, descriptions))
    for name, description in descriptions.items():
        print(f"{name:<{name_width}}  {description}")


@commands.command()
def schema() -> None:
    """Print the JSON Schema of scenario files, for completion and checks in an editor."""
    from node_core.config.scenario_config import build_scenario_schema

    print(json.dumps(build_scenario_schema(), indent=2))


def report_result(result: "Result", as_json: bool) -> None:
    """Print the summary, as text or JSON, and save the plot.

    Raises
    ------
    LossyloopError
        If the run was aborted. A diverged run is a valid result.
    """
    assert result.directory is not None
    if as_json:
        print(json.dumps(result.summary), flush=True)
    else:
        for label, text in [*format_summary(result.summary), ("directory", str(result.directory))]:
            print(f"{label:<11} {text}", flush=True)
    try:
        result.plot(result.directory / PLOT_FILE)
    finally:
        if result.status == "aborted":
            raise LossyloopError(f"the run was aborted: {result.summary['reason']}")
