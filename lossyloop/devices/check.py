"""Checking the devices that a scenario declares."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Sequence

from lossyloop.devices.connection import DeviceConnection, PacketT
from lossyloop.devices.controller import ControllerDeviceCheck
from lossyloop.devices.findings import DeviceReport, FatalCheckError, Finding
from lossyloop.devices.plant import check_plant_device
from lossyloop.launcher.tool_client import await_on_selector_loop
from lossyloop.simulation.loop import Loop
from node_core.batch_math import Array
from node_core.config.array_fields import Vector
from node_core.config.fields import parse_argument
from node_core.config.scenario import ScenarioSource
from node_core.device_guards import require_input_limit
from node_core.errors import BadInput
from node_core.protocol.data_messages import CommandMessage, StateMessage
from node_core.protocol.topics import Topics
from node_core.transport.broker import Broker


async def check_devices(
    scenario: ScenarioSource,
    *,
    broker: str | Broker,
    run_id: str,
    drive: float | Sequence[float] | None = None,
    overdrive: bool = False,
    timeout: float = 5.0,
    on_finding: Callable[[str, Finding], None] = lambda role, finding: None,
) -> dict[str, DeviceReport]:
    """Check a scenario's plant device, controller device, or both, against the protocol.

    Parameters
    ----------
    scenario : str, path, mapping or Scenario
        It must have ``kind = "external"`` in [plant] or [controller].
    broker : str or Broker
        The broker that the devices are connected to.
    run_id : str
        The run id that the devices use.
    drive : float or sequence of float, optional
        A safe input with which to test a plant's commands. Without it, nothing is sent to a plant.
    overdrive : bool
        Also send a plant twice its input limit, NaN and infinity.
    timeout : float
        The seconds to wait for a device.
    on_finding : callable
        Called with the role and each finding, as soon as it is known.

    Returns
    -------
    dict of str to DeviceReport
        The reports by role: "plant" or "controller".

    Raises
    ------
    BadInput
        If an argument is invalid, or a run with `run_id` is live.
    BrokerError
        If the broker refuses a subscription, or a device fails because the broker denies a topic.
    """
    loop, address, topics = Loop(scenario), Broker.parse(broker), Topics(run_id)
    require_input_limit(loop.context)
    model, roles = loop.plant.model, list(filter(loop.context.is_external, ("plant", "controller")))
    if not roles:
        raise BadInput('the scenario has no device; set kind = "external" in [plant] or [controller]')
    test_input = _validate_test_input(loop, drive, overdrive)

    async def check_plant(report: DeviceReport) -> None:
        connection = DeviceConnection(address, topics, topics.state, StateMessage, model)
        async with connection.connect(topics.actuation), _attribute_failures(connection, report):
            await check_plant_device(
                connection, loop, report, test_input=test_input, overdrive=overdrive, timeout=timeout
            )

    async def check_controller(report: DeviceReport) -> None:
        connection = DeviceConnection(address, topics, topics.command, CommandMessage, model)
        async with connection.connect(topics.observation), _attribute_failures(connection, report):
            await connection.require_no_live_run()
            await ControllerDeviceCheck(connection, loop, report, timeout).run_checks()

    checks = {"plant": check_plant, "controller": check_controller}
    reports = {role: DeviceReport(on_finding=functools.partial(on_finding, role)) for role in roles}
    for role, report in reports.items():
        await await_on_selector_loop(checks[role](report))
    return reports


@contextlib.asynccontextmanager
async def _attribute_failures(
    connection: DeviceConnection[PacketT], report: DeviceReport
) -> AsyncIterator[None]:
    """End the checks at a fatal failure, and raise `BrokerError` if the broker explains a failure."""
    with contextlib.suppress(FatalCheckError):
        yield
    if report.failed_checks:
        await connection.require_delivery()


def _validate_test_input(loop: Loop, drive: float | Sequence[float] | None, overdrive: bool) -> Array | None:
    limits = loop.plant.model.input_limits
    if drive is None:
        if overdrive:
            raise BadInput("--overdrive requires --drive")
        return None
    if not loop.context.is_external("plant"):
        raise BadInput('--drive requires a plant device, but plant.kind is not "external"')
    test_input = parse_argument("--drive", drive, Vector("m", broadcast=True), m=loop.plant.model.m)
    if limits and (limits.clip_input(test_input) != test_input).any():
        raise BadInput(
            f"--drive must be within plant.input_limit, from {limits.lower.tolist()} to "
            f"{limits.upper.tolist()}, got {test_input.tolist()}"
        )
    if overdrive and limits is None:
        raise BadInput("--overdrive requires plant.input_limit, which the scenario does not set")
    return test_input
