"""A linear model's exact transition and cost over a period, in which the input may change once."""

from functools import cached_property

import numpy as np

from node_core.batch_math import Array, LinearMap, PerRunFloat, QuadraticForm, has_any, select
from node_core.model import Model
from node_core.packets import TIME_RESOLUTION, Target

_MIN_DEGREE, _MAX_DEGREE = 8, 128
_SERIES_TOLERANCE = 1e-11
# In time constants per period. A faster mode can decay between two nodes, where the series would miss it.
_MAX_SERIES_RATE = 100.0
_MAX_HALVINGS = 52


class SampledSystem:
    """Advances the state of a linear `model` by one period, and gives that period's cost."""

    def __init__(self, model: Model) -> None:
        self._model = model
        F, W = model.compute_zoh_matrices()
        self._compute_next_state, self._compute_cost = LinearMap(F), QuadraticForm(W)
        self._fractions: dict[float, tuple[LinearMap, QuadraticForm]] = {}

    def advance_state(
        self, x: Array, before: Array, u: Array, lag: PerRunFloat, target: Target | None = None
    ) -> tuple[Array, Array]:
        """Return the next state and the cost, as `Dynamics.advance_state` does.

        In continuous time, `target` must be an equilibrium.
        """
        x_next = self._compute_next_state(x, u)
        cost = self._compute_cost(x - target.x, u - target.u) if target else self._compute_cost(x, u)
        is_split = lag > 0
        if not has_any(is_split):
            return x_next, cost
        split_x, split_cost = self._advance_split_step(x, before, u, lag)
        if target:
            split_cost = self._advance_split_step(x - target.x, before - target.u, u - target.u, lag)[1]
        return select(is_split, split_x, x_next), select(is_split, split_cost, cost)

    def prepare_split_steps(self) -> None:
        """Compute now what the first late command would need, so that it misses no deadline."""
        if self._model.continuous and self._split_step_series is None:
            x, u = np.zeros((1, self._model.n)), np.zeros((1, self._model.m))
            self._advance_by_fractions(x, u, 1 - TIME_RESOLUTION)

    def _advance_split_step(self, x: Array, before: Array, u: Array, lag: PerRunFloat) -> tuple[Array, Array]:
        n, series = self._model.n, self._split_step_series
        if series is None:
            x, first_cost = self._advance_by_fractions(x, before, lag)
            x, second_cost = self._advance_by_fractions(x, u, 1 - lag)
            return x, first_cost + second_cost
        z = np.concatenate((x, before, u), axis=1)
        angle = np.arccos(2 * np.reshape(lag, (-1, 1)) - 1)
        terms = np.matvec(series.reshape(-1, z.shape[1]), z).reshape(len(z), len(series), -1)
        y = np.vecmat(np.cos(angle * np.arange(len(series))), terms)
        return y[:, :n], np.vecdot(z, y[:, n:])

    def _advance_by_fractions(self, x: Array, u: Array, remaining: PerRunFloat) -> tuple[Array, Array]:
        """Hold `u` for a part of the period, with one exact transition for each binary digit of that part."""
        cost: Array = np.zeros(len(x))
        fraction = 1.0
        for _ in range(_MAX_HALVINGS):
            has_digit = remaining >= fraction
            if has_any(has_digit):
                if fraction not in self._fractions:
                    F, W = self._model.compute_zoh_matrices(fraction * self._model.period)
                    self._fractions[fraction] = LinearMap(F), QuadraticForm(W)
                compute_next_state, compute_cost = self._fractions[fraction]
                cost = select(has_digit, cost + compute_cost(x, u), cost)
                x = select(has_digit, compute_next_state(x, u), x)
                remaining = select(has_digit, remaining - fraction, remaining)
                if not has_any(remaining > 0):
                    break
            fraction /= 2
        return x, cost

    @cached_property
    def _split_step_series(self) -> Array | None:
        """The matrices of a split step as a Chebyshev series in the lag, or None for a stiff plant.

        Each run has its own lag, and a matrix exponential for each would be slow. The matrices are
        entire functions of the lag, so a short series gives them to rounding error.
        """
        model, degree, n = self._model, _MIN_DEGREE, self._model.n
        if np.abs(np.linalg.eigvals(model.A)).max() * model.period > _MAX_SERIES_RATE:
            return None
        while degree <= _MAX_DEGREE:
            angles = np.pi * (np.arange(degree) + 0.5) / degree
            samples = np.array([self._compute_split_step((np.cos(angle) + 1) / 2) for angle in angles])
            series = np.tensordot(np.cos(np.outer(np.arange(degree), angles)), samples, 1) * 2 / degree
            series[0] /= 2
            blocks = np.abs(series[:, :n]), np.abs(series[:, n:])
            if all(block[-2:].max() <= _SERIES_TOLERANCE * block.max() for block in blocks):
                return series
            degree *= 2
        return None

    def _compute_split_step(self, lag: float) -> Array:
        """Return the transition matrix above the cost matrix, both for z = (x, before, u)."""
        model, n, m = self._model, self._model.n, self._model.m
        F1, W1 = model.compute_zoh_matrices(lag * model.period)
        F2, W2 = model.compute_zoh_matrices((1 - lag) * model.period)
        identity = np.eye(n + 2 * m)
        first = identity[: n + m]  # selects (x, before) from z
        second = np.vstack([F1 @ first, identity[n + m :]])  # gives (the state at the change, u)
        return np.vstack([F2 @ second, first.T @ W1 @ first + second.T @ W2 @ second])
