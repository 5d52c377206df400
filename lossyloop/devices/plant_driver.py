"""Driving a plant device for a few steps at a time, within plant.bound."""

import json
import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lossyloop.devices.connection import DeviceConnection
from lossyloop.devices.findings import DeviceReport
from node_core.batch_math import Array
from node_core.device_state import StateReconstructor
from node_core.errors import BadInput
from node_core.protocol.data_messages import StateMessage
from plant_node.plant import Plant

# Maps the k of a state to the payloads to publish in response.
Responder: TypeAlias = Callable[[int], Iterable[bytes]]

TRIAL_STEPS = 10
_MIN_TRIAL_DURATION = 0.2  # seconds; covers a round trip on a slow link
_RELATIVE_INPUT_TOLERANCE = 1 / 8  # of the distance from the idle to the test input; an actuator may round


def encode_command(k: int | None, v: ArrayLike, future: ArrayLike | None = None) -> bytes:
    """Encode an actuation, which need not be valid."""
    command = {"k": k, "v": np.asarray(v).tolist(), "s": "check"}
    if future is not None:
        command["future"] = np.asarray(future).tolist()
    return json.dumps(command).encode()


def create_responder(v: ArrayLike, future: ArrayLike | None = None) -> Responder:
    """Return a responder that answers each state with the same inputs."""
    return lambda k: [encode_command(k, v, future)]


def has_used_new_command(states: list[StateMessage]) -> bool:
    """Return whether the device used a command that was sent in response to one of `states`."""
    return any(state.used is not None and state.used >= states[0].k for state in states)


class PlantDriver:
    """Runs trials, in which each state of the device is answered with commands.

    Parameters
    ----------
    connection : DeviceConnection
        It must have received a state without a command in force.
    plant : Plant
        Gives the period and the state bound.
    report : DeviceReport
        Receives the failure of a trial.
    test_input : ndarray, shape (m,)
        The value of `--drive`.
    timeout : float
        The seconds by which the states of a trial may be late.

    Attributes
    ----------
    idle_input, sentinel_input : ndarray, shape (m,)
        The device's input without commands, and the midpoint between that and `test_input`.

    Raises
    ------
    BadInput
        If `test_input` equals the idle input.
    """

    def __init__(
        self,
        connection: DeviceConnection[StateMessage],
        plant: Plant,
        report: DeviceReport,
        test_input: Array,
        timeout: float,
    ) -> None:
        self.connection, self.report, self.model = connection, report, plant.model
        self.test_input, self.idle_input = test_input, np.array(self.last_state.v)
        self.sentinel_input = (test_input + self.idle_input) / 2
        self._bound, self._timeout = plant.bound, timeout
        self._reconstructor = StateReconstructor(plant.model, None)
        self._tolerance = np.linalg.norm(test_input - self.idle_input) * _RELATIVE_INPUT_TOLERANCE
        if not self._tolerance:
            raise BadInput(f"--drive={test_input.tolist()} equals the idle input; choose another value")

    @property
    def last_state(self) -> StateMessage:
        """The newest state."""
        return self.connection.received[-1].packet

    def has_input(self, state: StateMessage, v: Array) -> bool:
        """Return whether `state` reports the input `v`."""
        return bool(np.linalg.norm(np.array(state.v) - v) <= self._tolerance)

    def is_idle(self) -> bool:
        """Return whether the newest state reports the idle input and no command."""
        return self.last_state.used in (None, -1) and self.has_input(self.last_state, self.idle_input)

    async def run_trial(
        self,
        check: str,
        responder: Responder,
        step_count: int = TRIAL_STEPS,
        stop_condition: Callable[[], bool] = lambda: False,
    ) -> list[StateMessage]:
        """Respond to the next `step_count` states, or until `stop_condition()` holds, and return them.

        Raises
        ------
        FatalCheckError
            If the states stop, or leave the bound. That is a failure of `check`.
        """
        received, period = self.connection.received, self.model.period
        start_index = len(received)
        step_count = max(step_count, math.ceil(_MIN_TRIAL_DURATION / period))

        def is_finished() -> bool:
            state_count = len(received) - start_index
            return (
                self._is_out_of_bounds()
                or state_count >= step_count
                or (state_count > 0 and stop_condition())
            )

        self._set_responder(lambda k: [] if self._is_out_of_bounds() else responder(k))
        timeout = self._timeout + step_count * period
        finished = await self.connection.wait_until(is_finished, timeout)
        if self._is_out_of_bounds():
            raise self.report.add_fatal_failure(
                check,
                f"the state's distance from the operating point exceeded plant.bound = {self._bound:g}, "
                "so driving was stopped",
            )
        if not finished:
            raise self.report.add_fatal_failure(
                check,
                f"received {len(received) - start_index} of {step_count} valid states within {timeout:g} s; "
                "the device may have crashed",
            )
        return [entry.packet for entry in received[start_index:]]

    async def run_pause(self, check: str, responder: Responder, step_count: int) -> list[StateMessage]:
        """Respond to a few states and then to none, and return the states from the last receipt on.

        The first of them reports the last command as used, and up to `step_count` follow it.
        """
        received = self.connection.received
        start_index = len(received)
        await self.run_trial(check, responder)
        await self.run_trial(check, lambda k: [], step_count + TRIAL_STEPS)
        states = [entry.packet for entry in received[start_index:]]
        if not has_used_new_command(states):
            raise self.report.add_fatal_failure(check, "the device took none of this check's commands")
        receipt_step = max(state.k for state in states if state.used is not None and state.used >= 0)
        return [state for state in states if 0 <= state.k - receipt_step <= step_count]

    async def restore_idle_input(self) -> None:
        """Command the idle input: a device without a watchdog would hold the last one indefinitely."""
        self._set_responder(create_responder(self.idle_input))
        received, start_index = self.connection.received, len(self.connection.received)
        await self.connection.wait_until(lambda: len(received) > start_index + 2, 1 + 3 * self.model.period)

    def _is_out_of_bounds(self) -> bool:
        measurement = self.last_state.measurement
        return measurement is not None and self._reconstructor.compute_distance(0, measurement) > self._bound

    def _set_responder(self, responder: Responder) -> None:
        def on_state(state: StateMessage) -> None:
            for payload in responder(state.k):
                self.connection.publish_message(self.connection.topics.actuation, payload)

        self.connection.on_packet = on_state
