"""The steps of a plant device, with their cost, from the states that arrive."""

from collections.abc import Iterator

import numpy as np

from node_core.batch_math import Array
from node_core.device_state import StateReconstructor
from node_core.packets import NO_COMMAND, Acknowledgement
from node_core.protocol.data_messages import StateMessage
from node_core.protocol.telemetry import PlantStepRecord, number_columns
from plant_node.plant import Plant


class DeviceStepBuilder:
    """Commits a device's steps to a `Plant`, which keeps the cost and the divergence test.

    A lost state hides its own step's measurement, and the input of the step before. The cost of a missing
    measurement is interpolated between the costs of its neighbours; interpolating the measurements would
    cancel an oscillation. A missing input is taken to be the step's command, or else the last input. The
    records give None for all that is estimated.

    Parameters
    ----------
    origin
        The device's step number at the run's step 0.

    Attributes
    ----------
    takes_commands
        Whether the device has reported a command of this run as used.
    unused_command_count
        Until then, the commands that came within their step and should have changed the input.
    """

    def __init__(self, plant: Plant, origin: int) -> None:
        self._plant, self._origin = plant, origin
        self._reconstructor = StateReconstructor(plant.model, plant.objective.signals)
        self._output_columns = set(number_columns("y", plant.model.p))
        self._measured_step = -1
        self._y: Array | None = None  # the measurement of that step
        self._input: Array | None = None  # the last one known or estimated
        self.takes_commands = False
        self.unused_command_count = 0
        self._commands: dict[int, list[float]] = {}  # by step, for the steps that are not finished

    def add_command(self, k: int, v: list[float]) -> None:
        """Note that the channel has sent the input `v` for step k."""
        if k >= self._plant.k:
            self._commands[k] = v
            if not self.takes_commands and self._input is not None and v != self._input[0].tolist():
                self.unused_command_count += 1

    def advance_to_state(self, message: StateMessage) -> Iterator[PlantStepRecord]:
        """Finish each step before that of `message`, and yield its record."""
        plant, k = self._plant, message.k - self._origin
        y = None if message.measurement is None else np.array([message.measurement])
        receipt = message.to_receipt(self._origin)
        self.takes_commands = self.takes_commands or receipt.command_index != NO_COMMAND
        if self._y is None:
            if y is None:
                return
            self._y, self._input = y, receipt.v
            plant.set_state(self._reconstructor.compute_state(0, y), y)
        while plant.k < k:
            is_last = plant.k == k - 1
            cost = self._compute_state_cost(k, y) + self._compute_input_cost(receipt if is_last else None)
            if is_last:
                yield self._commit_step(cost, receipt, self._y if y is None else y)
            else:
                yield self._commit_step(cost, None, self._y)
        if y is not None:
            self._measured_step, self._y = k, y

    def _compute_state_cost(self, next_step: int, next_y: Array | None) -> Array:
        """Return the current step's xᵀQx, given the next measurement after the last one."""
        k = self._plant.k
        assert self._y is not None
        measurements = np.vstack([self._y, self._y if next_y is None else next_y])
        error = self._reconstructor.compute_error(k, measurements)
        last_cost, next_cost = np.vecdot(error, np.matvec(self._plant.model.Q, error))
        if k == self._measured_step:
            return np.array([last_cost])
        fraction = (k - self._measured_step) / (next_step - self._measured_step)
        return np.array([(1 - fraction) * last_cost + fraction * next_cost])

    def _compute_input_cost(self, receipt: Acknowledgement | None) -> Array:
        """Return the mean of uᵀRu over the current step, and remember the input."""
        command = self._commands.pop(self._plant.k, None)
        if receipt:
            self._input = receipt.v
            cost_before, cost_after = self._weigh_input(receipt.before), self._weigh_input(receipt.v)
            return receipt.lag * cost_before + (1 - receipt.lag) * cost_after
        if command is not None and self.takes_commands:
            self._input = np.array([command])
        assert self._input is not None
        return self._weigh_input(self._input)

    def _weigh_input(self, u: Array) -> Array:
        objective = self._plant.objective
        if objective.disturbance is not None:
            u = u + objective.disturbance
        if objective.target:
            u = u - objective.target.u
        return np.vecdot(u, np.matvec(self._plant.model.R, u))

    def _commit_step(self, running_cost: Array, receipt: Acknowledgement | None, y: Array) -> PlantStepRecord:
        plant, model, k = self._plant, self._plant.model, self._plant.k
        unknown_columns = set() if k == self._measured_step else set(self._output_columns)
        if receipt is None:
            unknown_input = np.full((1, model.m), np.nan)
            receipt = Acknowledgement(k, False, NO_COMMAND, unknown_input, unknown_input)
            unknown_columns.add("buffer_offset")
        cost = running_cost * model.period if model.continuous else running_cost
        plant.commit_step(self._reconstructor.compute_state(k + 1, y), cost, receipt, y)
        record = plant.build_record()
        if model.C is not None or k != self._measured_step:
            record.x = [None] * model.n
        columns = zip(plant.trace_columns, record.values, strict=True)
        record.values = [None if name in unknown_columns else value for name, value in columns]
        return record
