"""The accuracy of Riccati solutions and of policy iteration, against 120-digit arithmetic."""

import control
import numpy as np
import pytest
from riccati_reference import (
    compute_gain_error,
    create_badly_scaled_plant,
    solve_continuous_reference,
    solve_discrete_reference,
    solve_sampled_reference,
)
from scipy.linalg import solve_discrete_are

import lossyloop
from controller_node.iteration.offline import OfflinePIConfig
from controller_node.synthesis.policy_iteration import run_policy_iteration
from controller_node.synthesis.riccati import solve_discrete_riccati, solve_riccati
from lossyloop import BadInput, design
from node_core.model import Model


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_riccati_and_policy_iteration_badly_scaled_plant_match_reference(seed, continuous):
    matrices = create_badly_scaled_plant(seed, continuous)
    P, K = (solve_continuous_reference if continuous else solve_discrete_reference)(*matrices)
    model = Model(*matrices, continuous, 1.0)
    result = run_policy_iteration(model, OfflinePIConfig(kind="pi-offline").compute_initial_gain(model))
    assert result.converged
    for actual_P, actual_K in (solve_riccati(model), (result.P[-1], result.K[-1])):
        assert compute_gain_error(actual_K, K, P) < 1e-6
        assert (np.abs(actual_P - P) <= 1e-6 * np.sqrt(np.outer(np.diag(P), np.diag(P)))).all()


@pytest.mark.parametrize(
    ("denominator", "period"),
    [([1, 600, 9e8, 0, 0], 4e-5), ([1, 3e6, 2e8, 0], 1e-3), ([1, 5e4, 6e8, 1e9, 0], 1e-4)],
)
def test_sampled_lqr_companion_form_matches_reference_in_each_entry(denominator, period):
    system = control.ss(control.tf([1], denominator))
    expected = solve_sampled_reference(system.A, system.B, np.eye(system.nstates), np.eye(1), period)[1]
    scenario = design.system(system.A, system.B, time="continuous", period=period)
    np.testing.assert_allclose(design.lqr(scenario, sampled=True).K, expected, rtol=1e-5)


def test_solve_discrete_riccati_accurate_solution_is_not_refined():
    A, B, Q, R = np.array([[0.9, 1], [-0.3, 1.2]]), np.array([[0], [0.5]]), np.eye(2), np.eye(1)
    assert np.array_equal(solve_discrete_riccati(A, B, Q, R)[0], solve_discrete_are(A, B, Q, R))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("time", ["discrete", "continuous"])
@pytest.mark.parametrize("weights", [[1, 0, 0], [0, 0, 0]])
def test_lqr_states_without_cost_matches_scalar_solution(weights, time, seed):
    """The first mode is unstable and independent of the others, which are stable and have no cost."""
    is_discrete = time == "discrete"
    A, B = np.diag([2, 0.5, -0.2] if is_discrete else [2, -0.5, -3]), np.ones((3, 1))
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0] if seed else np.eye(3)
    Q = rotation @ np.diag(weights) @ rotation.T
    scenario = design.system(rotation @ A @ rotation.T, rotation @ B, Q, time=time)
    scalar_gain = (control.dlqr if is_discrete else control.lqr)(2, 1, weights[0], 1)[0].item()
    for K in (design.lqr(scenario).K, design.policy_iteration(scenario).K[-1]):
        np.testing.assert_allclose(K @ rotation, [[scalar_gain, 0, 0]], atol=1e-9)


@pytest.mark.parametrize(
    ("A", "continuous"),
    [([[1, 0], [0, 2]], False), ([[0, 0], [0, 2]], True), ([[0.5, 0], [0, 1]], True)],
)
def test_solve_riccati_no_stabilizing_solution_raises_bad_input(A, continuous):
    """The first mode is marginal and has no cost, or is unstable and has no input."""
    B = np.array([[0.0 if A[0][0] == 0.5 else 1.0], [1]])
    with pytest.raises(BadInput, match="no stabilizing solution"):
        solve_riccati(Model(np.array(A, float), B, np.diag([0.0, 1]), np.eye(1), continuous, 1.0))


@pytest.mark.parametrize("time", ["discrete", "continuous"])
def test_lqr_integral_action_matches_python_control(time):
    A, B, C = np.array([[-0.2, 1], [0.6, -0.4]]), np.array([[0.1], [1]]), np.array([[1.0, 0]])
    period = 0.2 if time == "continuous" else 1
    plant = {"A": A, "B": B, "C": C, "time": time}
    controller = {"kind": "lqr", "integral": True, "integral_weight": 3}
    scenario = {"steps": 1, "clock": {"period": period}, "plant": plant, "controller": controller}
    summary = lossyloop.simulate(scenario).summary
    if time == "discrete":
        expected = control.dlqr(A, B, np.diag([1, 0, 3]), 1, integral_action=C)[0]
    else:  # the cost of a period, with its cross term, by Gauss–Legendre quadrature
        W = np.zeros((3, 3))
        for node, weight in zip(*np.polynomial.legendre.leggauss(10), strict=True):
            partial = control.c2d(control.ss(A, B, C, 0), period * (node + 1) / 2)
            output = C @ np.hstack([partial.A, partial.B])
            W += weight * period / 2 * (output.T @ output + np.diag([0, 0, 1]))
        sampled, Q = control.c2d(control.ss(A, B, C, 0), period), np.diag([0, 0, 3 * period])
        Q[:2, :2] = W[:2, :2]
        N = np.append(W[:2, 2], 0)[:, None]
        expected = control.dlqr(sampled.A, sampled.B, Q, W[2, 2], N, integral_action=period * C)[0]
    np.testing.assert_allclose(np.hstack([summary["gain"], summary["integral_gain"]]), expected, rtol=1e-8)
