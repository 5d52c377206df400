"""Jacobians of a function whose scale is unknown."""

from collections.abc import Callable

import numpy as np

from node_core.batch_math import Array, BoolArray

_FIRST_STEP = 2.0**-17  # relative to the larger of 1 and the argument
_STEP_RATIO = 8.0
_MAX_REFINEMENTS = 7
_CONVERGED_CHANGE, _UNRESOLVED_CHANGE = 1e-7, 1e-2  # relative changes of a slope between two step sizes
_NEGLIGIBLE_SLOPE = 1e-6


def compute_jacobian(f: Callable[[Array], Array], z: Array) -> Array:
    """Return ∂f/∂z by central differences. An entry is NaN where f is undefined or not differentiable."""
    with np.errstate(all="ignore"):
        return np.column_stack([_differentiate_along(f, z, index) for index in range(len(z))])


def _differentiate_along(f: Callable[[Array], Array], z: Array, index: int) -> Array:
    """Shrink the step until each slope has converged, or until rounding makes it worse."""

    def compute_slopes(step: float) -> Array:
        above, below = z.copy(), z.copy()
        above[index] += step
        below[index] -= step
        slopes: Array = (f(above) - f(below)) / (above[index] - below[index])
        return slopes

    step = _FIRST_STEP * max(1.0, abs(z[index]))
    best = coarse = compute_slopes(step)
    best_change, is_final = np.full(len(best), np.inf), np.zeros(len(best), np.bool_)
    for _ in range(_MAX_REFINEMENTS):
        step /= _STEP_RATIO
        fine = compute_slopes(step)
        change = np.abs(fine - coarse)
        is_better = change < best_change
        is_resolved = _is_resolved(best, best_change)
        is_final |= is_resolved & ~is_better
        replaces = ~is_final & (is_better | ~is_resolved)
        best, best_change = np.where(replaces, coarse, best), np.where(replaces, change, best_change)
        is_final |= best_change <= _CONVERGED_CHANGE * np.abs(best)
        if is_final.all():
            break
        coarse = fine
    return np.where(_is_resolved(best, best_change), best, np.nan)


def _is_resolved(slopes: Array, changes: Array) -> BoolArray:
    return changes <= _UNRESOLVED_CHANGE * np.abs(slopes) + _NEGLIGIBLE_SLOPE
