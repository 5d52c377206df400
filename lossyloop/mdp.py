"""Value iteration and policy iteration for a finite Markov decision process (Sami, chapter 2)."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from node_core.batch_math import Array
from node_core.errors import BadInput

MOVES = {"↑": (0, 1), "→": (1, 0), "↓": (0, -1), "←": (-1, 0)}  # the actions of a `GridWorld`, in order

_PROBABILITY_TOLERANCE = 1e-9  # allows for rounding error in the sum of a row
_IMPROVEMENT_TOLERANCE = 1e-12  # prevents cycling between actions whose values differ only by rounding


class MDP:
    """A finite Markov decision process.

    Parameters
    ----------
    transitions : array_like, shape (states, actions, states)
        `transitions[s, a, t]` is the probability that action a leads from state s to state t. A row of
        zeros terminates the process.
    rewards : array_like, shape (states,) or (states, actions)
        The reward for acting in a state.
    discount : float
        From 0 to 1.

    Raises
    ------
    BadInput
        If a shape or a value is invalid.
    """

    def __init__(self, transitions: ArrayLike, rewards: ArrayLike, discount: float = 1.0) -> None:
        try:
            T, r = np.array(transitions, float), np.array(rewards, float)
        except (TypeError, ValueError) as error:
            raise BadInput(f"transitions and rewards must be arrays of numbers: {error}") from None
        if T.ndim != 3 or T.shape[0] != T.shape[2] or not T.size:
            raise BadInput(f"transitions must have shape (states, actions, states); got {T.shape}")
        totals = T.sum(axis=2)
        valid = (T >= 0).all(axis=2) & ((np.abs(totals - 1) < _PROBABILITY_TOLERANCE) | (totals == 0))
        if not valid.all():
            state, action = np.argwhere(~valid)[0]
            raise BadInput(
                f"transitions[{state}, {action}] must be probabilities that sum to 1, or zeros in a terminal "
                f"state; got sum {totals[state, action]:.10g} and minimum {T[state, action].min():g}"
            )
        if r.shape not in (T.shape[:1], T.shape[:2]):
            raise BadInput(f"rewards must have shape {T.shape[:1]} or {T.shape[:2]}; got {r.shape}")
        if not np.isfinite(r).all():
            raise BadInput(f"rewards must be finite; got {r[~np.isfinite(r)][0]}")
        if not 0 <= discount <= 1:
            raise BadInput(f"discount must be in [0, 1]; got {discount}")
        self.transitions, self.discount = T, discount
        self.rewards = np.broadcast_to(r.reshape(len(T), -1), T.shape[:2])

    def compute_action_values(self, utilities: Array) -> Array:
        """Return Q(s, a), of shape (states, actions), given the `utilities` of the successor states."""
        return self.rewards + self.discount * (self.transitions @ utilities)


@dataclass(frozen=True)
class Solution:
    """The result of `value_iteration` or `policy_iteration`.

    Attributes
    ----------
    history : ndarray, shape (iterations, states)
        The utilities after each iteration.
    policy : ndarray of int, shape (states,)
        The optimal action in each state.
    """

    history: Array
    policy: NDArray[np.intp]

    @property
    def utilities(self) -> Array:
        """The optimal value of each state."""
        return self.history[-1]


def value_iteration(mdp: MDP, tolerance: float = 1e-12, max_iterations: int = 100_000) -> Solution:
    """Repeat the Bellman update from zero utilities until they converge.

    Parameters
    ----------
    mdp : MDP
    tolerance : float
        The largest change of a utility at convergence, as a fraction of the largest utility.
    max_iterations : int

    Returns
    -------
    Solution

    Raises
    ------
    BadInput
        If the utilities do not converge within `max_iterations`.
    """
    history: list[Array] = [np.zeros(len(mdp.rewards))]
    for _ in range(max_iterations):
        action_values = mdp.compute_action_values(history[-1])
        history.append(action_values.max(axis=1))
        if np.abs(history[-1] - history[-2]).max() <= tolerance * np.abs(history[-1]).max():
            return Solution(np.array(history[1:]), action_values.argmax(axis=1))
    raise BadInput(
        f"value iteration did not converge in max_iterations={max_iterations}; "
        f"reduce discount={mdp.discount:g}"
    )


def policy_iteration(mdp: MDP) -> Solution:
    """Alternate exact policy evaluation and greedy improvement until no action changes.

    Parameters
    ----------
    mdp : MDP

    Returns
    -------
    Solution

    Raises
    ------
    BadInput
        If the discount is 1 and the optimal policy does not terminate from every state.
    """
    states = np.arange(len(mdp.rewards))
    policy = np.zeros_like(states) if mdp.discount < 1 else _find_proper_policy(mdp.transitions)
    history = []
    while True:
        T = mdp.transitions[states, policy]
        if mdp.discount == 1:
            _find_proper_policy(T[:, None])  # raises if this policy has an unbounded return
        history.append(np.linalg.solve(np.eye(len(T)) - mdp.discount * T, mdp.rewards[states, policy]))
        action_values = mdp.compute_action_values(history[-1])
        threshold = action_values[states, policy] + _IMPROVEMENT_TOLERANCE * np.abs(action_values).max()
        improvable = action_values.max(axis=1) > threshold
        if not improvable.any():
            return Solution(np.array(history), policy)
        policy = np.where(improvable, action_values.argmax(axis=1), policy)


def _find_proper_policy(T: Array) -> NDArray[np.intp]:
    """Return a policy that terminates from every state. No other can be evaluated without a discount."""
    policy, terminates = np.zeros(len(T), np.intp), np.zeros(len(T), bool)
    while not terminates.all():
        progress_probability = np.where(T.any(axis=2), T @ terminates, 1.0)
        found = progress_probability.any(axis=1) & ~terminates
        if not found.any():
            raise BadInput(
                f"the optimal policy does not terminate from state {terminates.argmin()}; "
                "expected discount < 1, got 1"
            )
        policy[found] = progress_probability.argmax(axis=1)[found]
        terminates |= found
    return policy


class GridWorld(MDP):
    """A grid world, by default the 4×3 world of the thesis.

    A cell is (column, row), with (1, 1) at the bottom left. A move into a wall or over the boundary
    leaves the state unchanged.

    Parameters
    ----------
    width, height : int
    walls : collection of cells
    exits : mapping from cell to reward, optional
        The terminal cells. By default the top right cell has reward +1, and the cell below it −1.
    step_reward : float
        The reward in every other cell.
    slip : float
        The probability of each of the two moves perpendicular to the chosen one, from 0 to 0.5.
    discount : float

    Attributes
    ----------
    cells : list of cells
        The cell of each state.
    exits : dict

    Raises
    ------
    BadInput
        If an exit is a wall or outside the grid, or `slip` is out of range.
    """

    def __init__(
        self,
        width: int = 4,
        height: int = 3,
        *,
        walls: Collection[tuple[int, int]] = ((2, 2),),
        exits: Mapping[tuple[int, int], float] | None = None,
        step_reward: float = -0.04,
        slip: float = 0.1,
        discount: float = 1.0,
    ) -> None:
        self.exits = {(width, height): 1.0, (width, height - 1): -1.0} if exits is None else dict(exits)
        self._rows = [[(x, y) for x in range(1, width + 1)] for y in range(height, 0, -1)]
        self.cells = [cell for row in self._rows for cell in row if cell not in walls]
        states = {cell: state for state, cell in enumerate(self.cells)}
        for cell in self.exits:
            if cell not in states:
                raise BadInput(f"exits must be cells of the {width}×{height} grid, and not walls; got {cell}")
        if not 0 <= slip <= 0.5:
            raise BadInput(f"slip must be in [0, 0.5]; got {slip}")
        T = np.zeros((len(states), len(MOVES), len(states)))
        for x, y in states.keys() - self.exits.keys():
            state = states[x, y]
            for action, (dx, dy) in enumerate(MOVES.values()):
                for right, up, probability in ((dx, dy, 1 - 2 * slip), (dy, dx, slip), (-dy, -dx, slip)):
                    T[state, action, states.get((x + right, y + up), state)] += probability
        super().__init__(T, [self.exits.get(cell, step_reward) for cell in self.cells], discount)

    def reshape_to_grid(self, values: Array) -> Array:
        """Return one value for each state as a (height, width) array, top row first. Walls are NaN."""
        value_by_cell = dict(zip(self.cells, values, strict=True))
        return np.array([[value_by_cell.get(cell, np.nan) for cell in row] for row in self._rows])

    def draw(self, solution: Solution) -> str:
        """Return the utilities and the optimal moves of `solution` as a text grid."""
        labels = {
            cell: f"{utility:.3f} {' ' if cell in self.exits else list(MOVES)[action]}"
            for cell, utility, action in zip(self.cells, solution.utilities, solution.policy, strict=True)
        }
        return "\n".join("".join(f"{labels.get(cell, 'wall  '):>10}" for cell in row) for row in self._rows)
