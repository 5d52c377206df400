"""Equilibria of a plant: completing an [operating_point], and checking that it is one."""

from collections.abc import Callable, Sequence

import numpy as np

from node_core.batch_math import Array, BoolArray
from node_core.errors import BadInput
from plant_node.dynamics.formatting import format_vector

_EXACT_RESIDUAL = 1e-9  # relative to the terms of each equation
_ROUNDING_RESIDUAL = 1e-14  # relative to the largest entry of the point
_WRITTEN_PRECISION = 1e-3  # a point that is written with four digits is an equilibrium only to this precision
_MAX_ITERATIONS = 100
_MIN_DAMPING = 2.0**-20


class EquilibriumSolver:
    """Finds points z = (x, u) at which the drift is zero.

    Parameters
    ----------
    compute_drift
        Gives ẋ, or x⁺ − x in discrete time, for z. It returns NaN where the plant is undefined.
    compute_jacobian
        Gives the drift's Jacobian at z, with NaN where there is none.
    n
        The number of states.
    state_scale
        The size of a typical deviation of the state. A zero in x is exact to a small fraction of it.
    """

    def __init__(
        self,
        compute_drift: Callable[[Array], Array],
        compute_jacobian: Callable[[Array], Array],
        n: int,
        state_scale: float,
    ) -> None:
        self._compute_drift, self._compute_jacobian = compute_drift, compute_jacobian
        self._n, self._state_scale = n, state_scale

    def is_equilibrium(self, z: Array, *, allows_offset: bool = True) -> bool:
        """Return whether the drift at z is negligible.

        With `allows_offset`, the zeros of x may be inexact, as they are in a plant that is written in
        deviations from a rounded steady state.
        """
        drift, slopes = self._compute_drift(z), np.abs(self._compute_finite_jacobian(z))
        uncertainty = _EXACT_RESIDUAL * np.abs(z) + _ROUNDING_RESIDUAL * max(
            float(np.abs(z).max()), self._state_scale
        )
        if allows_offset:
            uncertainty[: self._n] += (z[: self._n] == 0) * _WRITTEN_PRECISION * self._state_scale
        return bool((np.abs(drift) <= slopes @ uncertainty).all())

    def complete_point(self, guesses: Sequence[Array], is_missing: BoolArray) -> Array:
        """Return the equilibrium that has the given entries, up to their rounding.

        Parameters
        ----------
        guesses
            Starting points, in order of preference. They differ only in the missing entries.
        is_missing
            The entries of z to solve for.

        Raises
        ------
        BadInput
            If no such equilibrium is found.
        """
        attempts = []
        for guess in guesses:
            z = self._minimize_drift(guess, is_missing, np.zeros(len(guess)))
            if self.is_equilibrium(z, allows_offset=False):
                return z
            given_sizes = np.where(is_missing, 0.0, np.abs(guess))
            refined = self._minimize_drift(z, is_missing, given_sizes)
            is_near = is_missing | (np.abs(refined - guess) <= _WRITTEN_PRECISION * given_sizes)
            if is_near.all() and self.is_equilibrium(refined):
                return refined
            if self.is_equilibrium(z):
                return z
            attempts.append(z)
        raise BadInput(self._describe_failure(attempts, is_missing))

    def _describe_failure(self, attempts: list[Array], is_missing: BoolArray) -> str:
        z = min(attempts, key=lambda z: np.nan_to_num(np.linalg.norm(self._compute_drift(z)), nan=np.inf))
        x, u, drift = format_vector(z[: self._n]), format_vector(z[self._n :]), self._compute_drift(z)
        result = f"the state changes by {format_vector(drift)}, expected zero"
        if not np.isfinite(drift).all():
            result = "the plant's equations are undefined"
        if is_missing[0]:
            return (
                f"no equilibrium was found for operating_point.u={u}: at the best state, x={x}, {result}; "
                "give operating_point.x too, or a plant.x0 near it"
            )
        if is_missing[-1]:
            return f"operating_point.x={x} is not an equilibrium: with the best input, u={u}, {result}"
        return (
            f"operating_point is not an equilibrium: at x={x}, u={u}, {result}; "
            "give only x or only u to have the other one solved for"
        )

    def _minimize_drift(self, z: Array, is_free: BoolArray, given_sizes: Array) -> Array:
        """Run damped Gauss–Newton steps. A given entry moves little, and in proportion to its size."""
        drift = self._compute_drift(z)
        for _ in range(_MAX_ITERATIONS):
            if not (np.isfinite(drift).all() and drift.any()):
                break
            jacobian = self._compute_finite_jacobian(z)
            column_scales = np.where(is_free, np.maximum(np.abs(z), 1.0), _WRITTEN_PRECISION * given_sizes)
            scaled = jacobian * column_scales
            row_scales = np.abs(scaled).max(axis=1)
            row_scales[row_scales == 0] = 1.0
            inverse = column_scales[:, None] * np.linalg.pinv(scaled / row_scales[:, None]) / row_scales
            step, damping = inverse @ drift, 1.0
            # Where the slope is small, a full step would pass the nearest solution.
            shortening = max(1.0, np.abs(step[is_free] / column_scales[is_free]).max(initial=0.0))
            # Progress is measured by the next Newton step, which does not depend on the equations' units.
            weights = 1 / np.where(column_scales > 0, column_scales, 1.0)
            while damping >= _MIN_DAMPING:
                trial = z - damping / shortening * step
                trial_drift = self._compute_drift(trial)
                if np.linalg.norm(weights * (inverse @ trial_drift)) < np.linalg.norm(weights * step):
                    break
                damping /= 2
            else:
                break
            z, drift = trial, trial_drift
        return z

    def _compute_finite_jacobian(self, z: Array) -> Array:
        jacobian = self._compute_jacobian(z)
        return np.where(np.isfinite(jacobian), jacobian, 0.0)
