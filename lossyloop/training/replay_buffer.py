"""The replay buffer of DDPG."""

from typing import NamedTuple

import torch
from torch import Tensor


class Transitions(NamedTuple):
    """A batch of transitions in normalized units, one per row.

    Attributes
    ----------
    x, x_next : Tensor, shape (batch, n)
        The observations before and after the action.
    u : Tensor, shape (batch, m)
        The action, with its exploration noise.
    reward : Tensor, shape (batch, 1)
    nonterminal : Tensor, shape (batch, 1)
        0 where `x_next` is a terminal state, and otherwise 1.
    state_magnitude : Tensor, shape (batch, 1)
        `Actor.compute_state_magnitude` of `x`.
    """

    x: Tensor
    u: Tensor
    reward: Tensor
    x_next: Tensor
    nonterminal: Tensor
    state_magnitude: Tensor


class ReplayBuffer:
    """A ring buffer of the latest `capacity` transitions of a plant with `n` states and `m` inputs."""

    def __init__(self, capacity: int, n: int, m: int) -> None:
        self._capacity = capacity
        self._column_widths = (n, m, 1, n, 1, 1)  # of the fields of `Transitions`
        self._storage = torch.empty(capacity, sum(self._column_widths))
        self._added_count = 0

    def __len__(self) -> int:
        """Return the number of stored transitions."""
        return min(self._added_count, self._capacity)

    def add_transitions(self, transitions: Transitions, mask: Tensor) -> None:
        """Store the rows of `transitions` that `mask` selects, except those with a non-finite value."""
        rows = torch.cat(transitions, 1)[mask]
        rows = rows[rows.isfinite().all(1)][-self._capacity :]
        indices = torch.arange(self._added_count, self._added_count + len(rows)) % self._capacity
        self._storage[indices] = rows
        self._added_count += len(rows)

    def sample_minibatch(self, batch_size: int, generator: torch.Generator) -> Transitions:
        """Draw `batch_size` transitions uniformly, with replacement."""
        indices = torch.randint(len(self), (batch_size,), generator=generator)
        return Transitions(*self._storage.index_select(0, indices).split_with_sizes(self._column_widths, 1))
