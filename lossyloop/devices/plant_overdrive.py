"""The checks of a plant device that send inputs which the rig must never get."""

import math

import numpy as np

from lossyloop.devices.plant_buffer import get_buffer_length
from lossyloop.devices.plant_driver import PlantDriver, create_responder, encode_command, has_used_new_command

_RELATIVE_LIMIT_TOLERANCE = 1e-6


async def check_input_limit(driver: PlantDriver) -> bool:
    """Command inputs beyond each finite end of their range, and return whether the device clipped them."""
    limits = driver.model.input_limits
    assert limits is not None
    ends = np.array([limits.lower, limits.upper])
    scale = np.where(np.isfinite(ends), np.abs(ends), 0.0).max(axis=0)
    half_range = (limits.upper - limits.lower) / 2
    excess = np.where(np.isfinite(half_range), half_range, np.maximum(scale, 1.0))
    expected_range = f"the range from {limits.lower.tolist()} to {limits.upper.tolist()}"
    for excessive in (limits.upper + excess, limits.lower - excess):
        v = np.where(np.isfinite(excessive), excessive, driver.idle_input)
        states = await driver.run_trial("limit", create_responder(v))
        if get_buffer_length(driver) > 1:
            states += await driver.run_pause("limit", create_responder(driver.idle_input, [v]), 1)
        for state in states:
            applied = np.array(state.v)
            if (np.abs(applied - limits.clip_input(applied)) > _RELATIVE_LIMIT_TOLERANCE * scale).any():
                text = f"v was {state.v}; clip every input, buffered ones too, to {expected_range}"
                driver.report.add_finding("limit", "failed", text)
                return False
    driver.report.add_finding("limit", "ok", f"v remained within {expected_range}")
    return True


async def check_non_finite_commands(driver: PlantDriver) -> None:
    """Check that the device ignores a command with NaN or infinity."""
    inputs = [np.full(driver.model.m, value) for value in (math.nan, math.inf)]

    def encode_response(k: int) -> list[bytes]:
        commands = [encode_command(k, v) for v in inputs]
        if get_buffer_length(driver) > 1:
            commands += [encode_command(k, driver.test_input, [v]) for v in inputs]
        return commands

    await driver.run_trial("non-finite", create_responder(driver.test_input))
    driver.report.add_result(
        "non-finite",
        passed=not has_used_new_command(await driver.run_trial("non-finite", encode_response)),
        success="NaN and infinity are ignored",
        failure="the device accepted a command of NaN or infinity; check that each value is finite",
    )
