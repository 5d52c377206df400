"""The checks of a plant device, in order."""

from lossyloop.devices.connection import DeviceConnection
from lossyloop.devices.findings import DeviceReport
from lossyloop.devices.plant_active import ActivePlantCheck
from lossyloop.devices.plant_buffer import check_buffer, check_hold, get_buffer_length
from lossyloop.devices.plant_driver import PlantDriver
from lossyloop.devices.plant_overdrive import check_input_limit, check_non_finite_commands
from lossyloop.devices.plant_passive import run_passive_checks
from lossyloop.simulation.loop import Loop
from node_core.batch_math import Array
from node_core.context import RunContext
from node_core.device_guards import (
    check_buffer_length,
    check_watchdog_timeout,
    find_max_packet_length,
    find_max_silences,
)
from node_core.errors import BadInput
from node_core.protocol.data_messages import StateMessage


async def check_plant_device(
    connection: DeviceConnection[StateMessage],
    loop: Loop,
    report: DeviceReport,
    *,
    test_input: Array | None,
    overdrive: bool,
    timeout: float,
) -> None:
    """Make the passive checks, and with a `test_input` the active ones. See `check_devices`.

    The active checks end with commands for the idle input, also after a failure or a cancellation.

    Raises
    ------
    FatalCheckError
        If the remaining checks cannot run.
    """
    await run_passive_checks(connection, report, timeout)
    _check_capabilities(loop.context, connection.received[-1].packet, report)
    if test_input is None:
        report.add_finding("commands", "skipped", "add --drive V to test commands and the watchdog")
        return
    driver = PlantDriver(connection, loop.plant, report, test_input, timeout)
    try:
        await ActivePlantCheck(driver).run_checks()
        if silence_steps := sum(find_max_silences(loop.context).values()):
            await check_hold(driver, silence_steps)
        if get_buffer_length(driver) > 1:
            await check_buffer(driver)
        if not overdrive:
            report.add_finding("limit", "skipped", "disconnect the actuator, and add --overdrive to test it")
        elif await check_input_limit(driver):
            await check_non_finite_commands(driver)
    finally:
        await driver.restore_idle_input()


def _check_capabilities(context: RunContext, state: StateMessage, report: DeviceReport) -> None:
    """Apply the tests by which a run refuses a device."""
    try:
        check_buffer_length(find_max_packet_length(context), state.buffer)
        check_watchdog_timeout(context, state.watchdog)
    except BadInput as error:
        report.add_finding("scenario", "failed", str(error))
    else:
        report.add_finding("scenario", "ok", "the device's buffer and watchdog suit the scenario")
