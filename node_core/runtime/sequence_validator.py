"""The plausibility check of a device's step numbers."""

from node_core.clock import read_clock

_MAX_CLOCK_RATIO = 2  # of the device's clock rate to ours
_TOLERANCE_STEPS = 2
_TOLERANCE_SECONDS = 1.0  # for states that the network delayed


class SequenceValidator:
    """Accepts step numbers that increase, and not much faster than the clock.

    One accepted outlier would make all later numbers stale.

    Parameters
    ----------
    period
        The expected time between two steps, in seconds.
    last_step
        The step to continue from. If None, the first number is accepted whatever its size.

    Attributes
    ----------
    last_step, last_time
        The last accepted number, and the `read_clock` value at which it was accepted.
    """

    def __init__(self, period: float, last_step: int | None = None) -> None:
        self.last_step = -1 if last_step is None else last_step
        self.last_time = read_clock()
        self._period = period
        self._is_synchronized = last_step is not None

    def accept_step(self, k: int) -> bool:
        """Return whether the step number `k` is plausible now, and record it if so."""
        now = read_clock()
        max_elapsed_seconds = _MAX_CLOCK_RATIO * (now - self.last_time) + _TOLERANCE_SECONDS
        max_step = self.last_step + _TOLERANCE_STEPS + max_elapsed_seconds / self._period
        if k <= self.last_step or (self._is_synchronized and k > max_step):
            return False
        self.last_step, self.last_time, self._is_synchronized = k, now, True
        return True
