"""Prediction of the state for the time at which a command reaches the actuator."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from controller_node.input_history import InputHistory
from node_core.batch_math import Array, PerRunFloat, group_by_integer_part, has_any, select
from node_core.context import RunContext
from node_core.estimation.predictor import StatePredictor
from node_core.limits import ACK_WINDOW
from node_core.model import Model
from node_core.packets import NO_COMMAND, TIME_RESOLUTION, Acknowledgement

_SMOOTHING_RATE = 1 / 8  # of the measured delay, for each acknowledged command


def get_configured_delay(context: RunContext, model: Model, *, predicts: bool) -> float:
    """Return the mean periods from tick k until command k acts, as far as the scenario tells.

    A controller that `predicts` does not wait for an observation that is a period or more late.
    """
    config = context.config
    given = config.controller.compensate_delay if config.controller else False
    sensor = config.channel.sensor.mean_delay / context.period
    if isinstance(given, bool):
        delay = config.channel.actuator.mean_delay / context.period + (
            0.0 if predicts and sensor >= 1 else sensor
        )
    else:
        delay = given / context.period
    delay = round(delay / TIME_RESOLUTION) * TIME_RESOLUTION
    return delay if model.continuous else float(int(delay))


class DelayCompensator:
    """Advances x(k) through the commands in flight, to the arrival of command k. Values are deviations.

    Parameters
    ----------
    delay
        The initial delay in periods.
    measures
        Whether each run's delay follows the acknowledged commands.
    predict_step
        The transition over one period, which an adaptive law replaces with its own.
    """

    def __init__(
        self, model: Model, delay: float, *, measures: bool, predict_step: Callable[[Array, Array], Array]
    ) -> None:
        self.delay: PerRunFloat = delay
        self.max_steps = math.ceil(delay) + ACK_WINDOW
        self._measures, self._continuous = measures, model.continuous
        self._predictor, self._predict_step = StatePredictor(model), predict_step

    def measure_delay(self, acks: Iterable[Acknowledgement]) -> None:
        """Update each run's delay from the commands that the actuator took."""
        for ack in acks if self._measures else ():
            is_sample = ack.received & (ack.command_index != NO_COMMAND)
            sample = ack.k - ack.command_index + ack.lag
            sample = select(sample < self.max_steps, sample, float(self.max_steps))
            self.delay = select(is_sample, self.delay + _SMOOTHING_RATE * (sample - self.delay), self.delay)

    def predict_state(self, k: int, x: Array, history: InputHistory, load: Array | float) -> Array:
        """Return the state at the arrival of command k, under a constant `load` at the inputs."""
        delay = self.delay if self._continuous else self.delay + 0.5  # a discrete plant has whole steps only
        result = x
        for step_count, runs in group_by_integer_part(delay, True):
            predicted, fraction = x, np.clip(delay - step_count, 0.0, 1.0)
            if self._continuous and has_any(runs & (fraction > 0)):
                u = history.get_command_input(k - step_count - 1) + load
                predicted = select(
                    np.atleast_1d(fraction > 0), self._predictor.predict_fraction(x, u, fraction), x
                )
            for step in range(k - step_count, k):
                predicted = self._predict_step(predicted, history.get_command_input(step) + load)
            result = select(runs, predicted, result)
        return result
