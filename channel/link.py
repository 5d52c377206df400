"""One link: loss, outages, delay, duplicates and a quantizer."""

from dataclasses import dataclass, replace
from typing import Any

import msgspec

from channel.delay import build_delay_model
from channel.loss import build_loss_model
from node_core.batch_math import Array, Mask, PerRunFloat, round_to_multiple
from node_core.config.base import Trait, list_fields_with
from node_core.config.changes import FieldChange
from node_core.config.channel_config import LinkConfig, LossConfig, OutageConfig, QuantizerConfig
from node_core.config.fields import Integer
from node_core.config.loader import dump_config, replace_fields
from node_core.context import RunContext
from node_core.limits import MAX_DELAY_STEPS
from node_core.packets import TIME_RESOLUTION
from node_core.quantizers import Quantizer, build_quantizer

_PUBLISHED_LOSS_KEYS = ("kind", "rate", "burst", "p", "r")


@dataclass(slots=True)
class LinkOutcome:
    """What a link does to one packet. `delay` is in periods."""

    lost: Mask
    delay: PerRunFloat
    duplicated: Mask
    quantizer: Quantizer


class Link:
    """A link for a batch of runs.

    Parameters
    ----------
    config
        Its validated table.
    context
        The scenario and the batch.
    key_path
        The table's dotted key, with which the names of its random streams start.

    Attributes
    ----------
    config, loss_model, quantizer
        As they are after the changes so far.
    """

    def __init__(self, config: LinkConfig, context: RunContext, key_path: str) -> None:
        self.config, self._context, self.key_path = config, context, key_path
        self._initial_config, self.batch_size = config, context.batch_size
        self.loss_model = build_loss_model(config.loss, context, f"{key_path}.loss")
        self._delay_model = build_delay_model(config.delay, context, f"{key_path}.delay")
        self._signal: tuple[int, Array | None] | None = None
        self.quantizer = self._build_quantizer(config.quantizer)
        self._duplicate_stream = context.create_stream(f"{key_path}.duplicate")
        self._drop_end_step = 0
        is_ideal = not (config.loss or config.delay or config.duplicate or config.outages)
        self._ideal_outcome = LinkOutcome(False, 0.0, False, self.quantizer) if is_ideal else None

    def create_initial_copy(self) -> "Link":
        """Return a link that draws the same outcomes from step 0 on, given the same changes."""
        return Link(self._initial_config, self._context, self.key_path)

    def bind_signal(self, size: int, centre: Array | None) -> None:
        """Adapt the quantizers to the signal's `size`, and to its value at the operating point."""
        self._signal = size, centre
        self.quantizer.bind_signal(size, centre, f"{self.key_path}.quantizer")

    def draw_outcome(self, k: int) -> LinkOutcome:
        """Decide what happens to packet k. Call it once for each k, in order."""
        if self._ideal_outcome:
            return self._ideal_outcome
        config = self.config
        lost = self.loss_model.draw_loss(k)
        if k < self._drop_end_step or (config.outages and any(_is_in_outage(o, k) for o in config.outages)):
            lost = True
        seconds = self._delay_model.draw_delay(k) + self.loss_model.get_delay(k)
        delay = round_to_multiple(seconds / self._context.period, TIME_RESOLUTION, MAX_DELAY_STEPS)
        duplicated = self._duplicate_stream.draw_scalar(k) < config.duplicate if config.duplicate else False
        return LinkOutcome(lost, delay, duplicated, self.quantizer)

    def validate_change(self, change: FieldChange) -> FieldChange:
        """Return the change with its standard name and parsed value, or raise `BadInput`."""
        name = change.match_name(self.key_path, [*list_fields_with(LinkConfig, Trait.LIVE), "drop"])
        change = replace(change, name=name)
        if name == "drop":
            return change.replace_value(Integer().parse_value(change.value, change.location))
        config = replace_fields(LinkConfig(), {name: change.value}, change.table, {})
        Link(config, self._context, self.key_path)  # reads a recording now, so that its errors show
        self._build_quantizer(config.quantizer)
        return change.replace_value(getattr(config, name))

    def apply_change(self, change: FieldChange) -> None:
        """Apply a validated change."""
        self._ideal_outcome = None
        key_path = f"{self.key_path}.{change.name}"
        match change.name:
            case "drop":
                self._drop_end_step = change.step + change.value
                return
            case "loss":
                self.loss_model = build_loss_model(change.value, self._context, key_path)
            case "delay":
                self._delay_model = build_delay_model(change.value, self._context, key_path)
            case "quantizer":
                self.quantizer = self._build_quantizer(change.value)
        self.config = msgspec.structs.replace(self.config, **{change.name: change.value})

    def describe_settings(self) -> dict[str, Any]:
        """Return the current settings as JSON values, without file paths or a user class's arguments."""
        settings = dump_config(msgspec.structs.replace(self.config, loss=0.0, outages=()))
        loss: Any = self.config.loss
        if isinstance(loss, LossConfig):
            values = {key: getattr(loss, key, None) for key in _PUBLISHED_LOSS_KEYS}
            loss = {key: value for key, value in values.items() if value is not None}
        return settings | {"loss": loss, "rate": self.loss_model.rate}

    def _build_quantizer(self, config: QuantizerConfig) -> Quantizer:
        quantizer = build_quantizer(config)
        if self._signal:
            quantizer.bind_signal(*self._signal, f"{self.key_path}.quantizer")
        return quantizer


def _is_in_outage(outage: OutageConfig, k: int) -> bool:
    elapsed = k - outage.start
    return elapsed >= 0 and (elapsed % outage.every if outage.every else elapsed) < outage.steps
