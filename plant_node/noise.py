"""The random inputs of a plant: its initial state, Gaussian noise and kicks."""

from collections.abc import Callable

import numpy as np

from node_core.batch_math import Array, LinearMap
from node_core.config.plant_config import KicksConfig, Noise, RandomStateConfig
from node_core.context import RunContext
from node_core.model import Model


def draw_initial_state(x0: Array | RandomStateConfig, context: RunContext, model: Model) -> Array:
    """Return x(0) for each run. A random one is centred on the operating point."""
    if not isinstance(x0, RandomStateConfig):
        return np.tile(x0, (context.batch_size, 1))
    deviation = x0.uniform * (2 * context.create_stream("plant.x0", model.n).draw_vector(0) - 1)
    return deviation + model.operating_point.x if model.operating_point else deviation


class GaussianNoise:
    """White noise with `size` components, from the random stream `name`."""

    def __init__(self, name: str, size: int, noise: Noise, context: RunContext) -> None:
        self._stream = context.create_stream(name, size, normal=True)
        self.set_level(noise)

    def set_level(self, noise: Noise) -> None:
        """Change the standard deviations or the covariance. The random draws stay the same."""
        self._scale_draws: Callable[[Array], Array] | None
        if isinstance(noise, np.ndarray):
            self._scale_draws = noise.__mul__ if noise.any() else None
        else:  # the symmetric square root, so that a diagonal covariance scales each draw alone
            variances, axes = np.linalg.eigh(noise.covariance)
            self._scale_draws = LinearMap(axes * np.sqrt(np.maximum(variances, 0.0)) @ axes.T)

    def add_noise(self, k: int, values: Array) -> Array:
        """Return `values` with the noise of step k."""
        return values + self._scale_draws(self._stream.draw_vector(k)) if self._scale_draws else values


class Kicks:
    """Additions to the state: periodic random ones, and single ones from changes."""

    def __init__(self, config: KicksConfig | None, context: RunContext) -> None:
        self._config = config
        self._pending: Array | None = None
        if config:
            self._stream = context.create_stream("plant.kicks", len(config.size))

    def queue_kick(self, kick: Array) -> None:
        """Add `kick` to the next state."""
        self._pending = kick if self._pending is None else self._pending + kick

    def add_kicks(self, k: int, x_next: Array) -> Array:
        """Return x(k+1) with the kicks of step k."""
        if self._config and (k + 1) % self._config.every == 0:
            x_next = x_next + self._config.size * (2 * self._stream.draw_vector(k) - 1)
        if self._pending is not None:
            x_next, self._pending = x_next + self._pending, None
        return x_next
