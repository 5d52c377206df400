"""Stability of the fitted loop under zero-order hold and input delay, with a gain margin."""

import numpy as np

from controller_node.iteration.policy_update import PolicyUpdater
from controller_node.synthesis.linear_solvers import solve_linear_systems
from controller_node.synthesis.stability import compute_growth_rate
from node_core.batch_math import Array, BoolArray
from node_core.model import Model

_GAIN_MARGIN = 1.1  # allows for the errors of the fit and of the two approximations below
_FILTER_ORDER = 2  # of the delay model; a fixed order makes the run time independent of the delay
_MAX_STEP_HALVINGS = 12  # early improvements can overshoot the stable range by a factor of 1000


class StabilityMarginTest:
    """Tests gains on a fit `FB`, with a mean input `delay` in steps."""

    def __init__(self, model: Model, updater: PolicyUpdater) -> None:
        self._model, self._updater = model, updater

    def is_stable(self, FB: Array, K: Array, delay: Array) -> BoolArray:
        """Return whether both K and K times the gain margin stabilize the sampled, delayed loop."""
        n, m = self._model.n, self._model.m
        A, B = self._discretize_fit(FB)
        feedback = -np.stack([K, _GAIN_MARGIN * K])
        (b0, b1, b2), (a1, a2) = _compute_delay_filter(delay[..., None, None])
        # The state is x, followed by the filter's two states in observable canonical form.
        x, z1, z2, identity = slice(n), slice(n, n + m), slice(n + m, None), np.eye(m)
        loop = np.zeros((*feedback.shape[:-2], n + 2 * m, n + 2 * m))
        loop[..., x, x], loop[..., x, z1], loop[..., z1, z2] = A + b0 * B @ feedback, B, identity
        loop[..., z1, x], loop[..., z1, z1] = (b1 - a1 * b0) * feedback, -a1 * identity
        loop[..., z2, x], loop[..., z2, z1] = (b2 - a2 * b0) * feedback, -a2 * identity
        return np.all(compute_growth_rate(loop, continuous=False) < 0, axis=0)

    def backtrack_gain(self, FB: Array, K: Array, target_K: Array, delay: Array) -> tuple[Array, BoolArray]:
        """Return the first stable gain at ½, ¼, … of the step from K to `target_K`, and whether it exists."""
        step_sizes = 0.5 ** np.arange(1.0, _MAX_STEP_HALVINGS + 1)
        candidates = K[:, None] + (target_K - K)[:, None] * step_sizes[:, None, None]
        stable = self.is_stable(FB[:, None], candidates, delay[:, None])
        return candidates[np.arange(len(K)), stable.argmax(axis=1)], np.any(stable, axis=1)

    def _discretize_fit(self, FB: Array) -> tuple[Array, Array]:
        A, B = self._updater.get_system_matrices(FB)
        if not self._model.continuous:
            return A, B
        A, B, identity = self._model.period * A, self._model.period * B, np.eye(self._model.n)
        denominator = identity - A / 2 + A @ A / 12  # the Padé approximant of A(eᴬ − I)⁻¹
        return identity + solve_linear_systems(denominator, A), solve_linear_systems(denominator, B)


def _compute_delay_filter(d: Array) -> tuple[list[Array], list[Array]]:
    """Return the numerator and denominator coefficients of a second-order model of a delay of d steps.

    It interpolates linearly up to two steps, and is a Thiran all-pass filter for longer delays.
    """
    is_allpass = d > _FILTER_ORDER
    a1 = np.where(is_allpass, 2 * (2 - d) / (d + 1), 0.0)
    a2 = np.where(is_allpass, (d - 1) * (d - 2) / ((d + 1) * (d + 2)), 0.0)
    numerator = [
        np.where(is_allpass, coefficient, np.maximum(1 - np.abs(d - tap), 0))
        for tap, coefficient in enumerate((a2, a1, np.ones_like(d)))
    ]
    return numerator, [a1, a2]
