"""What a kind of estimator provides, and the bookkeeping for data that arrive late."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from controller_node.input_history import AppliedInput, InputHistory
from node_core.batch_math import Array, Mask, has_all, has_any, select
from node_core.config.estimator_config import EstimatorConfig
from node_core.context import RunContext
from node_core.estimation.predictor import StatePredictor
from node_core.limits import ACK_WINDOW
from node_core.model import Model
from node_core.packets import Acknowledgement, Observation


class NoEstimator:
    """The kind "none". No stage is built for it: the controller gets the measurement itself."""

    config_type = EstimatorConfig


class Estimate(NamedTuple):
    """The estimator's state: a mean of shape (batch, size), and a covariance if it has one."""

    x: Array
    P: Array | None


@dataclass(slots=True)
class _StepData:
    """What is known of one step. `load` is the disturbance that the controller knows."""

    y: Array | None = None
    has_measurement: Mask = False
    acknowledged_input: AppliedInput | None = None
    has_ack: Mask = False
    load: Array | None = None


class Estimator(ABC):
    """Predicts at every step, and corrects with each measurement. All values are deviations.

    A kind is constructed as `Kind(config, context, model)`. A late measurement or acknowledgement is applied
    at its own step, and the later steps are computed again. So the estimate depends only on the data that
    have arrived, and not on when they did or on which steps were skipped.

    Parameters
    ----------
    model
        The model to predict with. It may have more states than the plant.
    initial_covariance
        None for an estimator without a covariance.
    """

    config_type: ClassVar[type[EstimatorConfig]]

    def __init__(self, context: RunContext, model: Model, initial_covariance: Array | None) -> None:
        self._predictor = StatePredictor(model)
        self._initial = Estimate(np.zeros((context.batch_size, model.n)), initial_covariance)
        self._retained_steps = ACK_WINDOW + 1 if context.may_delay_packets else 1
        self._data: dict[int, _StepData] = {}
        self._estimates: dict[int, Estimate] = {}  # after each step's correction
        self._first_outdated_step = self._oldest_step = 0

    def estimate_state(
        self, observation: Observation, acks: Iterable[Acknowledgement], history: InputHistory
    ) -> Estimate:
        """Add the data that arrive at step k, and return the estimate of x(k)."""
        for arrived in (*observation.earlier, observation):
            self._add_measurement(arrived)
        for ack in acks:
            self._add_ack(ack)
        k = observation.k
        for step in range(self._first_outdated_step, k + 1):
            estimate = self._predict_from(step - 1, history) if step else self._initial
            data = self._data.get(step)
            if data and data.y is not None:
                estimate = self.correct_estimate(estimate, data.y, data.has_measurement)
            self._estimates[step] = estimate
        self._first_outdated_step = k + 1
        while self._oldest_step <= k - self._retained_steps:
            self._data.pop(self._oldest_step, None)
            del self._estimates[self._oldest_step]
            self._oldest_step += 1
        return self._estimates[k]

    def set_known_load(self, k: int, load: Array) -> None:
        """Note a disturbance of step k that the controller knows."""
        self._get_data(k).load = load

    @abstractmethod
    def correct_estimate(self, estimate: Estimate, y: Array, received: Mask) -> Estimate:
        """Return the estimate after the measurement `y`, in the runs that `received` it."""

    def predict_covariance(self, P: Array | None, input_deviation: Array | None) -> Array | None:
        """Return the covariance one step later, under an input that is uncertain by `input_deviation`."""
        return None

    def _get_data(self, k: int) -> _StepData:
        return self._data.get(k) or self._data.setdefault(k, _StepData())

    def _add_measurement(self, observation: Observation) -> None:
        if has_any(observation.received):
            data = self._get_data(observation.k)
            data.y = observation.y if data.y is None else select(observation.received, observation.y, data.y)
            data.has_measurement = data.has_measurement | observation.received
            self._first_outdated_step = min(self._first_outdated_step, observation.k)

    def _add_ack(self, ack: Acknowledgement) -> None:
        data, applied = self._get_data(ack.k), AppliedInput(ack.before, ack.v, ack.lag, None)
        previous = data.acknowledged_input
        data.acknowledged_input = applied.select_runs(ack.received, previous) if previous else applied
        data.has_ack = data.has_ack | ack.received
        self._first_outdated_step = min(self._first_outdated_step, ack.k + 1)

    def _predict_from(self, k: int, history: InputHistory) -> Estimate:
        data, (x, P) = self._get_data(k), self._estimates[k]
        applied = data.acknowledged_input
        if applied is None:
            applied = history.get_expected_input(k)
        elif not has_all(data.has_ack):
            applied = applied.select_runs(data.has_ack, history.get_expected_input(k))
        before, v = applied.before, applied.v
        if data.load is not None:
            before, v = before + data.load, v + data.load
        x = self._predictor.predict_split_step(x, before, v, applied.lag)
        return Estimate(x, self.predict_covariance(P, applied.deviation))
