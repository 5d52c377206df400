"""The semidefinite program that proposes a proof's matrices. Only this module imports CVXPY."""

import logging
import warnings
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import linalg, sparse

from controller_node.synthesis.stability import compute_spectral_radius
from lossyloop.certification.certificate import Losses, Multipliers
from lossyloop.certification.inequality import Inequalities
from node_core.batch_math import Array

logger = logging.getLogger(__name__)

_SOLVER_OPTIONS = {"max_threads": 1, "max_iter": 60, "chordal_decomposition_enable": False}


class Candidate(NamedTuple):
    """Unchecked matrices, and the `margin` by which the solver reports that the inequalities hold."""

    margin: float
    P: Array
    multipliers: list[Multipliers]


class Solver:
    """Maximizes the margin of one mode's inequalities, in coordinates in which all signals have unit size."""

    def __init__(self, inequalities: Inequalities) -> None:
        self._inequalities = inequalities
        n, model = len(inequalities.x), inequalities.model
        basis = _choose_state_basis(inequalities.mode.A, inequalities.mode.B, model.compute_mean_gain())
        scaling = np.pad(basis, (0, len(model.W)))
        for index, row in enumerate(model.W, n):  # a unit depends on earlier ones only
            scaling[index, index] = np.linalg.norm(row @ scaling) or 1.0
        input_norms = np.linalg.norm(model.output @ scaling, axis=1)
        self._unit_scales = np.diag(scaling)[n:]
        self._error_scales = np.where(input_norms > 0, input_norms, 1.0)[: len(inequalities.e)]
        self._scaling = np.diag(np.concatenate([np.ones(n), self._unit_scales, self._error_scales]))
        self._scaling[:n, :n] = basis
        self._inverse_basis = np.linalg.inv(basis)
        self._rule_scale = np.linalg.norm(basis, 2) ** 2

    def solve_program(self, losses: Losses, decay_rate: float) -> Candidate | None:
        """Return the matrices with the largest margin, which may be negative, or None if the solver fails."""
        inequalities, n, size = self._inequalities, len(self._inverse_basis), len(self._scaling)
        margin = cp.Variable()
        scaled_P = [cp.Variable((n, n), symmetric=True) for _ in losses.loss_probabilities]
        P = [self._inverse_basis.T @ matrix @ self._inverse_basis for matrix in scaled_P]
        constraints = [matrix >> margin * np.eye(n) for matrix in scaled_P]
        constraints.append(sum(cp.trace(matrix) for matrix in scaled_P) == n * len(P))
        # The other signals together get as much of the margin as one state.
        margin_weights = np.diag(np.where(np.arange(size) < n, 1, 1 / max(size - n, 1)))
        all_multipliers = []
        for case in inequalities.list_cases(losses):
            multipliers = self._create_multipliers()
            all_multipliers.append(multipliers)
            terms = inequalities.list_terms(losses, case, P, decay_rate, multipliers, cp.diag)
            products = [
                sparse.csr_array((left @ self._scaling).T) @ middle @ sparse.csr_array(right @ self._scaling)
                for left, middle, right in terms
            ]
            total = sum(products[1:], products[0])
            constraints.append((total + total.T) / 2 << -margin * margin_weights)
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # an inaccurate solution
                cp.Problem(cp.Maximize(margin), constraints).solve(cp.CLARABEL, **_SOLVER_OPTIONS)
        except (cp.SolverError, ValueError):
            logger.debug("the solver failed", exc_info=True)
            return None
        if margin.value is None:
            return None
        values = np.array([matrix.value for matrix in P])
        return Candidate(
            float(margin.value), (values + values.mT) / 2, list(map(_read_multipliers, all_multipliers))
        )

    def _create_multipliers(self) -> Multipliers:
        paired_scales = np.tile(self._unit_scales, 2)
        scales = {
            "N": np.outer(paired_scales, paired_scales),
            "complementarity": self._unit_scales**2,
            "sector": self._error_scales**2,
            "rule": np.array([self._rule_scale]),
        }
        expressions: dict[str, Any] = {}
        for name, shape in self._inequalities.multiplier_shapes.items():
            if not shape[0]:
                expressions[name] = np.zeros(shape)
            elif name == "N":  # only its symmetric part counts, so the upper triangle suffices
                entries = cp.Variable(shape[0] * (shape[0] - 1) // 2, nonneg=True)
                expressions[name] = cp.multiply(cp.vec_to_upper_tri(entries, strict=True), 1 / scales[name])
            else:
                expressions[name] = cp.Variable(shape, nonneg=name != "complementarity") / scales[name]
        return Multipliers(**expressions)


def _read_multipliers(expressions: Multipliers) -> Multipliers:
    """Return the values, without the negative entries that the solver's tolerance allows."""
    values = {}
    for name in Multipliers.__struct_fields__:
        expression = getattr(expressions, name)
        value = np.asarray(expression.value if isinstance(expression, cp.Expression) else expression)
        values[name] = value if name == "complementarity" else np.maximum(value, 0)
    return Multipliers(**values)


def _choose_state_basis(A: Array, B: Array, gain: Array) -> Array:
    """Return a basis in which I is a Lyapunov matrix of A + B·gain, or else one that balances it."""
    closed_loop = A + B @ gain
    _, balancing = linalg.matrix_balance(np.abs(A) + np.abs(B @ gain), permute=False)
    if compute_spectral_radius(closed_loop) >= 1:
        return balancing
    balanced = np.linalg.solve(balancing, closed_loop @ balancing)
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            P = linalg.solve_discrete_lyapunov(balanced.T, np.eye(len(A)))
        return balancing @ np.linalg.inv(np.linalg.cholesky(P / np.trace(P))).T
    except np.linalg.LinAlgError:
        return balancing
