"""Pairing of measured states with acknowledgements, for the laws that learn."""

from collections.abc import Iterable, Iterator

import numpy as np

from controller_node.controllers.base import Transition
from node_core.batch_math import Array, LinearMap, Mask, has_any, select
from node_core.errors import BadInput
from node_core.limits import ACK_WINDOW
from node_core.model import Model
from node_core.packets import Acknowledgement, Observation


def build_state_map(model: Model, kind: str) -> LinearMap | None:
    """Return the map from outputs to states, or None if the outputs are the states.

    Raises
    ------
    BadInput
        If the outputs do not determine the state. An estimate is no substitute, as it follows the nominal
        model: a law that learned from it would mostly learn that model again.
    """
    if model.C is None:
        return None
    rank = np.linalg.matrix_rank(model.C)
    if rank < model.n:
        raise BadInput(
            f'controller.kind="{kind}" learns from measured states, but plant.C has rank {rank} for '
            f'{model.n} states; measure them all, or use a controller that does not learn, such as "lqr"'
        )
    return LinearMap(np.linalg.pinv(model.C))


class TransitionBuffer:
    """Keeps recent measurements until the acknowledgement of the step between two of them arrives."""

    def __init__(self, state_map: LinearMap | None) -> None:
        self._state_map = state_map
        self._states: dict[int, tuple[Array, Mask]] = {}

    def add_step(self, observation: Observation, acks: Iterable[Acknowledgement]) -> Iterator[Transition]:
        """Store the measurements that arrive at a step, and yield the transitions that `acks` complete."""
        k, states = observation.k, self._states
        for late in observation.earlier:
            x, received = states.get(late.k, (None, False))
            state = self._state_map(late.y) if self._state_map else late.y
            states[late.k] = (
                (state if x is None else select(late.received, state, x)),
                received | late.received,
            )
        states[k] = (
            (self._state_map(observation.y) if self._state_map else observation.y),
            observation.received,
        )
        while (oldest := next(iter(states))) < k - ACK_WINDOW:
            del states[oldest]
        for ack in acks:
            first, second = states.get(ack.k), states.get(ack.k + 1)
            if first and second and has_any(mask := first[1] & second[1] & ack.received):
                yield Transition(first[0], ack, second[0], mask)
