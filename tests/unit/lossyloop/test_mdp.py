import runpy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from support import ROOT

from lossyloop import BadInput
from lossyloop.mdp import MDP, MOVES, GridWorld, policy_iteration, value_iteration

SOLVERS = [value_iteration, policy_iteration]


@pytest.mark.parametrize("solve", SOLVERS)
def test_grid_world_default_matches_published_utilities_and_moves(solve):
    world = GridWorld()
    solution = solve(world)
    published = [[0.812, 0.868, 0.918, 1], [0.762, np.nan, 0.660, -1], [0.705, 0.655, 0.611, 0.388]]
    np.testing.assert_allclose(world.reshape_to_grid(solution.utilities), published, atol=5e-4)
    moves = [list(MOVES)[a] for cell, a in zip(world.cells, solution.policy, strict=True) if cell[0] < 4]
    assert "".join(moves) == "→→→↑↑↑←←"


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 8), st.integers(1, 4), st.floats(0, 0.95))
def test_solvers_random_mdp_match_linear_programming(seed, states, actions, discount):
    random = np.random.default_rng(seed)
    T, r = random.dirichlet(np.full(states, 0.3), (states, actions)), random.normal(size=(states, actions))
    constraints = (discount * T - np.eye(states)[:, None]).reshape(-1, states)
    expected = linprog(np.ones(states), constraints, -r.ravel(), bounds=(None, None)).x
    for solve in SOLVERS:
        assert solve(MDP(T, r, discount)).utilities == pytest.approx(expected, abs=1e-6)


def test_policy_iteration_without_slip_starts_from_proper_policy():
    """Without slip, always going up never reaches an exit."""
    world = GridWorld(slip=0)
    assert world.reshape_to_grid(policy_iteration(world).utilities)[2, 0] == pytest.approx(1 - 5 * 0.04)


def test_solvers_unbounded_return_raise_bad_input():
    world = GridWorld(step_reward=0.1)
    with pytest.raises(BadInput, match="discount"):
        policy_iteration(world)
    with pytest.raises(BadInput, match="discount"):
        value_iteration(world, max_iterations=500)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1.0]], [0]), "shape"),
        (([[[0.5]]], [0]), "sum to 1"),
        (([[[1.0]]], [0, 0]), r"rewards must have shape .*got \(2,\)"),
        (([[[1.0]]], [np.nan]), "finite"),
        (([[[1.0]]], [0], 1.5), "discount"),
        (("text", [0]), "numbers"),
    ],
)
def test_mdp_invalid_arguments_raise_bad_input(arguments, message):
    with pytest.raises(BadInput, match=message):
        MDP(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"exits": {(2, 2): 1}}, r"exits .*got \(2, 2\)"), ({"slip": 0.6}, "slip .*got 0.6")],
)
def test_grid_world_invalid_arguments_raise_bad_input(arguments, message):
    with pytest.raises(BadInput, match=message):
        GridWorld(**arguments)


def test_grid_world_example_prints_both_solutions(capsys):
    runpy.run_path(str(ROOT / "examples" / "grid_world.py"))
    assert capsys.readouterr().out.count("0.812 →") == 2
