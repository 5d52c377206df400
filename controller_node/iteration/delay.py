"""Measurement of the command delay, and its comparison with the delay margin of the active gain."""

import numpy as np

from controller_node.controllers.base import Transition
from controller_node.iteration.stability_margin import StabilityMarginTest
from controller_node.iteration.windows import RunIndices
from node_core.batch_math import Array, BoolArray, select
from node_core.packets import NO_COMMAND

_VIOLATION_LIMIT = 2  # consecutive windows; a single one may be a transient of the network


class DelayEstimator:
    """Averages the delay of the applied commands, from the command index in each acknowledgement."""

    def __init__(self, batch_size: int) -> None:
        self._command_count = np.zeros(batch_size)
        self._total_delay = np.zeros(batch_size)

    def add_transition(self, transition: Transition) -> None:
        """Add the delay of the command that the actuator took in this step, if any."""
        ack = transition.ack
        taken = transition.mask & (ack.command_index != NO_COMMAND)
        self._command_count += taken
        self._total_delay += select(taken, ack.k - ack.command_index + ack.lag, 0.0)

    def pop_mean_delay(self, runs: RunIndices) -> Array:
        """Return the mean delay in steps since the previous call, or NaN if no command was applied."""
        mean_delay = self._total_delay[runs] / self._command_count[runs]
        self._command_count[runs] = self._total_delay[runs] = 0.0
        return mean_delay


class DelayMonitor:
    """Detects a delay that exceeds the delay margin of the active gain.

    Attributes
    ----------
    tested_delay : ndarray, shape (batch,)
        The longest delay in steps for which the gain has been accepted or rejected.
    """

    def __init__(self, batch_size: int, margin_test: StabilityMarginTest) -> None:
        self._margin_test = margin_test
        self._violation_count = np.zeros(batch_size, np.int64)
        self.tested_delay = np.zeros(batch_size)

    def reset(self, runs: RunIndices, tested_delay: Array) -> None:
        """Start monitoring a gain that was tested at `tested_delay`."""
        self.tested_delay[runs] = tested_delay
        self._violation_count[runs] = 0

    def detect_violations(self, runs: RunIndices, FB: Array, K: Array, delay: Array) -> BoolArray:
        """Return whether the window's mean `delay` destabilizes K, as that of the previous window did."""
        increased = delay > self.tested_delay[runs]
        if not increased.any():
            self._violation_count[runs] = 0
            return increased
        unstable = np.zeros_like(increased)
        unstable[increased] = ~self._margin_test.is_stable(FB[increased], K[increased], delay[increased])
        self._violation_count[runs] = np.where(unstable, self._violation_count[runs] + 1, 0)
        confirmed = self._violation_count[runs] >= _VIOLATION_LIMIT
        decided = increased & (confirmed | ~unstable)
        self.tested_delay[runs[decided]] = delay[decided]
        return confirmed
