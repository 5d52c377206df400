"""The command that checks a user's device."""

from typing import TYPE_CHECKING, Annotated

import typer

from lossyloop.cli.common import (
    BrokerOption,
    JsonOption,
    RunIdOption,
    ScenarioArgument,
    SetOption,
    load_scenario,
)
from node_core.errors import LossyloopError
from node_core.protocol.topics import DEFAULT_BROKER, DEFAULT_RUN_ID

if TYPE_CHECKING:
    from lossyloop.devices.findings import DeviceReport, Finding

commands = typer.Typer()


@commands.command()
def check_device(
    scenario: ScenarioArgument,
    broker: BrokerOption = DEFAULT_BROKER,
    run_id: RunIdOption = DEFAULT_RUN_ID,
    set: SetOption = None,
    drive: Annotated[
        str | None,
        typer.Option(metavar="V", help="Move the plant: test commands with this safe input, 0.1 or [0.1,0]."),
    ] = None,
    overdrive: Annotated[
        bool,
        typer.Option(
            "--overdrive", help="Also send twice the input limit, and NaN. Disconnect the actuator."
        ),
    ] = False,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds to wait for the device.")] = 5.0,
    json: JsonOption = False,
) -> None:
    """Check a plant or controller device against the protocol, and report how to correct each fault.

    It sends a plant nothing, unless you give --drive.
    """
    import asyncio

    import msgspec

    from lossyloop.devices.check import check_devices
    from node_core.config.overrides import parse_value
    from node_core.runtime.event_loop import handle_stop_signals, run_event_loop

    def print_finding(role: str, finding: "Finding") -> None:
        if not json:
            print(f"{finding.status:<8} {role + ' ' + finding.check:<21} {finding.text}", flush=True)

    async def run_checks() -> "dict[str, DeviceReport]":
        check = check_devices(
            load_scenario(scenario, set),
            broker=broker,
            run_id=run_id,
            drive=None if drive is None else parse_value(drive),
            overdrive=overdrive,
            timeout=timeout,
            on_finding=print_finding,
        )
        task = asyncio.create_task(check)

        def cancel_checks() -> None:
            task.cancel()

        with handle_stop_signals(cancel_checks):  # cancellation restores the idle input
            try:
                return await task
            except asyncio.CancelledError:
                raise LossyloopError("interrupted") from None

    reports = run_event_loop(run_checks())
    if json:
        print(msgspec.json.encode({role: report.findings for role, report in reports.items()}).decode())
    failed = [f"{role} {check}" for role, report in reports.items() for check in report.failed_checks]
    if failed:
        raise LossyloopError(f"the device failed: {', '.join(failed)}")
