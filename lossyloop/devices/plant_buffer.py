"""The checks of what a plant device applies between commands: its buffer, and its hold."""

import itertools
import math

import numpy as np

from lossyloop.devices.plant_driver import PlantDriver, create_responder, encode_command
from lossyloop.devices.plant_passive import get_max_watchdog_timeout
from node_core.device_guards import DEFAULT_DEVICE_WATCHDOG
from node_core.limits import MAX_PACKET_LENGTH
from node_core.protocol.data_messages import StateMessage

_MAX_ATTEMPTS = 6  # to observe a playback without a missed tick


def get_buffer_length(driver: PlantDriver) -> int:
    """Return the most inputs that a command for this device can have."""
    return min(max(driver.last_state.buffer, 1), MAX_PACKET_LENGTH)


async def check_buffer(driver: PlantDriver) -> None:
    """Check that the device plays a command's inputs in order, until a newer command or its watchdog."""
    fault = (
        await _find_playback_fault(driver)
        or await _find_replacement_fault(driver)
        or await _find_watchdog_fault(driver)
    )
    driver.report.add_result(
        "buffer",
        passed=fault is None,
        success="future inputs are played in order, and a newer command replaces them",
        failure=fault or "",
    )


async def check_hold(driver: PlantDriver, silence_steps: int) -> None:
    """Check that the device holds its input through a trigger's longest silence."""
    states = await driver.run_pause("hold", create_responder(driver.test_input), silence_steps)
    changed = next((state for state in states if not driver.has_input(state, driver.test_input)), states[0])
    driver.report.add_result(
        "hold",
        passed=driver.has_input(changed, driver.test_input),
        success=f"the input is held through a trigger's silence of {silence_steps} steps",
        failure=f"v was {changed.v} after {changed.k - states[0].k} steps without a command, but a trigger "
        f"can be silent for {silence_steps}; hold the input, and lengthen the watchdog or reduce max_silence",
    )


async def _find_playback_fault(driver: PlantDriver) -> str | None:
    watchdog = driver.last_state.watchdog or DEFAULT_DEVICE_WATCHDOG
    length = get_buffer_length(driver)
    sequence = np.array(
        [driver.sentinel_input if index % 2 else driver.test_input for index in range(length)]
    )
    played_count = min(length - 1, math.ceil(watchdog / driver.model.period) - 2)
    states: list[StateMessage] = []
    for _ in range(_MAX_ATTEMPTS):
        played = await driver.run_pause("buffer", create_responder(sequence[0], sequence[1:]), played_count)
        states = max(states, _take_until_missed_tick(driver, played), key=len)
        if len(states) > played_count:
            break
    if len(states) < 2 <= played_count + 1:
        return "the device missed too many ticks for its buffer to be checked; increase clock.period"
    for state in states:
        offset = state.k - states[0].k
        if not driver.has_input(state, sequence[offset]) or state.offset != offset:
            return (
                f'{offset} steps after a command with "future", the state had v={state.v} and '
                f"offset={state.offset}, expected {sequence[offset].tolist()} and {offset}; "
                "apply the next input in each step without a command"
            )
    return None


def _take_until_missed_tick(driver: PlantDriver, states: list[StateMessage]) -> list[StateMessage]:
    """Return the states before the first that follows a missed tick, as that one reports an earlier input."""
    steps = {entry.packet.k for entry in driver.connection.received}
    return list(itertools.takewhile(lambda state: state.k - 1 in steps, states))


async def _find_replacement_fault(driver: PlantDriver) -> str | None:
    future = [driver.sentinel_input] * (get_buffer_length(driver) - 1)
    sent_steps: list[int] = []

    def encode_response(k: int) -> list[bytes]:
        sent_steps.append(k)  # from the second command on, there is no future
        return [encode_command(k, driver.test_input, future if len(sent_steps) == 1 else None)]

    states = await driver.run_pause("buffer", encode_response, 2)
    if _has_buffered_input(driver, states):
        return 'an old command\'s inputs were played after a command without "future"; discard them'
    return None


async def _find_watchdog_fault(driver: PlantDriver) -> str | None:
    timeout = get_max_watchdog_timeout(driver.model.period)
    step_count, length = math.ceil(timeout / driver.model.period) + 2, get_buffer_length(driver)
    if length <= step_count:
        return None
    await driver.run_trial("buffer", create_responder(driver.test_input, [driver.test_input] * (length - 1)))
    await driver.run_trial("buffer", lambda k: [], step_count, driver.is_idle)
    if driver.is_idle():
        return None
    return (
        f"buffered inputs were still played {timeout:g} s after the last command; let the watchdog end them"
    )


def _has_buffered_input(driver: PlantDriver, states: list[StateMessage]) -> bool:
    return any(state.offset or driver.has_input(state, driver.sentinel_input) for state in states)
