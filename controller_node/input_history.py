"""The inputs that the controller expects the actuator to apply, judging only by the commands it sent."""

import math
from typing import NamedTuple

import numpy as np

from node_core.batch_math import Array, Mask, PerRunFloat, has_any, select


class AppliedInput(NamedTuple):
    """The input of one step, as in `Acknowledgement`. `deviation` is its standard deviation, if uncertain."""

    before: Array
    v: Array
    lag: PerRunFloat
    deviation: Array | None

    def select_runs(self, mask: Mask, other: "AppliedInput") -> "AppliedInput":
        """Return this certain input in the runs of `mask`, and `other` in the rest."""
        deviation = None if other.deviation is None else select(mask, np.zeros_like(self.v), other.deviation)
        before, v = select(mask, self.before, other.before), select(mask, self.v, other.v)
        return AppliedInput(before, v, select(mask, self.lag, other.lag), deviation)


class InputHistory:
    """Follows the mean content of the actuator's buffer under independent losses. Inputs are deviations.

    Parameters
    ----------
    shape
        (batch, m).
    loss
        The probability that a command is lost. With 0, the history mirrors an actuator that gets them all.
    holds
        Whether the actuator holds its last input after the buffer's end. Otherwise it applies zero.
    delay
        The periods from tick k to the arrival of command k.
    retained_steps
        How far back `get_command_input` is asked.
    """

    def __init__(
        self, shape: tuple[int, int], *, loss: float, holds: bool, delay: float = 0.0, retained_steps: int = 1
    ) -> None:
        self._loss, self._holds, self._retained_steps = loss, holds, retained_steps
        self._delay_steps, self._lag = int(delay), delay % 1
        self._zero: Array = np.zeros(shape)
        # The mean inputs from `_next_step` on, if no further command arrives.
        self._plan: list[Array] = [self._zero]
        self._next_step = self._oldest_step = 0
        self._inputs: dict[int, tuple[Array, Array | None]] = {}  # each step's mean and deviation

    def add_command(self, k: int, sent: Mask, inputs: list[Array]) -> None:
        """Note command k, with its inputs as the actuator would apply them."""
        self._advance_to(k)
        deviation = None
        if has_any(sent):
            loss, length = self._loss, max(len(inputs), len(self._plan))
            pairs = list(
                zip(self._extend_plan(inputs, length), self._extend_plan(self._plan, length), strict=True)
            )
            if loss:
                deviation = select(
                    sent, math.sqrt(loss * (1 - loss)) * (inputs[0] - self._plan[0]), self._zero
                )
            self._plan = [select(sent, new + loss * (old - new) if loss else new, old) for new, old in pairs]
        self._finish_step(deviation)
        while self._oldest_step <= k - self._retained_steps:
            del self._inputs[self._oldest_step]
            self._oldest_step += 1

    def get_planned_input(self, k: int) -> Array:
        """Return the mean input of step k if no command k is sent."""
        self._advance_to(k)
        return self._plan[0]

    def get_command_input(self, k: int) -> Array:
        """Return the mean input for the period that starts when command k is due at the actuator."""
        return self._get_entry(k)[0]

    def get_expected_input(self, k: int) -> AppliedInput:
        """Return the mean input of step k, after the commands' delay."""
        v, deviation = self._get_entry(k - self._delay_steps)
        before = self._get_entry(k - self._delay_steps - 1)[0] if self._lag else v
        return AppliedInput(before, v, self._lag, deviation)

    def _get_entry(self, k: int) -> tuple[Array, Array | None]:
        self._advance_to(k + 1)
        return self._inputs[k] if k >= 0 else (self._zero, None)

    def _advance_to(self, k: int) -> None:
        while self._next_step < k:
            self._finish_step(None)

    def _finish_step(self, deviation: Array | None) -> None:
        self._inputs[self._next_step] = self._plan[0], deviation
        self._plan = self._extend_plan(self._plan, 2)[1:]
        self._next_step += 1

    def _extend_plan(self, plan: list[Array], length: int) -> list[Array]:
        return plan + [plan[-1] if self._holds else self._zero] * (length - len(plan))
