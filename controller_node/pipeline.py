"""The controller's stages of a step, wired together: learning, feedback, the law and the command encoder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from controller_node.command_encoder import CommandEncoder
from controller_node.controllers.base import Controller, StepContext
from controller_node.delay_compensation import DelayCompensator, get_configured_delay
from controller_node.estimators.base import Estimator
from controller_node.feedback import FeedbackStage
from controller_node.input_history import InputHistory
from controller_node.safety_filter import SafetyFilter
from controller_node.sector import SectorRule
from controller_node.transitions import TransitionBuffer, build_state_map
from node_core.batch_math import Array, get_first_run, has_any, select
from node_core.config.base import Trait, list_fields_with
from node_core.config.changes import FieldChange, Schedule
from node_core.config.channel_config import QuantizerConfig
from node_core.config.controller_config import ControllerConfig
from node_core.config.estimator_config import EstimatorConfig, KalmanConfig, ObserverConfig
from node_core.config.loader import replace_fields, validate_config
from node_core.config.registry import get_implementation
from node_core.context import RunContext
from node_core.device_guards import check_buffer_length
from node_core.errors import BadInput
from node_core.estimation.predictor import StatePredictor
from node_core.limits import ACK_WINDOW
from node_core.model import Model
from node_core.packets import NO_COMMAND, Acknowledgement, Command, Observation
from node_core.protocol.telemetry import number_columns
from node_core.quantizers import Quantizer, build_quantizer
from node_core.tracking import build_loop_signals


class ControllerPipeline:
    """Answers each observation with a command. A stage that the scenario does not use is not built.

    Call `step` with a rising k, and `run_deferred_work` once its command is sent.

    Attributes
    ----------
    config, estimator_config
        The validated tables, with their defaults. `estimator_config` is None without an estimator.
    model
        The nominal model, from which the law and the estimator are designed.
    initial_quantizer
        The actuator link's quantizer before any change.
    predicts
        Whether it sends a command in a step without an observation.
    subscribes_acks
        Whether any stage has a use for acknowledgements.
    trace_columns
        The entries of a gain that adapts, then the law's own columns, the estimate, and `filtered`.
    measurement_columns
        The columns that `get_new_measurement` fills.
    device_buffer_length
        The inputs that a plant device can buffer, once that is known.
    """

    device_buffer_length: int | None = None

    def __init__(self, context: RunContext, plant_model: Model) -> None:
        written = context.config.controller
        if written is None:
            raise BadInput("controller.kind is missing")
        self.estimator_config = _choose_estimator(context, written, plant_model)
        self._feeds_back_outputs = self.estimator_config is None and plant_model.C is not None
        dimensions = plant_model.dimensions | {
            "feedback": plant_model.p if self._feeds_back_outputs else plant_model.n
        }
        config = validate_config(written, context.get_location("controller"), dimensions)
        self.model = model = config.build_nominal_model(plant_model)
        # The estimator comes first: the law's design fails too on an undetectable pair, with a vaguer cause.
        self.estimator: Estimator | None = None
        if self.estimator_config:
            kind = get_implementation("estimator", self.estimator_config.kind)
            self.estimator = kind(self.estimator_config, context, model)
        self.initial_quantizer = self.build_quantizer(context.config.channel.actuator.quantizer)
        self.sector_rule = SectorRule(config, model)
        self.law: Controller = get_implementation("controller", config.kind)(config, context, model)
        self.config = self.law.resolved_config or config
        self._is_device = context.is_external("controller")
        if self.initial_quantizer.adaptive and not self._is_device:
            self.sector_rule.prepare_design()
        self.signals = build_loop_signals(context, model)
        self._build_stages(context)
        self._acks_enabled = config.acks
        self.schedule = Schedule(self, context.list_changes("controller"), context.scenario.directory)

        n, m = model.n, model.m
        gain_columns = [f"K{i + 1}_{j + 1}" for i in range(m) for j in range(n)] if self.law.adapts else []
        estimate_columns = number_columns("xhat", n) if self.estimator else []
        filter_columns = ["filtered"] if self.config.safety_filter else []
        self.trace_columns = (*gain_columns, *self.law.trace_columns, *estimate_columns, *filter_columns)
        shows_measurement = not self._is_device and (model.C is not None or self.estimator is not None)
        self.measurement_columns = tuple(number_columns("measured", model.p)) if shows_measurement else ()
        self._deferred_step: StepContext | None = None
        self._last_command: tuple[Command, Quantizer] | None = None
        self._has_stepped = False

    @property
    def uses_acks(self) -> bool:
        """Whether acknowledgements are currently used."""
        return self.subscribes_acks and self._acks_enabled

    def step(self, observation: Observation, acks: Sequence[Acknowledgement] = ()) -> Command:
        """Process the acknowledgements that have arrived, and then answer the observation."""
        k, quantizer = observation.k, observation.command_quantizer
        self.schedule.apply_due_changes(k)
        if not self._acks_enabled:
            acks = ()
        if self.model.operating_point:
            observation, acks = self._subtract_operating_point(observation, acks)
        if self._transitions:
            known_acks = acks if self._acks_enabled else self._assume_acks(k)
            for transition in self._transitions.add_step(observation, known_acks):
                self.law.learn(transition)

        if self._command_trigger:
            self._command_trigger.add_acks(acks)

        self._deferred_step = step = None
        self._has_stepped = has_any(observation.due)
        if self._feedback and (self._has_stepped or acks):
            step = self._feedback.build_step(observation, acks)
        if self._has_stepped and k >= self.config.start:
            self._deferred_step = step = step or StepContext(k, observation.y, observation.due)
            command = self.encoder.encode_command(self.law, step, quantizer)
        else:
            command = self.encoder.create_empty_command(k)
        self._last_command = command, quantizer
        return command

    def run_deferred_work(self) -> None:
        """Let the law do the work of the last step that could wait."""
        if self._deferred_step:
            self.law.run_deferred_work(self._deferred_step)

    def build_quantizer(self, config: QuantizerConfig) -> Quantizer:
        """Construct the controller's copy of the actuator link's quantizer."""
        quantizer, point = build_quantizer(config), self.model.operating_point
        quantizer.bind_signal(self.model.m, point.u if point else None, "channel.actuator.quantizer")
        return quantizer

    def get_trace_values(self) -> list[float]:
        """Return the first run's values of `trace_columns`."""
        gain = self.law.gain if self.law.adapts else None
        values = ([] if gain is None else gain[0].ravel().tolist()) + self.law.get_trace_values()
        if self.estimator and self._feedback:
            values += (self._feedback.estimate[0] + self.model.equilibrium.x).tolist()
        if self.encoder.safety_filter:
            values.append(float(get_first_run(self.encoder.safety_filter.has_acted)))
        return values

    def get_new_measurement(self) -> list[float]:
        """Return the first run's values of `measurement_columns`, or an empty list if none arrived."""
        if self.measurement_columns and self._feedback and self._has_stepped:
            return self._feedback.get_new_measurement()
        return []

    def build_report(self) -> dict[str, Any]:
        """Return the controller's part of the first run's summary."""
        gain = self.law.gain
        report: dict[str, Any] = {"gain": None if gain is None else gain[0].tolist()}
        report |= self.law.build_report()
        if self.encoder.safety_filter:
            filter_report = self.encoder.safety_filter.build_report()
            report |= filter_report | {"notes": [*report.get("notes", []), *filter_report["notes"]]}
        if count := self.encoder.non_finite_count:
            note = f"The controller had no finite command to send at {count} steps."
            report["notes"] = [*report.get("notes", []), note]
        return report

    def validate_change(self, change: FieldChange) -> FieldChange:
        """Return the change with its standard name and parsed value, or raise `BadInput`."""
        name = change.match_name("controller", list_fields_with(type(self.config), Trait.LIVE))
        value = getattr(replace_fields(self.config, {name: change.value}, change.table, {}), name)
        if name == "acks" and not self.subscribes_acks:
            change.location.raise_error("cannot change: this controller uses no acknowledgements")
        if name == "packet_length" and value > 1:
            self.check_packet_length(value)
        return replace(change, name=name, value=value)

    def apply_change(self, change: FieldChange) -> None:
        """Apply a validated change."""
        if change.name == "acks":
            self._acks_enabled = change.value
        else:
            self.encoder.packet_length = self.law.packet_length = change.value

    def check_packet_length(self, length: int) -> None:
        """Raise `BadInput` unless the law can send commands with `length` inputs, which is more than 1."""
        if self.config.safety_filter:
            raise BadInput("controller.safety_filter is not supported with controller.packet_length above 1")
        check_buffer_length(length, self.device_buffer_length)
        if not (self._is_device or self.law.plans_sequence):
            self._require_prediction(f"controller.packet_length={length}")

    def _require_prediction(self, purpose: str) -> None:
        if not self.law.supports_prediction:
            raise BadInput(
                f'{purpose} is not supported with controller.kind="{self.config.kind}", which has no model'
            )
        if self._feeds_back_outputs:
            raise BadInput(f'{purpose} needs the state, but estimator.kind="none" gives none')
        self.model.require_matrices(purpose)

    def _build_stages(self, context: RunContext) -> None:
        config, model, law = self.config, self.model, self.law
        self.predicts = self.estimator is not None or law.acts_on_loss
        law.packet_length = config.packet_length
        if config.packet_length > 1:
            self.check_packet_length(config.packet_length)

        delay = get_configured_delay(context, model, predicts=self.predicts)
        compensator, measures_delay = None, config.compensate_delay is True and config.allows_acks
        if config.compensate_delay:
            if self._is_device or not law.plans_sequence:
                self._require_prediction("controller.compensate_delay")
            model.require_matrices("controller.compensate_delay")
            compensator = DelayCompensator(
                model, delay, measures=measures_delay, predict_step=self._predict_step
            )
        has_trigger = context.config.channel.actuator.trigger is not None
        needs_acks = law.learns or law.reads_acks or self.estimator is not None or measures_delay
        self.subscribes_acks = (needs_acks or has_trigger) and config.allows_acks

        history = self._build_history(context, delay)
        self._feedback = None
        has_options = self.predicts or compensator or self.signals or model.C is not None
        if (has_options or law.needs_tracking) and not self._is_device:
            self._feedback = FeedbackStage(
                context, config, model, law, self.signals, self.estimator, compensator, history
            )
        self._transitions = None
        if law.learns:
            self._transitions = TransitionBuffer(build_state_map(model, config.kind) if law.adapts else None)
        used_history = history if self.estimator or compensator else None
        safety_filter = (
            SafetyFilter(context, config, model, self.initial_quantizer) if config.safety_filter else None
        )
        self.encoder = CommandEncoder(
            context, model, law, self.sector_rule, self._predict_step, used_history, safety_filter
        )
        self._command_trigger = self.encoder.trigger

    def _build_history(self, context: RunContext, delay: float) -> InputHistory:
        loss = context.config.channel.actuator.mean_loss_rate or 0.0
        if (
            isinstance(self.estimator_config, ObserverConfig)
            and self.estimator_config.command_loss is not None
        ):
            loss = self.estimator_config.command_loss
        retained_steps = int(delay) + 3 + (2 * ACK_WINDOW if context.may_delay_packets else 0)
        shape, holds = (context.batch_size, self.model.m), context.config.on_loss == "hold"
        return InputHistory(shape, loss=loss, holds=holds, delay=delay, retained_steps=retained_steps)

    def _predict_step(self, x: Array, v: Array) -> Array:
        predicted = self.law.predict_state(x, v)
        return self._nominal_predictor.predict_step(x, v) if predicted is None else predicted

    @cached_property
    def _nominal_predictor(self) -> StatePredictor:
        return StatePredictor(self.model)

    def _subtract_operating_point(
        self, observation: Observation, acks: Sequence[Acknowledgement]
    ) -> tuple[Observation, list[Acknowledgement]]:
        point = self.model.equilibrium
        earlier = [replace(late, y=late.y - point.y) for late in observation.earlier]
        acks = [replace(ack, v=ack.v - point.u, before=ack.before - point.u) for ack in acks]
        return replace(observation, y=observation.y - point.y, earlier=earlier), acks

    def _assume_acks(self, k: int) -> list[Acknowledgement]:
        """Without acknowledgements, a law that learns assumes that its last command was applied."""
        if self._last_command is None or self._last_command[0].k != k - 1:
            return []
        command, quantizer = self._last_command
        v = quantizer(command.u, command.sector)
        if self.model.operating_point:
            v = select(command.sent, v - self.model.operating_point.u, command.u)
        return [Acknowledgement(command.k, command.sent, select(command.sent, command.k, NO_COMMAND), v, v)]


def _choose_estimator(
    context: RunContext, controller: ControllerConfig, model: Model
) -> EstimatorConfig | None:
    """Return the validated [estimator] table or its default, or None if there is no estimator."""
    if context.config.has_estimator(model):
        config = context.config.estimator or KalmanConfig(kind="kalman")
        if controller.kind == "external":
            raise BadInput(
                '[estimator] is not supported with controller.kind="external", which gets the measurements'
            )
        return validate_config(config, context.get_location("estimator"), model.dimensions)
    if controller.cancels_load:
        raise BadInput(
            f'controller.integral needs estimator.kind="kalman" with controller.kind="{controller.kind}"'
        )
    if model.C is not None and controller.feedback == "state":
        raise BadInput(
            f'controller.kind="{controller.kind}" needs the state, but estimator.kind="none" gives none'
        )
    return None
