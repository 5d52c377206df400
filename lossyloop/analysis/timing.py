"""The delays of a loop in periods, as the channel and the actuator apply them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from channel.delay import ExponentialDelayConfig, NormalDelayConfig, UniformDelayConfig
from node_core.batch_math import round_to_multiple
from node_core.config.channel_config import DelayConfig, LinkConfig
from node_core.limits import MAX_DELAY_STEPS
from node_core.packets import TIME_RESOLUTION


class DelayRange(NamedTuple):
    """The shortest and the longest delay, in periods."""

    low: float
    high: float


@dataclass(frozen=True)
class Timing:
    """When packets take effect. None stands for a delay that varies from packet to packet.

    Attributes
    ----------
    command_delay : float or None
        The periods from tick k until command k acts. A discrete plant has whole steps only.
    shortest_command_delay : float
        The fewest periods from tick k until command k arrives.
    observation_delay_steps : int or None
        The steps after which an estimator gets an observation.
    has_late_acks : bool
        Whether an acknowledgement can miss the controller's next step.
    """

    command_delay: float | None
    shortest_command_delay: float
    observation_delay_steps: int | None
    has_late_acks: bool


def compute_timing(
    sensor: LinkConfig,
    actuator: LinkConfig,
    ack: LinkConfig,
    period: float,
    *,
    predicts: bool,
    continuous: bool,
) -> Timing:
    """Combine the links' delays.

    A controller that `predicts` waits for an observation only if that arrives within the period.
    """
    observation, command = _get_delay_range(sensor.delay, period), _get_delay_range(actuator.delay, period)
    wait = observation
    if predicts and observation.low >= 1:
        wait = DelayRange(0.0, 0.0)
    elif predicts and (observation.high >= 1 or sensor.loss or sensor.outages or sensor.trigger):
        wait = DelayRange(0.0, min(observation.high, 1 - TIME_RESOLUTION))
    low, high = wait.low + command.low, wait.high + command.high
    command_delay = low if low == high else None
    if not continuous and high < math.floor(low) + 1:
        command_delay = float(math.floor(low))
    if not predicts and observation.high - observation.low > 1:  # observations can overtake each other
        command_delay = None
    observation_steps = None
    if observation.high < 1:
        observation_steps = 0
    elif observation.low >= 1 and observation.high <= math.ceil(observation.low):
        observation_steps = math.ceil(observation.low)
    return Timing(command_delay, low, observation_steps, _get_delay_range(ack.delay, period).high > wait.low)


def _get_delay_range(delay: float | DelayConfig, period: float) -> DelayRange:
    seconds = (0.0, math.inf)
    if not isinstance(delay, DelayConfig):
        seconds = (delay, delay)
    elif isinstance(delay, UniformDelayConfig):
        seconds = (delay.low, delay.high)
    elif isinstance(delay, ExponentialDelayConfig):
        seconds = (delay.low, delay.low if delay.mean == delay.low else math.inf)
    elif isinstance(delay, NormalDelayConfig) and not delay.jitter:
        seconds = (delay.mean, delay.mean)
    low, high = (
        float(round_to_multiple(value / period, TIME_RESOLUTION, MAX_DELAY_STEPS)) for value in seconds
    )
    return DelayRange(low, high)
