"""The exact second moment of a linear system whose matrices jump with the packet losses."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from controller_node.synthesis.stability import compute_spectral_radius
from lossyloop.analysis.loss_chain import LossChain
from lossyloop.analysis.lyapunov_series import LyapunovSeries
from lossyloop.analysis.variance_feedback import VarianceFeedback, compute_dominant_eigenvalue
from node_core.batch_math import Array

MAX_DENSE_ROWS = 400  # a larger moment operator is applied without forming its matrix
_MAX_DENSE_MARGIN_ROWS = 64  # a search evaluates the margin many times
_MAX_DENSE_BURST_ROWS = 1000  # with bursts, the alternative converges slowly at a short period
_KRYLOV_DIMENSION = 30
_SOLVER_TOLERANCE = 1e-10
_MAX_SOLVER_RESTARTS = 10


@dataclass(frozen=True)
class OutcomeChain:
    """The joint losses of independent links. An outcome says for each link whether its packet arrives.

    Attributes
    ----------
    outcomes : list of tuple of bool
        The outcomes that can occur.
    probabilities : ndarray, shape (state_count, outcome_count)
        The probability of each outcome in each state of the chain.
    transition_matrix, stationary_distribution : ndarray
        As in `LossChain`.
    """

    outcomes: list[tuple[bool, ...]]
    probabilities: Array
    transition_matrix: Array
    stationary_distribution: Array

    @staticmethod
    def from_links(links: Sequence[LossChain]) -> "OutcomeChain":
        """Create the product chain of the `links`."""
        tables = [np.stack([link.loss_probabilities, 1 - link.loss_probabilities], axis=1) for link in links]
        probabilities = reduce(np.kron, tables)
        can_occur = probabilities.any(axis=0)
        return OutcomeChain(
            list(
                itertools.compress(itertools.product((False, True), repeat=len(links)), np.ravel(can_occur))
            ),
            probabilities[:, can_occur],
            reduce(np.kron, [link.transition_matrix for link in links]),
            reduce(np.kron, [link.stationary_distribution for link in links]),
        )


@dataclass(frozen=True)
class JumpSystem:
    """The Markov jump linear system z⁺ = Az + Ew, where A and E depend on the step's outcome.

    Moments and values have the shape (state_count, size, size), with a matrix for each state of the chain.

    Attributes
    ----------
    chain : OutcomeChain
    A : ndarray, shape (outcome_count, size, size)
    E : ndarray, shape (outcome_count, size, len(w))
    """

    chain: OutcomeChain
    A: Array
    E: Array

    @property
    def row_count(self) -> int:
        """The order of the moment operator's matrix."""
        return len(self.chain.probabilities) * self.A[0].size

    def propagate_moments(self, moments: Array, noise_covariance: Array | None = None) -> Array:
        """Advance the moments E[zzᵀ·1(chain state = i)] by one step, with white noise w."""
        chain = self.chain
        by_outcome = self.A @ moments[:, None] @ self.A.mT
        if noise_covariance is not None:
            added = self.E @ noise_covariance @ self.E.mT
            by_outcome = by_outcome + chain.stationary_distribution[:, None, None, None] * added
        by_state = np.einsum("so,soij->sij", chain.probabilities, by_outcome)
        return np.tensordot(chain.transition_matrix.T, by_state, 1)

    def compute_mean_square_radius(self) -> float:
        """Return the asymptotic growth factor of E‖z‖² per step. Below 1 is mean-square stable.

        Raises
        ------
        numpy.linalg.LinAlgError
            If the eigenvalue iteration does not converge.
        """
        if self.row_count <= (_MAX_DENSE_BURST_ROWS if self._is_bursty else _MAX_DENSE_MARGIN_ROWS):
            return compute_spectral_radius(self.moment_matrix)
        if self._is_bursty:
            return compute_dominant_eigenvalue(self.propagate_moments, self._shape, _KRYLOV_DIMENSION)
        return VarianceFeedback(self.A, self.chain.probabilities[0]).compute_radius()

    def compute_stability_margin(self) -> float:
        """Return a number with the sign of the mean-square radius minus 1. It costs less than the radius."""
        if self._is_bursty or self.row_count <= _MAX_DENSE_MARGIN_ROWS:
            return self.compute_mean_square_radius() - 1
        return VarianceFeedback(self.A, self.chain.probabilities[0]).compute_margin()

    def compute_noise_weight(self, cost_matrices: Array) -> Array:
        """Return the S for which a stable system's steady-state cost per step is tr(S·cov(w)).

        Parameters
        ----------
        cost_matrices : ndarray, shape (outcome_count, size + len(w), size + len(w))
            The step's cost as a quadratic form in (z, w).

        Raises
        ------
        numpy.linalg.LinAlgError
            If the linear solver does not converge.
        """
        chain, size = self.chain, self.A.shape[1]
        costs = np.tensordot(chain.probabilities, cost_matrices, 1)
        next_values = np.tensordot(chain.transition_matrix, self._solve_values(costs[:, :size, :size]), 1)
        weights = costs[:, size:, size:] + self._average_outcomes(self.E, next_values)
        return np.tensordot(chain.stationary_distribution, weights, 1)

    @cached_property
    def moment_matrix(self) -> Array:
        """The matrix of `propagate_moments` without noise, for flattened moments."""
        chain, row_count = self.chain, self.row_count
        weights = np.einsum("st,so->tso", chain.transition_matrix, chain.probabilities)
        products = np.einsum("oik,ojl->oijkl", self.A, self.A)
        return np.tensordot(weights, products, 1).transpose(0, 2, 3, 1, 4, 5).reshape(row_count, row_count)

    @property
    def _is_bursty(self) -> bool:
        return len(self.chain.probabilities) > 1

    @property
    def _shape(self) -> tuple[int, ...]:
        return (len(self.chain.probabilities), *self.A.shape[1:])

    def _average_outcomes(self, matrices: Array, values: Array) -> Array:
        """Return the mean of MᵀVM over the outcomes, for each state of the chain."""
        return np.einsum("so,soij->sij", self.chain.probabilities, matrices.mT @ values[:, None] @ matrices)

    def _solve_values(self, costs: Array) -> Array:
        """Return the V for which zᵀVz is the expected cost to go without noise."""
        chain, shape, row_count = self.chain, self._shape, self.row_count
        if row_count <= _MAX_DENSE_BURST_ROWS:
            return np.linalg.solve(np.eye(row_count) - self.moment_matrix.T, costs.ravel()).reshape(shape)
        from scipy.sparse.linalg import LinearOperator, gmres

        # The mean dynamics hold the slow modes, so their Lyapunov equations are the preconditioner.
        means = np.tensordot(chain.probabilities, self.A, 1)
        stay_probabilities = np.diag(chain.transition_matrix)
        series = [LyapunovSeries(np.sqrt(p) * A.T) for p, A in zip(stay_probabilities, means, strict=True)]

        def precondition_values(flat: Array) -> Array:
            return np.array([s.sum_series(D) for s, D in zip(series, flat.reshape(shape), strict=True)])

        def apply_equation(flat: Array) -> Array:
            values = precondition_values(flat)
            return values - self._average_outcomes(self.A, np.tensordot(chain.transition_matrix, values, 1))

        operator = LinearOperator((row_count, row_count), apply_equation, dtype=float)
        solution, status = gmres(
            operator, costs.ravel(), rtol=_SOLVER_TOLERANCE, restart=100, maxiter=_MAX_SOLVER_RESTARTS
        )
        if status:
            raise np.linalg.LinAlgError("GMRES did not converge for the expected cost")
        return precondition_values(solution)
