"""The choice of an integration method, which each run makes from its own state and input alone."""

import math

import numpy as np

from node_core.batch_math import (
    Array,
    IntArray,
    Mask,
    PerRunFloat,
    has_all,
    is_finite,
    join_components,
    list_runs,
    negate,
    select,
    split_components,
)
from node_core.config.plant_config import IntegrationConfig
from node_core.errors import LossyloopError
from plant_node.dynamics.formatting import format_vector
from plant_node.dynamics.integration.adaptive import detect_escape, integrate_adaptive
from plant_node.dynamics.integration.equations import Components, EquationSelector, Tolerance
from plant_node.dynamics.integration.fixed_step import integrate_fixed_steps

_SUBSTEP_LENGTH = 0.03  # in time constants of the fastest mode
_MAX_SUBSTEPS = 400

# A solver's tolerance applies to each of its own steps, and a period may have many.
_ADAPTIVE_TOLERANCE_FACTOR = 0.1
_IMPLICIT_TOLERANCE_FACTOR = 1e-3
_ESCAPE_TOLERANCE = 1e-4
_MAX_ESCAPE_ATTEMPTS = 2_000

# Beyond these, LSODA is faster. It takes one run at a time, which is no loss if f does so too.
_MAX_VECTORIZED_ATTEMPTS, _MAX_SCALAR_ATTEMPTS = 500, 12


class IntegrationError(LossyloopError):
    """No method met the tolerance for the run in `row` of the batch."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class Integrator:
    """Integrates a state and its cost with the cheapest method that meets the tolerance in each run.

    The methods are, in order: fixed Runge–Kutta substeps, adaptive Dormand–Prince steps, LSODA and Radau.

    Parameters
    ----------
    config
        The tolerances.
    period, fastest_rate
        The longest interval, and the expected rate of the fastest mode in 1/s. They set the fixed substeps.
    is_vectorized
        Whether f takes a batch in about the time of one run.
    divergent_magnitude
        A run that has accurately reached this magnitude, and then becomes too fast to follow, has diverged.
    """

    def __init__(
        self,
        config: IntegrationConfig,
        period: float,
        fastest_rate: float,
        *,
        is_vectorized: bool,
        divergent_magnitude: float,
    ) -> None:
        relative, absolute = config.tolerance, config.absolute_tolerance
        self._tolerance = Tolerance(relative, absolute)
        self._adaptive_tolerance = Tolerance(relative * _ADAPTIVE_TOLERANCE_FACTOR, absolute)
        self._implicit_tolerance = Tolerance(relative * _IMPLICIT_TOLERANCE_FACTOR, absolute)
        self._substep_count = math.ceil(period * max(fastest_rate, 1.0) / _SUBSTEP_LENGTH)
        self._max_attempts = _MAX_VECTORIZED_ATTEMPTS if is_vectorized else _MAX_SCALAR_ATTEMPTS
        self._divergent_magnitude = divergent_magnitude

    def integrate_interval(
        self,
        select_equations: EquationSelector,
        x: Components,
        u: Components,
        cost: PerRunFloat,
        duration: PerRunFloat,
        batch_size: int,
    ) -> tuple[Components, PerRunFloat]:
        """Return the state after `duration` under the input `u`, and `cost` plus the state's cost.

        The state is not finite in a run that goes to infinity, or that starts with a state that is not.

        Raises
        ------
        IntegrationError
            If a run that has not diverged cannot be integrated to the tolerance.
        """
        x_next, total_cost = x, cost
        is_accurate: Mask = False
        if self._substep_count <= _MAX_SUBSTEPS:
            x_next, total_cost, is_accurate = integrate_fixed_steps(
                select_equations(None), x, u, cost, duration, self._substep_count, self._tolerance
            )
            if has_all(is_accurate):
                return x_next, total_cost
        start, inputs = join_components([*x, cost], batch_size), join_components(u, batch_size)
        end = select(is_accurate, join_components([*x_next, total_cost], batch_size), np.inf)
        end = np.broadcast_to(end, start.shape).copy()
        runs = list_runs(negate(is_accurate) & is_finite(start), batch_size)
        if len(runs):
            durations = np.broadcast_to(duration, batch_size)[runs]
            end[runs] = self._integrate_runs(select_equations, runs, start[runs], inputs[runs], durations)
        *x_next, total_cost = split_components(end)
        return x_next, total_cost

    def _integrate_runs(
        self, select_equations: EquationSelector, runs: IntArray, z: Array, u: Array, duration: Array
    ) -> Array:
        initial_step = duration / min(math.ceil(self._substep_count / 4), _MAX_SCALAR_ATTEMPTS)
        with np.errstate(all="ignore"):
            z, remaining = integrate_adaptive(
                select_equations,
                runs,
                z,
                u,
                duration,
                initial_step,
                self._adaptive_tolerance,
                self._max_attempts,
            )
            for row in np.flatnonzero(remaining > 0).tolist():
                z[row] = self._integrate_run(
                    select_equations, runs.item(row), z[row], u[row], remaining.item(row)
                )
        return z

    def _integrate_run(
        self, select_equations: EquationSelector, run: int, z: Array, u: Array, duration: float
    ) -> Array:
        from plant_node.dynamics.integration.implicit import SingleRunProblem

        equations = select_equations(np.array([run]))
        problem = SingleRunProblem(equations, z, u, duration, self._implicit_tolerance)
        solution = problem.solve_with_lsoda()
        if solution is not None:
            return solution
        escape_tolerance = Tolerance(_ESCAPE_TOLERANCE, self._tolerance.absolute)

        def has_diverged(z: Array, remaining: float) -> bool:
            return float(np.abs(z[:-1]).max()) > self._divergent_magnitude or detect_escape(
                equations, z[None], u[None], remaining, escape_tolerance, _MAX_ESCAPE_ATTEMPTS
            )

        if has_diverged(z, duration):
            return np.full_like(z, np.inf)
        z, remaining = problem.solve_with_radau()
        if remaining <= 0:
            return z
        if has_diverged(z, remaining):
            return np.full_like(z, np.inf)
        raise IntegrationError(
            f"the integration failed at x={format_vector(z[:-1])}, u={format_vector(u)}: no solver met "
            f"integration.tolerance={self._tolerance.relative:g}. The equations may be undefined, singular "
            "or discontinuous there, or too fast for clock.period",
            run,
        )
