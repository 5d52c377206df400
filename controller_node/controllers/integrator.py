"""The integral term of a control law, with anti-windup."""

import numpy as np

from controller_node.controllers.base import StepContext
from node_core.batch_math import Array, select
from node_core.model import Model


class Integrator:
    """Holds the part of each input that integral action contributes, in `value`.

    An input's integral grows only until that input reaches its limit. It can always shrink back.
    """

    def __init__(self, batch_size: int, model: Model) -> None:
        self.value: Array = np.zeros((batch_size, model.m))
        self._limits = model.input_deviation_limits

    def add_increment(self, step: StepContext, increment: Array, u: Array) -> None:
        """Add `increment` in the active runs. `u` is the law's input with the integral as it was."""
        if self._limits:
            feedforward = step.tracking.source.get_feedforward(step.k) if step.tracking else None
            total = u if feedforward is None else u + feedforward
            lowest, highest = (
                np.minimum(self._limits.lower - total, 0.0),
                np.maximum(self._limits.upper - total, 0.0),
            )
            increment = np.minimum(np.maximum(increment, lowest), highest)
        self.value = select(step.active, self.value + increment, self.value)
