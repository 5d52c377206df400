"""Packet losses as a Markov chain."""

from dataclasses import dataclass

import numpy as np

from controller_node.synthesis.stability import compute_spectral_radius
from node_core.batch_math import Array

_MEMORYLESS_TOLERANCE = 1e-12  # on |p + r − 1| of a Gilbert–Elliott chain


@dataclass(frozen=True)
class LossChain:
    """A Markov chain whose state sets the probability that a packet is lost.

    Attributes
    ----------
    transition_matrix : ndarray, shape (state_count, state_count)
        Entry [i, j] is the probability of a transition from state i to state j, after the step's loss.
    loss_probabilities : ndarray, shape (state_count,)
        The loss probability in each state.
    stationary_distribution : ndarray, shape (state_count,)
        The long-run fraction of steps in each state.
    """

    transition_matrix: Array
    loss_probabilities: Array
    stationary_distribution: Array

    @staticmethod
    def from_bernoulli(rate: float) -> "LossChain":
        """Create the one-state chain of independent losses with probability `rate`."""
        return LossChain(np.ones((1, 1)), np.array([rate]), np.ones(1))

    @staticmethod
    def from_gilbert_elliott(p: float, r: float, loss_good: float, loss_bad: float) -> "LossChain":
        """Create a Gilbert–Elliott chain, reduced to one state if its losses are independent.

        Parameters
        ----------
        p, r : float
            The transition probabilities from good to bad, and from bad to good.
        loss_good, loss_bad : float
            The loss probability in each state.
        """
        chain = LossChain(
            np.array([[1 - p, p], [r, 1 - r]]), np.array([loss_good, loss_bad]), np.array([r, p]) / (p + r)
        )
        is_memoryless = abs(p + r - 1) < _MEMORYLESS_TOLERANCE or loss_good == loss_bad or not p or not r
        return LossChain.from_bernoulli(chain.rate) if is_memoryless else chain

    def connect_in_series(self, other: "LossChain") -> "LossChain":
        """Return the product chain of two independent links, where a loss on either loses the packet."""
        first = self.loss_probabilities
        loss_probabilities = first[:, None] + np.outer(1 - first, other.loss_probabilities)
        return LossChain(
            np.kron(self.transition_matrix, other.transition_matrix).astype(float),
            loss_probabilities.ravel(),
            np.kron(self.stationary_distribution, other.stationary_distribution).astype(float),
        )

    @property
    def rate(self) -> float:
        """The long-run fraction of lost packets."""
        return float(self.stationary_distribution @ self.loss_probabilities)

    @property
    def is_bursty(self) -> bool:
        """Whether losses are correlated in time."""
        return len(self.loss_probabilities) > 1

    @property
    def burst_continuation_probability(self) -> float:
        """The asymptotic probability that a long loss burst continues for one more step."""
        return compute_spectral_radius(self.loss_probabilities[:, None] * self.transition_matrix)
