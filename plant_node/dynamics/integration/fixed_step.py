"""The classical Runge–Kutta method with equal substeps, and a test of its error."""

from node_core.batch_math import Mask, PerRunFloat, has_all, has_any
from plant_node.dynamics.integration.equations import Components, Equations, Tolerance, compute_magnitude

# The estimates are the errors of a third-order formula. Where they reach these multiples of the
# tolerance, the error of the fourth-order result is still of the order of the tolerance.
_STATE_ESTIMATE_FACTOR = 4.0
_COST_ESTIMATE_FACTOR = 300.0


def integrate_fixed_steps(
    equations: Equations,
    x: Components,
    u: Components,
    cost: PerRunFloat,
    duration: PerRunFloat,
    substep_count: int,
    tolerance: Tolerance,
) -> tuple[Components, PerRunFloat, Mask]:
    """Integrate over `duration`, and estimate the error with the fifth stage of Zonneveld's 4(3) pair.

    Returns
    -------
    x, cost, is_accurate
        The final state, `cost` plus the state's cost, and the runs in which both meet the tolerance.
    """
    h = duration / substep_count
    half, sixth, node_step, error_weight = h / 2, h / 6, h / 32, h * (2 / 3)
    relative = tolerance.relative * _STATE_ESTIMATE_FACTOR
    f, Q, indices = equations.compute_rates, equations.compute_state_cost, range(len(x))
    is_accurate: Mask = True
    cost_error: PerRunFloat = 0.0
    for _ in range(substep_count):
        k1 = f(x, u)
        x2 = [x[i] + half * k1[i] for i in indices]
        k2 = f(x2, u)
        x3 = [x[i] + half * k2[i] for i in indices]
        k3 = f(x3, u)
        x4 = [x[i] + h * k3[i] for i in indices]
        k4 = f(x4, u)
        x5 = [x[i] + node_step * (5 * k1[i] + 7 * k2[i] + 13 * k3[i] - k4[i]) for i in indices]
        k5 = f(x5, u)
        q1, q4, q_middle = Q(x), Q(x4), Q(x2) + Q(x3)
        cost = cost + sixth * (q1 + q4 + 2 * q_middle)
        cost_error = cost_error + compute_magnitude(q1 - 3 * (q_middle + q4) + 8 * Q(x5))
        x_next = []
        for i in indices:
            k_middle = k2[i] + k3[i]
            x_next.append(x[i] + sixth * (k1[i] + k4[i] + 2 * k_middle))
            error = error_weight * compute_magnitude(k1[i] - 3 * (k_middle + k4[i]) + 8 * k5[i])
            # As a difference, this is false if both terms are infinite.
            margin = relative * (compute_magnitude(x[i]) + compute_magnitude(x_next[i])) - error
            is_accurate = is_accurate & (margin >= -tolerance.absolute)
        x = x_next
        if not has_any(is_accurate):
            return x, cost, False
    excess = error_weight * cost_error - _COST_ESTIMATE_FACTOR * tolerance.relative * cost
    is_cost_accurate = excess <= 0
    if not has_all(is_cost_accurate):
        allowed_excess = duration * tolerance.compute_cost_sensitivity(equations, x)
        is_cost_accurate = is_cost_accurate | (excess <= allowed_excess)
    return x, cost, is_accurate & is_cost_accurate
