"""The table [estimator]."""

from typing import Annotated

from node_core.batch_math import Array
from node_core.config.array_fields import ONE, SemidefiniteMatrix, StandardDeviation
from node_core.config.base import Config
from node_core.config.fields import PROBABILITY, Text
from node_core.config.plant_config import MEASUREMENT_NOISE, PROCESS_NOISE, Noise


class EstimatorConfig(Config, frozen=True, kw_only=True):
    """The state estimator in front of the controller.

    Attributes
    ----------
    kind
        "kalman", "luenberger" or "none".
    """

    kind: Annotated[str, Text()]


class ObserverConfig(EstimatorConfig, frozen=True, kw_only=True):
    """An estimator that predicts with the model.

    Attributes
    ----------
    command_loss
        The probability that a command is lost, as assumed for a step without an acknowledgement. The
        default is the actuator link's.
    """

    command_loss: Annotated[float | None, PROBABILITY] = None


class KalmanConfig(ObserverConfig, frozen=True, kw_only=True):
    """A Kalman filter.

    Attributes
    ----------
    P0
        The covariance of x(0), whose mean is the operating point.
    noise
        The assumed noise on the state. The default is the plant's.
    measurement_noise
        The assumed noise on the outputs. The default is the plant's, plus that of a uniform quantizer.
    disturbance_noise
        The standard deviation by which an unknown load on each input drifts in one step. With it, or with
        integral action, the filter estimates that load too.
    """

    P0: Annotated[Array, SemidefiniteMatrix("n")] = ONE
    noise: Annotated[Noise | None, PROCESS_NOISE] = None
    measurement_noise: Annotated[Noise | None, MEASUREMENT_NOISE] = None
    disturbance_noise: Annotated[Array | None, StandardDeviation("m")] = None
