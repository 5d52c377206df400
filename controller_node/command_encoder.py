"""The stage between the law and the network: the sequence of inputs, the sector and the trigger."""

from collections.abc import Callable

import numpy as np

from controller_node.command_trigger import build_command_trigger
from controller_node.controllers.base import Controller, Plan, StepContext
from controller_node.input_history import InputHistory
from controller_node.safety_filter import SafetyFilter
from controller_node.sector import SectorRule, centre_in_sector
from node_core.batch_math import Array, Mask, PerRunInt, get_first_run, is_finite, negate, select
from node_core.context import RunContext
from node_core.model import Model
from node_core.packets import Command
from node_core.quantizers import Quantizer
from node_core.triggers import choose_max_silence


class CommandEncoder:
    """Turns the law's input into a command with physical values.

    Parameters
    ----------
    predict_step
        The transition over one period, for the later inputs of a command.
    history
        Receives each command, if an estimator or delay compensation needs that.

    Attributes
    ----------
    packet_length
        The inputs in each command.
    trigger, safety_filter
        The actuator link's trigger and the safety filter, or None.
    non_finite_count
        The first run's commands that were not sent because they were not finite.
    """

    def __init__(
        self,
        context: RunContext,
        model: Model,
        law: Controller,
        sector_rule: SectorRule,
        predict_step: Callable[[Array, Array], Array],
        history: InputHistory | None,
        safety_filter: SafetyFilter | None,
    ) -> None:
        assert context.config.controller is not None
        self.packet_length = context.config.controller.packet_length
        self.non_finite_count, self.safety_filter = 0, safety_filter
        self._sector_rule, self._predict_step, self._history = sector_rule, predict_step, history
        self._point, self._limits = model.operating_point, model.input_limits
        self._zero_input: Array = np.zeros((context.batch_size, model.m))
        self.trigger = build_command_trigger(context, model)
        self._max_silence = choose_max_silence(context) if law.may_be_silent else None
        self._last_sent_step: PerRunInt = -1
        self._mirror = None  # what the actuator plays if it gets every command
        if self.trigger or self._max_silence is not None:
            self._mirror = InputHistory(
                self._zero_input.shape, loss=0.0, holds=context.config.on_loss == "hold"
            )

    def create_empty_command(self, k: int) -> Command:
        """Return the command of a step in which nothing is sent."""
        return Command(k, False, self._zero_input)

    def encode_command(self, law: Controller, step: StepContext, quantizer: Quantizer) -> Command:
        """Call the law, and return its command for this `quantizer`."""
        requested = law.act(step)
        inputs, due = (
            [requested] if isinstance(requested, np.ndarray) else list(requested.inputs),
            step.active,
        )
        if step.tracking:
            inputs = [self._add_feedforward(step, index, u) for index, u in enumerate(inputs)]
        sector = None
        if quantizer.adaptive:
            sector = self._sector_rule.choose_sector(law.gain, step.x, inputs[0])
        if self.safety_filter:
            if sector is not None:
                sector = np.minimum(sector, self.safety_filter.max_sector)
            requested = self._filter_command(self.safety_filter, requested, inputs, step, quantizer, sector)
        if sector is not None:
            inputs = [centre_in_sector(u, sector) for u in inputs]
        if len(inputs) < self.packet_length:
            self._extend_sequence(inputs, law, step, quantizer, sector)
        if isinstance(requested, Plan):
            due = due & self._keep_alive(step.k, requested.transmit, inputs)
        if self._point:
            inputs = [u + self._point.u for u in inputs]

        finite = is_finite(inputs[0] if len(inputs) == 1 else np.concatenate(inputs, axis=1))
        sent = due
        if finite is not True:  # a command that is not finite is never sent
            sent = due & finite
            self.non_finite_count += get_first_run(due & negate(finite))
        if self._history or self._mirror:
            sent = self._record_command(
                step, sent, [self._predict_applied(u, quantizer, sector) for u in inputs]
            )
        future = np.stack(inputs[1:], axis=1) if len(inputs) > 1 else None
        return Command(step.k, sent, select(sent, inputs[0], self._zero_input), sector, future)

    def _filter_command(
        self,
        safety_filter: SafetyFilter,
        requested: Array | Plan,
        inputs: list[Array],
        step: StepContext,
        quantizer: Quantizer,
        sector: Array | None,
    ) -> Plan:
        """Replace `inputs` by the filtered input. Silence counts as a zero input, and may be overruled."""
        transmit = requested.transmit if isinstance(requested, Plan) else True
        u, x = select(transmit, inputs[0], self._zero_input), step.x
        feedforward: Array | float = 0.0
        if step.tracking:
            target = step.tracking.source.get_target(step.k)
            x, feedforward = step.tracking.state - target.x, target.u
        filtered = safety_filter.filter_input(x, u - feedforward, step.active, quantizer, sector)
        inputs[:] = [select(safety_filter.has_acted, filtered + feedforward, u)]
        return Plan(inputs, transmit | safety_filter.has_acted)

    def _add_feedforward(self, step: StepContext, index: int, u: Array) -> Array:
        feedforward = step.tracking.source.get_feedforward(step.k + index) if step.tracking else None
        return u if feedforward is None else u + feedforward

    def _predict_applied(self, u: Array, quantizer: Quantizer, sector: Array | None) -> Array:
        """Return the deviation that the actuator applies for the physical input `u`."""
        v = quantizer(u, sector)
        v = self._limits.clip_input(v) if self._limits else v
        return v - self._point.u if self._point else v

    def _extend_sequence(
        self,
        inputs: list[Array],
        law: Controller,
        step: StepContext,
        quantizer: Quantizer,
        sector: Array | None,
    ) -> None:
        """Append the law's inputs for the states that the model predicts under the quantized ones."""
        tracking = step.tracking
        x = tracking.state if tracking else step.x
        for index in range(1, self.packet_length):
            v = self._predict_applied(
                inputs[index - 1] + self._point.u if self._point else inputs[index - 1], quantizer, sector
            )
            x = self._predict_step(x, v if tracking is None or tracking.load is None else v + tracking.load)
            if index == len(inputs):
                error = tracking.source.subtract_target(step.k + index, x) if tracking else x
                u = self._add_feedforward(step, index, law.predict_input(step, error))
                inputs.append(u if sector is None else centre_in_sector(u, sector))

    def _keep_alive(self, k: int, transmit: Mask, inputs: list[Array]) -> Mask:
        """Where the law has been silent for too long for the watchdog, repeat the actuator's own input."""
        if self._mirror is None or self._max_silence is None:
            return transmit
        is_overdue = negate(transmit) & (k - self._last_sent_step > self._max_silence)
        inputs[:] = [select(is_overdue, self._mirror.get_planned_input(k), u) for u in inputs]
        return transmit | is_overdue

    def _record_command(self, step: StepContext, sent: Mask, applied: list[Array]) -> Mask:
        """Apply the trigger, note the command, and return the runs that send it."""
        k = step.k
        if self._mirror:
            if self.trigger:
                feedforward = self._add_feedforward(step, 0, self._zero_input)
                sent = self.trigger.decide_transmission(
                    k, applied[0], feedforward, self._mirror.get_planned_input(k), sent
                )
            self._mirror.add_command(k, sent, applied)
            self._last_sent_step = select(sent, k, self._last_sent_step)
        if self._history:
            self._history.add_command(k, sent, applied)
        return sent
