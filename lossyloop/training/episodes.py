"""Batches of episodes on the simulator's plant, links and quantizer, with an agent as the controller."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from controller_node.controllers.base import Controller, StepContext
from lossyloop.simulation.loop import Loop
from lossyloop.training.task import Task
from node_core.batch_math import Array, Mask, select
from node_core.config.scenario import Scenario

ControlLaw = Callable[[Array], Array]

REWARDS = ("cost", "paper")
_TERMINAL_REWARD = -100.0
_PSI = 0.1


class CallbackController(Controller):
    """The static state feedback u = control_law(x)."""

    def __init__(self, control_law: ControlLaw) -> None:
        self._control_law = control_law

    def act(self, step: StepContext) -> Array:
        """Call the control law."""
        return self._control_law(step.x)


def create_callback_loop(scenario: Scenario, runs: Sequence[int], control_law: ControlLaw) -> Loop:
    """Build the scenario's loop for `runs`, with `control_law` in place of its controller."""
    loop = Loop(scenario, runs)
    loop.controller.law = CallbackController(control_law)
    return loop


@dataclass(slots=True)
class StepResult:
    """The result of one action in each episode of a batch.

    Attributes
    ----------
    reward : ndarray, shape (batch,)
    terminated : ndarray of bool, shape (batch,)
        The next state is terminal: its value is zero.
    truncated : ndarray of bool, shape (batch,)
        The episode ends in a state that is not terminal.
    observed : Mask
        The observations before and after the action were both received.
    """

    reward: Array
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    observed: Mask


class EpisodeBatch:
    """Episodes that are stepped together. The caller ignores the results of those that have ended.

    Parameters
    ----------
    task : Task
        Gives the normalization scales and `termination_norm`.
    scenario : Scenario
        The scenario to simulate.
    runs : sequence of int
        The run index of each episode.
    reward : {"cost", "paper"}
        "paper" is 1/(‖x‖ + ψ), or −100 with termination beyond `task.termination_norm`. "cost" is the
        negated stage cost. It truncates beyond that norm, since termination without a penalty would
        make divergence optimal.
    length : int
        The number of actions after which an episode is truncated.
    action_repeat : int
        The number of plant steps per action.

    Attributes
    ----------
    observation : ndarray, shape (batch, n)
        The last received state, as a deviation from the target, normalized by `task.state_scale`. For a
        plant with outputs it is the true state, of which a finished policy gets an estimate.
    """

    def __init__(
        self,
        task: Task,
        scenario: Scenario,
        runs: Sequence[int],
        *,
        reward: str,
        length: int,
        action_repeat: int,
    ) -> None:
        self._task, self._reward_kind, self._action_repeat = task, reward, action_repeat
        self._remaining_actions = length
        self._u = np.zeros((len(runs), task.model.m))
        self.loop = create_callback_loop(scenario, runs, lambda x: self._u)
        self.observation = np.zeros_like(self.loop.plant.x)
        with np.errstate(all="ignore"):
            self._update_observation()

    @staticmethod
    def create_nominal(
        task: Task, seed: int, runs: Sequence[int], *, reward: str, length: int
    ) -> "EpisodeBatch":
        """Create training episodes. They start within ±`task.state_scale`, which covers transients."""
        scenario = Scenario.load(task.episode_scenario, {"seed": seed, "plant.x0.uniform": task.state_scale})
        return EpisodeBatch(
            task, scenario, runs, reward=reward, length=length, action_repeat=task.action_repeat
        )

    def step(self, action: Array) -> StepResult:
        """Command `action`, of shape (batch, m) and normalized by `task.input_scale`."""
        task, plant, previously_received = self._task, self.loop.plant, self._observation_received
        self._u = action * task.input_scale
        with np.errstate(all="ignore"):
            previous_cost = plant.cost
            for _ in range(self._action_repeat):
                self.loop.step()
            self._update_observation()
            stage_cost = plant.cost - previous_cost
        self._remaining_actions -= 1
        timed_out = self._remaining_actions <= 0
        out_of_bounds = (plant.norm > task.termination_norm) | plant.diverged
        observed = previously_received & self._observation_received
        if self._reward_kind == "paper":
            reward = np.where(out_of_bounds, _TERMINAL_REWARD, 1 / (plant.norm / task.x0_bound.max() + _PSI))
            return StepResult(reward, out_of_bounds, ~out_of_bounds & timed_out, observed)
        reward = -stage_cost / task.cost_scale
        return StepResult(reward, np.zeros_like(out_of_bounds), out_of_bounds | timed_out, observed)

    def _update_observation(self) -> None:
        plant, network = self.loop.plant, self.loop.network
        if plant.model.C is None:
            y = plant.measure_output()
            observation = network.transmit_observation(
                network.resolve_step(plant.k), y, plant.sends_measurement
            )
            x, received = observation.y, observation.received
        else:
            x, received = plant.x, True
        self._observation_received: Mask = received
        if target := plant.objective.target:
            x = x - target.x
        self.observation = select(received, x / self._task.state_scale, self.observation)
