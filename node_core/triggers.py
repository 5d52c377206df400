"""Event triggers: rules by which a sender leaves out packets that carry little news."""

from typing import Annotated, ClassVar

import numpy as np

from node_core.batch_math import Array, Mask, PerRunInt, compute_dot_product, select, simplify_per_run
from node_core.config.array_fields import Vector
from node_core.config.channel_config import TriggerConfig
from node_core.config.fields import PROBABILITY
from node_core.config.loader import validate_config
from node_core.config.location import Location
from node_core.config.registry import get_implementation
from node_core.context import RunContext

_DEFAULT_MAX_SILENCE = 50  # steps, without a watchdog
_WATCHDOG_TO_SILENCE_RATIO = 3  # so that the silences of both links together stay within the watchdog


def choose_max_silence(context: RunContext) -> int | None:
    """Return the longest silence in steps that is safe for the watchdog, or None if there is none."""
    timeout_steps = context.config.watchdog_timeout_steps
    return None if timeout_steps is None else timeout_steps // _WATCHDOG_TO_SILENCE_RATIO


class AbsoluteTriggerConfig(TriggerConfig, frozen=True, kw_only=True):
    """A trigger with an absolute threshold.

    Attributes
    ----------
    threshold
        A packet is sent when a component is further than this from the receiver's value. It is one
        number, or one for each component.
    """

    threshold: Annotated[Array, Vector("signal", broadcast=True)]

    def check_values(self, location: Location) -> None:
        """Require a threshold that is not negative."""
        if (self.threshold < 0).any():
            location.join_key("threshold").reject_value(self.threshold, "at least 0")


class SendOnDelta:
    """Sends a value that differs enough from the last one sent. It is the base class of the others.

    Attributes
    ----------
    uses_prediction
        Whether the value is compared with the receiver's prediction, and not with the last one sent.
    """

    config_type: ClassVar[type[TriggerConfig]] = AbsoluteTriggerConfig
    uses_prediction = False

    def __init__(self, config: "AbsoluteTriggerConfig | RelativeTriggerConfig", max_silence: int) -> None:
        self._threshold, self._max_silence = config.threshold, max_silence
        self._last_value: Array | None = None
        self._last_step: PerRunInt = -max_silence - 1  # so that the first packet is sent

    def decide_transmission(
        self,
        k: int,
        value: Array,
        target: Array | float,
        prediction: Array | None = None,
        active: Mask = True,
        forced: Mask = False,
    ) -> Mask:
        """Return the runs that send `value` at step k, among the `active` ones.

        `target` is the value in the steady state, and `prediction` is the value that the receiver assumes
        if nothing is sent. The `forced` runs send whatever their value is.
        """
        last_value = value if self._last_value is None else self._last_value
        assumed = last_value if prediction is None else prediction
        is_overdue = k - self._last_step > self._max_silence
        sent = active & (forced | is_overdue | self._exceeds_threshold(value - assumed, value - target))
        self._last_value, self._last_step = select(sent, value, last_value), select(sent, k, self._last_step)
        return sent

    def _exceeds_threshold(self, error: Array, deviation: Array) -> Mask:
        return simplify_per_run(np.asarray((np.abs(error) > self._threshold).any(axis=1), np.bool_))


class ModelBasedTrigger(SendOnDelta):
    """Sends a value that differs enough from what the receiver predicts."""

    uses_prediction = True


class RelativeTriggerConfig(TriggerConfig, frozen=True, kw_only=True):
    """A trigger with a relative threshold.

    Attributes
    ----------
    threshold
        A packet is sent when the change since the last one exceeds this fraction of the value's distance
        from its target.
    """

    threshold: Annotated[float, PROBABILITY]


class RelativeTrigger(SendOnDelta):
    """Sends when ‖value − last‖ > threshold·‖value − target‖."""

    config_type = RelativeTriggerConfig

    def _exceeds_threshold(self, error: Array, deviation: Array) -> Mask:
        limit = self._threshold**2 * compute_dot_product(deviation, deviation)
        return simplify_per_run(compute_dot_product(error, error) > limit)


def build_trigger(link_name: str, size: int, context: RunContext) -> SendOnDelta | None:
    """Construct the trigger of the "sensor" or "actuator" link for `size` components, if it has one."""
    config: TriggerConfig | None = getattr(context.config.channel, link_name).trigger
    if config is None:
        return None
    location = context.get_location(f"channel.{link_name}.trigger")
    config = validate_config(config, location, {"signal": size})
    timeout_steps, max_silence = context.config.watchdog_timeout_steps, config.max_silence
    if max_silence is None:
        safe_silence = choose_max_silence(context)
        max_silence = _DEFAULT_MAX_SILENCE if safe_silence is None else safe_silence
    elif timeout_steps is not None and max_silence >= timeout_steps:
        location.join_key("max_silence").reject_value(
            max_silence, f"below plant.watchdog, which is {timeout_steps} steps"
        )
    return get_implementation("trigger", config.kind)(config, max_silence)
