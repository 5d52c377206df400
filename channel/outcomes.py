"""Deciding what happens to each step's packets, from the links' random draws or from a recording."""

import math
from dataclasses import dataclass

import numpy as np

from channel.link import Link, LinkOutcome
from channel.lookahead import BLOCK_STEPS, ArrivalLookahead
from channel.replay import RecordedStep, Replay
from node_core.batch_math import Mask, PerRunFloat, PerRunInt, has_any, negate, select
from node_core.config.changes import Schedule
from node_core.packets import IDLE, INJECTED, LATE, NONE


@dataclass(slots=True)
class NetworkOutcome:
    """What happens to the packets of step k. In real time the clock decides all but the link outcomes.

    Attributes
    ----------
    sensor, actuator, ack
        The outcome on each link. `ack` is that of acknowledgement k−1, which is sent together with
        observation k. It is None at step 0.
    observation_received
        The controller has observation k when it makes step k.
    observation_delay_steps
        For a controller that predicts: it has observation k at step k plus this. It is infinite if never.
    controller_due
        The controller makes step k.
    command_relayed
        Command k reaches the quantizer.
    command_arrives, command_delay
        It then reaches the plant, this many periods after tick k.
    ack_delay_steps
        Acknowledgement k−1 reaches the controller at step k plus this. It is infinite for a lost one.
    loss_cause
        Why command k is missing from step k, if it is.
    """

    k: int
    sensor: LinkOutcome
    actuator: LinkOutcome
    ack: LinkOutcome | None
    observation_received: Mask
    observation_delay_steps: PerRunFloat
    controller_due: Mask
    command_relayed: Mask
    command_arrives: Mask
    command_delay: PerRunFloat
    ack_delay_steps: PerRunFloat
    loss_cause: PerRunInt


class OutcomeResolver:
    """Draws the links' outcomes in step order, and combines them.

    Attributes
    ----------
    controller_predicts
        Whether the controller makes every step. It then waits for an observation only within its period, and
        takes a later one at the first tick after its arrival.
    next_step
        The first step whose packets a change can still affect.
    """

    def __init__(
        self, links: dict[str, Link], schedule: Schedule, replay: Replay | None, logical_time: bool
    ) -> None:
        self.controller_predicts = False
        self.next_step = 0
        self._links, self._schedule, self._replay = tuple(links.values()), schedule, replay
        self._logical_time = logical_time
        # With a trigger it is unknown whether a later packet is sent. The actuator keeps the newest anyway.
        self.checks_overtaking = logical_time and not replay and not links["sensor"].config.trigger
        self._drawn: dict[int, tuple[LinkOutcome, LinkOutcome, LinkOutcome]] = {}
        self._oldest_step = 0
        self._lookahead: ArrivalLookahead | None = None
        self._shortest_sensor_delay = math.inf  # among the packets drawn ahead

    def resolve_step(self, k: int) -> NetworkOutcome:
        """Return the outcome of step k. `k` must rise from call to call."""
        sensor, actuator, _ = self._draw_until(k)
        while self._oldest_step < k - 1:
            del self._drawn[self._oldest_step]
            self._oldest_step += 1
        ack = self._drawn[k - 1][2] if k else None

        due = received = negate(sensor.lost)
        wait, lost = sensor.delay, sensor.lost | actuator.lost
        observation_delay: PerRunFloat = math.inf
        if self.controller_predicts:
            due, lost = True, actuator.lost
            if self._logical_time and has_any(sensor.delay > 0):
                is_late = received & (sensor.delay >= 1)
                observation_delay = select(is_late, _round_up(sensor.delay), math.inf)
                received = received & (sensor.delay < 1)
                wait = select(received, sensor.delay, 0.0)
        elif self.checks_overtaking and has_any(sensor.delay > 1):
            due = received = self._exclude_overtaken(k, sensor.delay, received)
        ack_delay: PerRunFloat = math.inf
        if ack:
            behind = ack.delay - wait
            is_behind = behind > 0
            ack_delay = 0.0 if is_behind is False else select(is_behind, _round_up(behind), 0.0)
            if ack.lost is not False:
                ack_delay = select(ack.lost, math.inf, ack_delay)
        arrives, cause = negate(actuator.lost), select(lost, INJECTED, LATE)
        outcome = NetworkOutcome(
            k,
            sensor,
            actuator,
            ack,
            received,
            observation_delay,
            due,
            True,
            arrives,
            wait + actuator.delay,
            ack_delay,
            cause,
        )
        if self._replay:
            self._apply_recording(outcome, self._replay.get_step(k))
        return outcome

    def _apply_recording(self, outcome: NetworkOutcome, recorded: RecordedStep) -> None:
        """Replace what was recorded. What the recorded controller gave no occasion for stays as drawn."""
        if recorded.ack_delay_steps is not None:
            outcome.ack_delay_steps = recorded.ack_delay_steps
        delay_steps = recorded.observation_delay_steps
        outcome.observation_received = recorded.controller_acted if delay_steps is None else delay_steps == 0
        outcome.observation_delay_steps = delay_steps or math.inf
        if not self.controller_predicts:
            outcome.controller_due = outcome.observation_received
        elif delay_steps is not None:
            outcome.controller_due = recorded.controller_acted

        if not outcome.controller_due:
            outcome.command_relayed, outcome.command_arrives = recorded.command_relayed, False
            if recorded.cause not in (NONE, IDLE):
                outcome.loss_cause = recorded.cause
            else:  # the recorded controller had not started, or it predicted, or the sensor was silent
                was_silent = recorded.cause == IDLE and self._links[0].config.trigger is not None
                outcome.loss_cause = select(outcome.sensor.lost, INJECTED, IDLE if was_silent else LATE)
        elif recorded.controller_acted and recorded.cause != IDLE:
            outcome.command_relayed, outcome.loss_cause = recorded.command_relayed, recorded.cause
            outcome.command_arrives = recorded.command_delay < math.inf
            outcome.command_delay = recorded.command_delay if outcome.command_arrives else 0.0

    def _exclude_overtaken(self, k: int, delay: PerRunFloat, received: Mask) -> Mask:
        """Return the runs of `received` in which no later observation arrives before observation k."""
        steps_ahead, longest = 1, np.max(select(received, delay, 0.0))
        # Storing a batch's outcomes for the whole of a long delay would take gigabytes. A single run stores
        # them, since only it can have live changes.
        lookahead_step = (k // BLOCK_STEPS + 1) * BLOCK_STEPS
        uses_lookahead = longest > 2 * BLOCK_STEPS and self._links[0].batch_size > 1
        while steps_ahead < longest:
            if uses_lookahead and k + steps_ahead >= lookahead_step:
                self._lookahead = self._lookahead or ArrivalLookahead(
                    self._links[0], self._schedule.initial_changes
                )
                end_step = max(k + float(longest), lookahead_step + 1)
                return received & (
                    self._lookahead.find_earliest_arrival(lookahead_step, end_step) >= k + delay
                )
            is_new = k + steps_ahead >= self.next_step
            later = self._draw_until(k + steps_ahead)[0]
            if is_new:
                self._shortest_sensor_delay = min(self._shortest_sensor_delay, float(np.min(later.delay)))
            if steps_ahead + self._shortest_sensor_delay >= longest:  # no packet drawn so far can overtake
                steps_ahead = self.next_step - k
                continue
            received = received & (later.lost | (steps_ahead + later.delay >= delay))
            steps_ahead, longest = steps_ahead + 1, np.max(select(received, delay, 0.0))
        return received

    def _draw_until(self, k: int) -> tuple[LinkOutcome, LinkOutcome, LinkOutcome]:
        sensor, actuator, ack = self._links
        while (step := self.next_step) <= k:
            self._schedule.apply_due_changes(step)
            self._drawn[step] = sensor.draw_outcome(step), actuator.draw_outcome(step), ack.draw_outcome(step)
            self.next_step += 1
        return self._drawn[k]


def _round_up(values: PerRunFloat) -> PerRunFloat:
    return -(-values // 1)
