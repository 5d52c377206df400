"""The region in which a proof for the local model holds for the full network and the input limits.

In V < c, the applied input differs from the local model's by at most a multiple of √V: a sector that widens
with c. By Minkowski's inequality, that difference adds to the square root of the decay rate.
"""

import math

import numpy as np

from lossyloop.certification.certificate import Losses
from lossyloop.certification.inequality import Inequalities
from lossyloop.certification.network import Layer, LocalModel
from node_core.batch_math import Array

_MARGIN_FRACTION = 0.95  # of the margin 1 − √decay_rate, that the sector may use
_LEVEL_EXPONENT_RANGE = (-100.0, 100.0)
_BISECTION_COUNT = 20
_MIN_DENOMINATOR = 1e-9
_MIN_MAGNITUDE = 1e-300
_ROUNDING_MARGIN = 1e-6  # relative, on the effect of the remainders


class RegionBounds:
    """Bounds the decay rate in V < c, for a positive definite `P` of shape (chain states, n, n)."""

    def __init__(
        self, inequalities: Inequalities, losses: Losses, input_limits: Array | None, P: Array
    ) -> None:
        self._model, self._max_gain = inequalities.model, inequalities.sector.high
        self._input_limits = input_limits
        B, next_P = inequalities.mode.B, np.tensordot(losses.transition_matrix, P, 1)
        self._input_weights = (1 - losses.loss_probabilities)[:, None, None] * np.abs(B.T @ next_P @ B)
        self._signal_bounds = [_bound_homogeneous_signals(self._model, matrix) for matrix in P]

    def compute_decay_rate(self, local_decay_rate: float, level: float | None) -> float:
        """Return a bound on E[V(x⁺)]/V(x) in V < `level`, or everywhere if `level` is None."""
        radius = math.inf if level is None else math.sqrt(level)
        with np.errstate(all="ignore"):
            errors = np.array([self._bound_input_error(bounds, radius) for bounds in self._signal_bounds])
            increase = np.sqrt(np.einsum("si,sij,sj->s", errors, self._input_weights, errors).max())
            if increase == 0:
                return local_decay_rate
            return float((math.sqrt(local_decay_rate) + (1 + _ROUNDING_MARGIN) * increase) ** 2)

    def find_region(self, local_decay_rate: float) -> tuple[float | None, float]:
        """Return the largest level, or None for the whole state space, and the decay rate there."""
        if self.compute_decay_rate(local_decay_rate, None) == local_decay_rate:
            return None, local_decay_rate
        root = math.sqrt(local_decay_rate)
        max_rate = (root + _MARGIN_FRACTION * (1 - root)) ** 2
        stated_rate = max_rate + _ROUNDING_MARGIN * (1 - max_rate)  # for another processor's rounding
        if self.compute_decay_rate(local_decay_rate, None) <= max_rate:
            return None, stated_rate
        low, high = _LEVEL_EXPONENT_RANGE
        for _ in range(_BISECTION_COUNT):
            middle = (low + high) / 2
            if self.compute_decay_rate(local_decay_rate, 10**middle) <= max_rate:
                low = middle
            else:
                high = middle
        return 10**low, stated_rate

    def _bound_input_error(self, signal_bounds: list[Array], radius: float) -> Array:
        """Bound |v − v of the local model| / √V for each input, where √V < `radius`."""
        model, remainders = self._model, np.zeros(0)
        for layer, (_, from_d), bounds in zip(
            model.network.layers, model.signals, signal_bounds, strict=False
        ):
            inherited = np.abs(from_d[:, : len(remainders)]) @ remainders
            total = bounds + inherited
            own = total * _bound_slope_error(layer, np.maximum(total, _MIN_MAGNITUDE) * radius)
            remainders = np.append(remainders, np.where(layer.switching_mask, inherited, own))
        error = self._max_gain * (np.abs(model.signals[-1][1]) @ remainders)
        if self._input_limits is None:
            return error
        return error + np.maximum(self._max_gain * signal_bounds[-1] + error - self._input_limits / radius, 0)


def _bound_homogeneous_signals(model: LocalModel, P: Array) -> list[Array]:
    """Bound |signal| / √(xᵀPx) for the part of each of `model.signals` that depends on z."""
    n, split = len(P), model.split_switching_units()
    cholesky_factor, half_bounds = np.linalg.cholesky(P), np.zeros(len(model.W))

    def bound_rows(rows: Array) -> Array:
        linear, even = np.hsplit(rows @ split, [n])
        even_bound = np.maximum(np.maximum(even, 0) @ half_bounds, np.maximum(-even, 0) @ half_bounds)
        return np.linalg.norm(np.linalg.solve(cholesky_factor, linear.T), axis=0) + even_bound

    for index, row in enumerate(model.W):  # a unit depends on earlier ones only
        half_bounds[index] = bound_rows(row[None])[0] / 2
    return [bound_rows(from_z) for from_z, _ in model.signals]


def _bound_slope_error(layer: Layer, magnitudes: Array) -> Array:
    """Bound |φ(b + s) − φ(b) − φ′(b)·s| / |s| for |s| ≤ `magnitudes`, with the bias b."""
    magnitudes = np.maximum(magnitudes, _MIN_MAGNITUDE)
    if layer.activation == "relu":
        return np.maximum(1 - np.abs(layer.bias) / magnitudes, 0)
    # tanh(b + s) − tanh(b) = φ′(b)·tanh(s) / (1 + tanh(b)·tanh(s))
    slopes, product = layer.slopes, np.abs(np.tanh(layer.bias)) * np.tanh(magnitudes)
    lowest = slopes * np.tanh(magnitudes) / magnitudes / (1 + product)
    highest = np.where(1 - product > _MIN_DENOMINATOR, np.minimum(slopes / (1 - product), 1), 1)
    return np.maximum(slopes - lowest, highest - slopes)
