"""The steady state that holds a model's outputs at a setpoint."""

import numpy as np

from node_core.batch_math import Array
from node_core.model import Model
from node_core.packets import Target

_RANK_TOLERANCE = 1e-10
_RESIDUAL_TOLERANCE = 1e-6  # relative to the setpoint


class TargetSolver:
    """Solves Ax + Bu = x (or 0 in continuous time) and Cx = r, in deviations from the operating point.

    Among several solutions it takes the smallest. Without A and B, it takes x = C⁺r and u = 0.
    """

    def __init__(self, model: Model) -> None:
        n, C = model.n, model.output_matrix
        equilibria = _find_equilibria(model) if model.B.any() else np.eye(n + model.m, n)
        self._solution = equilibria @ np.linalg.pinv(C @ equilibria[:n], rtol=_RANK_TOLERANCE)
        self._reached_outputs = C @ self._solution[:n] if C.any() else np.eye(len(C))
        self._n = n

    def solve_target(self, setpoint: Array) -> Target:
        """Return the target for a setpoint of shape (p,), or for the nearest one that can be held."""
        solution = (self._solution @ setpoint)[None]
        return Target(solution[:, : self._n], solution[:, self._n :])

    def find_unreachable(self, setpoints: Array) -> int | None:
        """Return the index of the first row of `setpoints` that no steady state gives, or None."""
        residuals = np.abs(setpoints @ self._reached_outputs.T - setpoints).max(axis=1)
        unreachable = np.flatnonzero(residuals > _RESIDUAL_TOLERANCE * np.abs(setpoints).max(axis=1))
        return int(unreachable[0]) if len(unreachable) else None


def _find_equilibria(model: Model) -> Array:
    """Return an orthonormal basis of the pairs (x, u) that are steady states, one in each column."""
    drift = np.hstack([model.A if model.continuous else model.A - np.eye(model.n), model.B])
    row_norms = np.linalg.norm(drift, axis=1, keepdims=True)  # each equation has its own units
    _, singular_values, directions = np.linalg.svd(drift / np.where(row_norms > 0, row_norms, 1.0))
    basis = directions[int((singular_values > 1e-13).sum()) :].T
    return np.where(np.abs(basis) > 1e-15, basis, 0.0)
