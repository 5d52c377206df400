"""The event trigger of the actuator link, which sends again after a command that was lost."""

import math
from collections.abc import Sequence

from controller_node.delay_compensation import get_configured_delay
from node_core.batch_math import Array, Mask, PerRunInt, select
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model
from node_core.packets import NO_COMMAND, Acknowledgement
from node_core.triggers import SendOnDelta, build_trigger


class CommandTrigger:
    """Decides which commands are sent.

    A rule alone would stay silent after a lost command, and leave the actuator with a wrong input. So a
    command is also sent when acknowledgements show that the last one has not arrived in time.

    Parameters
    ----------
    delay_steps
        The steps after its own by which a command is expected to arrive.
    """

    def __init__(self, rule: SendOnDelta, delay_steps: int) -> None:
        self._rule, self._delay_steps = rule, delay_steps
        self._last_sent_step: PerRunInt = NO_COMMAND
        self._last_acknowledged_step: PerRunInt = NO_COMMAND
        self._last_applied_command: PerRunInt = NO_COMMAND

    def add_acks(self, acks: Sequence[Acknowledgement]) -> None:
        """Note the acknowledgements that have arrived."""
        for ack in acks:
            is_newer = ack.received & (ack.k > self._last_acknowledged_step)
            self._last_acknowledged_step = select(is_newer, ack.k, self._last_acknowledged_step)
            is_newer = ack.received & (ack.command_index > self._last_applied_command)
            self._last_applied_command = select(is_newer, ack.command_index, self._last_applied_command)

    def decide_transmission(self, k: int, u: Array, target: Array, planned: Array, active: Mask) -> Mask:
        """Return the `active` runs that send `u`, where the actuator would otherwise apply `planned`."""
        is_lost = (self._last_applied_command < self._last_sent_step) & (
            self._last_acknowledged_step >= self._last_sent_step + self._delay_steps
        )
        sent = self._rule.decide_transmission(k, u, target, planned, active, is_lost)
        self._last_sent_step = select(sent, k, self._last_sent_step)
        return sent


def build_command_trigger(context: RunContext, model: Model) -> CommandTrigger | None:
    """Construct the actuator link's trigger, if it has one."""
    rule, controller = build_trigger("actuator", model.m, context), context.config.controller
    if rule is None or controller is None:
        return None
    if context.is_external("controller"):
        raise BadInput(
            "channel.actuator.trigger is not supported with a controller device, which omits u itself"
        )
    if rule.uses_prediction and controller.packet_length == 1:
        raise BadInput('channel.actuator.trigger.kind="model-based" needs controller.packet_length above 1')
    return CommandTrigger(rule, math.floor(get_configured_delay(context, model, predicts=False)))
