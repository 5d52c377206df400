"""The Dormand–Prince 5(4) method on a batch, in which each run has its own step size."""

import numpy as np

from node_core.batch_math import Array, BoolArray, IntArray, split_components
from plant_node.dynamics.integration.equations import Equations, EquationSelector, Tolerance

# The last row gives the fifth-order result, so its stage is the first one of the next step.
_STAGE_WEIGHTS = [
    np.reshape(row, (-1, 1, 1))
    for row in (
        [1 / 5],
        [3 / 40, 9 / 40],
        [44 / 45, -56 / 15, 32 / 9],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    )
]
_ERROR_WEIGHTS = np.reshape(
    [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40], (-1, 1, 1)
)
_SAFETY_FACTOR, _MIN_STEP_FACTOR, _MAX_STEP_FACTOR = 0.85, 0.1, 5.0
_MIN_ATTEMPTS = 3  # before the step size is taken to predict the work that remains
_ESCAPE_RATE = 1e100


def integrate_adaptive(
    select_equations: EquationSelector,
    runs: IntArray,
    z: Array,
    u: Array,
    duration: Array,
    initial_step: Array,
    tolerance: Tolerance,
    max_attempts: int,
) -> tuple[Array, Array]:
    """Integrate z = (x, cost) for the rows `runs` of the batch. The arrays have a row for each of them.

    A run stops early once it has made `max_attempts`, or its step size implies that many more.

    Returns
    -------
    z, remaining
        The last accepted values, and the time that is left of `duration`.
    """
    final_z, final_remaining = z.copy(), duration.copy()
    rows: IntArray = np.arange(len(runs))
    remaining, h = duration, initial_step
    equations, inputs = select_equations(runs), split_components(u)
    absolute = tolerance.compute_absolute_errors(equations, z, duration)
    rates = equations.compute_augmented_rates(z, inputs)
    for attempt in range(1, max_attempts + 1):
        h = np.minimum(h, remaining)
        z, rates, is_accepted, next_h = _attempt_step(equations, z, rates, u, h, tolerance.relative, absolute)
        remaining, h = np.where(is_accepted, remaining - h, remaining), next_h
        continues = remaining > 0
        if attempt >= _MIN_ATTEMPTS:
            continues &= (remaining <= h * max_attempts) & (attempt < max_attempts)
        if not continues.all():
            final_z[rows], final_remaining[rows] = z, remaining
            if not continues.any():
                break
            rows = rows[continues]
            z, rates, u, absolute, remaining, h = (
                values[continues] for values in (z, rates, u, absolute, remaining, h)
            )
            equations = select_equations(runs[rows])
    return final_z, final_remaining


def detect_escape(
    equations: Equations, z: Array, u: Array, duration: float, tolerance: Tolerance, max_attempts: int
) -> bool:
    """Return whether one run's state goes to infinity within `duration`. `z` and `u` have one row.

    The step size may fall far below the resolution of the time, at which SciPy's solvers stop.
    """
    h: Array = np.array([duration])
    absolute = tolerance.compute_absolute_errors(equations, z, h)
    absolute[:, -1] = np.inf
    rates = equations.compute_augmented_rates(z, split_components(u))
    for _ in range(max_attempts):
        fastest = np.abs(rates[0, :-1]).argmax()
        rate = rates[0, fastest]
        if abs(rate) > _ESCAPE_RATE and rate * z[0, fastest] > 0:
            return True
        if duration <= 0:
            break
        h = np.minimum(h, duration)
        z, rates, is_accepted, next_h = _attempt_step(equations, z, rates, u, h, tolerance.relative, absolute)
        if is_accepted.item():
            duration -= h.item()
        h = next_h
    return False


def _attempt_step(
    equations: Equations, z: Array, rates: Array, u: Array, h: Array, relative: float, absolute: Array
) -> tuple[Array, Array, BoolArray, Array]:
    """Return z and ż after the attempt, the runs that accepted it, and the next step size."""
    step, inputs = h[:, None], split_components(u)
    stages = np.empty((len(_ERROR_WEIGHTS), *z.shape))
    stages[0] = rates
    # A sum over the first axis adds whole arrays in order, so its rounding is that of a single run.
    for index, weights in enumerate(_STAGE_WEIGHTS, 1):
        z_next = z + step * (weights * stages[:index]).sum(axis=0)
        stages[index] = equations.compute_augmented_rates(z_next, inputs)
    error = np.abs(step * (_ERROR_WEIGHTS * stages).sum(axis=0))
    error_ratio = (error / (absolute + relative * np.maximum(np.abs(z), np.abs(z_next)))).max(axis=1)
    is_accepted = error_ratio <= 1
    # The fourth root is rounded correctly, while NumPy's power may depend on the array's length.
    factor = np.fmax(_SAFETY_FACTOR / np.sqrt(np.sqrt(error_ratio)), _MIN_STEP_FACTOR)
    accepted_rows = is_accepted[:, None]
    return (
        np.where(accepted_rows, z_next, z),
        np.where(accepted_rows, stages[-1], rates),
        is_accepted,
        h * np.minimum(factor, _MAX_STEP_FACTOR),
    )
