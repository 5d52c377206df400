"""The loss probability from which no controller keeps x⁺ = Ax + ηBu mean-square stable.

A set S of unstable modes, with Π the product of their magnitudes and r the rank of B on them, bounds the
critical loss from above by 1/Π^(2/r). The critical loss is the smallest such bound. Distinct modes have
finitely many sets, and the smallest bound is found exactly. For repeated modes, an iteration converges to it
from below.
"""

import numpy as np
from numpy.typing import NDArray

from node_core.batch_math import Array

_UNSTABLE_MAGNITUDE = 1 + 1e-9  # excludes eigenvalues on the unit circle despite rounding error
_RANK_TOLERANCE = 1e-10  # a smaller relative singular value of B is rounding error
_ROUNDING_ERROR = 1e-14  # of an eigenvector, times its condition number
_MAX_EIGENVECTOR_ERROR = 1e-6  # modes whose eigenvectors are less accurate count as repeated

_MAX_BASES = 1000  # bounds the run time of the search over sets; it typically needs one basis for each mode
_BOUND_GAP_TOLERANCE = 1e-7  # relative gap at which two bounds are reported as equal

_MAX_POWER_ITERATIONS = 600  # bounds the run time; the results are valid bounds after any count
_MIN_ENERGY_RATIO = 0.05  # limits the rescaling of one input direction in one iteration
_SCALING_EXPONENT = 0.4  # below the exact ½, to damp oscillation
_MAX_SCALING_CONDITION = 1e7  # a larger scaling would amplify rounding errors in B to significant size
_PLATEAU_FRACTION = 0.02  # of the energies' spread; after a smaller change, the next step is doubled
_ACCELERATION_START = 100  # iterations; longer steps cross a plateau, but can oscillate near the solution


def compute_critical_loss(A: Array, B: Array) -> float:
    """Return the loss probability from which no controller is mean-square stabilizing.

    It is 1 if A has no unstable eigenvalue, and is the same whether the actuator applies zero or holds its
    input on loss. For several inputs and repeated unstable eigenvalues, it is the lower bound of
    `compute_critical_loss_bounds`.
    """
    if B.shape[1] > 1 and len(_compute_unstable_growth(A)) > 1:
        value = _minimize_over_mode_sets(*_extract_unstable_subsystem(A, B))
        if value is not None:
            return _round_probability(value)
    return compute_critical_loss_bounds(A, B)[0]


def compute_critical_loss_bounds(
    A: Array, B: Array, max_iterations: int = _MAX_POWER_ITERATIONS
) -> tuple[float, float]:
    """Return a lower and an upper bound on the critical loss.

    The lower bound comes from a gain of moderate size that is stabilizing below it. It can stay under the
    critical loss if B is nearly rank-deficient on a set of modes, where only a huge gain does better.
    """
    growth = _compute_unstable_growth(A)
    lower = upper = float(np.exp(-growth.sum()))
    if B.shape[1] > 1 and len(growth) > 1:
        T, B = _extract_unstable_subsystem(A, B)
        upper = float(np.exp(-max(growth.max(), growth.sum() / max(B.shape[1], 1))))
        if B.shape[1] in (0, 1, len(T)):
            lower = upper
        else:
            upper = _minimize_over_mode_sets(T, B) or upper
            lower, upper = _tighten_bounds(T, B, lower, upper, max_iterations)
    return _round_probability(lower), _round_probability(upper)


def _round_probability(value: float) -> float:
    """Round to 13 digits, which makes a loss of 0.25 compare equal to 1/2²."""
    return float(f"{value:.13g}")


def _compute_unstable_growth(A: Array) -> Array:
    """Return log |λ|² of each unstable eigenvalue."""
    magnitudes = np.abs(np.linalg.eigvals(A))
    return 2 * np.log(magnitudes[magnitudes > _UNSTABLE_MAGNITUDE])


def _minimize_over_mode_sets(T: Array, B: Array) -> float | None:
    """Return the smallest 1/Π^(2/r) over the sets of modes of T, or None if modes are repeated.

    With w = log |λ|², it is exp(−max w(S)/rank(S)). Any convex combination z of the bases of the modes'
    matroid bounds that maximum by max wᵢ/zᵢ, and the z that minimizes Σ zᵢ²/wᵢ attains it (Fujishige's
    lexicographically optimal base). Wolfe's minimum-norm-point algorithm finds that z.
    """
    from scipy.optimize import nnls

    eigenvalues, eigenvectors = np.linalg.eig(T)
    distances = np.abs(eigenvalues[:, None] - eigenvalues) + np.diag(np.full(len(T), np.inf))
    with np.errstate(all="ignore"):
        error = _ROUNDING_ERROR * np.linalg.cond(eigenvectors) * np.abs(T).max() / distances.min()
    if not error <= _MAX_EIGENVECTOR_ERROR:
        return None
    rows = np.linalg.solve(eigenvectors, B)
    row_norms = np.linalg.norm(rows, axis=1, keepdims=True)
    if row_norms.min() <= error * row_norms.max():  # the direction of such a row is rounding error
        return None
    rows, tolerance = rows / row_norms, max(error, _RANK_TOLERANCE)

    weights = 2 * np.log(np.abs(eigenvalues))
    metric = np.sqrt(weights.sum() / weights) / B.shape[1]
    density, point = 0.0, np.zeros(len(T))
    bases = np.empty((len(T), 0))
    for _ in range(_MAX_BASES):
        order = np.lexsort((-weights, point / weights))
        is_selected = _select_independent_rows(rows[order], tolerance)
        density = max(density, float((np.cumsum(weights[order]) / np.cumsum(is_selected)).max()))
        if (point * density >= weights * (1 - _BOUND_GAP_TOLERANCE)).all():
            return float(np.exp(-density))
        bases = np.column_stack([bases, is_selected[np.argsort(order)]])
        system = np.vstack([bases * metric[:, None], np.ones(bases.shape[1])])
        coefficients = nnls(system, np.eye(len(system))[-1])[0]
        point, bases = bases @ coefficients / coefficients.sum(), bases[:, coefficients > 0]
    return None


def _select_independent_rows(rows: Array, tolerance: float) -> NDArray[np.bool_]:
    """Mark each row of unit norm that is farther than `tolerance` from the span of those before it."""
    is_selected = np.zeros(len(rows), bool)
    for i in range(len(rows)):
        norm = np.linalg.norm(rows[i])
        if norm > tolerance:
            is_selected[i], direction = True, rows[i] / norm
            for _ in range(2):  # the second pass removes the rounding error of the first
                rows = rows - np.outer(rows @ direction.conj(), direction)
    return is_selected


def _tighten_bounds(
    T: Array, B: Array, lower: float, upper: float, max_iterations: int
) -> tuple[float, float]:
    """Improve the bounds by a power iteration on the input weight R.

    With P the minimum input energy that stabilizes the plant under R, the critical loss lies between the
    values of 1/(1 + λ) for the extreme eigenvalues λ of R⁻¹BᵀPB. Each iteration rescales the inputs to
    make those more equal.
    """
    scaling, step_size = np.eye(B.shape[1]), 1.0
    previous_levels: Array = np.zeros(B.shape[1])
    for iteration in range(max_iterations):
        energies, directions = _compute_minimum_energies(T, B @ scaling)
        lower, upper = max(lower, 1 / (1 + energies[0])), min(upper, 1 / (1 + energies[-1]))
        if upper - lower <= _BOUND_GAP_TOLERANCE * min(lower, 1 - lower):
            return float(upper), float(upper)
        levels = np.log1p(energies)
        is_plateau = np.abs(levels - previous_levels).max() < _PLATEAU_FRACTION * np.ptp(levels)
        log_ratios = np.log(np.maximum(energies / energies[0], _MIN_ENERGY_RATIO))
        if iteration >= _ACCELERATION_START and is_plateau:
            step_size = min(2 * step_size, np.log(_MIN_ENERGY_RATIO) / log_ratios[-1])
        else:
            step_size = max(step_size / 4, 1.0)
        step = np.exp(-_SCALING_EXPONENT * step_size * log_ratios)
        axes, singular_values, _ = np.linalg.svd(scaling @ directions * step)
        scaling = axes * np.minimum(singular_values / singular_values[-1], _MAX_SCALING_CONDITION)
        previous_levels = levels
    return float(lower), float(upper)


def _extract_unstable_subsystem(A: Array, B: Array) -> tuple[Array, Array]:
    """Return the unstable modes in triangular form, and an orthonormal basis of B's range on them."""
    from scipy.linalg import matrix_balance, rsf2csf, schur

    A, (state_scales, _) = matrix_balance(A, permute=False, separate=True)
    B = B / state_scales[:, None]
    B = B / np.maximum(np.linalg.norm(B, axis=0), np.finfo(float).tiny)
    T, Z, stable_count = schur(A, sort=lambda real, imag: np.hypot(real, imag) <= _UNSTABLE_MAGNITUDE)
    input_basis, singular_values, _ = np.linalg.svd((Z.T @ B)[stable_count:], full_matrices=False)
    T, Z = rsf2csf(T[stable_count:, stable_count:], np.eye(len(T) - stable_count))
    return T, Z.conj().T @ input_basis[:, singular_values > _RANK_TOLERANCE * singular_values[0]]


def _compute_minimum_energies(T: Array, B: Array) -> tuple[Array, Array]:
    """Return the eigenvalues of BᵀPB in descending order, and their eigenvectors, for Q = 0 and R = I.

    The optimal gain reflects each eigenvalue in the unit circle. Reflecting one at a time avoids forming
    P, whose condition number grows exponentially with the number of unstable modes.
    """
    from scipy.linalg import solve_triangular

    factor = np.eye(B.shape[1], dtype=complex)  # a square root of I + BᵀPB
    for i in reversed(range(len(T))):
        eigenvalue, b, b_norm = T[i, i], B[i], np.linalg.norm(B[i])
        direction, reflected = b.conj() / b_norm, 1 / eigenvalue.conjugate()
        factor += (abs(eigenvalue) - 1) * np.outer(direction, direction.conj() @ factor)
        if i:
            coupling = T[:i, i] - B[:i] @ direction * (eigenvalue - reflected) / b_norm
            shift = solve_triangular(T[:i, :i] - reflected * np.eye(i), coupling, check_finite=False)
            B = B[:i] + np.outer(shift, b)
            B = B + (1 / abs(eigenvalue) - 1) * np.outer(B @ direction, direction.conj())
    _, singular_values, Vt = np.linalg.svd(np.vstack([factor.real, factor.imag]), full_matrices=False)
    return np.maximum(singular_values**2 - 1, 0.0), Vt.T
