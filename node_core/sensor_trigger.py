"""The event trigger of the sensor link. The plant evaluates it, or the channel on behalf of a device."""

import numpy as np

from node_core.batch_math import Array, LinearMap, Mask
from node_core.config.estimator_config import KalmanConfig
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.estimation.kalman_design import design_kalman_filter
from node_core.estimation.predictor import StatePredictor
from node_core.model import Model
from node_core.packets import Acknowledgement
from node_core.triggers import SendOnDelta, build_trigger


class SensorTrigger:
    """Decides which measurements are sent.

    For a model-based trigger the sensor runs a copy of the controller's Kalman filter, on the measurements
    that it sends and the inputs that the plant applies. Without losses, the two filters agree.
    """

    def __init__(self, trigger: SendOnDelta, context: RunContext, model: Model) -> None:
        self._trigger, self._point = trigger, model.equilibrium
        if trigger.uses_prediction:
            config = context.config.estimator or KalmanConfig(kind="kalman")
            if not (isinstance(config, KalmanConfig) and context.config.has_estimator(model)):
                raise BadInput('channel.sensor.trigger.kind="model-based" needs estimator.kind="kalman"')
            self._filter = design_kalman_filter(config, context, model)
            self._predictor = StatePredictor(self._filter.model)
            self._compute_output = LinearMap(self._filter.model.output_matrix)
            self._x: Array = np.zeros((context.batch_size, self._filter.model.n))
            self._P = self._filter.initial_covariance

    def decide_transmission(self, k: int, y: Array, setpoint: Array, receipt: Acknowledgement | None) -> Mask:
        """Return the runs that send the measurement `y` of step k. `receipt` is that of step k − 1."""
        if not self._trigger.uses_prediction:
            return self._trigger.decide_transmission(k, y, setpoint)
        point = self._point
        if receipt:
            before, v = receipt.before - point.u, receipt.v - point.u
            self._x = self._predictor.predict_split_step(self._x, before, v, receipt.lag)
            self._P = self._filter.predict_covariance(self._P)
        sent = self._trigger.decide_transmission(k, y, setpoint, self._compute_output(self._x) + point.y)
        self._x, self._P = self._filter.update_estimate(self._x, self._P, y - point.y, sent)
        return sent


def build_sensor_trigger(context: RunContext, model: Model) -> SensorTrigger | None:
    """Construct the sensor link's trigger, if it has one."""
    trigger = build_trigger("sensor", model.p, context)
    return SensorTrigger(trigger, context, model) if trigger else None
