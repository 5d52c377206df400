"""Mean-square stability under independent losses, without forming the moment operator's matrix.

The second moment obeys X⁺ = ĀXĀᵀ + Π(X). Ā is the mean transition matrix, and Π is the variance that the
losses add. Both terms map covariances to covariances. So the moment grows by less than λ a step exactly if
Ā/√λ is stable and the map (λ − Ā·Āᵀ)⁻¹Π has a spectral radius below 1. That radius is the loop gain here.
Π reads only the few combinations of states that a packet carries, which makes the map small.
"""

from collections.abc import Callable

import numpy as np

from controller_node.synthesis.stability import compute_spectral_radius
from lossyloop.analysis.lyapunov_series import LyapunovSeries
from node_core.batch_math import Array

_RANK_TOLERANCE = 1e-12  # a smaller relative singular value is rounding error
_MAX_DENSE_RANK = 5  # up to it, the map's matrix costs no more than an Arnoldi iteration
_KRYLOV_DIMENSION = 10
_MAX_RESTARTS = 200
_TOLERANCE = 1e-10
_BRACKET_OFFSET = 1e-9  # relative to ρ(Ā)², where the loop gain has its pole
_SMALLEST_RADIUS = 1e-12


class VarianceFeedback:
    """The moment operator of z⁺ = Az, where A is drawn independently at each step.

    Parameters
    ----------
    matrices : ndarray, shape (outcome_count, size, size)
    probabilities : ndarray, shape (outcome_count,)
    """

    def __init__(self, matrices: Array, probabilities: Array) -> None:
        self._mean = np.tensordot(probabilities, matrices, 1)
        deviations = np.sqrt(probabilities)[:, None, None] * (matrices - self._mean)
        _, values, directions = np.linalg.svd(np.vstack(list(deviations)), full_matrices=False)
        self._output_matrix = directions[values > _RANK_TOLERANCE * np.abs(matrices).max()]
        self._input_matrices = deviations @ self._output_matrix.T

    def compute_margin(self, growth: float = 1.0) -> float:
        """Return a number in [−1, 1] that is negative exactly if the mean-square radius is below `growth`."""
        series = LyapunovSeries(self._mean / np.sqrt(growth))
        if not series.converges:
            return 1.0
        loop_gain = self._compute_loop_gain(series) / growth
        return (loop_gain - 1) / (loop_gain + 1)

    def compute_radius(self) -> float:
        """Return the asymptotic growth factor of the second moment per step."""
        from scipy.optimize import brentq

        mean_radius = compute_spectral_radius(self._mean) ** 2
        lower = max(mean_radius * (1 + _BRACKET_OFFSET), _SMALLEST_RADIUS)
        if not len(self._output_matrix):
            return mean_radius
        upper = max(2 * lower, 1.0)
        while self.compute_margin(upper) > 0:
            lower, upper = upper, 2 * upper
        if self.compute_margin(lower) <= 0:
            return mean_radius
        return float(brentq(self.compute_margin, lower, upper, xtol=_TOLERANCE))

    def _compute_loop_gain(self, series: LyapunovSeries) -> float:
        inputs, output, rank = self._input_matrices, self._output_matrix, len(self._output_matrix)

        def apply_map(D: Array) -> Array:
            added = (inputs @ D[..., None, :, :] @ inputs.mT).sum(axis=-3)
            return output @ series.sum_series(added) @ output.T

        if rank == 0:
            return 0.0
        if rank > _MAX_DENSE_RANK:
            return compute_dominant_eigenvalue(apply_map, (rank, rank), _KRYLOV_DIMENSION)
        rows, columns = np.triu_indices(rank)
        basis = np.zeros((len(rows), rank, rank))
        basis[range(len(rows)), rows, columns] = basis[range(len(rows)), columns, rows] = 1
        return compute_spectral_radius(apply_map(basis)[:, rows, columns])


def compute_dominant_eigenvalue(
    apply_map: Callable[[Array], Array], shape: tuple[int, ...], krylov_dimension: int
) -> float:
    """Return the spectral radius of a linear map from covariances to covariances, which is an eigenvalue.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the Arnoldi iteration does not converge.
    """
    from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

    identity = np.broadcast_to(np.eye(shape[-1]), shape).flatten()
    size = len(identity)
    operator = LinearOperator((size, size), lambda z: apply_map(z.reshape(shape)), dtype=float)
    try:
        eigenvalues = eigs(
            operator, 1, which="LR", v0=identity, ncv=krylov_dimension, maxiter=_MAX_RESTARTS, tol=_TOLERANCE
        )[0]
    except ArpackError as error:
        raise np.linalg.LinAlgError(str(error)) from None
    return float(eigenvalues[0].real)
