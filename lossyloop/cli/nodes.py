"""The commands that join or change a run on an existing broker."""

import importlib
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from lossyloop.cli.common import (
    RUNS_DIRECTORY,
    BrokerOption,
    JsonOption,
    OutOption,
    RunIdOption,
    ScenarioArgument,
    SetOption,
    load_scenario,
)
from lossyloop.cli.runs import report_result
from node_core.protocol.topics import DEFAULT_BROKER, DEFAULT_RUN_ID, NODE_MODULES

commands = typer.Typer()

AgainOption = Annotated[
    bool,
    typer.Option(
        "--again", help="Restart an endless scenario whenever it ends, unless its plant is a device."
    ),
]


class Role(StrEnum):
    """The ROLE argument of `lossyloop node`."""

    plant = "plant"
    channel = "channel"
    controller = "controller"


@commands.command()
def inject(
    changes: Annotated[
        list[str], typer.Argument(metavar="KEY=VALUE...", help="Such as channel.actuator.loss=0.3.")
    ],
    broker: BrokerOption = DEFAULT_BROKER,
    run_id: Annotated[
        str | None,
        typer.Option(metavar="ID", envvar="LOSSYLOOP_RUN_ID", help="Needed if several runs are live."),
    ] = None,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds to wait for the run and its reply.")] = 5.0,
) -> None:
    """Change a live run: loss, delay, quantizer, drop, kick, switch, acks.

    \b
    channel.LINK.loss=0.3   LINK is actuator, sensor or ack
    channel.LINK.delay=20ms
    channel.LINK.quantizer=none
    channel.LINK.drop=10    the next ten packets
    plant.kick=[0.5,0]
    plant.switch=next
    controller.acks=off
    medium.scheduler=max-age
    medium.slots=2
    """  # noqa: D301 (the backspace character tells Typer not to rewrap the paragraph)
    from lossyloop.launcher.injection import inject_async
    from node_core.config.overrides import parse_assignment
    from node_core.runtime.event_loop import run_event_loop

    def print_confirmation(key: str, step: int) -> None:
        print(f"{key} took effect at step {step}", flush=True)

    assignments = list(map(parse_assignment, changes))
    run_event_loop(
        inject_async(
            assignments, broker=broker, run_id=run_id, timeout=timeout, on_confirmed=print_confirmation
        )
    )


@commands.command()
def node(
    role: Annotated[Role, typer.Argument(case_sensitive=False)],
    scenario: ScenarioArgument = "aqc",
    broker: BrokerOption = DEFAULT_BROKER,
    run_id: RunIdOption = DEFAULT_RUN_ID,
    set: SetOption = None,
    loop: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            envvar="LOSSYLOOP_LOOP",
            help="Of a scenario with several loops, serve only this one. Repeatable.",
        ),
    ] = None,
    wait_for_recorder: Annotated[
        bool, typer.Option("--wait-for-recorder", help="For the plant: start only after `record` has joined.")
    ] = False,
    again: AgainOption = False,
) -> None:
    """Run one node. Start all three, in any order; `record` writes the run directory."""
    from node_core.runtime.process import serve_node
    from node_core.transport.broker import Broker

    create_node = importlib.import_module(f"{NODE_MODULES[role]}.__main__").create_node
    parsed_broker = Broker.parse(broker)
    serve_node(
        create_node,
        role.value,
        load_scenario(scenario, set),
        parsed_broker,
        run_id,
        loop_names=loop or (),
        wait_for_recorder=wait_for_recorder,
        restart=again,
    )


@commands.command()
def record(
    scenario: ScenarioArgument = "aqc",
    broker: BrokerOption = DEFAULT_BROKER,
    run_id: RunIdOption = DEFAULT_RUN_ID,
    set: SetOption = None,
    out: OutOption = None,
    under: Annotated[
        Path, typer.Option(metavar="DIR", help="The parent of new run directories, without --out.")
    ] = RUNS_DIRECTORY,
    max_megabytes: Annotated[
        float | None,
        typer.Option(
            "--max-megabytes",
            min=0,
            metavar="MB",
            help="Delete the oldest runs that were recorded with this option when they exceed this size "
            "in total. A renamed run is kept.",
        ),
    ] = None,
    json: JsonOption = False,
    again: AgainOption = False,
) -> None:
    """Record a run whose nodes you start yourself. It must be connected when the run starts."""
    from lossyloop.launcher.recording_service import record_runs
    from lossyloop.records.output_directory import check_output_directory
    from node_core.errors import BadInput
    from node_core.transport.broker import Broker

    if out and again:
        raise BadInput(
            "--out cannot be combined with --again, which creates a directory for each run; use --under"
        )
    if out and max_megabytes is not None:
        raise BadInput(
            "--out cannot be combined with --max-megabytes, which deletes only runs with generated names; "
            "use --under"
        )
    if out:
        check_output_directory(out)
    record_runs(
        load_scenario(scenario, set),
        Broker.parse(broker),
        run_id,
        output_directory=out,
        parent_directory=under,
        max_megabytes=max_megabytes,
        restart=again,
        on_result=lambda result: report_result(result, json),
    )
