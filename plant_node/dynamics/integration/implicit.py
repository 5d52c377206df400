"""SciPy's solvers for one run that is stiff, discontinuous or too fast for the explicit methods."""

import contextlib
import math
import warnings

import numpy as np
from scipy.integrate import ODEintWarning, Radau, odeint

from node_core.batch_math import Array
from plant_node.dynamics.integration.equations import Equations, Tolerance

_MAX_LSODA_STEPS = 50_000
_MAX_RADAU_STEPS = 2_000
_LAYER_WIDTH = 100.0  # in absolute tolerances
_JUMP_TEST_RATIO = 2.0**-10
_MIN_JUMP_FRACTION = 0.9


class SingleRunProblem:
    """The integration of z = (x, cost) over `duration`, under the constant input `u`.

    Dry friction makes the rate of a velocity jump at zero, toward zero from both sides. No solver can
    follow the chattering that results. So f is interpolated across a thin layer around such a jump, which
    gives Filippov's solution: the body sticks until the other forces exceed the friction.
    """

    def __init__(
        self, equations: Equations, z: Array, u: Array, duration: float, tolerance: Tolerance
    ) -> None:
        self._equations, self._z, self._u, self._duration = equations, z, u.tolist(), duration
        self._relative = tolerance.relative
        self._absolute = tolerance.compute_absolute_errors(equations, z[None], np.array([duration]))[0]
        self._layer_width = _LAYER_WIDTH * self._absolute.item(0)
        self._jump_indices = [index for index in range(len(z) - 1) if self._has_jump_at_zero(index)]

    def solve_with_lsoda(self) -> Array | None:
        """Return the final z, or None if the solver fails."""
        with warnings.catch_warnings(action="error", category=ODEintWarning):
            try:
                solution, report = odeint(
                    self._compute_rates,
                    self._z,
                    [0.0, self._duration],
                    rtol=self._relative,
                    atol=self._absolute,
                    tcrit=[self._duration],
                    mxstep=_MAX_LSODA_STEPS,
                    tfirst=True,
                    full_output=True,
                )
            except ODEintWarning:
                return None
        # LSODA reports success too when an overflow has made its step size zero.
        is_finished = math.isclose(report["tcur"][0], self._duration, rel_tol=1e-12)
        z: Array = solution[-1]
        return z if is_finished and np.isfinite(z).all() else None

    def solve_with_radau(self) -> tuple[Array, float]:
        """Return the last accepted z, and the time that is left. It is slow, but more robust than LSODA."""
        z, time = self._z, 0.0
        # The factorization raises ValueError for a Jacobian that is not finite.
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            solver = Radau(
                self._compute_rates, time, z, self._duration, rtol=self._relative, atol=self._absolute
            )
            for _ in range(_MAX_RADAU_STEPS):
                solver.step()
                z, time = solver.y, solver.t
                if solver.status != "running":
                    break
        return z, self._duration - time

    def _compute_rates(self, time: float, z: Array) -> list[float]:
        x = z.tolist()[:-1]
        cost = float(self._equations.compute_state_cost(x))
        return [*self._interpolate_rates(x, self._jump_indices), cost]

    def _interpolate_rates(self, x: list[float], jump_indices: list[int]) -> list[float]:
        width = self._layer_width
        for position, index in enumerate(jump_indices):
            if abs(x[index]) < width:
                below, above = (
                    self._interpolate_rates(_replace_entry(x, index, edge), jump_indices[position + 1 :])
                    for edge in (-width, width)
                )
                fraction = x[index] / width
                return [(a + b) / 2 + fraction * (a - b) / 2 for a, b in zip(above, below, strict=True)]
        return list(map(float, self._equations.compute_rates(x, self._u)))

    def _has_jump_at_zero(self, index: int) -> bool:
        """Return whether the rate of a component falls across zero by an amount that does not shrink."""
        x = self._z.tolist()[:-1]

        def compute_decrease(width: float) -> float:
            below, above = (self._interpolate_rates(_replace_entry(x, index, v), []) for v in (-width, width))
            return below[index] - above[index]

        decrease = compute_decrease(self._layer_width)
        if not decrease > 0:
            return False
        return compute_decrease(self._layer_width * _JUMP_TEST_RATIO) > _MIN_JUMP_FRACTION * decrease


def _replace_entry(x: list[float], index: int, value: float) -> list[float]:
    return [*x[:index], value, *x[index + 1 :]]
