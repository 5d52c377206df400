"""What the integration methods integrate, and to which accuracy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

import numpy as np

from node_core.batch_math import Array, IntArray, PerRunFloat, join_components, split_components

Components: TypeAlias = Sequence[PerRunFloat]  # a vector in the form that `split_components` gives
StateCost: TypeAlias = Callable[[Components], PerRunFloat]

# The stubs of `abs` lose the type of a union, and `np.abs` is slow on a float.
compute_magnitude = cast(Callable[[PerRunFloat], PerRunFloat], abs)


@dataclass(frozen=True, slots=True)
class Equations:
    """ẋ = f(x, u) and the state's running cost, for some runs. Outside its domain, f returns NaN."""

    compute_rates: Callable[[Components, Components], Components]
    compute_state_cost: StateCost

    def compute_augmented_rates(self, z: Array, u: Components) -> Array:
        """Return ż for z = (x, cost), with a row for each run."""
        x = split_components(z)[:-1]
        return join_components([*self.compute_rates(x, u), self.compute_state_cost(x)], len(z))


EquationSelector: TypeAlias = Callable[[IntArray | None], Equations]  # takes row indices, or None for all


@dataclass(frozen=True, slots=True)
class Tolerance:
    """The error that is allowed in a component x: relative·|x| + absolute."""

    relative: float
    absolute: float

    def compute_cost_sensitivity(self, equations: Equations, x: Components) -> PerRunFloat:
        """Return the change in the running cost that the allowed error of the state can cause.

        Near a target the cost is a difference of nearly equal numbers, so it has no relative accuracy.
        """
        perturbed = [
            component + (self.relative * compute_magnitude(component) + self.absolute) for component in x
        ]
        return compute_magnitude(equations.compute_state_cost(perturbed) - equations.compute_state_cost(x))

    def compute_absolute_errors(self, equations: Equations, z: Array, duration: Array) -> Array:
        """Return the absolute tolerance of each entry of z = (x, cost), with a row for each run."""
        errors = np.empty_like(z)
        # Rounding in the largest component reaches the others through f.
        errors[:, :-1] = self.absolute + np.finfo(float).eps * np.abs(z[:, :-1]).max(axis=1, keepdims=True)
        sensitivity = self.compute_cost_sensitivity(equations, split_components(z)[:-1])
        errors[:, -1] = np.maximum(duration * sensitivity, np.square(errors[:, 0]))
        return errors
