"""The Kalman filter for intermittent, late and reordered observations (Sinopoli et al. 2004).

With acknowledgements it predicts with the applied input, and is optimal. Without one it predicts with the
mean input, and adds that input's variance p(1 − p)BvvᵀBᵀ to the covariance (Schenato et al. 2007).
"""

from controller_node.estimators.base import Estimate, Estimator
from node_core.batch_math import Array, Mask
from node_core.config.estimator_config import KalmanConfig
from node_core.context import RunContext
from node_core.estimation.kalman_design import design_kalman_filter
from node_core.model import Model


class KalmanEstimator(Estimator):
    """Its gain varies with the arrivals. If it estimates a load, that follows the plant's states in `x`."""

    config_type = KalmanConfig

    def __init__(self, config: KalmanConfig, context: RunContext, model: Model) -> None:
        self.filter = design_kalman_filter(config, context, model)
        super().__init__(context, self.filter.model, self.filter.initial_covariance)

    def correct_estimate(self, estimate: Estimate, y: Array, received: Mask) -> Estimate:
        """Apply the measurement update."""
        assert estimate.P is not None
        return Estimate(*self.filter.update_estimate(estimate.x, estimate.P, y, received))

    def predict_covariance(self, P: Array | None, input_deviation: Array | None) -> Array:
        """Apply the time update."""
        assert P is not None
        return self.filter.predict_covariance(P, input_deviation)
