"""What a plant device's measurement reveals of its state."""

import numpy as np

from node_core.batch_math import Array
from node_core.model import Model
from node_core.tracking import LoopSignals


class StateReconstructor:
    """Maps a measurement to the state that gives it and is nearest to the target.

    Without an output matrix that is the measurement itself. With one, its distance from the target is the
    smallest that the true state can have. The step `k` must not decrease from call to call.

    Parameters
    ----------
    signals
        The scenario's signals. Without a reference, the target is the operating point.
    """

    def __init__(self, model: Model, signals: LoopSignals | None) -> None:
        self._point = model.equilibrium
        self._signals = signals if signals and signals.has_reference else None
        self._output_inverse = None if model.C is None else np.linalg.pinv(model.C).T

    def compute_error(self, k: int, y: Array) -> Array:
        """Return x − target.x at step k for the physical measurement `y`, with a row for each of its rows."""
        setpoint = self._point.y
        if self._signals:
            self._signals.schedule.apply_due_changes(k)
            setpoint = self._signals.get_reference(k)
        return y - setpoint if self._output_inverse is None else (y - setpoint) @ self._output_inverse

    def compute_state(self, k: int, y: Array) -> Array:
        """Return the physical state at step k for the measurement `y`, of shape (1, p)."""
        if self._output_inverse is None:
            return y
        x = self.compute_error(k, y) + self._point.x
        return x + self._signals.get_target(k).x if self._signals else x

    def compute_distance(self, k: int, measurement: list[float]) -> float:
        """Return ‖x − target.x‖ at step k, which plant.bound limits."""
        return float(np.linalg.norm(self.compute_error(k, np.array(measurement))))
