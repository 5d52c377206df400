"""One step of a linear loop as matrices, with its buffer, its packets in flight and its estimator.

A signal is the matrix that gives it from (z, w): the loop's state z, then the process and measurement noise.
A command's loss is decided when it is sent, and the inputs that result wait in a queue until they are due.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lossyloop.analysis.errors import NotApplicableError
from lossyloop.analysis.jump_system import JumpSystem, OutcomeChain
from lossyloop.analysis.loop_structure import LoopStructure
from node_core.batch_math import Array
from node_core.model import Model


class _Outcome(NamedTuple):
    observation_arrives: bool
    command_arrives: bool
    ack_arrives: bool


class _StepSignals:
    """Reads the blocks of (z, w) by name, and collects the next value of each block of z."""

    def __init__(self, shapes: dict[str, tuple[int, int]], signal_size: int) -> None:
        self._blocks: dict[str, list[Array]] = {}
        offset = 0
        for name, (count, width) in shapes.items():
            self._blocks[name] = [np.eye(width, signal_size, offset + i * width) for i in range(count)]
            offset += count * width
        self.next_values: dict[str, Sequence[Array]] = {}

    def get_block(self, name: str) -> list[Array]:
        return self._blocks[name]

    def shift_queue(self, name: str, newest: Array) -> list[Array]:
        """Add this step's entry to a queue, and return the entries by their age in steps."""
        entries = [newest, *self._blocks[name]]
        self.next_values[name] = entries[:-1]
        return entries


class ClosedLoop:
    """Builds the jump system of a loop. Its state starts with x, and its noise is (process, measurement).

    Attributes
    ----------
    structure : LoopStructure
    size : int
        The number of states of the whole loop. Above `max_size`, the constructor raises `NotApplicableError`.
    """

    def __init__(self, structure: LoopStructure, max_size: int) -> None:
        self.structure = structure
        self._state_shapes = _list_state_shapes(structure)
        self.size = sum(count * width for count, width in self._state_shapes.values())
        check_loop_size(self.size, max_size)
        self._steps: dict[tuple[_Outcome, float, bool], tuple[Array, Array]] = {}

    def build_system(
        self, chain: OutcomeChain, assumed_loss: float, *, is_started: bool = True
    ) -> JumpSystem:
        """Return the loop under the losses of the sensor, actuator and acknowledgement links.

        Parameters
        ----------
        chain : OutcomeChain
        assumed_loss : float
            The command loss rate from which the controller computes its mean inputs.
        is_started : bool
            False for the steps before `controller.start`.
        """
        steps = [self._get_step(_Outcome(*outcome), assumed_loss, is_started) for outcome in chain.outcomes]
        transitions = np.array([transition for transition, _ in steps])
        A, E = (np.ascontiguousarray(block) for block in np.split(transitions, [self.size], axis=2))
        return JumpSystem(chain, A, E)

    def build_cost_matrices(self, chain: OutcomeChain, assumed_loss: float) -> Array:
        """Return the cost of a step as a quadratic form in (z, w), for each outcome."""
        steps = [self._get_step(_Outcome(*outcome), assumed_loss, True) for outcome in chain.outcomes]
        return np.array([weighted.T @ self._matrices.cost @ weighted for _, weighted in steps])

    @cached_property
    def _matrices(self) -> "_StepMatrices":
        return _compute_step_matrices(self.structure)

    def _get_step(self, outcome: _Outcome, assumed_loss: float, is_started: bool) -> tuple[Array, Array]:
        key = (outcome, assumed_loss if self.structure.uses_mean_inputs else 0.0, is_started)
        if key not in self._steps:
            self._steps[key] = self._build_step(*key)
        return self._steps[key]

    def _build_step(self, outcome: _Outcome, assumed_loss: float, is_started: bool) -> tuple[Array, Array]:
        """Return the next z, and the (x, previous input, input) that drive the plant."""
        structure, plant = self.structure, self.structure.plant
        noise_shapes = {"process_noise": (1, plant.n), "measurement_noise": (1, plant.p)}
        signals = _StepSignals(self._state_shapes | noise_shapes, self.size + plant.n + plant.p)
        (x,) = signals.get_block("x")
        y: Array = plant.output_matrix @ x + signals.get_block("measurement_noise")[0]
        estimate, y, corrected = self._estimate_state(signals, x, y, outcome.observation_arrives)
        command = None
        signals.next_values["law"] = signals.get_block("law")
        if is_started and (outcome.observation_arrives or structure.observer):
            command = self._compute_command(signals, estimate, y)

        delivered = command if outcome.command_arrives else None
        v = self._play_buffer(signals, "buffer", delivered, 0.0)
        previous = signals.shift_queue("previous_input", v)[-1]
        # Only a command's arrival splits a step. Without one, the input changes at the tick.
        inputs = np.vstack([v if delivered is None else previous, v]) if structure.delay % 1 else v
        inputs = _pair_inputs(signals.shift_queue("in_flight", inputs)[-1], plant.m)
        known_inputs = inputs
        if structure.uses_mean_inputs:
            mean = self._play_buffer(signals, "mean_buffer", command, assumed_loss)
            means = signals.shift_queue("mean_inputs", mean)
            if not outcome.ack_arrives:
                delay = structure.assumed_delay
                known_inputs = np.vstack([means[math.ceil(delay)], means[int(delay)]])
        if corrected is not None:
            oldest = signals.shift_queue("known_inputs", known_inputs)[-1]
            signals.next_values["prior"] = [self._matrices.observer @ np.vstack([corrected, oldest])]
        A, B = np.split(self._matrices.plant, [plant.n], axis=1)
        signals.next_values["x"] = [A @ x + B @ inputs + signals.get_block("process_noise")[0]]
        rows = [row for name in self._state_shapes for row in signals.next_values.get(name, ())]
        return np.vstack(rows), np.vstack([x, inputs])

    def _estimate_state(
        self, signals: _StepSignals, x: Array, y: Array, is_observed: bool
    ) -> tuple[Array, Array, Array | None]:
        """Return the estimate, the output that the law gets, and the estimate at the observation's step."""
        observer, corrected = self.structure.observer, None
        if observer is None:
            return y, y, None
        y, estimate, C = signals.shift_queue("observations", y)[-1], x, self.structure.plant.output_matrix
        if observer.L is not None:
            (corrected,) = signals.get_block("prior")
            if is_observed:
                corrected = corrected + observer.L @ (y - observer.model.output_matrix @ corrected)
            estimate = corrected
            for inputs in reversed(signals.get_block("known_inputs")):
                estimate = self._matrices.observer @ np.vstack([estimate, inputs])
        return estimate, y if is_observed else C @ estimate[: len(x)], corrected

    def _compute_command(self, signals: _StepSignals, estimate: Array, y: Array) -> list[Array]:
        structure, law, matrices = self.structure, self.structure.law, self._matrices
        x, load = np.split(estimate, [law.K.shape[1]])

        def predict_state(transition: Array, x: Array, u: Array) -> Array:
            return transition @ np.vstack([x, u + load if len(load) else u])

        delay, means = structure.compensated_delay, signals.get_block("mean_inputs")
        if delay % 1:
            x = predict_state(matrices.fraction, x, means[int(delay)])
        for mean in reversed(means[: int(delay)]):
            x = predict_state(matrices.nominal, x, mean)
        (state,) = signals.get_block("law")
        command: list[Array] = [law.C @ state + law.D @ y - law.K @ x]
        state = law.A @ state + law.B @ y
        signals.next_values["law"] = [state]
        while len(command) < structure.packet_length:
            x = predict_state(matrices.nominal, x, command[-1])
            command.append(law.C @ state - law.K @ x)
        return command

    def _play_buffer(
        self, signals: _StepSignals, name: str, command: list[Array] | None, loss: float
    ) -> Array:
        """Return this step's input. A `command` replaces the buffer's content with probability 1 − `loss`."""
        structure, stored = self.structure, signals.get_block(name)
        zero = np.zeros((structure.plant.m, signals.get_block("x")[0].shape[1]))
        plan = [*stored, stored[-1] if structure.holds_input else zero][: structure.packet_length]
        if command is not None:
            plan = [new + loss * (old - new) for new, old in zip(command, plan, strict=True)]
        signals.next_values[name] = plan[len(plan) - len(stored) :]
        return plan[0]


class _StepMatrices(NamedTuple):
    """Transitions from (x, u), or from (x, previous input, input) for a step that a command can split."""

    plant: Array
    cost: Array
    nominal: Array
    fraction: Array
    observer: Array


def check_loop_size(size: int, max_size: int) -> None:
    """Raise `NotApplicableError` if a loop has more than `max_size` states."""
    if size > max_size:
        raise NotApplicableError(
            f"the loop has {size} states with its buffer, estimator and packets in flight; "
            f"the limit is {max_size}"
        )


def _list_state_shapes(structure: LoopStructure) -> dict[str, tuple[int, int]]:
    """Return the number of entries and their width for each block of the loop's state."""
    plant, observer, m = structure.plant, structure.observer, structure.plant.m
    buffer_length = max(structure.packet_length - 1, 1 if structure.holds_input else 0)
    is_split = structure.delay % 1 > 0
    mean_count = math.ceil(structure.compensated_delay)
    if observer and observer.misses_acks:
        mean_count = max(mean_count, math.ceil(structure.assumed_delay))
    shapes = {
        "x": (1, plant.n),
        "law": (1, len(structure.law.A)),
        "buffer": (buffer_length, m),
        "previous_input": (1 if is_split else 0, m),
        "in_flight": (int(structure.delay), 2 * m if is_split else m),
        "mean_buffer": (buffer_length if structure.uses_mean_inputs else 0, m),
        "mean_inputs": (mean_count, m),
    }
    if observer:
        shapes["observations"] = (observer.delay_steps, plant.p)
    if observer and observer.L is not None:
        shapes |= {"prior": (1, observer.model.n), "known_inputs": (observer.delay_steps, 2 * m)}
    return shapes


def _pair_inputs(inputs: Array, m: int) -> Array:
    return np.vstack([inputs, inputs]) if len(inputs) == m else inputs


def _compute_step_matrices(structure: LoopStructure) -> _StepMatrices:
    nominal, observer = structure.nominal, structure.observer
    transition: Array = nominal.compute_zoh_matrices()[0]
    fraction = transition
    if part := structure.compensated_delay % 1:
        fraction = nominal.compute_zoh_matrices(part * nominal.period)[0]
    observer_transition: Array = np.zeros((0, 0))
    if observer and observer.L is not None:
        lag = (structure.assumed_delay if observer.misses_acks else structure.delay) % 1
        observer_transition = _compute_split_step(observer.model, lag)[0]
    plant, cost = _compute_split_step(structure.plant, structure.delay % 1)
    return _StepMatrices(plant, cost, transition, fraction, observer_transition)


def _compute_split_step(model: Model, lag: float) -> tuple[Array, Array]:
    """Return the transition and the cost for (x, previous input, input), with the change after `lag`."""
    n, m = model.n, model.m
    identity = np.eye(n + 2 * m)
    x: Array = identity[:n]
    cost: Array = np.zeros_like(identity)
    for u, fraction in ((identity[n : n + m], lag), (identity[n + m :], 1 - lag)):
        if fraction:
            F, W = model.compute_zoh_matrices(fraction * model.period)
            driving = np.vstack([x, u])
            x, cost = F @ driving, cost + driving.T @ W @ driving
    return x, cost
