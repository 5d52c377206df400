"""Quantizers, and their cost in bits. They assume that floating-point warnings are disabled."""

import math
from typing import Annotated, ClassVar

import numpy as np

from node_core.batch_math import Array
from node_core.config.array_fields import Vector
from node_core.config.channel_config import QuantizerConfig
from node_core.config.fields import POSITIVE, Integer, Number
from node_core.config.loader import validate_config
from node_core.config.location import Location
from node_core.config.registry import get_implementation

_PER_COMPONENT = Vector("signal", broadcast=True)
_MIN_UNIFORM_STEP = 1e-100
_MAX_UNIFORM_LEVEL = 1e200  # so that no finite value is quantized to infinity


def round_up_to_power(u: Array, base: float | Array) -> Array:
    """Return v = sign(u)·base^⌈log|u| / log base⌉, so that |u| ≤ |v| < base·|u|, and v = 0 for u = 0.

    The ceiling of a rounded logarithm is wrong at exact powers, so there the lower power is tried
    first. Where floats have no such level (overflow, subnormals, a base of 1), v = u.
    """
    magnitude = np.abs(u)
    exponent = np.ceil(np.log(magnitude) / np.log(base) - 1e-6)
    # Unlike np.power, float_power has no fast paths that depend on the arrays' shapes.
    level = np.float_power(base, exponent)
    too_small = level < magnitude
    if np.count_nonzero(too_small):
        np.float_power(base, exponent + 1, out=level, where=too_small)
    return np.copysign(np.where(level < base * magnitude, np.maximum(level, magnitude), magnitude), u)


class Quantizer:
    """The quantizer "none", and the base class of the others.

    Attributes
    ----------
    adaptive
        Whether the controller sets a sector for each command.
    level_count
        The number of output levels, or None if it is unbounded.
    """

    config_type: ClassVar[type[QuantizerConfig]] = QuantizerConfig
    adaptive = False
    level_count: int | None = 2**64

    def __init__(self, config: QuantizerConfig) -> None:
        self.config = config

    def __call__(self, u: Array, sector: Array | None = None) -> Array:
        """Quantize each entry of `u`. Only an adaptive quantizer uses `sector`, of shape (batch, 1)."""
        return u

    def quantize_sequence(self, inputs: Array, sector: Array | None) -> Array:
        """Quantize inputs of shape (batch, steps, m), all with their command's sector."""
        return self(inputs, None if sector is None else sector[:, :, None])

    def bind_signal(self, size: int, centre: Array | None, key_path: str) -> None:
        """Adapt to the link's signal, which has `size` components, or raise `BadInput` naming `key_path`.

        Logarithmic levels are relative to `centre`, the signal's value at the operating point.
        """

    def count_bits(self, value_count: int) -> int | None:
        """Return the bits that `value_count` values need in a fixed-length code; None if unbounded."""
        return None if self.level_count is None else value_count * (self.level_count - 1).bit_length()


class _RelativeQuantizer(Quantizer):
    """Quantizes the deviation from a centre, at which its levels are finest."""

    _centre: Array | None = None

    def __call__(self, u: Array, sector: Array | None = None) -> Array:
        if self._centre is None:
            return self._quantize_deviation(u, sector)
        return self._centre + self._quantize_deviation(u - self._centre, sector)

    def bind_signal(self, size: int, centre: Array | None, key_path: str) -> None:
        self._centre = centre

    def _quantize_deviation(self, u: Array, sector: Array | None) -> Array:
        raise NotImplementedError


class AdaptiveLogQuantizer(_RelativeQuantizer):
    """Logarithmic, with the ratio M₂ between levels chosen by the controller for each command."""

    adaptive = True
    level_count = None

    def _quantize_deviation(self, u: Array, sector: Array | None) -> Array:
        return u if sector is None else round_up_to_power(u, sector)


class LogQuantizerConfig(QuantizerConfig, frozen=True, kw_only=True):
    """A logarithmic quantizer with the levels ±ρʲ.

    Attributes
    ----------
    rho
        The ratio of each level to the next larger one.
    min
        A smaller magnitude becomes zero.
    max
        The quantizer saturates at the last level within this magnitude.
    """

    rho: Annotated[float, Number(low=1e-6, high=1, exclusive=True)]
    min: Annotated[float | None, POSITIVE] = None
    max: Annotated[float | None, POSITIVE] = None

    def check_values(self, location: Location) -> None:
        """Require at least one level between `min` and `max`."""
        if self.min is not None and self.max is not None and _find_top_level(self, self.max)[1] < self.min:
            location.join_key("max").raise_error(
                f"leaves no level between min={self.min:g} and max={self.max:g}"
            )


def _find_top_level(config: LogQuantizerConfig, limit: float) -> tuple[int, float]:
    """Return the exponent and the value of the last level within `limit`."""
    base = 1 / config.rho
    exponent = math.floor(math.log(limit, base) + 1e-9)
    return exponent, min(limit, base**exponent)


class LogQuantizer(_RelativeQuantizer):
    """Rounds each value to the next level ±ρʲ away from zero."""

    config_type = LogQuantizerConfig

    def __init__(self, config: LogQuantizerConfig) -> None:
        super().__init__(config)
        self.base = 1 / config.rho
        self._dead_zone = config.min or 0.0
        self.top_level = math.inf
        self.level_count = None
        if config.max is not None:
            top_exponent, self.top_level = _find_top_level(config, config.max)
            if config.min is not None:
                bottom_exponent = math.ceil(math.log(config.min, self.base) - 1e-9)
                self.level_count = 2 * (top_exponent - bottom_exponent + 1) + 1

    def _quantize_deviation(self, u: Array, sector: Array | None) -> Array:
        v = np.clip(round_up_to_power(u, self.base), -self.top_level, self.top_level)
        return np.where(np.abs(u) < self._dead_zone, 0.0, v)


class UniformQuantizerConfig(QuantizerConfig, frozen=True, kw_only=True):
    """A uniform quantizer. Give `step`, or `bits` and `max`.

    Attributes
    ----------
    step
        The distance between levels: one number, or one for each component.
    bits
        The word length, from which the step follows.
    max
        The magnitude at which the quantizer saturates: one number, or one for each component.
    """

    step: Annotated[Array | None, _PER_COMPONENT] = None
    bits: Annotated[int | None, Integer(low=2, high=52)] = None
    max: Annotated[Array | None, _PER_COMPONENT] = None

    def check_values(self, location: Location) -> None:
        """Require exactly one of the two ways to give the step."""
        for name, value in (("step", self.step), ("max", self.max)):
            if value is not None and (value < _MIN_UNIFORM_STEP).any():
                location.join_key(name).reject_value(value, f"at least {_MIN_UNIFORM_STEP:g}")
        if self.bits is not None:
            if self.step is not None:
                location.join_key("step").raise_error(
                    "follows from bits and max; give step or bits, not both"
                )
            if self.max is None:
                location.join_key("max").raise_error("is missing")
        elif self.step is None:
            location.join_key("step").raise_error("is missing")
        elif self.max is not None:
            is_comparable = self.max.size == self.step.size or 0 in (self.max.ndim, self.step.ndim)
            if not is_comparable or (self.max.ravel() < self.step.ravel()).any():
                location.join_key("max").reject_value(self.max, f"at least step={self.step.tolist()}")


class UniformQuantizer(Quantizer):
    """Rounds each value to the nearest multiple of the step."""

    config_type = UniformQuantizerConfig

    def __init__(self, config: UniformQuantizerConfig) -> None:
        super().__init__(config)
        top_index: Array = np.array([math.inf])
        if config.step is None:
            assert config.bits is not None and config.max is not None
            top_index = np.array([2.0 ** (config.bits - 1) - 1])
            self.step: Array = config.max.ravel() / top_index
        else:
            self.step = config.step.ravel()
            if config.max is not None:
                top_index = np.floor(config.max.ravel() / self.step * (1 + 1e-12))
        self._is_bounded = config.max is not None
        self._top_index = np.minimum(top_index, _MAX_UNIFORM_LEVEL)
        self._bottom_index = -self._top_index

    def __call__(self, u: Array, sector: Array | None = None) -> Array:
        """Quantize each entry of `u`."""
        return np.minimum(np.maximum(np.rint(u / self.step), self._bottom_index), self._top_index) * self.step

    def bind_signal(self, size: int, centre: Array | None, key_path: str) -> None:
        """Require one step and one maximum, or one for each component."""
        validate_config(self.config, Location(key_path), {"signal": size})

    def count_bits(self, value_count: int) -> int | None:
        """Return the bits that `value_count` values need in a fixed-length code; None if unbounded."""
        if not self._is_bounded:
            return None
        return sum((2 * int(top)).bit_length() for top in np.broadcast_to(self._top_index, value_count))


def build_quantizer(config: QuantizerConfig) -> Quantizer:
    """Construct the quantizer of the configured kind."""
    return get_implementation("quantizer", config.kind)(config)
