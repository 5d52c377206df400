"""Waveforms for references and disturbances. Each is a pure function of the step.

A kind is constructed as `Kind(config, baseline, period)`. `baseline` is the signal's value at the operating
point, which is the default of `initial` and `offset`.
"""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np

from node_core.batch_math import Array
from node_core.config.array_fields import Vector
from node_core.config.fields import POSITIVE_DURATION, File, Integer, Number
from node_core.config.location import Location
from node_core.config.signal_config import SignalConfig
from node_core.limits import MAX_RECORDING_BYTES
from node_core.signal_file import read_signal_table

SIGNAL_VALUE = Vector("signal", broadcast=True)

_PHASE_TOLERANCE = 1e-9  # in cycles; keeps an edge on its step although k·period is rounded


class Signal(ABC):
    """A vector for each step."""

    config_type: ClassVar[type[SignalConfig]]

    @abstractmethod
    def get_value(self, k: int) -> Array:
        """Return the value at step k. While the value is constant, it is the same array."""

    @abstractmethod
    def list_extreme_values(self) -> Array:
        """Return values, one in each row, such that every value of the signal is an affine combination."""


class ConstantSignalConfig(SignalConfig, frozen=True, kw_only=True):
    """A constant.

    Attributes
    ----------
    value
        Its value.
    """

    value: Annotated[Array, SIGNAL_VALUE]


class ConstantSignal(Signal):
    """The same value at every step."""

    config_type = ConstantSignalConfig

    def __init__(self, config: ConstantSignalConfig, baseline: Array, period: float) -> None:
        self._value = config.value

    def get_value(self, k: int) -> Array:
        """Return the constant."""
        return self._value

    def list_extreme_values(self) -> Array:
        """Return the constant."""
        return self._value[None]


class StepSignalConfig(SignalConfig, frozen=True, kw_only=True):
    """A step.

    Attributes
    ----------
    step
        The first step with the new value.
    value
        The new value.
    initial
        The value before. The default is that of the operating point.
    """

    step: Annotated[int, Integer()] = 0
    value: Annotated[Array, SIGNAL_VALUE]
    initial: Annotated[Array | None, SIGNAL_VALUE] = None


class StepSignal(Signal):
    """One jump."""

    config_type = StepSignalConfig

    def __init__(self, config: StepSignalConfig, baseline: Array, period: float) -> None:
        self._step, self._value = config.step, config.value
        self._initial = baseline if config.initial is None else config.initial

    def get_value(self, k: int) -> Array:
        """Return the initial or the new value."""
        return self._initial if k < self._step else self._value

    def list_extreme_values(self) -> Array:
        """Return both values."""
        return np.array([self._initial, self._value])


class RampSignalConfig(SignalConfig, frozen=True, kw_only=True):
    """A ramp.

    Attributes
    ----------
    slope
        The change in each second.
    step
        The step at which the ramp starts.
    end
        The step from which the value stays constant. By default the ramp does not end.
    initial
        The value before the ramp. The default is that of the operating point.
    """

    slope: Annotated[Array, SIGNAL_VALUE]
    step: Annotated[int, Integer()] = 0
    end: Annotated[int | None, Integer()] = None
    initial: Annotated[Array | None, SIGNAL_VALUE] = None

    def check_values(self, location: Location) -> None:
        """Require the ramp to end after it starts."""
        if self.end is not None and self.end <= self.step:
            location.join_key("end").reject_value(self.end, f"above step={self.step}")


class RampSignal(Signal):
    """A constant slope between two steps."""

    config_type = RampSignalConfig

    def __init__(self, config: RampSignalConfig, baseline: Array, period: float) -> None:
        self._start, self._end = config.step, config.end or math.inf
        self._initial = baseline if config.initial is None else config.initial
        self._increment = config.slope * period
        self._final = self._initial + ((config.end or config.step + 1) - config.step) * self._increment

    def get_value(self, k: int) -> Array:
        """Return the value on the ramp, or before or after it."""
        if k <= self._start:
            return self._initial
        return self._final if k >= self._end else self._initial + (k - self._start) * self._increment

    def list_extreme_values(self) -> Array:
        """Return two values on the ramp."""
        return np.array([self._initial, self._final])


class PeriodicSignalConfig(SignalConfig, frozen=True, kw_only=True):
    """A sine or a square wave.

    Attributes
    ----------
    amplitude
        The largest deviation from the offset.
    period
        The duration of one cycle.
    phase
        The phase at step 0, in degrees.
    offset
        The mean. The default is the value at the operating point.
    """

    amplitude: Annotated[Array, SIGNAL_VALUE]
    period: Annotated[float, POSITIVE_DURATION]
    phase: Annotated[float, Number()] = 0.0
    offset: Annotated[Array | None, SIGNAL_VALUE] = None


class SineSignal(Signal):
    """offset + amplitude·sin(2πt/period + phase)."""

    config_type = PeriodicSignalConfig

    def __init__(self, config: PeriodicSignalConfig, baseline: Array, period: float) -> None:
        self._offset = baseline if config.offset is None else config.offset
        self._amplitude = config.amplitude
        self._high, self._low = self._offset + config.amplitude, self._offset - config.amplitude
        self._cycles_per_step, self._initial_cycles = period / config.period, config.phase / 360

    def get_value(self, k: int) -> Array:
        """Return the value at step k."""
        return self._offset + self._amplitude * math.sin(2 * math.pi * self._count_cycles(k))

    def list_extreme_values(self) -> Array:
        """Return the two peaks."""
        return np.array([self._low, self._high])

    def _count_cycles(self, k: int) -> float:
        return self._initial_cycles + k * self._cycles_per_step


class SquareSignal(SineSignal):
    """offset + amplitude in the first half of each cycle, and offset − amplitude in the second."""

    def get_value(self, k: int) -> Array:
        """Return the high or the low value."""
        return self._high if (self._count_cycles(k) + _PHASE_TOLERANCE) % 1 < 0.5 else self._low


class FileSignalConfig(SignalConfig, frozen=True, kw_only=True):
    """Values from a file.

    Attributes
    ----------
    file
        A table with a row for each step and a column for each component. The last row holds from then on.
    """

    file: Annotated[Path, File(MAX_RECORDING_BYTES)]


class FileSignal(Signal):
    """Row k of a table."""

    config_type = FileSignalConfig

    def __init__(self, config: FileSignalConfig, baseline: Array, period: float) -> None:
        self._table = read_signal_table(config.file, len(baseline))
        self._last_row = self._table[-1]

    def get_value(self, k: int) -> Array:
        """Return row k, or the last row."""
        return self._table[k] if k < len(self._table) - 1 else self._last_row

    def list_extreme_values(self) -> Array:
        """Return every row."""
        return self._table
