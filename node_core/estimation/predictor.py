"""Prediction of the state with a linear model, over whole and fractional periods."""

from functools import cached_property

import numpy as np

from node_core.batch_math import Array, LinearMap, PerRunFloat, has_any, select
from node_core.model import Model

_GRID_INTERVALS = 64  # of a period; the transition between two grid points is interpolated linearly


class StatePredictor:
    """Applies a model's transition to a batch of states. All values are deviations."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._transition = LinearMap(model.compute_zoh_matrices()[0])

    def predict_step(self, x: Array, u: Array) -> Array:
        """Return the state after one period under the input `u`."""
        return self._transition(x, u)

    def predict_fraction(self, x: Array, u: Array, fraction: PerRunFloat) -> Array:
        """Return the state of a continuous model after a `fraction` of a period, from 0 to 1."""
        position = np.broadcast_to(np.multiply(fraction, _GRID_INTERVALS), len(x))
        index = np.minimum(position.astype(np.intp), _GRID_INTERVALS - 1)
        z = np.concatenate((x, u), axis=1)
        lower, upper = np.matvec(self._grid[index], z), np.matvec(self._grid[index + 1], z)
        return lower + (position - index)[:, None] * (upper - lower)

    def predict_split_step(self, x: Array, before: Array, u: Array, lag: PerRunFloat) -> Array:
        """Return the state after one period under `before` for the fraction `lag` of it, and then `u`."""
        x_next = self._transition(x, u)
        is_split = lag > 0
        if not (self._model.continuous and has_any(is_split)):
            return x_next
        return select(
            is_split, self.predict_fraction(self.predict_fraction(x, before, lag), u, 1 - lag), x_next
        )

    @cached_property
    def _grid(self) -> Array:
        """The matrix [A B] for each multiple of the grid's interval."""
        model = self._model
        hold = np.eye(model.n + model.m)
        hold[: model.n] = model.compute_zoh_matrices(model.period / _GRID_INTERVALS)[0]
        matrices = [np.eye(model.n, model.n + model.m)]
        for _ in range(_GRID_INTERVALS):
            matrices.append(matrices[-1] @ hold)
        return np.array(matrices)
