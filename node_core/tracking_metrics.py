"""How well outputs follow their reference, accumulated in constant memory for a batch of runs."""

import numpy as np

from node_core.batch_math import Array, BoolArray, IntArray, Mask, select

TRACKING_METRIC_NAMES = ("iae", "overshoot", "settling_time", "final_error")

_SETTLING_BAND = 0.02  # of the step's size


class TrackingMetrics:
    """Accumulates the metrics of `TRACKING_METRIC_NAMES`, from step 0 on.

    Overshoot and settling time describe the response to an output's last transition. A transition is a
    sequence of consecutive steps in which the reference changes, so a step and a ramp are one each. Its
    size is the reference's total change. Before the first one, it is r(0) − y(0).

    Parameters
    ----------
    period
        The sampling period in seconds.
    """

    # The first step sets these, as it gives their shapes.
    _reference: Array
    _origin: Array
    _direction: Array
    _band: Array
    _error_sum: Array
    _peak_excess: Array
    _settled_step: IntArray
    _transition_step: IntArray
    _is_changing: BoolArray

    def __init__(self, period: float) -> None:
        self._period = period
        self._step_count = 0

    def add_step(self, y: Array, r: Array) -> None:
        """Add the true outputs `y`, of shape (batch, p), and the reference `r`, of shape (p,)."""
        k = self._step_count
        if k == 0:
            self._start_accumulation(y, r)
        elif self._is_changing.any() or not np.array_equal(r, self._reference):
            self._track_transition(k, r)
        excess = y - r
        self._error = np.abs(excess)
        self._error_sum = self._error_sum + self._error
        self._peak_excess = np.maximum(self._peak_excess, excess * self._direction)
        self._settled_step = np.where(self._error < self._band, self._settled_step, k + 1)
        self._step_count = k + 1

    def compute_metrics(self, diverged: Mask = False) -> dict[str, Array]:
        """Return each metric with the shape (batch, p), or an empty dictionary before the first step.

        Returns
        -------
        dict
            `iae` is Σ|r − y|·period, and `final_error` is |r − y| at the last step. `overshoot` is a
            percentage of the transition's size. `settling_time` is the seconds from the transition's start
            until y stays within 2% of that size, or infinity if it does not. The last two are NaN if the
            size is zero or the reference is still changing. All are infinite in a run that `diverged`.
        """
        if not self._step_count:
            return {}
        size = np.abs(self._reference - self._origin)
        is_defined = (size > 0) & ~self._is_changing
        settling_steps = np.where(
            self._settled_step < self._step_count, self._settled_step - self._transition_step, np.inf
        )
        metrics = {
            "iae": self._error_sum * self._period,
            "overshoot": 100 * self._peak_excess / np.where(is_defined, size, np.nan),
            "settling_time": np.where(is_defined, np.round(settling_steps * self._period, 12), np.nan),
            "final_error": self._error,
        }
        return {
            name: select(diverged, np.full_like(size, np.inf), values) for name, values in metrics.items()
        }

    def _start_accumulation(self, y: Array, r: Array) -> None:
        self._origin = y
        self._error_sum = np.zeros_like(y)
        self._peak_excess = np.zeros_like(y)
        self._settled_step = np.zeros(y.shape, dtype=np.intp)
        self._transition_step = np.zeros(len(r), dtype=np.intp)
        self._is_changing = np.zeros(len(r), dtype=bool)
        self._set_reference(r)

    def _track_transition(self, k: int, r: Array) -> None:
        is_changing = r != self._reference
        starts = is_changing & ~self._is_changing
        self._origin = np.where(starts, self._reference, self._origin)
        self._transition_step = np.where(starts, k, self._transition_step)
        self._settled_step = np.where(starts, k, self._settled_step)
        self._peak_excess = np.where(is_changing, 0.0, self._peak_excess)
        self._is_changing = is_changing
        self._set_reference(r)

    def _set_reference(self, r: Array) -> None:
        self._reference = r
        self._direction = np.sign(r - self._origin)
        self._band = _SETTLING_BAND * np.abs(r - self._origin)
