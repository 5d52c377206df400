"""A scenario as a Gymnasium environment."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lossyloop.environment_registration import ENTRY_POINT, ENVIRONMENT_ID
from lossyloop.training.dependencies import require_modules
from lossyloop.training.episodes import REWARDS, EpisodeBatch
from lossyloop.training.scenarios import (
    get_pipeline_keys,
    remove_controller,
    remove_prediction_keys,
    replace_control_law,
)
from lossyloop.training.task import create_task
from node_core.batch_math import Array
from node_core.config.array_fields import Vector
from node_core.config.base import Config
from node_core.config.documents import convert_to_builtins
from node_core.config.fields import Choice, Flag, Integer
from node_core.config.loader import load_config, validate_config
from node_core.config.location import Location
from node_core.config.scenario import DEFAULT_SCENARIO, Scenario, ScenarioSource
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model

require_modules("gymnasium")
import gymnasium  # noqa: E402

Float32Array = NDArray[np.float32]
_SEED_COUNT = 2**63
_MAX_OBSERVATION = 1e6  # bounds the observation space; far beyond the norm that ends an episode
_DEFAULT_INPUT_BOUND = 2.5  # in units of `Task.input_scale`; sufficient to settle from any initial state


class EnvironmentConfig(Config, frozen=True, kw_only=True):
    """The arguments of `make_env`, which describes them."""

    nominal: Annotated[bool, Flag()] = False
    reward: Annotated[str, Choice(*REWARDS)] = "paper"
    length: Annotated[int | None, Integer(low=1)] = None
    input_bound: Annotated[Array | None, Vector("m", broadcast=True)] = None

    def check_values(self, location: Location) -> None:
        """Require a positive input bound."""
        if self.input_bound is not None and (self.input_bound <= 0).any():
            location.join_key("input_bound").reject_value(self.input_bound, "above 0")


class LoopEnv(gymnasium.Env[Float32Array, Float32Array]):
    """A scenario with the agent as its controller. `make_env` creates it.

    If an observation is lost, the agent receives the previous one again, and its action is not sent.

    Attributes
    ----------
    state_scale : ndarray, shape (n,)
        An observation is (x − target) / `state_scale`. The target is the reference's steady state, or
        the operating point.
    input_bound : ndarray, shape (m,)
        An action in [−1, 1] commands u = `input_bound` × action, plus the target's input.
    task : Task
        The learning task on the scenario's nominal plant.
    """

    def __init__(self, scenario: Scenario, config: EnvironmentConfig) -> None:
        context = RunContext(remove_controller(scenario))
        if context.is_external("plant") and not config.nominal:
            raise BadInput('plant.kind="external" cannot be simulated; pass nominal=True to use its A and B')
        self.task = task = create_task(scenario)
        if not config.nominal:
            _require_state_feedback(scenario, context, task.model)
        n, m = task.model.n, task.model.m
        self._config = config = validate_config(config, context.get_location(""), {"m": m})
        self._scenario = replace_control_law(scenario, task.model)
        if config.nominal:
            self._length = config.length or math.ceil(task.horizon / task.action_repeat)
        else:
            self._length = config.length or context.steps or task.horizon
        self.state_scale = task.state_scale
        input_limit = np.maximum(task.input_limits.upper, -task.input_limits.lower)
        default_bound = np.minimum(input_limit, _DEFAULT_INPUT_BOUND * task.input_scale)
        self.input_bound: Array = default_bound if config.input_bound is None else config.input_bound
        self.observation_space = gymnasium.spaces.Box(-_MAX_OBSERVATION, _MAX_OBSERVATION, (n,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1.0, 1.0, (m,), np.float32)
        self._seed, self._run_index = context.config.seed, 0  # of the current episode
        self._create_episode()  # validates the scenario before the first reset
        self._episode: EpisodeBatch | None = None
        self._actions: list[Array] | None = None  # of the current episode, normalized

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the episode, whose loop may hold closures and instances of a user's classes."""
        return self.__dict__ | {"_episode": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the episode by repeating its actions. Its random draws depend only on seed and run."""
        self.__dict__.update(state)
        if self._actions is not None:
            self._actions = list(self._actions)
            self._episode = self._create_episode()
            for action in self._actions:
                self._episode.step(action)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Float32Array, dict[str, Any]]:
        """Start the scenario's next run.

        Parameters
        ----------
        seed : int, optional
            If given, this and the following episodes are runs 0, 1, 2, … of the scenario with that seed.
            If the first call has none, a random one is drawn.
        options : dict, optional
            Unused.

        Returns
        -------
        observation : ndarray, shape (n,)
        info : dict
            The step `k`, the true state `x`, and the cumulative `cost`.
        """
        super().reset(seed=seed)
        if seed is None and self._episode is None:
            seed = int(self.np_random.integers(_SEED_COUNT))
        if seed is None:
            self._run_index += 1
        else:
            self._seed, self._run_index = seed, 0
        self._episode, self._actions = self._create_episode(), []
        return _get_observation_and_info(self._episode)

    def step(self, action: Float32Array) -> tuple[Float32Array, float, bool, bool, dict[str, Any]]:
        """Apply one action.

        Parameters
        ----------
        action : ndarray, shape (m,)
            It is clipped to [−1, 1].

        Returns
        -------
        observation : ndarray, shape (n,)
        reward : float
        terminated : bool
            The state's norm exceeded `task.termination_norm` under the reward "paper".
        truncated : bool
            The episode reached its length, or exceeded that norm under the reward "cost".
        info : dict
            As from `reset`.

        Raises
        ------
        BadInput
            If `action` is not m finite numbers.
        """
        if self._episode is None or self._actions is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        if np.size(action) != self.task.model.m or not np.isfinite(action).all():
            raise BadInput(f"action must be {self.task.model.m} finite number(s), got {action!r}")
        u = np.clip(np.reshape(action, (1, -1)), -1.0, 1.0) * self.input_bound
        self._actions.append(u / self.task.input_scale)
        result = self._episode.step(self._actions[-1])
        observation, info = _get_observation_and_info(self._episode)
        return observation, result.reward.item(), result.terminated.item(), result.truncated.item(), info

    def _create_episode(self) -> EpisodeBatch:
        task, runs, reward, length = self.task, [self._run_index], self._config.reward, self._length
        if self._config.nominal:
            return EpisodeBatch.create_nominal(task, self._seed, runs, reward=reward, length=length)
        scenario = Scenario.load(self._scenario, {"seed": self._seed})
        return EpisodeBatch(task, scenario, runs, reward=reward, length=length, action_repeat=1)


def _require_state_feedback(scenario: Scenario, context: RunContext, model: Model) -> None:
    """Raise `BadInput` if the scenario puts an estimator or a predictor around its control law."""
    features = [f"controller.{key}" for key in remove_prediction_keys(scenario, get_pipeline_keys(scenario))]
    if model.C is not None:
        features.append("a plant with outputs (plant.C)")
    elif context.config.has_estimator(model):
        features.append("[estimator]")
    if features:
        raise BadInput(
            f"make_env does not support {features[0]} with nominal=False, because the agent observes the "
            "state and chooses one input at a time; remove it, or pass nominal=True"
        )


def _get_observation_and_info(episode: EpisodeBatch) -> tuple[Float32Array, dict[str, Any]]:
    plant = episode.loop.plant
    observation = np.clip(episode.observation[0], -_MAX_OBSERVATION, _MAX_OBSERVATION).astype(np.float32)
    return observation, {"k": plant.k, "x": plant.x[0].copy(), "cost": plant.cost.item()}


def make_env(
    scenario: ScenarioSource = DEFAULT_SCENARIO,
    *,
    set: Mapping[str, Any] | None = None,
    nominal: bool = False,
    reward: str = "paper",
    length: int | None = None,
    input_bound: ArrayLike | None = None,
) -> LoopEnv:
    """Create a Gymnasium environment in which the agent is a scenario's controller.

    Parameters
    ----------
    scenario : str, path, mapping or Scenario
        A bundled scenario's name, a scenario file, or its content.
    set : mapping, optional
        Scenario overrides by dotted key, as with `--set`.
    nominal : bool
        False simulates the scenario as written, with its switches, noise and links. True simulates the
        nominal plant from random initial states, as `train` does.
    reward : {"paper", "cost"}
        "paper" is 1/(‖x‖ + 0.1), or −100 with termination at a large norm. "cost" is the negated,
        normalized stage cost.
    length : int, optional
        The maximum number of actions per episode. The default is the scenario's `steps`, or the
        evaluation horizon if `nominal` is true.
    input_bound : float or array_like of shape (m,), optional
        The input that an action of 1 commands. The default is 2.5 times the input's scale, within
        `plant.input_limit`.

    Returns
    -------
    LoopEnv

    Raises
    ------
    BadInput
        If the scenario or an argument is invalid. Without `nominal`, also if the scenario has outputs, an
        estimator, `packet_length` or `compensate_delay`.
    """
    loaded_scenario = Scenario.load(scenario, set)
    arguments = {"nominal": nominal, "reward": reward, "length": length, "input_bound": input_bound}
    table = convert_to_builtins(arguments, "make_env's arguments")
    env = LoopEnv(loaded_scenario, load_config(EnvironmentConfig, table, Location("", Path.cwd())))
    env.spec = gymnasium.envs.registration.EnvSpec(
        ENVIRONMENT_ID, ENTRY_POINT, kwargs={"scenario": loaded_scenario, **arguments}
    )
    return env
