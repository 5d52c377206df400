"""Pole placement, Riccati and offline policy iteration, against the thesis and python-control."""

import contextlib
import itertools
import json

import control
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run_cli

import lossyloop
from controller_node.synthesis.riccati import solve_riccati
from lossyloop import BadInput, design
from node_core.model import Model

random_plants = given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 3), st.booleans())


def create_random_plant(seed, n, m, continuous):
    random, m = np.random.default_rng(seed), min(n, m)
    A, B = random.normal(size=(n, n)) / np.sqrt(n), random.normal(size=(n, m))
    Q, R = (root @ root.T + 0.1 * np.eye(len(root)) for root in (random.normal(size=(k, k)) for k in (n, m)))
    return A, B, Q, R, design.system(A, B, Q, R, time="continuous" if continuous else "discrete", period=1e-3)


def test_design_pendulum_matches_thesis_table():
    optimum, history = design.lqr("pendulum"), design.policy_iteration("pendulum", poles=[-1, -2])
    assert optimum.P.round(4).tolist() == [[2.2957, 0.0091], [0.0091, 0.0034]]
    assert optimum.K.round(4).tolist() == [[26.8074, 10.0364]]
    assert history.K[0].round(4).tolist() == [[4.1456, 0.0475]]
    assert history.cost[:2].round(4).tolist() == [0.0507, 0.0368]
    assert history.cost[-1].round(6) == 0.022957
    assert len(history.K) - 1 == 12
    assert history.K[-1] == pytest.approx(optimum.K, rel=1e-9)


def test_pi_offline_simulated_cost_matches_design():
    result = lossyloop.simulate("pendulum-offline")
    assert result.cost == pytest.approx(0.022957, rel=5e-4)
    assert len(result.summary["policy_iteration"]["history"]) == 13
    small_state = {"controller.iterations": 0, "plant.x0": [0.001, 0], "steps": 8000}
    assert lossyloop.simulate("pendulum-offline", set=small_state).cost == pytest.approx(0.0507e-4, rel=0.02)


def test_reactor_open_loop_poles_match_published_values():
    poles = np.linalg.eigvals(lossyloop.Loop("reactor").plant.model.A)
    assert np.sort(poles) == pytest.approx([-8.666, -5.057, 0.0635, 1.991], abs=5e-4)


@settings(max_examples=40)
@random_plants
def test_design_random_plant_matches_python_control(seed, n, m, continuous):
    A, B, Q, R, scenario = create_random_plant(seed, n, m, continuous)
    K, P, _ = (control.lqr if continuous else control.dlqr)(A, B, Q, R)
    optimum, history = design.lqr(scenario), design.policy_iteration(scenario)
    assert history.converged
    for actual, expected in ((optimum.K, K), (optimum.P, P), (history.K[-1], K), (history.P[-1], P)):
        assert np.linalg.norm(actual - expected) <= 1e-6 * np.linalg.norm(expected)
    assert np.linalg.eigvalsh(history.P[:-1] - history.P[1:]).min() >= -1e-6 * np.linalg.norm(history.P[0])


@settings(max_examples=40)
@random_plants
def test_place_repeated_or_complex_poles_matches_polynomial(seed, n, m, continuous):
    A, B, _, _, scenario = create_random_plant(seed, n, m, continuous)
    real_part = -1.0 if continuous else 0.2
    distinct = [real_part + 0.3j, real_part - 0.3j, -0.1, -0.4, -0.7]
    for poles in ([real_part] * n, distinct[-n:] if n < 4 else distinct[:n]):
        assert np.poly(A - B @ design.place(scenario, poles)) == pytest.approx(np.poly(poles), abs=1e-4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"controller.poles": None, "controller.K0": [4, 0]}, "K0 does not stabilize"),
        ({"clock.period": "10ms"}, "period is too long"),
        ({"controller.iterations": 1}, "period is too long for the gain of iteration 1"),
        ({"controller.poles": [1, -2]}, "negative real parts"),
        ({"controller.poles": ["-1+1j", -2]}, "conjugate pairs"),
        ({"controller.poles": ["fast", -2]}, "list of numbers"),
        ({"controller.poles": ["nan", -2]}, "list of numbers"),
        ({"controller.K0": [5, 1]}, "keep one"),
        ({"cost.R": 0}, "positive definite"),
        ({"controller.B": [0, 0]}, "needs a model"),
    ],
)
def test_pi_offline_invalid_config_raises_bad_input(overrides, message):
    with pytest.raises(BadInput, match=message):
        lossyloop.simulate("pendulum-offline", set=overrides)


@pytest.mark.parametrize("poles", [["-2 + 0.1i", "−2−0.1j"], [-1.5, -2], None])
def test_pi_offline_stored_scenario_gives_same_iterates(poles, tmp_path):
    original = lossyloop.simulate(
        "pendulum-offline", set={"steps": 5, "controller.poles": poles}, out=tmp_path
    )
    assert lossyloop.simulate(tmp_path).summary["policy_iteration"] == original.summary["policy_iteration"]


def test_design_any_controller_kind_uses_nominal_model_and_initial_gain():
    overrides = {"controller.B": [0, 20], "controller.K0": None, "controller.poles": [-3, -4]}
    history = design.policy_iteration(lossyloop.Scenario.load("pendulum", overrides))
    model, B = lossyloop.Loop("pendulum").plant.model, np.array([[0], [20]])
    assert history.K[0] == pytest.approx(control.place(model.A, B, [-3, -4]))
    assert history.K[-1] == pytest.approx(control.lqr(model.A, B, model.Q, model.R)[0])
    assert design.policy_iteration("pendulum", K0=np.array([[9, 1]])).K[0].tolist() == [[9, 1]]


def test_place_uncontrollable_plant_raises_bad_input():
    with pytest.raises(BadInput, match="not controllable"):
        design.place(design.system([[-1, 0], [0, 2]], [0, 1], time="continuous"), [-3, -4])


def test_place_dependent_inputs_reports_rank():
    plant = design.system([[0, 1], [0, 0]], [[0, 0], [1, 2]], time="continuous")
    with pytest.raises(BadInput, match="B has rank 1 for input_count=2"):
        design.place(plant, [-3, -4])


def test_design_command_text_and_json_match_reference():
    assert "0.0367692" in run_cli("design").stdout
    actual = json.loads(run_cli("design", "reactor", "--json").stdout)
    model = lossyloop.Loop("reactor").plant.model
    assert np.allclose(
        actual["policy_iteration"]["K"][-1], control.lqr(model.A, model.B, model.Q, model.R)[0]
    )
    assert list(actual["policy_iteration"]) == ["K", "P", "cost", "carried", "converged"]


@pytest.mark.parametrize("continuous", [True, False])
def test_solve_riccati_solver_failure_emits_no_warning(recwarn, continuous):
    for a, b, q, r in itertools.product([1e-300, 1e-100, 1, 1e100], repeat=4):
        A, B = np.array([[a, a], [1, a]], float), np.array([[0], [b]], float)
        with contextlib.suppress(lossyloop.BadInput), np.errstate(all="ignore"):
            solve_riccati(Model(A, B, q * np.eye(2), r * np.eye(1), continuous, 1.0))
    assert not [warning for warning in recwarn if "QZ" in str(warning.message)]


@pytest.mark.parametrize(
    ("A", "B", "time"),
    [
        ([[2, 1], [0, -1]], [[1], [0]], "continuous"),
        ([[1.2, 1, 0], [0, 0.5, 1], [0, 0, -0.7]], [[1], [0], [0]], "discrete"),
        ([[0, 1], [3, 0]], [[0, 0], [1, 2]], "continuous"),
        ([[0, 1], [-1, 0.5]], [[0], [0.4]], "discrete"),
        ([[1, 2], [-3, -1]], [[0], [1]], "continuous"),
        (np.diag(np.linspace(-3, 0.2, 25)), np.ones((25, 1)), "continuous"),
    ],
    ids=["uncontrollable", "uncontrollable-discrete", "dependent", "unit-circle", "imaginary-axis", "large"],
)
def test_policy_iteration_stabilizable_plant_default_gain_reaches_optimum(A, B, time):
    n, m = np.shape(B)
    expected = (control.lqr if time == "continuous" else control.dlqr)(A, B, np.eye(n), np.eye(m))[0]
    scenario = design.system(A, B, time=time, period=1e-3)
    summary = lossyloop.simulate(scenario, set={"controller.kind": "pi-offline"}).summary
    for actual in (design.policy_iteration(scenario).K[-1], summary["gain"]):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)


def test_policy_iteration_marginal_k0_raises_bad_input():
    with pytest.raises(BadInput, match=r"K0 does not stabilize the plant.*magnitude 1;"):
        design.policy_iteration(design.system([[0, 1], [-1, 0.5]], [0, 0.4], time="discrete"), K0=[0, 0])


@pytest.mark.parametrize(
    ("overrides", "final_position"),
    [
        ({"operating_point.x": [3, 0]}, 3),
        ({"plant.C": [[1, 0]], "cost.Q": 1, "reference": {"kind": "constant", "value": [2]}}, 2),
        ({"controller.packet_length": 3, "channel.actuator.loss": 0.3}, 0),
    ],
)
def test_pi_offline_control_features_keep_gain_and_reach_target(overrides, final_position):
    A, B = [[0, 1], [-2, -1]], [[0], [1]]
    settings = {"steps": 1500, "plant.x0": [1, 0], "controller.kind": "pi-offline"} | overrides
    scenario = lossyloop.Scenario.load(design.system(A, B, time="continuous", period=0.01), settings)
    result, expected = lossyloop.simulate(scenario), control.lqr(A, B, np.eye(2), 1)[0]
    np.testing.assert_allclose(result.summary["gain"], expected)
    np.testing.assert_allclose(design.lqr(scenario).K, expected)
    assert result.x[-1] == pytest.approx([final_position, 0], abs=1e-3)
    assert design.policy_iteration(scenario).cost[-1] == pytest.approx(result.cost, rel=0.01)
