"""The matrix inequalities of a proof, as products that both NumPy and CVXPY can evaluate.

Each is a quadratic form in (x, w, e): the state, the switching units and the quantization error. The form is
E[V(x⁺)] − decay_rate·V(x), plus terms that are nonnegative on every trajectory. It must be negative definite.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lossyloop.certification.certificate import Losses, Mode, Multipliers, Sector
from lossyloop.certification.network import LocalModel
from node_core.batch_math import Array

_MAX_VERTEX_INPUT_COUNT = 2  # m inputs have 2ᵐ vertices; more inputs use the error e in their place


class Term(NamedTuple):
    """The symmetric part of leftᵀ·middle·right. Only `middle` depends on the unknowns."""

    left: Array
    middle: Any
    right: Array


class Inequalities:
    """The inequalities of one mode.

    Attributes
    ----------
    mode, model, sector
        The arguments.
    vertices : list of ndarray
        The gains g of v = g·u + e. Each has its own inequality.
    x, w, e, u, pre_activations : ndarray
        The matrices that map (x, w, e) to each signal.
    multiplier_shapes : dict of str to tuple
        The shape of each field of `Multipliers`.
    """

    def __init__(self, mode: Mode, model: LocalModel, sector: Sector) -> None:
        self.mode, self.model, self.sector = mode, model, sector
        (n, m), unit_count = mode.B.shape, len(model.W)
        has_rule = sector.error_weights is not None
        if sector.low < sector.high and (has_rule or m > _MAX_VERTEX_INPUT_COUNT):
            error_count, self.vertices = m, [np.full(m, (sector.low + sector.high) / 2)]
        else:
            corners = itertools.product(sorted({sector.low, sector.high}), repeat=m)
            error_count, self.vertices = 0, [np.array(corner) for corner in corners]
        identity = np.eye(n + unit_count + error_count)
        self.x, self.w, self.e = np.split(identity, [n, n + unit_count])
        z = identity[: n + unit_count]
        self.u, self.pre_activations = model.output @ z, model.W @ z
        self.multiplier_shapes = {
            "N": (2 * unit_count, 2 * unit_count),
            "complementarity": (unit_count,),
            "sector": (error_count,),
            "rule": (1,) if has_rule and error_count else (0,),
        }

    def list_cases(self, losses: Losses) -> list[tuple[int, Array]]:
        """Return the chain state and the vertex of each inequality, in the order of `Proof.multipliers`."""
        return list(itertools.product(range(len(losses.loss_probabilities)), self.vertices))

    def list_terms(
        self,
        losses: Losses,
        case: tuple[int, Array],
        P: Any,
        decay_rate: float,
        multipliers: Multipliers,
        make_diagonal: Callable[[Any], Any] = np.diag,
    ) -> list[Term]:
        """Return the terms of one inequality. `P` has a matrix for each state of the chain."""
        (state, gains), x, w, e, u = case, self.x, self.w, self.e, self.u
        loss = losses.loss_probabilities[state]
        next_P = sum(weight * P[j] for j, weight in enumerate(losses.transition_matrix[state]))
        lost = self.mode.A @ x
        received = lost + self.mode.B @ (gains[:, None] * u + (e if len(e) else 0))
        terms = [
            Term(lost, loss * next_P, lost),
            Term(received, (1 - loss) * next_P, received),
            Term(x, -decay_rate * P[state], x),
        ]
        if len(w):
            slack = w - self.pre_activations
            nonnegative = np.vstack([w, slack])
            terms.append(Term(nonnegative, multipliers.N, nonnegative))
            terms.append(Term(w, make_diagonal(multipliers.complementarity), slack))
        if len(e):
            bound = (self.sector.high - self.sector.low) / 2 * u
            terms.append(Term(bound - e, make_diagonal(multipliers.sector), bound + e))
        if len(e) and self.sector.error_weights is not None:
            weights, bound = np.diag(self.sector.error_weights), self.sector.finest * u
            terms.append(Term(x, multipliers.rule[0] * np.eye(len(x)), x))
            terms.append(Term(bound - e, multipliers.rule[0] * weights, bound + e))
        return terms
