"""The table [channel], and the base structs of its kinds of loss, delay and quantizer."""

from pathlib import Path
from typing import Annotated

from node_core.config.base import Config, Trait
from node_core.config.fields import DURATION, PROBABILITY, File, IndexGroups, Integer, Text
from node_core.config.location import Location
from node_core.config.table_fields import KindTable, Table, TableList, ValueOrTable
from node_core.limits import MAX_REPLAY_BYTES

LINK_NAMES = ("sensor", "actuator", "ack")


class LossConfig(Config, frozen=True, kw_only=True):
    """A model of packet loss.

    Attributes
    ----------
    kind
        A built-in kind, or "module:Class".
    """

    kind: Annotated[str, Text()]

    @property
    def mean_rate(self) -> float | None:
        """The long-run fraction of packets lost, or None if the table does not tell it."""
        return None


class BernoulliLossConfig(LossConfig, frozen=True, kw_only=True):
    """Independent losses.

    Attributes
    ----------
    rate
        The probability that a packet is lost.
    """

    rate: Annotated[float, PROBABILITY]

    @property
    def mean_rate(self) -> float:
        """The loss probability."""
        return self.rate


class DelayConfig(Config, frozen=True, kw_only=True):
    """A distribution of delays.

    Attributes
    ----------
    kind
        The distribution.
    """

    kind: Annotated[str, Text()]

    @property
    def mean_seconds(self) -> float:
        """The mean delay."""
        raise NotImplementedError


class QuantizerConfig(Config, frozen=True, kw_only=True):
    """A quantizer.

    Attributes
    ----------
    kind
        The kind of quantizer.
    """

    kind: Annotated[str, Text()] = "none"


QUANTIZER_FIELD = KindTable("quantizer", "none", allows_name=True)


class TriggerConfig(Config, frozen=True, kw_only=True):
    """An event trigger, which the sender evaluates.

    Attributes
    ----------
    kind
        The rule.
    max_silence
        The most steps in a row without a packet. The default is a third of plant.watchdog, or else 50.
    """

    kind: Annotated[str, Text()]
    max_silence: Annotated[int | None, Integer()] = None


class OutageConfig(Config, frozen=True, kw_only=True):
    """An interval in which every packet is lost.

    Attributes
    ----------
    start
        The first step.
    steps
        The number of steps.
    every
        The period in steps with which the outage repeats.
    """

    start: Annotated[int, Integer()]
    steps: Annotated[int, Integer(low=1)]
    every: Annotated[int | None, Integer(low=1)] = None

    def check_values(self, location: Location) -> None:
        """Require a period that is no shorter than the outage."""
        if self.every is not None and self.every < self.steps:
            location.join_key("every").reject_value(self.every, f"at least steps={self.steps}")


class LinkConfig(Config, frozen=True, kw_only=True):
    """One link. It is ideal by default.

    Attributes
    ----------
    loss
        The probability of independent losses, or a loss model.
    delay
        A constant delay, or a distribution.
    duplicate
        The probability that a packet is sent twice.
    quantizer
        The quantizer of the link's values.
    outages
        Intervals in which every packet is lost.
    trigger
        The rule by which the sender leaves out packets.
    """

    loss: Annotated[
        float | LossConfig, ValueOrTable(PROBABILITY, KindTable("loss", "bernoulli")), Trait.LIVE
    ] = 0.0
    delay: Annotated[float | DelayConfig, ValueOrTable(DURATION, KindTable("delay")), Trait.LIVE] = 0.0
    duplicate: Annotated[float, PROBABILITY, Trait.LIVE] = 0.0
    quantizer: Annotated[QuantizerConfig, QUANTIZER_FIELD, Trait.LIVE] = QuantizerConfig()
    outages: Annotated[tuple[OutageConfig, ...], TableList(OutageConfig)] = ()
    trigger: Annotated[TriggerConfig | None, KindTable("trigger")] = None

    @property
    def independent_loss_rate(self) -> float | None:
        """The loss probability if `loss` is a plain rate or of the kind "bernoulli", and otherwise None."""
        if isinstance(self.loss, LossConfig):
            return self.loss.rate if isinstance(self.loss, BernoulliLossConfig) else None
        return self.loss

    @property
    def mean_loss_rate(self) -> float | None:
        """The long-run fraction of packets that `loss` drops, if the table tells it."""
        return self.loss.mean_rate if isinstance(self.loss, LossConfig) else self.loss

    @property
    def mean_delay(self) -> float:
        """The mean of `delay`, in seconds."""
        return self.delay.mean_seconds if isinstance(self.delay, DelayConfig) else self.delay

    def check_values(self, location: Location) -> None:
        """Allow the adaptive quantizer on the actuator link only, and no trigger for acknowledgements."""
        if self.trigger and location.path == "channel.ack":
            location.join_key("trigger").raise_error(
                "is not supported: only observations and commands have one"
            )
        if self.quantizer.kind == "adaptive-log" and location.path != "channel.actuator":
            location.join_key("quantizer").raise_error(
                "cannot be adaptive-log: the controller sets a sector for commands only"
            )


class ChannelConfig(Config, frozen=True, kw_only=True):
    """The three links.

    Attributes
    ----------
    sensor
        The link for observations.
    actuator
        The link for commands.
    ack
        The link for acknowledgements.
    replay
        The timing.csv of a real-time run, whose packet outcomes are then repeated.
    sensors
        Groups of outputs, counted from 1, that contend for a medium as separate sensors.
    grants
        The grants.csv of a loop that shared a medium, whose decisions are then repeated.
    """

    sensor: Annotated[LinkConfig, Table(LinkConfig)] = LinkConfig()
    actuator: Annotated[LinkConfig, Table(LinkConfig)] = LinkConfig()
    ack: Annotated[LinkConfig, Table(LinkConfig)] = LinkConfig()
    replay: Annotated[Path | None, File(MAX_REPLAY_BYTES)] = None
    sensors: Annotated[tuple[tuple[int, ...], ...], IndexGroups()] = ()
    grants: Annotated[Path | None, File(MAX_REPLAY_BYTES)] = None
