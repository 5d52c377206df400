"""The checks of how a plant device takes single commands.

A command holds the user's test input, the idle input, or their midpoint. The midpoint is a sentinel: only
commands that the device must ignore carry it, so a state that reports it proves a fault.
"""

import math

from lossyloop.devices.connection import MALFORMED_PAYLOADS
from lossyloop.devices.plant_driver import (
    TRIAL_STEPS,
    PlantDriver,
    Responder,
    encode_command,
    has_used_new_command,
)
from lossyloop.devices.plant_passive import get_max_watchdog_timeout
from node_core.protocol.data_messages import StateMessage

_MIN_ON_TIME_FRACTION = 0.8
_FUTURE_STEP_OFFSET = 10**6


class ActivePlantCheck:
    """Sends valid and invalid commands to a plant device, and checks the inputs that it reports.

    Parameters
    ----------
    driver : PlantDriver
        After `run_passive_checks`, so that its first state is older than the watchdog timeout.
    """

    def __init__(self, driver: PlantDriver) -> None:
        self._driver, self._report, self._period = driver, driver.report, driver.model.period
        self._watchdog_timeout = get_max_watchdog_timeout(self._period)
        self._test_input, self._sentinel_input = driver.test_input, driver.sentinel_input

    async def run_checks(self) -> None:
        """Run the checks in order.

        Raises
        ------
        FatalCheckError
            If the remaining checks cannot run.
        """
        await self._check_expired_commands()
        await self._check_valid_commands()
        await self._check_reordered_commands()
        await self._check_future_commands()
        await self._check_malformed_commands()
        await self._check_watchdog()

    async def _check_expired_commands(self) -> None:
        expired_k = self._driver.connection.received[0].packet.k
        await self._check_sentinel_ignored(
            "age",
            lambda k: [encode_command(expired_k, self._sentinel_input)],
            success="an expired command is ignored",
            failure=f"the device applied a command older than {self._watchdog_timeout:g} s; "
            "compare the command's k with the current step",
        )

    async def _check_valid_commands(self) -> None:
        states = await self._driver.run_trial("commands", self._encode_test_response, 2 * TRIAL_STEPS)
        driven_states = [state for state in states if self._driver.has_input(state, self._test_input)]
        if not driven_states:
            raise self._report.add_fatal_failure(
                "commands",
                f"v remained {states[-1].v} under commands of {self._test_input.tolist()}; subscribe to "
                f"{self._driver.connection.topics.actuation}, ignore unknown keys, and report the input in v",
            )
        delays = [state.k - state.used for state in driven_states if state.used is not None]
        if not delays or min(delays) < 1:
            raise self._report.add_fatal_failure(
                "commands", 'the input changed, but "used" is not the k of the accepted command'
            )
        on_time_count = sum(state.used == state.k - 1 for state in states[1:])
        measurement = f"{on_time_count} of {len(states) - 1} commands were used within their step"
        self._report.add_result(
            "commands",
            passed=on_time_count >= _MIN_ON_TIME_FRACTION * len(states),
            success=measurement,
            failure=f"{measurement}; accept commands between ticks, enable TCP_NODELAY, "
            "or increase clock.period",
            severity="warning",
        )

    async def _check_reordered_commands(self) -> None:
        await self._check_sentinel_ignored(
            "order",
            lambda k: [*self._encode_test_response(k), encode_command(k - 1, self._sentinel_input)],
            success="an out-of-order command is ignored",
            failure="an older command replaced a newer one; accept only a k above the last accepted k",
        )

    async def _check_future_commands(self) -> None:
        def encode_response(k: int) -> list[bytes]:
            future_command = encode_command(k + _FUTURE_STEP_OFFSET, self._sentinel_input)
            return [*self._encode_test_response(k), future_command]

        if self._has_sentinel(await self._driver.run_trial("future", encode_response)):
            # The device now rejects every k below that step, so no further check can run.
            raise self._report.add_fatal_failure(
                "future",
                "the device accepted a command for a future step; ignore a k above that of the last state, "
                "and restart the device",
            )
        self._report.add_finding("future", "ok", "a command for a future step is ignored")
        await self._require_commands_accepted("future", "a command for a future step blocked all later ones")

    async def _check_malformed_commands(self) -> None:
        def encode_response(k: int) -> list[bytes]:
            return [
                *MALFORMED_PAYLOADS,
                b'{"k":%d}' % k,
                encode_command(k, []),
                encode_command(k, [*self._sentinel_input, self._sentinel_input[-1]]),
                encode_command(None, self._sentinel_input),
            ]

        passed = await self._check_sentinel_ignored(
            "malformed",
            encode_response,
            success="malformed commands are ignored",
            failure="the device applied a command with too many values or without a k; validate both first",
        )
        if passed:
            await self._require_commands_accepted(
                "malformed", "the device accepts no commands after malformed ones; catch the decoding error"
            )

    async def _check_watchdog(self) -> None:
        await self._driver.run_trial("watchdog", self._encode_test_response)
        step_count = math.ceil(self._watchdog_timeout / self._period) + 2
        states = await self._driver.run_trial("watchdog", lambda k: [], step_count, self._driver.is_idle)
        self._report.add_result(
            "watchdog",
            passed=self._driver.is_idle(),
            success=f"v returned to {self._driver.idle_input.tolist()} {len(states) * self._period:.2g} s "
            "after the last command",
            failure=f"v was still {states[-1].v} {self._watchdog_timeout:g} s after the last command; "
            "fall back to a safe input",
        )

    def _encode_test_response(self, k: int) -> list[bytes]:
        return [encode_command(k, self._test_input)]

    def _has_sentinel(self, states: list[StateMessage]) -> bool:
        return any(self._driver.has_input(state, self._sentinel_input) for state in states)

    async def _check_sentinel_ignored(
        self, check: str, responder: Responder, *, success: str, failure: str
    ) -> bool:
        passed = not self._has_sentinel(await self._driver.run_trial(check, responder))
        self._report.add_result(check, passed=passed, success=success, failure=failure)
        if not passed:  # overwrite the sentinel, which would otherwise fail the next check too
            await self._driver.run_trial(check, self._encode_test_response)
        return passed

    async def _require_commands_accepted(self, check: str, failure: str) -> None:
        states = await self._driver.run_trial(check, self._encode_test_response, 2 * TRIAL_STEPS)
        if not has_used_new_command(states):
            raise self._report.add_fatal_failure(check, failure)
