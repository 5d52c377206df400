"""A feedforward network in deviations from x = 0, and its first-order model at that point."""

from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from node_core.batch_math import Array

Activation = Literal["relu", "tanh"]


def apply_activation(activation: Activation, values: Array) -> Array:
    """Apply ReLU or tanh to each entry."""
    return np.maximum(values, 0) if activation == "relu" else np.tanh(values)


class Layer(msgspec.Struct, frozen=True):
    """The units φ(bias + weights·y) − φ(bias), where y stacks x and the units of all earlier layers."""

    activation: Activation
    weights: np.ndarray
    bias: np.ndarray

    @property
    def switching_mask(self) -> np.ndarray:
        """Which units are ReLUs that switch at x = 0, and therefore have no derivative there."""
        return (self.bias == 0) & (self.activation == "relu")

    @property
    def slopes(self) -> Array:
        """φ′(bias), and 0 for a switching unit."""
        if self.activation == "relu":
            return (self.bias > 0).astype(float)
        return 1 - np.tanh(self.bias) ** 2


class Network(msgspec.Struct, frozen=True):
    """u = output·y, where y stacks x and the units of all layers. A linear gain has no layers."""

    layers: list[Layer]
    output: np.ndarray

    def compute_inputs(self, x: Array) -> Array:
        """Compute u, of shape (batch, m), for states of shape (batch, n)."""
        y = x
        for layer in self.layers:
            units = apply_activation(layer.activation, layer.bias + y @ layer.weights.T)
            y = np.hstack([y, units - apply_activation(layer.activation, layer.bias)])
        return y @ self.output.T


@dataclass(frozen=True)
class LocalModel:
    """A network as a positively homogeneous part and remainders that vanish faster than x.

    The switching units are w = relu(Wz), with z = (x, w). Every other unit is linearized. Each unit differs
    from this model by one entry of the remainder d.

    Attributes
    ----------
    network : Network
    W : ndarray, shape (switching units, len(z))
    signals : list of (ndarray, ndarray)
        For each layer, the matrices that map z and d to its pre-activations. The last pair maps them to u.
    """

    network: Network
    W: Array
    signals: list[tuple[Array, Array]]

    @property
    def output(self) -> Array:
        """The matrix that maps z to u."""
        return self.signals[-1][0]

    def compute_mean_gain(self) -> Array:
        """Return the matrix that maps x to u if each switching unit has the slope 1/2."""
        unit_count, size = self.W.shape
        return self.output @ self.split_switching_units()[:, : size - unit_count]

    def split_switching_units(self) -> Array:
        """Return the matrix that maps (x, |Wz|/2) to z, by relu(s) = s/2 + |s|/2."""
        unit_count, size = self.W.shape
        return np.linalg.inv(np.eye(size) - np.vstack([np.zeros((size - unit_count, size)), self.W / 2]))


def build_local_model(network: Network) -> LocalModel:
    """Linearize all units of `network` at x = 0, except the switching ones."""
    unit_count = sum(len(layer.bias) for layer in network.layers)
    n = network.output.shape[1] - unit_count
    size = n + sum(int(layer.switching_mask.sum()) for layer in network.layers)
    # These map z and d to y.
    homogeneous, remainder = np.eye(n, size), np.zeros((n, unit_count))
    W, signals = np.zeros((0, size)), []
    for layer in network.layers:
        from_z, from_d = layer.weights @ homogeneous, layer.weights @ remainder
        signals.append((from_z, from_d))
        mask, slopes = layer.switching_mask, layer.slopes[:, None]
        units = slopes * from_z
        units[mask] = np.eye(int(mask.sum()), size, n + len(W))
        own_remainder = np.eye(len(mask), unit_count, len(remainder) - n)
        W = np.vstack([W, from_z[mask]])
        homogeneous = np.vstack([homogeneous, units])
        remainder = np.vstack([remainder, slopes * from_d + own_remainder])
    signals.append((network.output @ homogeneous, network.output @ remainder))
    return LocalModel(network, W, signals)
