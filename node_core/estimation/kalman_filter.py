"""The covariance and the measurement update of a Kalman filter with intermittent observations.

Each run has its own covariance, as the gain depends on which observations arrived. While all runs have had
the same arrivals they share one, of shape (1, n, n).
"""

import numpy as np

from node_core.batch_math import (
    Array,
    LinearMap,
    Mask,
    compute_outer_product,
    has_any,
    multiply_stack,
    select,
)
from node_core.model import Model


class KalmanFilter:
    """The filter for x⁺ = Ax + Bv + w and y = Cx + e, in deviations.

    Parameters
    ----------
    model
        The plant, which may be augmented by a constant load at its inputs.
    W, V
        The covariances of w in one step and of e. V must be positive definite.
    P0
        The covariance of x(0).
    """

    def __init__(self, model: Model, W: Array, V: Array, P0: Array) -> None:
        self.model, self.W, self.V = model, W, V
        self.initial_covariance = P0[None]
        sampled = model.discretize_model()
        self._A, self._input_map = sampled.A, LinearMap(sampled.B)
        # Outputs with independent noise update the filter one at a time, with no matrix inverse.
        is_diagonal = np.array_equal(V, np.diag(np.diag(V)))
        variances, axes = (np.diag(V), np.eye(len(V))) if is_diagonal else np.linalg.eigh(V)
        self._decorrelate = None if is_diagonal else LinearMap(axes.T)
        rows = axes.T @ model.output_matrix
        self._outputs = [
            (row[None], LinearMap(row[None]), float(v)) for row, v in zip(rows, variances, strict=True)
        ]

    def predict_covariance(self, P: Array, input_deviation: Array | None = None) -> Array:
        """Return APAᵀ + W, plus BddᵀBᵀ for an input that is uncertain by `input_deviation` d."""
        P = multiply_stack(self._A, multiply_stack(self._A, P).mT)
        P = 0.5 * (P + P.mT) + self.W
        if input_deviation is None:
            return P
        spread = self._input_map(input_deviation)
        return P + compute_outer_product(spread, spread)

    def update_estimate(self, x: Array, P: Array, y: Array, received: Mask) -> tuple[Array, Array]:
        """Return the estimate and its covariance after measuring `y`, in the runs that `received` it."""
        if not has_any(received):
            return x, P
        if self._decorrelate:
            y = self._decorrelate(y)
        for index, (c, compute_output, variance) in enumerate(self._outputs):
            Pc = multiply_stack(c, P)[:, 0]
            gain = Pc / (compute_output(Pc) + variance)
            x = select(received, x + gain * (y[:, index, None] - compute_output(x)), x)
            if received is not True:
                gain = np.multiply(gain, np.reshape(received, (-1, 1)), order="F")
            # The Joseph form (I − Kc)P(I − Kc)ᵀ + KVKᵀ, by two updates of rank one.
            P = P - compute_outer_product(gain, Pc)
            P = P - compute_outer_product(multiply_stack(c, P.mT)[:, 0] - variance * gain, gain)
        return x, P
