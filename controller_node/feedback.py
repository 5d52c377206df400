"""The stage between the observation and the law: estimation, delay compensation and the target."""

from collections.abc import Sequence

import numpy as np

from controller_node.controllers.base import Controller, StepContext, TrackingContext
from controller_node.delay_compensation import DelayCompensator
from controller_node.estimators.base import Estimator
from controller_node.input_history import InputHistory
from node_core.batch_math import Array, LinearMap, Mask, PerRunInt, get_first_run, select
from node_core.config.controller_config import ControllerConfig
from node_core.context import RunContext
from node_core.model import Model
from node_core.packets import Acknowledgement, Observation, Target
from node_core.tracking import LoopSignals


class FeedbackStage:
    """Builds the law's `StepContext`. Everything here is a deviation from the operating point.

    Attributes
    ----------
    estimate
        The plant's state as estimated at the last step, or the newest measurement without an estimator.
    """

    def __init__(
        self,
        context: RunContext,
        config: ControllerConfig,
        model: Model,
        law: Controller,
        signals: LoopSignals | None,
        estimator: Estimator | None,
        compensator: DelayCompensator | None,
        history: InputHistory,
    ) -> None:
        self._model, self._signals, self._history = model, signals, history
        self._estimator, self._compensator = estimator, compensator
        self._uses_target, self._cancels_load = law.uses_target, config.cancels_load
        self._compute_output = LinearMap(model.output_matrix)
        self._zero_target = Target(np.zeros((1, model.n)), np.zeros((1, model.m)))
        self._baseline = model.equilibrium.y
        self._measurement: Array = np.zeros((context.batch_size, model.p))
        self._measurement_step: PerRunInt = -1
        self._is_measured: Mask = False
        self._estimated_load: Array | None = None
        self._next_load_step = 0
        self.estimate: Array = np.zeros((context.batch_size, model.n if estimator else model.p))

    def build_step(self, observation: Observation, acks: Sequence[Acknowledgement]) -> StepContext:
        """Process what arrives at step k, and return what the law knows."""
        k, n = observation.k, self._model.n
        known_load = self._advance_signals(k)
        self._track_measurement(observation)
        output = x = self._measurement
        if self._estimator:
            x = self._estimator.estimate_state(observation, acks, self._history).x
            if x.shape[1] > n:
                x, self._estimated_load = x[:, :n], x[:, n:]
        self.estimate = x
        load = _add_optional(known_load, self._estimated_load)
        if self._compensator:
            self._compensator.measure_delay(acks)
            x = self._compensator.predict_state(k, x, self._history, 0.0 if load is None else load)
        tracking = TrackingContext(
            self, x, load, output, self._is_measured, k - self._measurement_step, self._get_setpoint(k), acks
        )
        return StepContext(k, self.subtract_target(k, x), observation.due, tracking)

    def get_target(self, k: int) -> Target:
        """Return the steady state for the setpoint of step k, which may lie ahead."""
        return self._signals.get_target(k) if self._signals else self._zero_target

    def get_reference(self, k: int) -> Array:
        """Return the physical setpoint of step k, which may lie ahead."""
        return self._signals.get_reference(k) if self._signals else self._baseline

    def subtract_target(self, k: int, x: Array) -> Array:
        """Return what the law feeds back at step k, for a state or, without an estimator, an output."""
        if not (self._uses_target and self._signals and self._signals.has_reference):
            return x
        is_output = self._estimator is None and self._model.C is not None
        return x - (self._get_setpoint(k) if is_output else self.get_target(k).x)

    def get_feedforward(self, k: int) -> Array | None:
        """Return what is added to the law's input at step k, or None for nothing."""
        signals, feedforward = self._signals, None
        if signals and self._uses_target and signals.has_reference_feedforward:
            feedforward = self.get_target(k).u
        if signals and signals.knows_disturbance:
            feedforward = _add_optional(feedforward, -np.atleast_2d(np.asarray(signals.get_disturbance(k))))
        if self._cancels_load and self._estimated_load is not None:
            feedforward = _add_optional(feedforward, -self._estimated_load)
        return feedforward

    def estimate_output(self) -> Array:
        """Return the measurement in the runs that have a new one, and otherwise the best substitute."""
        if self._estimator is None or self._is_measured is True:
            return self._measurement
        return select(self._is_measured, self._measurement, self._compute_output(self.estimate))

    def get_new_measurement(self) -> list[float]:
        """Return the first run's physical measurement that arrived at the last step, or an empty list."""
        return (self._measurement[0] + self._baseline).tolist() if get_first_run(self._is_measured) else []

    def _get_setpoint(self, k: int) -> Array:
        return self.get_reference(k) - self._baseline

    def _advance_signals(self, k: int) -> Array | None:
        """Apply the changes up to step k, and return its disturbance if the controller knows it."""
        signals, load = self._signals, None
        if signals is None:
            return None
        if signals.knows_disturbance:
            for step in range(self._next_load_step, k + 1):  # skipped steps are predicted too
                signals.schedule.apply_due_changes(step)
                load = signals.get_disturbance(step)
                if self._estimator and load is not None:
                    self._estimator.set_known_load(step, load)
            self._next_load_step = k + 1
        signals.schedule.apply_due_changes(k)
        return load

    def _track_measurement(self, observation: Observation) -> None:
        self._is_measured = False
        for arrived in (*observation.earlier, observation):
            is_newest = arrived.received
            if arrived is not observation:
                is_newest = is_newest & (arrived.k > self._measurement_step)
            self._measurement = select(is_newest, arrived.y, self._measurement)
            self._measurement_step = select(is_newest, arrived.k, self._measurement_step)
            self._is_measured = self._is_measured | is_newest


def _add_optional(a: Array | None, b: Array | None) -> Array | None:
    if a is None or b is None:
        return b if a is None else a
    return a + b
