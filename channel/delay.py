"""Models of packet delay."""

from typing import Annotated, Protocol

import numpy as np

from node_core.batch_math import Array, PerRunFloat, simplify_per_run
from node_core.config.base import get_fields
from node_core.config.channel_config import DelayConfig
from node_core.config.fields import DURATION
from node_core.config.location import Location
from node_core.config.registry import get_implementation
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.limits import MAX_DELAY_STEPS


class DelayModel(Protocol):
    """A kind is constructed as `Kind(config, context, key_path)`; `key_path` names its random stream."""

    def draw_delay(self, k: int) -> PerRunFloat:
        """Return packet k's delay in seconds."""


class ConstantDelay:
    """The same delay for every packet."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def draw_delay(self, k: int) -> PerRunFloat:
        """Return the delay in seconds."""
        return self._seconds


class UniformDelayConfig(DelayConfig, frozen=True, kw_only=True):
    """A uniform distribution of delays.

    Attributes
    ----------
    low, high
        The shortest and the longest delay.
    """

    low: Annotated[float, DURATION] = 0.0
    high: Annotated[float, DURATION]

    @property
    def mean_seconds(self) -> float:
        """The middle of the interval."""
        return (self.low + self.high) / 2

    def check_values(self, location: Location) -> None:
        """Require an interval that is not empty."""
        if self.high < self.low:
            location.join_key("high").raise_error(f"cannot be below low={self.low:g}")


class UniformDelay:
    """Uniformly distributed delays."""

    config_type = UniformDelayConfig

    def __init__(self, config: UniformDelayConfig, context: RunContext, key_path: str) -> None:
        self._config, self._stream = config, context.create_stream(key_path)

    def draw_delay(self, k: int) -> PerRunFloat:
        """Return packet k's delay in seconds."""
        return self._config.low + (self._config.high - self._config.low) * self._stream.draw_scalar(k)


class NormalDelayConfig(DelayConfig, frozen=True, kw_only=True):
    """A normal distribution of delays, in which negative draws become zero.

    Attributes
    ----------
    mean, jitter
        The mean and the standard deviation.
    """

    mean: Annotated[float, DURATION]
    jitter: Annotated[float, DURATION]

    @property
    def mean_seconds(self) -> float:
        """The mean before negative draws become zero."""
        return self.mean


class NormalDelay:
    """Normally distributed delays."""

    config_type = NormalDelayConfig

    def __init__(self, config: NormalDelayConfig, context: RunContext, key_path: str) -> None:
        self._config, self._stream = config, context.create_stream(key_path, normal=True)

    def draw_delay(self, k: int) -> PerRunFloat:
        """Return packet k's delay in seconds."""
        delay = self._config.mean + self._config.jitter * self._stream.draw_vector(k)[:, 0]
        nonnegative: Array = np.maximum(delay, 0.0)
        return simplify_per_run(nonnegative)


class ExponentialDelayConfig(DelayConfig, frozen=True, kw_only=True):
    """A shifted exponential distribution of delays.

    Attributes
    ----------
    low, mean
        The shortest and the mean delay.
    """

    low: Annotated[float, DURATION] = 0.0
    mean: Annotated[float, DURATION]

    @property
    def mean_seconds(self) -> float:
        """The mean delay."""
        return self.mean

    def check_values(self, location: Location) -> None:
        """Require a mean that is not below the shortest delay."""
        if self.mean < self.low:
            location.join_key("mean").raise_error(f"cannot be below low={self.low:g}")


class ExponentialDelay:
    """Exponentially distributed delays."""

    config_type = ExponentialDelayConfig

    def __init__(self, config: ExponentialDelayConfig, context: RunContext, key_path: str) -> None:
        self._config, self._stream = config, context.create_stream(key_path)

    def draw_delay(self, k: int) -> PerRunFloat:
        """Return packet k's delay in seconds."""
        low, mean = self._config.low, self._config.mean
        return simplify_per_run(low - (mean - low) * np.log(self._stream.draw_vector(k)[:, 0]))


def build_delay_model(delay: float | DelayConfig, context: RunContext, key_path: str) -> DelayModel:
    """Construct the delay model for a link's validated `delay`, within the limit on delays."""
    if not isinstance(delay, DelayConfig):
        _check_delay(delay, context, key_path)
        return ConstantDelay(delay)
    for name, field in get_fields(type(delay)).items():
        if field.field_type is DURATION:
            _check_delay(getattr(delay, name), context, f"{key_path}.{name}")
    return get_implementation("delay", delay.kind)(delay, context, key_path)


def _check_delay(seconds: float, context: RunContext, key_path: str) -> None:
    if seconds > MAX_DELAY_STEPS * context.period:
        raise BadInput(f"{key_path} is {seconds:g} s, more than the limit of {MAX_DELAY_STEPS} periods")
