"""The command `certify`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from lossyloop.cli.common import JsonOption, ScenarioArgument, SetOption, load_scenario
from node_core.errors import BadInput

commands = typer.Typer()


@commands.command()
def certify(
    scenario: ScenarioArgument = "ddpg",
    set: SetOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the certificate to this new JSON file.")
    ] = None,
    check: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Check this certificate against the scenario, without a solver."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Prove that a policy or a gain is mean-square stable, and find the largest certified loss."""
    from lossyloop.certification import api

    if check and out:
        raise BadInput("--check reads a certificate and --out writes one; give only one of them")
    loaded_scenario = load_scenario(scenario, set)
    result = api.check_certificate(check, loaded_scenario) if check else api.certify(loaded_scenario, out=out)
    if as_json:
        print(json.dumps(result.as_dict()))
        return
    if check:
        print(f"{check} passes the check.\n")
    print(result)
    if out:
        print(f"\nWrote {out}")
