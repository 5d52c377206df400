"""Models of packet loss."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar, Self

import msgspec
import numpy as np

from node_core.batch_math import Mask, PerRunFloat, select, simplify_per_run
from node_core.config.base import FileHandler, Trait
from node_core.config.channel_config import BernoulliLossConfig, LossConfig
from node_core.config.fields import PROBABILITY, Number
from node_core.config.location import Location
from node_core.config.plugins import Plugin, load_plugin, wrap_plugin_errors
from node_core.config.registry import get_implementation
from node_core.context import RunContext


class LossModel(ABC):
    """Decides which of a link's packets are lost.

    A kind is constructed as `Kind(config, context, key_path)`. `key_path`, such as
    "channel.actuator.loss", is also the name of its random stream.

    Attributes
    ----------
    config_type
        The struct of this kind's table.
    rate
        The long-run fraction of packets lost, or None if that is unknown.
    """

    config_type: ClassVar[type[LossConfig]]
    rate: float | None = None

    @abstractmethod
    def draw_loss(self, k: int) -> Mask:
        """Return the runs in which packet k is lost. It is called once for each k, in order."""

    def get_delay(self, k: int) -> PerRunFloat:
        """Return the seconds that this model adds to packet k's delay."""
        return 0.0


class BernoulliLoss(LossModel):
    """Independent losses. A higher rate loses the packets that a lower one does, and more."""

    config_type = BernoulliLossConfig

    def __init__(self, config: BernoulliLossConfig, context: RunContext, key_path: str) -> None:
        self.rate = config.rate
        self._stream = context.create_stream(key_path)

    def draw_loss(self, k: int) -> Mask:
        """Return the runs in which packet k is lost."""
        return self._stream.draw_scalar(k) < self.rate if self.rate else False


class GilbertElliottLossConfig(LossConfig, frozen=True, kw_only=True):
    """Losses in bursts. Give `rate` and `burst`, or `p` and `r`.

    Attributes
    ----------
    rate
        The fraction of time in the bad state.
    burst
        The mean length of a stay in the bad state, in steps.
    p
        The probability of going from the good to the bad state.
    r
        The probability of going from the bad to the good state.
    loss_good, loss_bad
        The loss probability in each state.
    """

    rate: Annotated[float | None, PROBABILITY] = None
    burst: Annotated[float | None, Number(low=1)] = None
    p: Annotated[float | None, PROBABILITY] = None
    r: Annotated[float | None, PROBABILITY] = None
    loss_good: Annotated[float, PROBABILITY] = 0.0
    loss_bad: Annotated[float, PROBABILITY] = 1.0

    @property
    def mean_rate(self) -> float:
        """The fraction of packets lost in the stationary distribution."""
        p, r = self.compute_transition_probabilities()
        return self.loss_good + p / (p + r) * (self.loss_bad - self.loss_good)

    def check_values(self, location: Location) -> None:
        """Require one complete and feasible pair of parameters."""
        has_probabilities = self.p is not None or self.r is not None
        required = ("p", "r") if has_probabilities else ("rate", "burst")
        for name in ("rate", "burst", "p", "r"):
            if name in required and getattr(self, name) is None:
                location.join_key(name).raise_error("is missing")
            if name not in required and getattr(self, name) is not None:
                location.join_key(name).raise_error("follows from p and r; give rate and burst, or p and r")
        if self.p == self.r == 0:
            location.join_key("r").raise_error("and p cannot both be 0")
        if self.rate and self.burst and self.rate > self.burst / (self.burst + 1):
            location.join_key("rate").raise_error(
                f"cannot exceed {self.burst / (self.burst + 1):.3g} with bursts of {self.burst:g}"
            )

    def compute_transition_probabilities(self) -> tuple[float, float]:
        """Return p and r."""
        if self.rate is None or self.burst is None:
            return self.p or 0.0, self.r or 0.0
        return min(1.0, self.rate / (self.burst * (1 - self.rate) or 1e-300)), 1 / self.burst


class GilbertElliottLoss(LossModel):
    """A Markov chain with a good and a bad state, which starts from its stationary distribution."""

    config_type = GilbertElliottLossConfig

    def __init__(self, config: GilbertElliottLossConfig, context: RunContext, key_path: str) -> None:
        self.p, self.r = config.compute_transition_probabilities()
        self.loss_good, self.loss_bad = config.loss_good, config.loss_bad
        self._bad_probability: PerRunFloat = self.p / (self.p + self.r)  # of the next step
        self.rate = config.mean_rate
        self._state_stream = context.create_stream(f"{key_path}.state")
        self._loss_stream = context.create_stream(key_path)

    def draw_loss(self, k: int) -> Mask:
        """Advance the chain, and return the runs in which packet k is lost."""
        is_bad = self._state_stream.draw_scalar(k) < self._bad_probability
        self._bad_probability = select(is_bad, 1 - self.r, self.p)
        if (self.loss_good, self.loss_bad) == (0, 1):
            return is_bad
        return self._loss_stream.draw_scalar(k) < select(is_bad, self.loss_bad, self.loss_good)


class UserLossConfig(LossConfig, frozen=True, kw_only=True):
    """A user's loss class. The table's other keys are its keyword arguments."""

    table: Annotated[dict[str, Any], Trait.WHOLE_TABLE]
    plugin: Plugin | None = None

    def finish_validation(self, location: Location) -> Self:
        """Import the class."""
        return msgspec.structs.replace(
            self, plugin=self.plugin or load_plugin(self.table, location, methods=("lost",))
        )

    def finish_dump(self, table: dict[str, Any], handle_file: FileHandler) -> dict[str, Any]:
        """Add the class's arguments."""
        assert self.plugin is not None
        return self.plugin.add_to_dump(table, handle_file)


class UserLoss(LossModel):
    """Adapts a user's class with `lost(k, rng)`. Each run has its own instance and seeded generator."""

    config_type = UserLossConfig

    def __init__(self, config: UserLossConfig, context: RunContext, key_path: str) -> None:
        assert config.plugin is not None
        self._kind = config.kind
        self._instances = config.plugin.create_instances(context.batch_size)
        seeds = context.create_stream(key_path).draw_vector(0)[:, 0] * 2.0**53
        self._generators = [np.random.default_rng(int(seed)) for seed in seeds]

    def draw_loss(self, k: int) -> Mask:
        """Call each run's `lost`."""
        with wrap_plugin_errors(self._kind):
            runs = zip(self._instances, self._generators, strict=True)
            return simplify_per_run(
                np.array([bool(instance.lost(k, rng)) for instance, rng in runs], np.bool_)
            )


def build_loss_model(loss: float | LossConfig, context: RunContext, key_path: str) -> LossModel:
    """Construct the loss model for a link's validated `loss`."""
    config = loss if isinstance(loss, LossConfig) else BernoulliLossConfig(kind="bernoulli", rate=loss)
    return get_implementation("loss", config.kind)(config, context, key_path)
