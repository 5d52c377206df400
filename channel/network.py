"""The three links together, and the channel's stages of a step."""

import math
from collections.abc import Collection
from typing import Any

from channel.link import Link, LinkOutcome
from channel.medium_access import MediumAccess, count_signal_bits
from channel.outcomes import NetworkOutcome, OutcomeResolver
from channel.replay import Replay
from channel.traffic import TrafficCounter
from node_core.batch_math import (
    Array,
    Mask,
    group_by_integer_part,
    negate,
    select,
)
from node_core.config.changes import FieldChange, Schedule
from node_core.config.channel_config import LINK_NAMES
from node_core.config.loader import validate_config
from node_core.config.medium_config import CONTENDING_LINKS
from node_core.config.names import normalize_key
from node_core.context import RunContext
from node_core.limits import ACK_WINDOW
from node_core.model import Model
from node_core.packets import IDLE, INJECTED, NOT_SCHEDULED, Acknowledgement, Actuation, Command, Observation
from node_core.protocol.telemetry import CommandLinkRecord
from node_core.quantizers import Quantizer


class Network:
    """The channel for a batch of runs. `resolve_step` decides a step, and the `transmit` methods apply that.

    Parameters
    ----------
    context
        The scenario and the batch.
    logical_time
        Whether delays count in steps here. Otherwise the caller delays the packets on the wall clock.

    Attributes
    ----------
    config
        The validated [channel] table, as it is before any change.
    resolver
        Decides each step's outcome.
    access
        The loop's access to a shared medium, from `bind_model` on. It is None without one.
    traffic
        The counts of each link.
    controller_sets_sectors
        Whether a change may switch on the adaptive quantizer.
    has_sector_column
        Whether the trace has the column `sector`.
    """

    def __init__(self, context: RunContext, *, logical_time: bool = True) -> None:
        self.config = config = validate_config(context.config.channel, context.get_location("channel"), {})
        self.links = {name: Link(getattr(config, name), context, f"channel.{name}") for name in LINK_NAMES}
        self.has_sector_column = self.links["actuator"].quantizer.adaptive
        self.controller_sets_sectors = True
        self._scheduled_changes = context.list_changes("channel")
        self.schedule = Schedule(self, self._scheduled_changes, context.scenario.directory)
        replay = Replay(config.replay) if config.replay else None
        self.resolver = OutcomeResolver(self.links, self.schedule, replay, logical_time)
        self.traffic = {name: TrafficCounter() for name in LINK_NAMES}
        self.access: MediumAccess | None = None
        self._context = context
        self._replays = replay is not None
        self._delayed_observations: dict[int, list[Observation]] = {}  # by the step at which they arrive
        self._logical_time = logical_time
        self._last_outcome: NetworkOutcome | None = None
        self._delayed_acks: dict[int, list[Acknowledgement]] = {}  # by the step at which they arrive

    def bind_model(self, model: Model) -> None:
        """Adapt the links to the plant's dimensions and operating point. Call it before the first step."""
        point, self._model = model.operating_point, model
        if self._context.shares_medium:
            self.access = MediumAccess(self._context, self.config, model)
            self.resolver.checks_overtaking = False
        self.links["sensor"].bind_signal(model.p, point.y if point else None)
        for name in ("actuator", "ack"):
            self.links[name].bind_signal(model.m, point.u if point else None)
        for change in self._scheduled_changes:  # again, now that the sizes are known
            if normalize_key(change.key).endswith(".quantizer"):
                self.schedule.validate_change(change, None)

    def resolve_step(self, k: int) -> NetworkOutcome:
        """Decide what happens to the packets of step k. `k` must not decrease from call to call."""
        if self._last_outcome is None or self._last_outcome.k != k:
            self._last_outcome = self.resolver.resolve_step(k)
        return self._last_outcome

    def transmit_observation(self, outcome: NetworkOutcome, y: Array, sent: Mask = True) -> Observation:
        """Pass the measurement of step k through the sensor link, in the runs whose trigger has `sent` it."""
        k, sensor, command_quantizer = outcome.k, outcome.sensor, outcome.actuator.quantizer
        if sent is not True:
            self._withhold_observation(outcome, sent, IDLE)
        if self.access:
            y, granted = self.access.apply_observation_results(outcome, y)
            self._withhold_observation(outcome, granted | negate(sent), NOT_SCHEDULED)
            sent = granted
        self.traffic["sensor"].count_packet(sent, sensor.lost, sensor.quantizer, y.shape[1])
        y = sensor.quantizer(y)
        observation = Observation(
            k, outcome.observation_received, y, command_quantizer, outcome.controller_due
        )
        if self.resolver.controller_predicts:
            delay_steps = outcome.observation_delay_steps
            for steps, runs in group_by_integer_part(delay_steps, sent & (delay_steps < ACK_WINDOW)):
                late = Observation(k, runs, y, command_quantizer, runs)
                self._delayed_observations.setdefault(k + steps, []).append(late)
            observation.earlier = self._delayed_observations.pop(k, ())
        return observation

    def transmit_receipt(
        self, outcome: NetworkOutcome, receipt: Acknowledgement | None
    ) -> list[Acknowledgement]:
        """Pass the receipt for step k−1 through the acknowledgement link.

        Returns
        -------
        list of Acknowledgement
            In logical time, those that reach the controller at step k, oldest first. In real time, this
            one unless it is lost.
        """
        if receipt and outcome.ack:
            quantize = outcome.ack.quantizer
            self.traffic["ack"].count_packet(True, outcome.ack.lost, quantize, receipt.v.shape[1])
            if self._is_ack_unchanged(outcome, outcome.ack):
                return [receipt]
            v, before = quantize(receipt.v), quantize(receipt.before)
            delay_steps = (
                outcome.ack_delay_steps if self._logical_time else select(outcome.ack.lost, math.inf, 0.0)
            )
            for steps, received in group_by_integer_part(delay_steps, delay_steps < ACK_WINDOW):
                ack = Acknowledgement(
                    receipt.k,
                    receipt.delivered,
                    receipt.command_index,
                    v,
                    before,
                    receipt.lag,
                    received,
                    receipt.buffer_offset,
                )
                self._delayed_acks.setdefault(outcome.k + steps, []).append(ack)
        return self._delayed_acks.pop(outcome.k, [])

    def transmit_command(self, outcome: NetworkOutcome, command: Command) -> Actuation:
        """Pass command k through the actuator link."""
        link, future = outcome.actuator, command.future
        length = 1 if future is None else 1 + future.shape[1]
        sent = self.access.apply_command_result(outcome) if self.access else command.sent
        self.traffic["actuator"].count_packet(sent, link.lost, link.quantizer, command.u.shape[1], length)
        v = link.quantizer(command.u, command.sector)
        if future is not None:
            future = link.quantizer.quantize_sequence(future, command.sector)
        return Actuation(command.k, sent & outcome.command_arrives, v, outcome.command_delay, future)

    def build_report(self) -> dict[str, Any]:
        """Return the channel's part of the first run's summary."""
        report = {"packets": {name: counter.build_report() for name, counter in self.traffic.items()}}
        return report | {"medium": self.access.build_report()} if self.access else report

    def count_packet_bits(self, link: str) -> int:
        """Return the bits of the largest packet that the "sensor" or "actuator" link offers to a medium."""
        assert self.access is not None
        controller, quantizer = self._context.config.controller, self.links[link].quantizer
        if link == "actuator":
            return count_signal_bits(quantizer, self._model.m) * (
                controller.packet_length if controller else 1
            )
        group_size = max(len(sender.components) for sender in self.access.senders[link])
        return math.ceil(count_signal_bits(quantizer, self._model.p) * group_size / self._model.p)

    def validate_change(self, change: FieldChange) -> FieldChange:
        """Return the change with its standard name and parsed value, or raise `BadInput`."""
        change = self._get_link(change).validate_change(change)
        if (
            change.name == "quantizer"
            and change.value.kind == "adaptive-log"
            and not self.controller_sets_sectors
        ):
            change.location.raise_error("cannot become adaptive-log: this controller cannot set sectors")
        return change

    def apply_change(self, change: FieldChange) -> None:
        """Apply a validated change."""
        self._get_link(change).apply_change(change)

    def _is_ack_unchanged(self, outcome: NetworkOutcome, link: LinkOutcome) -> bool:
        """Return whether the receipt reaches every run at once and as it is, and nothing else does."""
        is_prompt = (outcome.ack_delay_steps == 0) is True if self._logical_time else link.lost is False
        return is_prompt and type(link.quantizer) is Quantizer and not self._delayed_acks

    def _withhold_observation(self, outcome: NetworkOutcome, sent: Mask, cause: int) -> None:
        """Remove the observation from the runs other than `sent`, for this `cause`."""
        outcome.observation_received = outcome.observation_received & sent
        if self.resolver.controller_predicts:
            if cause == NOT_SCHEDULED and not self._replays:  # the controller does not wait for it
                outcome.command_delay = select(sent, outcome.command_delay, outcome.actuator.delay)
        else:
            outcome.controller_due = outcome.observation_received
            # A recorded cause other than a drop means that the state never reached the channel.
            has_cause = negate(sent) & (outcome.loss_cause == INJECTED) if self._replays else negate(sent)
            outcome.loss_cause = select(has_cause, cause, outcome.loss_cause)

    def _get_link(self, change: FieldChange) -> Link:
        link = self.links.get(change.table.path.removeprefix("channel."))
        if link is None:
            change.location.raise_error(
                "cannot change during a run; name a link and one whole setting, "
                "as in channel.actuator.loss, channel.sensor.delay or channel.ack.drop"
            )
        return link


def find_largest_packets(networks: Collection[Network]) -> dict[str, int]:
    """Return, by link, the bits of the largest packet that any of `networks` offers to a medium."""
    return {link: max(network.count_packet_bits(link) for network in networks) for link in CONTENDING_LINKS}


def build_command_record(
    outcome: NetworkOutcome, command: Command, actuation: Actuation, channel_step: int
) -> CommandLinkRecord:
    """Return the record of a single run's command, which the channel handled while at `channel_step`."""
    if not (command.sent and outcome.command_relayed):
        return CommandLinkRecord(command.k, channel_step, bool(command.sent))
    sector = (
        command.sector.item() if command.sector is not None and outcome.actuator.quantizer.adaptive else 0.0
    )
    return CommandLinkRecord(
        command.k, channel_step, True, command.u.tolist()[0], actuation.v.tolist()[0], sector
    )
