"""The context that a user's controller can ask for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from node_core.batch_math import Array
from node_core.model import InputLimits, Model


@dataclass(frozen=True, slots=True)
class AppliedStep:
    """An acknowledgement: during step `k` the plant's mean input was `applied`.

    `delivered` tells whether that was command k. `command_index` is the applied command, or −1.
    """

    k: int
    delivered: bool
    command_index: int
    applied: Array


@dataclass(frozen=True, slots=True)
class ControlContext:
    """The argument `context` of a user's `act(k, x, context)`. Vectors are physical values of one run.

    Attributes
    ----------
    period
        The sampling period in seconds.
    model
        The nominal model with A, B, C, Q, R and the operating point. A and B are zero if there is none.
    input_limits
        Their `lower` and `upper` ends, or None.
    packet_length
        The inputs that a command holds.
    reference
        The setpoint of this step.
    measurement
        The newest measurement, or None before the first.
    observation_age
        The steps since that measurement was taken.
    estimate
        The estimator's state, or None without an estimator.
    acks
        The acknowledgements that arrived at this step, oldest first.
    """

    period: float
    model: Model
    input_limits: InputLimits | None
    packet_length: int
    reference: Array
    measurement: Array | None
    observation_age: int
    estimate: Array | None
    acks: list[AppliedStep]
    _get_future_reference: Callable[[int], Array]

    def preview_reference(self, step_count: int) -> Array:
        """Return the setpoints of this and the following steps, of shape (step_count, p)."""
        return np.array([self._get_future_reference(index) for index in range(step_count)])
