import numpy as np
import pytest
from feature_scenarios import MOTOR
from mpc_reference import INPUT_LIMIT, REACTOR, build_do_mpc
from scipy.linalg import solve_discrete_are
from scipy.optimize import LinearConstraint, minimize
from support import step_batch

import lossyloop

IDEAL_MOTOR = {
    "channel": None,
    "plant.noise": 0,
    "plant.measurement_noise": 0,
    "plant.x0": [0, 0],
    "controller.kind": "mpc",
}
STEP = {"reference": {"kind": "step", "step": 30, "value": [1, 0]}}


def test_mpc_with_active_limits_matches_do_mpc():
    pytest.importorskip("casadi")
    result, peer = lossyloop.simulate(REACTOR), build_do_mpc(tol=1e-12)
    expected = [peer.make_step(x[:, None])[:, 0] for x in result.x[:60]]
    assert np.isclose(np.abs(result.u), INPUT_LIMIT).any(axis=1).sum() >= 10
    np.testing.assert_allclose(result.u, expected, atol=1e-5, rtol=0)
    assert result.summary["solver_failures"] == 0


@pytest.mark.parametrize("seed", range(8))
def test_mpc_sequence_with_preview_and_limits_matches_a_general_optimizer(seed):
    rng, horizon = np.random.default_rng(seed), 6
    A, B, C = 0.5 * rng.normal(size=(3, 3)), rng.normal(size=(3, 1)), rng.normal(size=(1, 3))
    target = np.linalg.solve(np.block([[A - np.eye(3), B], [C, np.zeros((1, 1))]]), [0, 0, 0, 1.0])
    x0, limit = 0.1 * rng.normal(size=3), 1.05 * abs(target[3])
    scenario = {
        "steps": 1,
        "plant": {"A": A, "B": B, "C": C, "input_limit": limit, "x0": x0},
        "estimator": {"P0": 0},  # so the estimate is the origin
        "reference": {"kind": "step", "step": 3, "value": 1},
        "cost": {"Q": 1, "R": 0.1},
        "controller": {"kind": "mpc", "horizon": horizon, "packet_length": horizon, "output_limit": 0.9},
    }
    command = step_batch(scenario, [0], 1)[1][0].command
    P = solve_discrete_are(A, B, np.eye(3), [[0.1]])

    def predict_states(u):
        states = [np.zeros(3)]
        for value in u:
            states.append(A @ states[-1] + B[:, 0] * value)
        return np.array(states)

    def compute_cost(u):
        is_stepped = np.arange(horizon + 1) >= 3
        errors = predict_states(u) - np.outer(is_stepped, target[:3])
        input_errors = u - is_stepped[:-1] * target[3]
        return np.square(errors[:-1]).sum() + 0.1 * input_errors @ input_errors + errors[-1] @ P @ errors[-1]

    output_map = np.array([predict_states(unit)[1:] @ C[0] for unit in np.eye(horizon)]).T
    expected = minimize(
        compute_cost,
        np.zeros(horizon),
        method="SLSQP",
        jac="3-point",
        bounds=[(-limit, limit)] * horizon,
        constraints=LinearConstraint(output_map, -0.9, 0.9),
        tol=1e-13,
    ).x
    np.testing.assert_allclose(np.append(command.u, command.future), expected, atol=1e-4 * limit)


def test_mpc_without_active_limits_equals_lqr():
    overrides = {"plant.input_limit": 100, "controller.packet_length": 3}
    mpc = lossyloop.simulate(MOTOR, set=overrides | {"controller.kind": "mpc"})
    np.testing.assert_allclose(mpc.x, lossyloop.simulate(MOTOR, set=overrides).x, atol=1e-12)


def test_mpc_preview_moves_before_the_step():
    with_preview = lossyloop.simulate(MOTOR, set=IDEAL_MOTOR | STEP)
    without = lossyloop.simulate(MOTOR, set=IDEAL_MOTOR | STEP | {"controller.preview": False})
    assert with_preview.x[30, 0] > 0.01
    assert not without.x[:31].any()


def test_mpc_output_limit_holds_and_is_soft():
    limited = IDEAL_MOTOR | STEP | {"controller.output_limit": ["inf", 0.5], "plant.input_limit": 3}
    assert lossyloop.simulate(MOTOR, set=limited).x[:, 1].max() == pytest.approx(0.5, abs=1e-6)
    infeasible = lossyloop.simulate(MOTOR, set=limited | {"plant.x0": [0, 5]})
    assert infeasible.summary["solver_failures"] == 0
    assert infeasible.u[0, 0] == pytest.approx(-3)


def test_mpc_integral_removes_the_offset_within_asymmetric_limits():
    overrides = IDEAL_MOTOR | {
        "steps": 500,
        "plant.C": [[1, 0]],
        "plant.input_limit": {"min": -0.5, "max": 1},
        "reference": {"kind": "step", "step": 10, "value": 1},
        "disturbance": {"kind": "constant", "value": 0.3},
        "cost.Q": [1, 0],
    }
    offset_free = lossyloop.simulate(MOTOR, set=overrides | {"controller.integral": True})
    assert offset_free.x[-1, 0] == pytest.approx(1, abs=1e-6)
    assert offset_free.u.min() == pytest.approx(-0.5)
    assert abs(lossyloop.simulate(MOTOR, set=overrides).x[-1, 0] - 1) > 0.01


def test_mpc_solver_failure_is_counted_and_sends_a_limited_input():
    scenario = {"steps": 3, "plant": {"A": 2, "B": 1, "x0": 1e25, "input_limit": 1}}
    result = lossyloop.simulate(scenario, set={"controller.kind": "mpc"})
    assert result.summary["solver_failures"] == 3
    assert result.u[:, 0].tolist() == [-1, -1, -1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"controller.output_limit": [1, 2, 3]}, "controller.output_limit"),
        ({"controller.output_limit": {"min": 1, "max": 0}}, "controller.output_limit is empty"),
        ({"controller.horizon": 0}, "controller.horizon"),
        ({"reference": {"kind": "constant", "value": 0, "feedforward": False}}, "reference.feedforward"),
    ],
)
def test_mpc_bad_input_names_the_key(overrides, message):
    with pytest.raises(lossyloop.BadInput, match=message):
        lossyloop.simulate(MOTOR, set=IDEAL_MOTOR | overrides)
