"""Data recording for `pi-online`: steps are summed into intervals, and intervals form a window."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from controller_node.controllers.base import Transition
from node_core.batch_math import Array, IntArray, Mask, convert_to_column, has_any, select, simplify_per_run
from node_core.model import Model
from node_core.packets import Acknowledgement

RunIndices: TypeAlias = IntArray  # indices into the batch, in ascending order

_MAX_MAGNITUDE = 1e150  # the square of a larger value can overflow


def get_step_duration(model: Model) -> float:
    """Return the length of a step in the model's time unit: seconds, or 1 for a discrete model."""
    return model.period if model.continuous else 1.0


@dataclass(frozen=True)
class DataWindow:
    """Weighted means over intervals. Each obeys rate = Fx + Bu, where F is A, or A − I in discrete time.

    Attributes
    ----------
    table : ndarray, shape (run_count, interval_count, 2n + m)
        The columns of x, u and rate.
    n : int
        The state count.
    """

    table: Array
    n: int

    @property
    def x(self) -> Array:
        """The mean state of each interval."""
        return self.table[..., : self.n]

    @property
    def u(self) -> Array:
        """The mean applied input of each interval."""
        return self.table[..., self.n : -self.n]

    @property
    def regressors(self) -> Array:
        """The columns of x and u."""
        return self.table[..., : -self.n]

    @property
    def rate(self) -> Array:
        """The mean change of the state per time unit."""
        return self.table[..., -self.n :]

    @cached_property
    def state_norms(self) -> Array:
        """‖x‖ of each interval."""
        return np.sqrt(np.vecdot(self.x, self.x))

    @cached_property
    def max_state_norm(self) -> Array:
        """The largest ‖x‖ of each run."""
        return self.state_norms.max(axis=1)


class WindowRecorder:
    """Fills one window for each run, and then ignores that run's steps until `reset`.

    The plant's equation is linear, so it holds for any weighted sum of steps, in any order. A step with
    a missing observation or acknowledgement is omitted. The weights are parabolic, which minimizes the
    measurement noise in a rate.

    Attributes
    ----------
    interval_count : int
        The number of intervals in a window.
    interval_steps : ndarray, shape (batch,)
        The number of steps in an interval.
    """

    def __init__(self, model: Model, batch_size: int, interval_count: int) -> None:
        self.interval_count = interval_count
        self.interval_steps = np.ones(batch_size, np.int64)
        self._step_count = np.zeros(batch_size, np.int64)
        self._n, self._m, self._continuous = model.n, model.m, model.continuous
        self._step_duration = get_step_duration(model)
        # Columns: x, u, Δx and the lag correction. An extra interval receives the omitted steps.
        self._sums = np.zeros((batch_size, interval_count + 1, 2 * model.n + 2 * model.m))
        self._all_runs = np.arange(batch_size)
        self._zero_correction = np.zeros((batch_size, model.m))

    @property
    def is_full(self) -> Mask:
        """Whether each run's window is complete."""
        window_steps = self.interval_count * simplify_per_run(self.interval_steps)
        return simplify_per_run(self._step_count) >= window_steps

    def reset(self, runs: RunIndices) -> None:
        """Start a new window."""
        self._sums[runs] = 0.0
        self._step_count[runs] = 0

    def add_transition(self, transition: Transition) -> None:
        """Add one step to the current interval of each run whose window is not full."""
        step_count, length = simplify_per_run(self._step_count), simplify_per_run(self.interval_steps)
        included = transition.mask & (step_count < self.interval_count * length)
        if not has_any(included):
            return
        x, ack = transition.x, transition.ack
        row = np.concatenate(
            (x, ack.applied, transition.x_next - x, self._compute_lag_correction(ack)), axis=1
        )
        j = step_count % length
        weight = 6 * (j + 1) * (length - j) / (length * (length + 1) * (length + 2))
        row *= convert_to_column(weight)
        interval_index = select(included, step_count // length, self.interval_count)
        # With one index for all runs, basic indexing suffices, and is several times faster.
        runs = slice(None) if isinstance(interval_index, int) else self._all_runs
        self._sums[runs, interval_index] += row
        self._step_count += included

    def build_window(self, runs: RunIndices, B: Array) -> DataWindow:
        """Return the recorded window. B, of shape (run_count, n, m), scales the lag correction."""
        n, m, h = self._n, self._m, self._step_duration
        sums = self._sums[runs, :-1]
        table = sums[..., : 2 * n + m].copy()
        if self._continuous:  # the trapezoidal rule, exact for a piecewise linear trajectory
            table[..., :n] += (table[..., -n:] - h * (sums[..., -m:] @ B.mT)) / 2
            table[..., -n:] /= h
        return DataWindow(np.where(np.abs(table) < _MAX_MAGNITUDE, table, 0.0), n)

    def _compute_lag_correction(self, ack: Acknowledgement) -> Array:
        """Return the term by which an input change within the step alters the step's mean state."""
        if not has_any(ack.lag > 0):
            return self._zero_correction
        return select(ack.lag > 0, (ack.v - ack.before) * convert_to_column(ack.lag * (1 - ack.lag)), 0.0)
