"""The exact mean-square results for a scenario's own controller, and the conditions under which they hold."""

from functools import cached_property

import numpy as np

from controller_node.delay_compensation import get_configured_delay
from controller_node.estimators.kalman import KalmanEstimator
from controller_node.estimators.luenberger import LuenbergerObserver
from lossyloop.analysis.closed_loop import ClosedLoop, check_loop_size
from lossyloop.analysis.conditions import Conditions, have_equal_dynamics
from lossyloop.analysis.errors import NotApplicableError
from lossyloop.analysis.jump_system import JumpSystem, OutcomeChain
from lossyloop.analysis.kalman_bounds import KalmanBounds
from lossyloop.analysis.linear_law import extract_linear_law
from lossyloop.analysis.loop_structure import LoopStructure, Observer
from lossyloop.analysis.loss_chain import LossChain
from lossyloop.analysis.loss_limit import find_loss_limit
from lossyloop.analysis.packet_limits import compute_burst_limit
from lossyloop.simulation.loop import Loop
from node_core.batch_math import Array
from node_core.config.plant_config import compute_noise_covariance
from node_core.limits import ACK_WINDOW
from plant_node.dynamics.nonlinear import NonlinearDynamics

MAX_LOOP_STATES = 500  # of plant, controller, buffer and packets in flight together
LOSSLESS = LossChain.from_bernoulli(0.0)
_ALWAYS_LOST = LossChain.from_bernoulli(1.0)


class MeanSquareModel:
    """A scenario's loop as a Markov jump linear system, under one set of conditions.

    The constructor and the methods raise `NotApplicableError` for a feature that is not modelled.

    Attributes
    ----------
    closed_loop : ClosedLoop
    kalman : KalmanBounds or None
        The scenario's Kalman filter.
    has_varying_gain : bool
        Whether that filter's gain varies with the arrivals. `closed_loop` then has an estimate without error,
        as the error does not depend on the control.
    """

    def __init__(self, loop: Loop, conditions: Conditions, max_loop_states: int = MAX_LOOP_STATES) -> None:
        self._loop, self._conditions, controller = loop, conditions, loop.controller
        conditions.require_model()
        law = extract_linear_law(controller)
        check_loop_size(conditions.model.n, max_loop_states)  # before a filter's Riccati equation is solved
        _require_linear_loop(loop, conditions)
        self._sensor, self._actuator = map(conditions.get_link_chain, ("sensor", "actuator"))
        if law.has_derivative and self._sensor.rate and not conditions.predicts:
            raise NotApplicableError(
                "without an estimator, the PID's derivative depends on each gap's length"
            )
        self._ack = LOSSLESS
        if controller.estimator:
            self._ack = conditions.get_link_chain("ack") if conditions.uses_acks else _ALWAYS_LOST
        self._given_loss = getattr(controller.estimator_config, "command_loss", None)
        self._assumed_loss = self._choose_assumed_loss(loop.config.channel.actuator.mean_loss_rate or 0.0)

        delay = 0.0 if conditions.discards_commands else conditions.get_command_delay()
        assumed_delay = get_configured_delay(loop.context, controller.model, predicts=conditions.predicts)
        compensated_delay = assumed_delay if controller.config.compensate_delay else 0.0
        if controller.config.compensate_delay is True and conditions.uses_acks:
            compensated_delay = delay  # the measured delay converges to it
        estimator = controller.estimator
        self.kalman = KalmanBounds(estimator.filter) if isinstance(estimator, KalmanEstimator) else None
        self.has_varying_gain = self.kalman is not None and self._sensor.rate > 0
        structure = LoopStructure(
            conditions.model,
            controller.model,
            law,
            conditions.packet_length,
            loop.config.plant.on_loss == "hold",
            delay,
            assumed_delay,
            compensated_delay,
            self._build_observer(is_delay_known=delay == assumed_delay),
        )
        self.closed_loop = ClosedLoop(structure, max_loop_states)

    @cached_property
    def radius(self) -> float:
        """The asymptotic growth factor of the second moment per step; a lower bound if the gain varies."""
        return max(self.build_system().compute_mean_square_radius(), self._error_growth)

    def build_system(self, *, is_started: bool = True) -> JumpSystem:
        """Return the loop under the scenario's losses. `is_started` is false before `controller.start`."""
        actuator = _ALWAYS_LOST if self._conditions.discards_commands else self._actuator
        return self._build_system(self._sensor, actuator, self._assumed_loss, is_started=is_started)

    def build_noise_covariance(self) -> Array:
        """Return the covariance of the process noise and the measurement noise together."""
        config, n = self._loop.config.plant, self._conditions.model.n
        covariance = np.pad(compute_noise_covariance(config.measurement_noise), (n, 0))
        covariance[:n, :n] = compute_noise_covariance(config.noise)
        return covariance

    def compute_loss_limit(self) -> float:
        """Return the lowest independent command loss at which the loop is not mean-square stable."""
        conditions, structure = self._conditions, self.closed_loop.structure
        conditions.get_command_delay()
        if self._error_growth >= 1:
            return 0.0

        def build_system(rate: float) -> JumpSystem:
            sensor, actuator_rate = self._sensor, rate
            if not conditions.predicts:  # the sensor link takes its own part of the rate first
                sensor = LossChain.from_bernoulli(min(rate, sensor.rate))
                actuator_rate = (rate - sensor.rate) / (1 - sensor.rate) if rate > sensor.rate else 0.0
            assumed_loss = self._choose_assumed_loss(actuator_rate)
            return self._build_system(sensor, LossChain.from_bernoulli(actuator_rate), assumed_loss)

        are_links_alike = conditions.predicts or not self._sensor.rate or structure.law.is_static
        is_affine = are_links_alike and not structure.uses_mean_inputs
        return find_loss_limit(build_system, compute_burst_limit(conditions.A), is_affine=is_affine)

    def compute_expected_cost(self) -> float:
        """Return the exact mean cost per step in the steady state."""
        self._require_steady_cost()
        if self.has_varying_gain:
            raise NotApplicableError("the Kalman gain varies with the sensor link's losses")
        covariance = self.build_noise_covariance()
        if kicks := self._loop.config.plant.kicks:
            covariance[np.diag_indices(len(kicks.size))] += np.square(kicks.size) / (3 * kicks.every)
        return float(np.vdot(self._compute_noise_weight(), covariance)) if covariance.any() else 0.0

    def compute_cost_bound(self) -> float:
        """Return an upper bound on the mean cost per step, for a Kalman filter that loses observations."""
        self._require_steady_cost()
        structure, n = self.closed_loop.structure, self._conditions.model.n
        if self.kalman is None or structure.observer is None or not self.has_varying_gain:
            raise NotApplicableError("expected_cost is exact")
        if self._sensor.is_bursty or structure.observer.delay_steps or not structure.law.is_static:
            raise NotApplicableError(
                "the bound needs a static gain, and independent sensor loss without delay"
            )
        covariance = self.build_noise_covariance()
        if self._loop.config.plant.kicks or not self.kalman.assumes_noise(
            covariance[:n, :n], covariance[n:, n:]
        ):
            raise NotApplicableError("the Kalman filter assumes other noise than the plant has")
        Q = self._conditions.model.discretize_model().Q
        return self.kalman.compute_cost_bound(self._sensor.rate, self._compute_noise_weight()[:n, :n], Q)

    def compute_estimation_error_bound(self) -> float:
        """Return an upper bound on the trace of the Kalman filter's mean predicted covariance."""
        if self.kalman is None:
            raise NotApplicableError("the controller has no Kalman filter")
        self._require_known_inputs(self._actuator, self._assumed_loss)
        observer, n = self.closed_loop.structure.observer, self._conditions.model.n
        if self._sensor.is_bursty or (observer and observer.delay_steps):
            raise NotApplicableError("the bound needs independent sensor loss without delay")
        return float(np.trace(self.kalman.compute_covariance_bound(self._sensor.rate)[:n, :n]))

    def require_regulation(self) -> None:
        """Raise `NotApplicableError` unless the plant is linear, and only noise drives it."""
        loop = self._loop
        if isinstance(loop.plant.dynamics, NonlinearDynamics):
            raise NotApplicableError("the plant is nonlinear")
        if loop.config.reference or loop.config.disturbance:
            raise NotApplicableError("the response to [reference] and [disturbance] is not modelled")
        if loop.plant.model.operating_point and not have_equal_dynamics(
            self._conditions.model, loop.plant.model
        ):
            raise NotApplicableError("a switch of the plant can move its equilibrium from [operating_point]")

    @cached_property
    def _error_growth(self) -> float:
        return (
            self.kalman.compute_error_growth(self._sensor) if self.kalman and self.has_varying_gain else 0.0
        )

    def _choose_assumed_loss(self, actuator_rate: float) -> float:
        return actuator_rate if self._given_loss is None else self._given_loss

    def _build_observer(self, *, is_delay_known: bool) -> Observer | None:
        controller, conditions = self._loop.controller, self._conditions
        if controller.estimator is None:
            return None
        delay_steps, misses_acks = conditions.timing.observation_delay_steps, self._ack.rate > 0
        if delay_steps is None or delay_steps >= ACK_WINDOW:
            raise NotApplicableError(
                f"observations are delayed by a varying time, or by {ACK_WINDOW} steps or more"
            )
        if conditions.uses_acks and (conditions.timing.has_late_acks or "ack" in conditions.quantized_links):
            raise NotApplicableError("acknowledgements are delayed or quantized")
        if misses_acks and not is_delay_known and (self.kalman or conditions.uses_acks):
            raise NotApplicableError("without an acknowledgement, the estimator assumes a wrong delay")
        if isinstance(controller.estimator, LuenbergerObserver):
            return Observer(controller.model, controller.estimator.L, delay_steps, misses_acks)
        if self.kalman is None:
            raise NotApplicableError("the estimator is neither a Kalman filter nor a Luenberger observer")
        if not self.has_varying_gain:
            return Observer(self.kalman.model, self.kalman.compute_steady_gain(), delay_steps, misses_acks)
        if not have_equal_dynamics(conditions.model, controller.model):
            raise NotApplicableError(
                "the Kalman gain varies with the losses, and its model is not the plant's"
            )
        return Observer(controller.model, None, delay_steps)

    def _build_system(
        self, sensor: LossChain, actuator: LossChain, assumed_loss: float, *, is_started: bool = True
    ) -> JumpSystem:
        self._require_known_inputs(actuator, assumed_loss)
        ack = self._ack
        if self.has_varying_gain:
            ack = LOSSLESS
            if self.closed_loop.structure.law.is_static:  # it reads only the estimate
                sensor = LOSSLESS
        chain = OutcomeChain.from_links([sensor, actuator, ack])
        return self.closed_loop.build_system(chain, assumed_loss, is_started=is_started)

    def _require_known_inputs(self, actuator: LossChain, assumed_loss: float) -> None:
        if self.kalman and self._ack.rate and (actuator.rate or assumed_loss):
            raise NotApplicableError("without every acknowledgement, the Kalman gain depends on the inputs")

    def _require_steady_cost(self) -> None:
        self.require_regulation()
        if self.radius >= 1:
            raise NotApplicableError("the loop is not mean-square stable")

    def _compute_noise_weight(self) -> Array:
        system = self.build_system()
        return system.compute_noise_weight(
            self.closed_loop.build_cost_matrices(system.chain, self._assumed_loss)
        )


def _require_linear_loop(loop: Loop, conditions: Conditions) -> None:
    config, model = loop.config, loop.plant.model
    if {"sensor", "actuator"} & set(conditions.quantized_links):
        raise NotApplicableError("a quantizer makes the loop nonlinear")
    if loop.controller.config.safety_filter:
        raise NotApplicableError("controller.safety_filter makes the loop nonlinear")
    if model.input_limits:
        raise NotApplicableError("plant.input_limit makes the loop nonlinear")
    if config.channel.sensor.trigger or config.channel.actuator.trigger:
        raise NotApplicableError("an event trigger makes the loop nonlinear")
    if config.reference and isinstance(loop.plant.dynamics, NonlinearDynamics):
        raise NotApplicableError("[reference] moves the nonlinear plant away from its linearization")
    timeout_steps = config.watchdog_timeout_steps
    if timeout_steps is not None and (
        config.plant.on_loss == "hold"
        or timeout_steps < conditions.packet_length - 1
        or np.any(config.plant.safe_input != model.equilibrium.u)
    ):
        raise NotApplicableError("plant.watchdog changes the input during a long burst")
