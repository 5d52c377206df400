"""A plant device's clock, as the arrival times of its states reveal it."""

import math
from collections import deque
from itertools import pairwise
from typing import NamedTuple

_MAX_OSCILLATOR_DRIFT = 1e-3  # relative; a device that is slower than this has late ticks
_PERIOD_TOLERANCE = 0.1
_EARLY_PERIOD_TOLERANCE = 0.2  # an error that is evident from a few seconds of states
_MIN_WINDOW_SECONDS = 0.5
_MIN_WINDOW_STEPS = 3
_COMPARED_WINDOW_COUNT = 5


class _Arrival(NamedTuple):
    offset: float  # the arrival time minus k periods
    time: float


class DeviceClock:
    """Measures how late each state is, and whether the device keeps the period.

    Latency is never negative, so the least delayed states mark the device's ticks. The constant part of the
    latency cannot be measured, and does not count.

    Parameters
    ----------
    period
        The expected time between two steps, in seconds.
    max_drift
        The seconds by which the device may be ahead or behind, beyond the tolerance on its period.
    """

    def __init__(self, period: float, max_drift: float) -> None:
        self._period, self._max_drift = period, max_drift
        self._window_seconds = max(_MIN_WINDOW_SECONDS, _MIN_WINDOW_STEPS * period)
        self._first = self._last = self._window_minimum = _Arrival(0.0, 0.0)
        self._punctual_offset = math.inf
        self._window_end_time = 0.0
        self._window_minima: deque[_Arrival] = deque(maxlen=_COMPARED_WINDOW_COUNT)

    def add_arrival(self, k: int, now: float) -> float:
        """Note that state `k` arrived `now`, and return the seconds by which it was late."""
        arrival = _Arrival(now - k * self._period, now)
        if math.isinf(self._punctual_offset):
            self._first = self._window_minimum = arrival
            self._window_end_time = now + self._window_seconds
        elif now > self._window_end_time:
            self._window_minima.append(self._window_minimum)
            self._window_minimum, self._window_end_time = arrival, now + self._window_seconds
        self._window_minimum = min(self._window_minimum, arrival)
        drift_allowance = _MAX_OSCILLATOR_DRIFT * (now - self._last.time)
        self._punctual_offset = min(self._punctual_offset + drift_allowance, arrival.offset)
        self._last = arrival
        return arrival.offset - self._punctual_offset

    def describe_mismatch(self) -> str | None:
        """Return the device's step rate as text if it contradicts the period, and otherwise None."""
        seconds, drift = self._last.time - self._first.time, self._last.offset - self._first.offset
        if abs(drift) <= self._max_drift + _PERIOD_TOLERANCE * seconds and not self._drifts_steadily():
            return None
        return f"{round((seconds - drift) / self._period)} steps in {seconds:.1f} s"

    def _drifts_steadily(self) -> bool:
        """Return whether each recent window moved further away. A backlog that drains moves back."""
        minima = self._window_minima
        if len(minima) < _COMPARED_WINDOW_COUNT:
            return False
        direction = math.copysign(1.0, minima[1].offset - self._first.offset)
        is_beyond_start = direction * (minima[-1].offset - self._first.offset) > 0
        return is_beyond_start and all(
            direction * (later.offset - earlier.offset)
            > _EARLY_PERIOD_TOLERANCE * max(later.time - earlier.time, self._window_seconds)
            for earlier, later in pairwise(minima)
        )
