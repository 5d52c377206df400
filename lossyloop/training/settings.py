"""The settings of a training, and the presets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec.structs import asdict

from lossyloop.training.episodes import REWARDS
from lossyloop.training.intervals import Interval
from node_core.config.base import Config, get_fields
from node_core.config.documents import convert_to_builtins
from node_core.config.fields import PROBABILITY, Choice, Integer, Number, WithKeyword, parse_argument
from node_core.config.loader import load_config, match_keys
from node_core.config.location import Location

_OPEN_UNIT_INTERVAL = Number(low=0, high=1, exclusive=True)
_NONNEGATIVE = Number(low=0, high=1e12)
_LOSS = WithKeyword("scenario", Interval(PROBABILITY, allows_number=True))


class Settings(Config, frozen=True, kw_only=True, eq=True):
    """The hyperparameters. Each round runs `episodes` in one batch, then `updates`, then a validation.

    Attributes
    ----------
    networks : {"scale-free", "paper"}
        The architecture of the actor and the critic.
    width : int
        The number of units in a hidden layer.
    reward : {"cost", "paper"}
        The reward function. "paper" requires ``networks="paper"``.
    loss : float, (float, float) or "scenario"
        The probability that a command is lost, an interval of it, or "scenario" for the scenario's links.
    discount : float
        The discount factor γ.
    value_limit : float
        The normalized cost-to-go above which γ is reduced. 0 keeps γ constant.
    actor_rate, critic_rate : float
        The initial learning rates.
    half_life : int
        The update count at which both learning rates have halved. 0 keeps them constant.
    momentum : float
        Adam's β₁.
    soft_update : float
        The rate τ of the target networks.
    batch : int
        The minibatch size.
    replay : int
        The capacity of the replay buffer, in transitions.
    exploration : float
        The standard deviation of the exploration noise, in normalized units.
    action_bound : float
        The largest input magnitude, in the plant's units. 0 selects 25 times the input's scale.
        The plant's input limit applies in both cases.
    episodes : int
        The number of episodes per round.
    episode_length : int
        The number of actions per episode. In a long episode the most unstable mode dominates the data.
    updates : int
        The number of gradient updates per round.
    rounds : int
        The maximum number of rounds.
    patience : int
        Early stopping: the minimum number of rounds in which a stabilizing policy's cost improves by
        less than 1%. 0 disables it.
    target_return : float
        The mean return of a round at which training stops. 0 disables it.
    """

    networks: Annotated[str, Choice("scale-free", "paper")] = "scale-free"
    width: Annotated[int, Integer(low=1, high=1024)] = 32
    reward: Annotated[str, Choice(*REWARDS)] = "cost"
    loss: Annotated[float | tuple[float, float] | str, _LOSS] = 0.0
    discount: Annotated[float, _OPEN_UNIT_INTERVAL] = 0.995
    value_limit: Annotated[float, _NONNEGATIVE] = 2.0
    actor_rate: Annotated[float, _OPEN_UNIT_INTERVAL] = 0.01
    critic_rate: Annotated[float, _OPEN_UNIT_INTERVAL] = 0.02
    half_life: Annotated[int, Integer()] = 1000
    momentum: Annotated[float, _OPEN_UNIT_INTERVAL] = 0.7
    soft_update: Annotated[float, _OPEN_UNIT_INTERVAL] = 0.2
    batch: Annotated[int, Integer(low=1, high=8192)] = 256
    replay: Annotated[int, Integer(low=1, high=1_000_000)] = 20_000
    exploration: Annotated[float, _NONNEGATIVE] = 1.0
    action_bound: Annotated[float, _NONNEGATIVE] = 0.0
    episodes: Annotated[int, Integer(low=1, high=4096)] = 512
    episode_length: Annotated[int, Integer(low=1, high=10_000)] = 2
    updates: Annotated[int, Integer(low=1)] = 50
    rounds: Annotated[int, Integer(low=1)] = 200
    patience: Annotated[int, Integer()] = 5
    target_return: Annotated[float, _NONNEGATIVE] = 0.0

    def check_values(self, location: Location) -> None:
        """Reject the settings under which training cannot succeed."""
        max_loss = self.loss[1] if isinstance(self.loss, tuple) else self.loss
        if max_loss == 1:
            location.join_key("loss").raise_error("must be below 1, got 1: no command would reach the plant")
        if self.networks == "scale-free" and self.reward == "paper":
            location.join_key("reward").raise_error(
                'can be "paper" only with networks="paper": the scale-free critic has no positive values'
            )


PRESETS = {
    "default": Settings(),
    "paper": Settings(
        networks="paper",
        width=25,
        reward="paper",
        discount=0.9,
        value_limit=0.0,
        actor_rate=1e-4,
        critic_rate=1e-3,
        action_bound=100.0,
        target_return=750.0,
        episodes=10,
        rounds=100,
        # The paper does not give these.
        half_life=0,
        momentum=0.9,
        soft_update=0.01,
        batch=128,
        replay=100_000,
        exploration=0.03,
        episode_length=100,
        updates=200,
        patience=0,
    ),
}


def load_settings(preset: str, overrides: Mapping[str, Any]) -> Settings:
    """Return the preset named `preset`, with `overrides` as written.

    Raises
    ------
    BadInput
        If the preset or a key is unknown, or a value is invalid.
    """
    defaults = asdict(PRESETS[parse_argument("preset", preset, Choice(*PRESETS))])
    location = Location("training", Path.cwd())
    table = convert_to_builtins(overrides, "the training settings")
    known_keys, unknown_keys = match_keys(table, get_fields(Settings), location)
    return load_config(Settings, defaults | known_keys | unknown_keys, location)
