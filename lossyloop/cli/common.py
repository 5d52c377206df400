"""The arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from node_core.config.scenario import Scenario

RUNS_DIRECTORY = Path("runs")

ScenarioArgument = Annotated[
    str,
    typer.Argument(metavar="SCENARIO", help="A TOML file, a run directory, or a bundled scenario's name."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key of the scenario. Repeatable."),
]
OutOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A new or empty directory. The default is a new one in runs/."),
]
BrokerOption = Annotated[
    str,
    typer.Option(
        metavar="URL",
        envvar="LOSSYLOOP_BROKER",
        help="mqtt://[user@]host:port, or mqtts:// for TLS. A password goes in LOSSYLOOP_PASSWORD.",
    ),
]
RunIdOption = Annotated[
    str, typer.Option(metavar="ID", envvar="LOSSYLOOP_RUN_ID", help="The run's name on the broker.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only the result, as JSON.")]


def load_scenario(source: str, assignments: list[str] | None) -> "Scenario":
    """Load the SCENARIO argument `source`, and apply the KEY=VALUE `assignments` of --set."""
    from node_core.config.overrides import parse_overrides
    from node_core.config.scenario import Scenario

    return Scenario.load(source, parse_overrides(assignments or []))
