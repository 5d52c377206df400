"""The signals of a batch of runs, recorded for a user's metric function."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lossyloop.simulation.loop import Loop, StepResult
from lossyloop.sweeps.metrics import RunMetrics
from node_core.batch_math import Array, negate, select
from node_core.model import Model
from node_core.packets import NONE


@dataclass(frozen=True)
class RunTrace:
    """One run, as a metric function receives it. Each array has a row for each step until the run ends.

    Attributes
    ----------
    k, t : ndarray, shape (steps,)
        The step index, and the time in seconds.
    x : ndarray, shape (steps, n)
        The true state at the start of each step.
    y, r : ndarray, shape (steps, p)
        The true output and its reference. Without a reference, `r` is the operating point's output.
    u, v, applied : ndarray, shape (steps, m)
        The commanded input, the same after the quantizer, and the mean input that drove the plant.
    delivered : ndarray of bool, shape (steps,)
        Whether the plant applied command k in step k.
    cost : float
        The total cost.
    status : {"completed", "diverged"}
    """

    k: NDArray[np.int64]
    t: Array
    x: Array
    y: Array
    r: Array
    u: Array
    v: Array
    applied: Array
    delivered: NDArray[np.bool_]
    cost: float
    status: str


def count_trace_floats(model: Model) -> int:
    """Return the numbers that are recorded for each step of a run."""
    return sum(_get_signal_widths(model).values()) + 1


def _get_signal_widths(model: Model) -> dict[str, int]:
    return {"x": model.n, "y": model.p, "r": model.p, "u": model.m, "v": model.m, "applied": model.m}


class BatchTraces:
    """The traces of a batch. Call `start_step` before each step of the loop, and `finish_step` after it."""

    def __init__(self, loop: Loop) -> None:
        context = loop.context
        shape = (context.batch_size, context.steps or 0)
        widths = _get_signal_widths(loop.plant.model)
        self._period = context.period
        self._signals = {name: np.zeros((*shape, width)) for name, width in widths.items()}
        self._delivered = np.zeros(shape, bool)
        self._step_counts = np.zeros(context.batch_size, np.int64)

    def start_step(self, loop: Loop) -> None:
        """Record the plant at the start of a step."""
        plant = loop.plant
        for name, values in (("x", plant.x), ("y", plant.y), ("r", plant.objective.setpoint)):
            self._signals[name][:, plant.k] = values
        self._step_counts += negate(plant.diverged)

    def finish_step(self, step: StepResult) -> None:
        """Record the step's inputs."""
        u = step.command.u
        is_relayed = step.command.sent & step.outcome.command_relayed
        for name, values in (("u", u), ("v", step.actuation.v)):
            self._signals[name][:, step.k] = select(is_relayed, values, np.zeros_like(u))
        self._signals["applied"][:, step.k] = step.receipt.applied
        self._delivered[:, step.k] = step.cause == NONE

    def iterate_runs(self, metrics: RunMetrics) -> Iterator[RunTrace]:
        """Yield each run's trace, given the batch's `metrics`. The arrays are read-only."""
        k = np.arange(self._delivered.shape[1])
        t = np.array([round(step * self._period, 12) for step in k.tolist()])
        for array in (k, t, self._delivered, *self._signals.values()):
            array.flags.writeable = False
        for row, step_count in enumerate(self._step_counts.tolist()):
            yield RunTrace(
                k=k[:step_count],
                t=t[:step_count],
                **{name: values[row, :step_count] for name, values in self._signals.items()},
                delivered=self._delivered[row, :step_count],
                cost=float(metrics["cost"][row]),
                status="diverged" if metrics["diverged"][row] else "completed",
            )
