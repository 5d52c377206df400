"""One loop's access to the shared medium: its requests, and the effect of the results on its links."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from channel.grants import COLLIDED, DENIED, GRANTED, NO_PACKET, RecordedGrants
from channel.outcomes import NetworkOutcome
from node_core.batch_math import (
    Array,
    Mask,
    PerRunFloat,
    PerRunInt,
    compute_norm,
    get_first_run,
    group_by_integer_part,
    negate,
    select,
)
from node_core.config.channel_config import ChannelConfig
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model
from node_core.packets import NOT_SCHEDULED, Command
from node_core.quantizers import Quantizer

_UNQUANTIZED_BITS = 64  # for each value, also behind a quantizer with unbounded levels


class Sender:
    """A sensor group or a controller, as the medium sees it.

    Attributes
    ----------
    components
        The indices of the signal's components that its packets hold.
    pending, value, bits
        Its current request: the runs that have a packet, the packet's values, and its size.
    result
        What the medium decided for that request, as a constant of `channel.grants`.
    last_value, last_step
        The values and the step of its last packet that the link did not drop.
    counts
        The number of results so far, for each of GRANTED, DENIED and COLLIDED.
    """

    def __init__(self, components: Sequence[int], baseline: Array, batch_size: int) -> None:
        self.components = list(components)
        self.last_value: Array = np.tile(baseline[self.components], (batch_size, 1))
        self.last_step: PerRunInt = -1
        self.pending: Mask = False
        self.value = self.last_value
        self.bits = 0
        self.result: PerRunInt = NO_PACKET
        self.counts: dict[int, PerRunInt] = dict.fromkeys((GRANTED, DENIED, COLLIDED), 0)

    def set_request(self, signal: Array, pending: Mask, signal_bits: int) -> None:
        """Offer this sender's share of `signal`, whose whole size is `signal_bits`."""
        is_whole = len(self.components) == signal.shape[1]
        self.value, self.pending = signal if is_whole else signal[:, self.components], pending
        self.bits = math.ceil(signal_bits * len(self.components) / signal.shape[1])
        self.result = select(pending, GRANTED, NO_PACKET)

    def compute_error(self) -> Array:
        """Return the distance of the offered values from those that the receiver has."""
        return compute_norm(self.value - self.last_value)

    def apply_result(self, k: int, lost: Mask) -> Mask:
        """Count the result, and return the runs whose packet is granted. The link drops those of `lost`."""
        for result in self.counts:
            self.counts[result] = self.counts[result] + (self.result == result)
        granted: Mask = self.result == GRANTED
        passes = granted & negate(lost)
        self.last_value = select(passes, self.value, self.last_value)
        self.last_step = select(passes, k, self.last_step)
        return granted


class MediumAccess:
    """Call `request_observation`, let the medium set the results, then `apply_observation_results`.

    Commands go likewise. With `channel.grants`, the results come from that recording.

    Attributes
    ----------
    senders
        By link: the sensor groups, and the controller.
    k
        The loop's step of the current requests.
    carried, capacity
        What the medium has carried for this loop, and the sum of its budgets so far, in the budget's unit.
    """

    def __init__(self, context: RunContext, config: ChannelConfig, model: Model) -> None:
        point = model.equilibrium
        groups = [[output - 1 for output in group] for group in config.sensors] or [list(range(model.p))]
        if sorted(index for group in groups for index in group) != list(range(model.p)):
            context.get_location("channel.sensors").reject_value(
                config.sensors, f"groups that hold each of the outputs 1 to {model.p} once"
            )
        if len(groups) > 1 and context.config.has_estimator(model):
            raise BadInput(
                "channel.sensors holds the last value of a group that is not sent, which an estimator would "
                'take for a new one; use estimator.kind="none" with a controller of the outputs'
            )
        self.senders = {
            "sensor": [Sender(sorted(group), point.y, context.batch_size) for group in groups],
            "actuator": [Sender(range(model.m), point.u, context.batch_size)],
        }
        self.period, self.k = context.period, -1
        self.carried: PerRunInt = 0
        self.capacity = 0
        self._recording = RecordedGrants(config.grants, len(groups)) if config.grants else None
        self._arrivals: dict[int, list[tuple[int, int, Mask]]] = {}  # by step: group, sampling step, runs
        self._newest_steps: list[PerRunInt] = [-1] * len(groups)
        self._age_sum: PerRunFloat = 0.0
        self._step_count: PerRunInt = 0

    def request_observation(self, outcome: NetworkOutcome, y: Array, sent: Mask, active: Mask = True) -> None:
        """Offer the measurement of step k, in the `active` runs whose trigger has `sent` it."""
        self.k, self._active = outcome.k, active
        bits = count_signal_bits(outcome.sensor.quantizer, y.shape[1])
        recorded = self._recording.get_results(outcome.k) if self._recording else None
        for index, sender in enumerate(self.senders["sensor"]):
            sender.set_request(y, sent & active, bits)
            if recorded:
                sender.result = recorded[index]
        self.senders["actuator"][0].result = NO_PACKET

    def request_command(self, outcome: NetworkOutcome, command: Command) -> None:
        """Offer the command, whose whole sequence counts towards its size."""
        (sender,) = self.senders["actuator"]
        length = 1 if command.future is None else 1 + command.future.shape[1]
        bits = length * count_signal_bits(outcome.actuator.quantizer, command.u.shape[1])
        sender.set_request(command.u, command.sent & self._active, bits)
        if self._recording:
            sender.result = self._recording.get_results(outcome.k)[-1]

    def deny_command(self) -> None:
        """Refuse the offered command, without asking the medium."""
        (sender,) = self.senders["actuator"]
        sender.result = select(sender.pending, DENIED, NO_PACKET)

    def apply_observation_results(self, outcome: NetworkOutcome, y: Array) -> tuple[Array, Mask]:
        """Return the measurement, with the last values of groups not sent, and the runs that send it."""
        senders, link = self.senders["sensor"], outcome.sensor
        granted: Mask = False
        for index, sender in enumerate(senders):
            runs = sender.apply_result(outcome.k, link.lost)
            granted = granted | runs
            for steps, arriving in group_by_integer_part(link.delay, runs & negate(link.lost)):
                self._arrivals.setdefault(outcome.k + steps, []).append((index, outcome.k, arriving))
        self._accumulate_age(outcome.k)
        if len(senders) > 1:
            y = np.empty_like(y)
            for sender in senders:
                y[:, sender.components] = sender.last_value
        return y, granted

    def apply_command_result(self, outcome: NetworkOutcome) -> Mask:
        """Return the runs whose command is granted, and give the others their cause."""
        (sender,) = self.senders["actuator"]
        outcome.loss_cause = select(sender.result >= DENIED, NOT_SCHEDULED, outcome.loss_cause)
        return sender.apply_result(outcome.k, outcome.actuator.lost)

    def list_results(self) -> list[int]:
        """Return the first run's row of grants.csv for the current step, without k."""
        return [get_first_run(sender.result) for senders in self.senders.values() for sender in senders]

    def compute_mean_age(self) -> PerRunFloat:
        """Return the mean age in seconds of the controller's newest measurement, over steps and groups."""
        step_count = select(self._step_count > 0, self._step_count, 1)
        return self._age_sum * self.period / (step_count * len(self._newest_steps))

    def count_results(self, link: str, result: int) -> PerRunInt:
        """Return how many of the link's packets have had this result."""
        total: PerRunInt = 0
        for sender in self.senders[link]:
            total = total + sender.counts[result]
        return total

    def build_report(self) -> dict[str, Any]:
        """Return the first run's age of information, and the results on each link."""
        report: dict[str, Any] = {"mean_age": float(get_first_run(self.compute_mean_age()))}
        report |= {"carried": int(get_first_run(self.carried)), "capacity": self.capacity}
        for link in self.senders:
            counts = (
                get_first_run(self.count_results(link, result)) for result in (GRANTED, DENIED, COLLIDED)
            )
            report[link] = dict(zip(("granted", "denied", "collided"), map(int, counts), strict=True))
        return report

    def _accumulate_age(self, k: int) -> None:
        newest = self._newest_steps
        for step in [step for step in self._arrivals if step <= k]:  # a real-time node may skip steps
            for index, sampling_step, runs in self._arrivals.pop(step):
                newest[index] = select(runs & (sampling_step > newest[index]), sampling_step, newest[index])
        for step_index in newest:
            self._age_sum = self._age_sum + self._active * (k - step_index)
        self._step_count = self._step_count + self._active


def count_signal_bits(quantizer: Quantizer, size: int) -> int:
    """Return the bits that `size` values take on the medium."""
    return quantizer.count_bits(size) or _UNQUANTIZED_BITS * size
