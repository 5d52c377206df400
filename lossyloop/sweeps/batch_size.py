"""The number of runs that a worker simulates at once, within a budget of memory and time."""

import math
from typing import Any

from lossyloop.simulation.loop import Loop
from lossyloop.sweeps.traces import count_trace_floats
from node_core.config.channel_config import DelayConfig, LinkConfig
from node_core.config.names import normalize_key
from node_core.limits import ACK_WINDOW, MAX_DELAY_STEPS

_MAX_BATCH_FLOATS = 2**24  # a worker's approximate memory budget
# Queues and traces are counted more exactly than a step's temporary arrays, so their budget is smaller.
_MAX_QUEUED_FLOATS = 2**22
_MAX_BATCH_SIZE = 32_768
_MAX_BATCH_STEPS = 40_000_000  # so that an interruption loses seconds of work, not minutes
_MIN_EFFICIENT_BATCH_SIZE = 1024
_DELAY_TAIL_RATIO = 16  # a batch's longest exponential or normal draw, in means or standard deviations
_MAX_STEADY_LOSS = 0.5
_OVERTAKING_STEPS = 100  # one of this many packets arrives with less than the mean delay
_LOOKAHEAD_FLOATS = 4  # the three links' outcomes of one step


def compute_max_batch_size(loop: Loop, *, records_traces: bool = False) -> int:
    """Return the default batch size for the cell whose scenario `loop` was built from.

    `records_traces` is whether each run's trace is kept, for a user's metric function.
    """
    model, step_count = loop.plant.model, loop.context.steps or 1
    n, m = model.n, model.m
    step_floats = 8 * n * (n + m) + 60 * (n + m) + 8 * m * (_get_max_packet_length(loop) - 1)
    if loop.controller.config.kind == "pi-online":  # it stores regression data, and fits it
        step_floats += 60 * n * (n + m)
        if getattr(loop.controller.config, "method", None) == "on-policy":
            step_floats += 3 * n**4
    queued_floats = _count_channel_floats(loop) + _count_history_floats(loop)
    if records_traces:
        queued_floats += step_count * count_trace_floats(model)
    memory_limit = min(_MAX_BATCH_FLOATS // step_floats, _MAX_QUEUED_FLOATS // max(1, queued_floats))
    duration_limit = max(_MIN_EFFICIENT_BATCH_SIZE, _MAX_BATCH_STEPS // step_count)
    return max(1, min(_MAX_BATCH_SIZE, memory_limit, duration_limit))


def _count_channel_floats(loop: Loop) -> int:
    """Count a run's packets that are drawn ahead, to find an overtaken observation, or are in flight."""
    sensor_steps, actuator_steps = (_estimate_longest_delay(loop, link) for link in ("sensor", "actuator"))
    floats = 0 if loop.controller.predicts else _LOOKAHEAD_FLOATS * _estimate_lookahead(loop, sensor_steps)
    if loop.plant.config.on_late == "apply":
        queued_steps = min(sensor_steps + actuator_steps, loop.context.steps or 1)
        floats += (4 + loop.plant.model.m * _get_max_packet_length(loop)) * queued_steps
    return floats


def _estimate_lookahead(loop: Loop, longest_delay_steps: int) -> int:
    """Return the steps that are drawn ahead. On a steady link, a slow packet is soon overtaken."""
    link = loop.config.channel.sensor
    is_steady = isinstance(link.loss, float) and link.loss <= _MAX_STEADY_LOSS and not link.outages
    if not (is_steady and isinstance(link.delay, DelayConfig)) or loop.config.change:
        return longest_delay_steps
    return min(
        longest_delay_steps, math.ceil(link.delay.mean_seconds / loop.context.period) + _OVERTAKING_STEPS
    )


def _count_history_floats(loop: Loop) -> int:
    """Count what a run's controller keeps for measurements and acknowledgements that may arrive late."""
    controller, model = loop.controller, loop.plant.model
    if not loop.context.may_delay_packets:
        return 0
    sensor_steps, actuator_steps, ack_steps = (
        _estimate_longest_delay(loop, link) for link in ("sensor", "actuator", "ack")
    )
    floats = 0
    if controller.subscribes_acks:
        floats += _count_window_floats(ack_steps, 2 * model.m + 3)
    if controller.predicts:
        floats += _count_window_floats(sensor_steps, model.p)
    if controller.estimator or controller.config.compensate_delay:
        floats += 2 * model.m * (2 * ACK_WINDOW + min(actuator_steps, loop.context.steps or 1))
    if controller.estimator:
        size = model.n + model.m  # with an estimated load
        floats += ACK_WINDOW * (size * (size + 1) + model.p + 2 * model.m + 2)
    if controller.law.learns:
        floats += min(ack_steps, ACK_WINDOW) * 2 * model.n
    return floats


def _count_window_floats(delay_steps: int, packet_floats: int) -> int:
    """Count delayed packets, each of which has a mask of one byte for each step in which it may arrive."""
    window = min(delay_steps, ACK_WINDOW)
    return window * (packet_floats + window // 16)


def _estimate_longest_delay(loop: Loop, link_name: str) -> int:
    """Return the most periods that a link delays a packet of a batch by, at any time in the run."""
    link: LinkConfig = getattr(loop.config.channel, link_name)
    delays = [link.delay, *_list_changed_values(loop, f"channel.{link_name}.delay")]
    losses = [link.loss, *_list_changed_values(loop, f"channel.{link_name}.loss")]
    steps = max(map(_estimate_longest_seconds, delays)) / loop.context.period
    if any(getattr(loss, "kind", None) == "trace" for loss in losses):  # a recording has delays of its own
        steps += loop.context.steps or 0
    return math.ceil(min(steps, MAX_DELAY_STEPS))


def _estimate_longest_seconds(delay: float | DelayConfig) -> float:
    if not isinstance(delay, DelayConfig):
        return delay
    spread = getattr(delay, "jitter", delay.mean_seconds - getattr(delay, "low", 0.0))
    return getattr(delay, "high", delay.mean_seconds + _DELAY_TAIL_RATIO * spread)


def _get_max_packet_length(loop: Loop) -> int:
    changed_lengths = map(int, _list_changed_values(loop, "controller.packet_length"))
    return max([loop.controller.config.packet_length, *changed_lengths])


def _list_changed_values(loop: Loop, key: str) -> list[Any]:
    return [change.value for change in loop.config.change if normalize_key(change.key) == key]
