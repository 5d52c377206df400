"""The Lyapunov function of the safety filter, for x⁺ = Ax + ηB(I + Δ)u with a diagonal |Δ| ≤ δ.

P solves the modified Riccati equation with Q = I and no input weight, for the arrival rate (1 − p)(1 − d²).
With S = BᵀPB and u* = −Kx = −S⁻¹BᵀPAx, the condition E[V(x⁺)] ≤ V(x) − ε·xᵀx on V = xᵀPx is then

    ‖(I + Δ)u − u*‖²_S ≤ (1 − ε)/(1 − p)·xᵀx + d²·‖u*‖²_S.

u* satisfies it if ΔSΔ ≤ d²S at every vertex. For one input d = δ. For several, d is found by iteration.
"""

import itertools
from typing import NamedTuple

import numpy as np

from controller_node.synthesis.critical_loss import compute_critical_loss
from controller_node.synthesis.loss_aware import solve_loss_aware_lqr
from controller_node.synthesis.lq_problem import LQProblem
from node_core.batch_math import Array

_MAX_ITERATIONS = 30
_RADIUS_HEADROOM = 1.01  # lets the iteration on d end after finitely many steps


class SafetyMargin(NamedTuple):
    """P, K and S as in the module's description, and the effective radius d of the sector."""

    P: Array
    K: Array
    S: Array
    effective_radius: float


def list_sector_signs(input_count: int) -> Array:
    """Return the signs of Δ's diagonal at each vertex of the sector, one in each row."""
    return np.array(list(itertools.product((-1.0, 1.0), repeat=input_count)))


def compute_loss_limit(A: Array, B: Array, radius: float) -> float:
    """Return the loss from which no P exists for this effective radius. It may be negative."""
    return 1 - (1 - compute_critical_loss(A, B)) / (1 - radius**2)


def design_safety_margin(A: Array, B: Array, loss: float, radius: float) -> SafetyMargin | None:
    """Return the design for a sector of this `radius` δ, or None if none is found. B has full rank."""
    (n, m), effective_radius = B.shape, radius
    problem = LQProblem(A, B, np.eye(n), np.zeros((m, m)), np.zeros((n, m)))
    for _ in range(_MAX_ITERATIONS):
        if effective_radius >= 1 or loss >= compute_loss_limit(A, B, effective_radius):
            return None
        P = solve_loss_aware_lqr(problem, 1 - (1 - loss) * (1 - effective_radius**2))[0]
        S = B.T @ P @ B
        required_radius = radius * _compute_sign_gain(S) if radius and m > 1 else radius
        if required_radius <= effective_radius:
            return SafetyMargin(P, np.linalg.solve(S, B.T @ P @ A), S, effective_radius)
        effective_radius = _RADIUS_HEADROOM * required_radius
    return None


def _compute_sign_gain(S: Array) -> float:
    """Return the largest factor by which changing the signs of inputs increases their S-norm."""
    root = np.linalg.cholesky(S).T
    inverse = np.linalg.inv(root)
    return max(float(np.linalg.norm(root * signs @ inverse, 2)) for signs in list_sector_signs(len(S)))
