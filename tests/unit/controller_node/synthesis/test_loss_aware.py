"""The critical loss and loss-aware LQR, against brute force and python-control."""

import itertools

import control
import numpy as np
import pytest
from analysis_support import LOSS_KEY, A, B, build_scenario
from riccati_reference import compute_gain_error
from scipy.optimize import minimize

import lossyloop
from controller_node.synthesis.critical_loss import compute_critical_loss
from controller_node.synthesis.loss_aware import solve_held_input_lqr, solve_loss_aware_lqr
from controller_node.synthesis.lq_problem import LQProblem
from lossyloop import BadInput
from node_core.model import Model


def iterate_riccati(A, B, Q, R, loss, iteration_count):
    P = Q
    for _ in range(iteration_count):
        K = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
        P = A.T @ P @ A + Q - (1 - loss) * A.T @ P @ B @ K
        P = (P + P.T) / 2
        if P.max() > 1e12:
            return None
    return P, K


@pytest.mark.parametrize("seed", range(6))
def test_critical_loss_random_plant_matches_riccati_divergence(seed):
    rng = np.random.default_rng(seed)
    n, m = 5, 1 + seed % 3
    A, B, Q, R = rng.normal(size=(n, n)) * 0.7, rng.normal(size=(n, m)), np.eye(n), np.eye(m)
    A *= 1.7 / np.abs(np.linalg.eigvals(A)).max()
    critical = compute_critical_loss(A, B)
    assert iterate_riccati(A, B, Q, R, 1.03 * critical, 6000) is None
    P, K = iterate_riccati(A, B, Q, R, 0.97 * critical, 6000)
    actual = solve_loss_aware_lqr(LQProblem(A, B, Q, R, 0 * B), 0.97 * critical)
    np.testing.assert_allclose(actual[0], P, rtol=1e-5)
    np.testing.assert_allclose(actual[1], K, rtol=1e-5)


@pytest.mark.parametrize("growth_scale", [1, 1e-3])
@pytest.mark.parametrize("seed", range(8))
def test_critical_loss_several_inputs_equals_minimum_over_mode_subsets(seed, growth_scale):
    rng = np.random.default_rng(seed)
    values = np.exp(growth_scale * rng.uniform(0.05, 0.6, 5))
    inputs = np.eye(3)[rng.integers(3, size=5)] + (rng.random((5, 3)) < 0.15)
    subsets = (list(s) for size in range(1, 6) for s in itertools.combinations(range(5), size))
    expected = min(values[s].prod() ** (-2 / np.linalg.matrix_rank(inputs[s])) for s in subsets)
    T = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    actual = compute_critical_loss(T @ np.diag(values) @ T.T, T @ inputs @ rng.normal(size=(3, 3)))
    assert np.log(actual) == pytest.approx(np.log(expected), rel=2e-3)


def test_loss_aware_lqr_zero_loss_matches_python_control():
    gain = lossyloop.simulate(build_scenario(A, B, loss_aware=True)).summary["gain"]
    np.testing.assert_allclose(gain, control.dlqr(A, B, np.eye(2), 1)[0], rtol=1e-9)


def test_loss_aware_lqr_beyond_lqr_limit_is_mean_square_stable():
    assert lossyloop.analyze(build_scenario(A, B, 0.43)).mean_square_stable is False
    assert lossyloop.analyze(build_scenario(A, B, 0.43, loss_aware=True)).mean_square_stable is True


def test_loss_aware_lqr_continuous_plant_minimizes_expected_cost():
    A, B = np.array([[0, 1.0], [4, 0]]), np.array([[0], [1.0]])
    model, loss = Model(A, B, np.eye(2), np.eye(1), True, 0.2), 0.3
    F, W = model.compute_zoh_matrices()

    def compute_expected_cost(K):
        closed, z = F[:, :2] - F[:, 2:] @ K, np.vstack([np.eye(2), -K])
        step = loss * np.kron(F[:, :2], F[:, :2]) + (1 - loss) * np.kron(closed, closed)
        weight = loss * W[:2, :2] + (1 - loss) * z.T @ W @ z
        return weight.ravel() @ np.linalg.solve(np.eye(4) - step, np.eye(2).ravel())

    P, K = solve_loss_aware_lqr(LQProblem.from_sampled_model(model), loss)
    assert compute_expected_cost(K) == pytest.approx(np.trace(P))
    for change in np.random.default_rng(0).normal(size=(20, 1, 2)):
        assert compute_expected_cost(K + 0.01 * change) > compute_expected_cost(K)


def test_loss_aware_lqr_design_loss_includes_sensor_link_and_stays_below_critical():
    scenario = build_scenario(A, B, "20%", loss_aware=True)
    two_links = lossyloop.simulate(scenario, set={"channel.sensor.loss": 0.25}).summary
    assert two_links["design_loss"] == pytest.approx(0.4)
    above_critical = lossyloop.simulate(scenario, set={LOSS_KEY: 0.6}).summary
    assert above_critical["design_loss"] < 4 / 9
    assert any("No gain is optimal" in note for note in above_critical["notes"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"controller.design_loss": 0.5}, "below the nominal critical loss 0.4444"),
        ({"controller.design_loss": 0.5, "plant.on_loss": "hold"}, "critical loss 0.4444; got 0.5"),
        ({"controller.design_loss": 0.7, "controller.packet_length": 3}, "critical loss 0.6667; got 0.7"),
        (
            {LOSS_KEY: {"kind": "gilbert-elliott", "rate": 0.1, "burst": 3}},
            "controller.loss_aware needs design_loss",
        ),
    ],
)
def test_loss_aware_lqr_unsupported_scenario_raises_bad_input(overrides, message):
    with pytest.raises(BadInput, match=message):
        lossyloop.simulate(build_scenario(A, B, 0.1, loss_aware=True), set=overrides)


@pytest.mark.parametrize("seed", range(4))
def test_loss_aware_lqr_dependent_inputs_matches_fixed_point_iteration(seed):
    rng = np.random.default_rng(seed)
    A, B = rng.normal(size=(3, 3)), rng.normal(size=(3, 1 + seed % 2)) @ rng.normal(size=(1 + seed % 2, 4))
    A *= 1.3 / np.abs(np.linalg.eigvals(A)).max()
    B[:, 3] = 0
    loss = 0.8 * compute_critical_loss(A, B)
    gain = lossyloop.simulate(build_scenario(A, B, loss, loss_aware=True)).summary["gain"]
    np.testing.assert_allclose(gain, iterate_riccati(A, B, np.eye(3), np.eye(4), loss, 2000)[1], atol=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_loss_aware_lqr_badly_scaled_plant_matches_well_scaled_solution(seed):
    rng = np.random.default_rng(seed)
    A, B = rng.normal(size=(4, 4)), rng.normal(size=(4, 2))
    A *= 1.4 / np.abs(np.linalg.eigvals(A)).max()
    loss = 0.8 * compute_critical_loss(A, B)
    P, K = iterate_riccati(A, B, np.eye(4), np.eye(2), loss, 2000)
    states, inputs = 10 ** rng.uniform(-6, 6, 4), 10 ** rng.uniform(-4, 4, 2)
    scaled_A, scaled_B = A * states / states[:, None], B * inputs / states[:, None]
    assert compute_critical_loss(scaled_A, scaled_B) == pytest.approx(loss / 0.8, rel=1e-6)
    problem = LQProblem(scaled_A, scaled_B, np.diag(states**2), np.diag(inputs**2), np.zeros((4, 2)))
    actual = solve_loss_aware_lqr(problem, loss)[1] * inputs[:, None] / states
    assert compute_gain_error(actual, K, P) < 1e-6


def compute_held_input_cost(A, B, gain, loss):
    """Return the expected cost from a unit covariance of (x, held input), for u = −gain·(x, held input)."""
    n, m = B.shape
    delivered, lost = np.vstack([np.eye(n, n + m), -gain]), np.eye(n + m)
    transition = np.block([[A, B], [np.zeros((m, n)), np.eye(m)]])
    cases = ((1 - loss, delivered), (loss, lost))
    step = sum(probability * np.kron(transition @ Z, transition @ Z) for probability, Z in cases)
    if np.abs(np.linalg.eigvals(step)).max() >= 1:
        return 1e12
    weight = sum(probability * Z.T @ Z for probability, Z in cases)
    return weight.ravel() @ np.linalg.solve(np.eye(len(step)) - step, np.eye(n + m).ravel())


@pytest.mark.parametrize("loss", [0.1, 0.4])
def test_loss_aware_lqr_hold_is_optimal_among_gains_on_state_and_held_input(loss):
    scenario = build_scenario(A, B, loss, loss_aware=True, acks=False)
    gain = np.append(lossyloop.simulate(scenario, set={"plant.on_loss": "hold"}).summary["gain"], 0.0)
    optimum = minimize(
        lambda entries: compute_held_input_cost(A, B, entries[None], loss),
        gain + 0.01,
        method="Nelder-Mead",
        options={"xatol": 1e-8, "fatol": 1e-10},
    )
    assert optimum.fun < 1e6
    np.testing.assert_allclose(gain, optimum.x, atol=1e-5)


def test_held_input_lqr_continuous_plant_value_matches_simulated_mean_cost():
    plant = {"A": [[0, 1], [1, -1]], "B": [0, 1], "time": "continuous", "x0": [1, 0], "on_loss": "hold"}
    scenario = build_scenario(A, B, 0.4, loss_aware=True) | {"plant": plant, "clock": {"period": 0.25}}
    loop = lossyloop.Loop(scenario, range(4000))
    for _ in range(80):
        loop.step()
    P, _ = solve_held_input_lqr(LQProblem.from_sampled_model(loop.plant.model), 0.4)
    assert loop.plant.cost.mean() == pytest.approx(P[0, 0], abs=4 * loop.plant.cost.std() / 4000**0.5)


def test_loss_aware_lqr_buffer_designs_for_probability_of_empty_buffer():
    summary = lossyloop.simulate(build_scenario(A, B, 0.6, loss_aware=True, packet_length=3)).summary
    assert summary["design_loss"] == 0.6
    assert not any("No gain is optimal" in note for note in summary["notes"])
    expected = iterate_riccati(A, B, np.eye(2), np.eye(1), 0.6**3, 1000)[1]
    np.testing.assert_allclose(summary["gain"], expected, rtol=1e-8)


@pytest.mark.parametrize("on_loss", ["zero", "hold", "buffer"])
def test_loss_aware_lqr_vanishing_loss_matches_python_control(on_loss):
    scenario = build_scenario(A, B, design_loss=1e-10, packet_length=2 if on_loss == "buffer" else 1)
    gain = lossyloop.simulate(scenario, set={"plant.on_loss": on_loss}).summary["gain"]
    np.testing.assert_allclose(gain, control.dlqr(A, B, np.eye(2), 1)[0], rtol=1e-7)
