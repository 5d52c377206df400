"""The actuator: it selects the command that drives the plant, or the input of a step without one."""

from dataclasses import dataclass

import msgspec
import numpy as np

from node_core.batch_math import Array, Mask, PerRunFloat, PerRunInt, group_by_integer_part, select
from node_core.config.plant_config import PlantConfig
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.input_buffer import InputBuffer, select_sequences
from node_core.model import Model
from node_core.packets import NO_COMMAND, Acknowledgement, Actuation


@dataclass(slots=True)
class _Arrival:
    """The newest command that reaches the actuator within one step."""

    mask: Mask
    command_index: PerRunInt
    v: Array
    lag: PerRunFloat
    future: Array | None
    future_length: PerRunInt


def fill_actuator_defaults(config: PlantConfig, context: RunContext, model: Model) -> PlantConfig:
    """Return `config` with the defaults that depend on the clock and on the model."""
    scenario = context.config
    compensates_delay = bool(scenario.controller and scenario.controller.compensate_delay)
    if compensates_delay and config.on_late == "drop":
        raise BadInput(
            'controller.compensate_delay has no effect with plant.on_late="drop"; set it to "apply"'
        )
    on_late = config.on_late or ("apply" if model.continuous or compensates_delay else "drop")
    safe_input = _get_rest_input(model) if config.safe_input is None else config.safe_input
    return msgspec.structs.replace(
        config, on_loss=scenario.on_loss, on_late=on_late, watchdog=scenario.watchdog, safe_input=safe_input
    )


def _get_rest_input(model: Model) -> Array:
    """Return the input whose deviation from the operating point is zero, or the nearest one allowed."""
    u = model.equilibrium.u
    return model.input_limits.clip_input(u) if model.input_limits else u


class Actuator:
    """Takes the newest command of each step, within the input limit.

    Without a command it plays the last one's future inputs. After those it holds its input, or applies that
    of the operating point, which is zero by default.

    Attributes
    ----------
    final_step_count
        If the caller never steps beyond this count, it may set it: later arrivals are then not queued.
    """

    final_step_count: int | None = None

    def __init__(self, config: PlantConfig, context: RunContext, model: Model) -> None:
        assert config.safe_input is not None
        self._continuous = model.continuous
        self._holds_input = config.on_loss == "hold"
        self._applies_late = config.on_late == "apply"
        self._limits = limits = model.input_limits
        if limits and (limits.clip_input(config.safe_input) != config.safe_input).any():
            raise BadInput("plant.safe_input must lie within plant.input_limit")
        if limits and model.operating_point and (_get_rest_input(model) != model.operating_point.u).any():
            u = model.operating_point.u.tolist()
            raise BadInput(f"the operating point needs the input u={u}, which is outside plant.input_limit")
        self._watchdog_timeout_steps = context.config.watchdog_timeout_steps

        self._buffer: InputBuffer | None = None  # until a command has future inputs
        self._rest_input = np.tile(_get_rest_input(model), (context.batch_size, 1))
        self._safe_input = np.tile(config.safe_input, (context.batch_size, 1))
        self._input: Array = self._rest_input
        self._arrivals: dict[int, _Arrival] = {}  # by the step in which they arrive
        self._last_command_step: PerRunInt = -1
        self._last_command_index: PerRunInt = NO_COMMAND

    def receive_actuation(self, actuation: Actuation) -> None:
        """Queue a command for the step in which it arrives."""
        k, v, delay, mask = actuation.k, actuation.v, actuation.delay, actuation.arrives
        if not self._applies_late:
            mask = mask & (delay < 1)
        elif self.final_step_count is not None:
            mask = mask & (k + delay < self.final_step_count)
        if self._limits:
            v = self._limits.clip_input(v)
        future, length = actuation.future, 0
        if future is not None:
            future, length = self._limits.clip_input(future) if self._limits else future, future.shape[1]
            self._buffer = self._buffer or InputBuffer(*self._rest_input.shape)
        for whole_steps, arrives in group_by_integer_part(delay, mask):
            lag = delay - whole_steps if self._continuous else 0.0
            other = self._arrivals.get(k + whole_steps)
            if other is None:
                self._arrivals[k + whole_steps] = _Arrival(arrives, k, v, lag, future, length)
            else:
                is_newer = arrives & select(other.mask, k > other.command_index, True)
                other.command_index = select(is_newer, k, other.command_index)
                other.v, other.lag = select(is_newer, v, other.v), select(is_newer, lag, other.lag)
                other.future_length = select(is_newer, length, other.future_length)
                if future is not None:
                    other.future = (
                        future if other.future is None else select_sequences(is_newer, future, other.future)
                    )
                other.mask = other.mask | arrives

    def select_input(self, k: int) -> Acknowledgement:
        """Decide the input of step k, and return the receipt for it."""
        before, timeout_steps = self._input, self._watchdog_timeout_steps
        fallback: Array = before if self._holds_input else self._rest_input
        buffer = self._buffer
        if buffer:
            fallback = buffer.pop_input(fallback)
        if timeout_steps is not None:
            is_expired = k - self._last_command_step > timeout_steps
            fallback = select(is_expired, self._safe_input, fallback)
            if buffer:
                buffer.replace_inputs(is_expired, None, 0)
        arrival = self._arrivals.pop(k, None)
        if arrival is None:
            self._input = fallback
            return Acknowledgement(
                k, False, NO_COMMAND, fallback, before, 0.0, True, buffer.offset if buffer else 0
            )
        taken = delivered = arrival.mask
        if self._applies_late:
            taken = taken & (arrival.command_index > self._last_command_index)
            delivered = taken & (arrival.command_index == k)
            self._last_command_index = select(taken, arrival.command_index, self._last_command_index)
        if timeout_steps is not None:
            self._last_command_step = select(taken, k, self._last_command_step)
        self._input = select(taken, arrival.v, fallback)
        lag = select(taken, arrival.lag, 0.0) if self._continuous else 0.0
        command_index = select(taken, arrival.command_index, NO_COMMAND)
        if buffer:
            buffer.replace_inputs(taken, arrival.future, arrival.future_length)
        return Acknowledgement(
            k, delivered, command_index, self._input, before, lag, True, buffer.offset if buffer else 0
        )
