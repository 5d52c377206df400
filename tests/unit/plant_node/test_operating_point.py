"""Operating points, linearizations and costs from a target, against closed forms and SciPy."""

import control
import numpy as np
import plant_samples
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import lossyloop
from node_core.packets import Target

LQR = {"controller": {"kind": "lqr"}}
SPRING = {"time": "continuous", "A": [[0, 1], [-4, -1]], "B": [0, 2], "x0": [0, 0]}


def build_plant(plant, point=None, period=0.05, **tables):
    scenario = {"steps": 1, "clock": {"period": period}, "plant": plant, **LQR, **tables}
    return lossyloop.Loop(lossyloop.Scenario.load(scenario, {"operating_point": point})).plant


@pytest.mark.parametrize(
    ("plant", "x", "u"),
    [
        (SPRING, [3, 0], [6]),
        ({"A": [[0.5, 1], [0, 0.8]], "B": [0, 1]}, [1e7, 5e6], [1e6]),
        ({"kind": "pendulum", "gravity": 10, "torque": 2}, [np.pi / 6, 0], [-2.5]),
    ],
)
@pytest.mark.parametrize("given", ["x", "u", "xu"])
def test_operating_point_missing_part_is_solved_for(plant, x, u, given):
    point = build_plant(plant, {name: {"x": x, "u": u}[name] for name in given}).model.operating_point
    assert [*point.x, *point.u, *point.y] == pytest.approx([*x, *u, *x], rel=1e-9, abs=1e-12)


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"x": [1, 1]}, r"operating_point.x=\[1, 1\] is not an equilibrium"),
        ({"x": [1, 0], "u": [2.01]}, r"changes by \[0, 0.02\]"),
        ({"x": [1, 0, 0]}, "operating_point.x"),
    ],
)
def test_operating_point_not_equilibrium_is_rejected(point, message):
    with pytest.raises(lossyloop.BadInput, match=message):
        build_plant(SPRING, point)


def test_operating_point_input_without_equilibrium_is_rejected():
    with pytest.raises(lossyloop.BadInput, match=r"no equilibrium was found for operating_point.u=\[1\]"):
        build_plant({"kind": "cart-pole"}, {"u": 1})


def test_pendulum_rounded_hanging_point_is_refined_and_linearized():
    model = build_plant({"kind": "pendulum"}, {"x": [3.142, 0], "u": [0]}).model
    assert model.operating_point.x == pytest.approx([np.pi, 0], abs=1e-12)
    np.testing.assert_allclose(model.A, [[0, 1], [-120.42, -1.597]], rtol=1e-8)


def test_device_operating_point_is_completed_or_taken_as_given():
    device = {"kind": "external", "time": "continuous", "A": -2, "B": 4}
    clock = {"clock": {"mode": "realtime"}}
    assert build_plant(device, {"x": 3}, **clock).model.operating_point.u == pytest.approx([1.5])
    assert build_plant(device, {"x": 3, "u": 7}, **clock).model.operating_point.u == [7]
    with pytest.raises(lossyloop.BadInput, match=r"operating_point\.u is missing"):
        build_plant({"kind": "external", "states": 1}, {"x": 3}, **clock)


def test_linear_run_at_operating_point_equals_shifted_run():
    scenario = {"steps": 40, "clock": {"period": 0.05}, "plant": SPRING, **LQR}
    scenario["channel"] = {"actuator": {"loss": 0.3, "delay": 0.02}}
    shifted = lossyloop.simulate(scenario, set={"operating_point.x": [3, 0]})
    plain = lossyloop.simulate(scenario, set={"plant.x0": [-3, 0]})
    np.testing.assert_allclose(shifted.x - [3, 0], plain.x, atol=1e-10)
    assert shifted.cost == pytest.approx(plain.cost, rel=1e-10)


@pytest.mark.parametrize("lag", [0.0, 0.375])
@pytest.mark.parametrize("target_input", [1.0, -0.7], ids=["spring-equilibrium", "no-equilibrium"])
@pytest.mark.parametrize("plant", [SPRING, {"kind": "pendulum"}], ids=["linear", "pendulum"])
def test_continuous_cost_from_target_matches_scipy(plant, target_input, lag):
    Q, target = np.array([[2, 0.5], [0.5, 1]]), Target(np.array([[0.5, 0]]), np.array([[target_input]]))
    dynamics = build_plant(plant, cost={"Q": Q, "R": 0.3}, integration={"tolerance": 1e-8}).dynamics

    def compute_rates(t, z, u):
        acceleration = -4 * z[0] - z[1] + 2 * u
        if plant is not SPRING:
            acceleration = 120.42 * np.sin(z[0]) - 1.597 * z[1] + 29.53 * u
        error = z[:2] - target.x[0]
        return z[1], acceleration, error @ Q @ error + 0.3 * (u - target_input) ** 2

    z = [1, -2, 0]
    for u, duration in ((2, lag * 0.05), (-1, (1 - lag) * 0.05)):
        z = solve_ivp(compute_rates, (0, duration), z, "DOP853", args=(u,), rtol=1e-12, atol=1e-14).y[:, -1]
    x, cost = dynamics.advance_state(
        np.array([[1.0, -2]]), np.array([[2.0]]), np.array([[-1.0]]), lag, target
    )
    assert [*x[0], *cost] == pytest.approx(z, rel=1e-7)


def test_discrete_cost_is_measured_from_reference():
    scenario = {"steps": 30, "plant": {"A": 0.5, "B": 1, "x0": 0}, "reference": {"value": 4}, **LQR}
    result = lossyloop.simulate(scenario)
    assert result.cost == pytest.approx(16 * control.dlqr(0.5, 1, 1, 1)[1].item())


def test_user_plant_origin_not_equilibrium_is_rejected_only_if_model_is_needed(load_sample):
    assert lossyloop.simulate(load_sample("Boom", [0.1, 0])).status == "completed"
    scenario = load_sample("Boom", [0.1, 0], overrides=LQR)
    for function in (lossyloop.simulate, lossyloop.analyze):
        with pytest.raises(lossyloop.BadInput, match=r"origin is not an equilibrium.*\[0, -6\]"):
            function(scenario)


def test_user_plant_at_operating_point_is_linearized_and_held(load_sample):
    scenario = load_sample("Boom", [0.3, 0], steps=200, overrides=LQR | {"operating_point.x": [0.7, 0]})
    model, result = lossyloop.Loop(scenario).plant.model, lossyloop.simulate(scenario)
    np.testing.assert_allclose(
        np.hstack([model.A, model.B]), [[0, 1, 0], [6 * np.sin(0.7), -0.3, 2]], atol=1e-8
    )
    assert [*result.x[-1], *result.applied[-1]] == pytest.approx([0.7, 0, 3 * np.cos(0.7)], abs=1e-6)
    assert result.summary["final_norm"] < 1e-6


def test_user_plant_state_is_solved_near_x0(load_sample):
    scenario = load_sample("Boom", [0.2, 0], overrides={"operating_point.u": 1.5})
    assert lossyloop.Loop(scenario).plant.model.operating_point.x == pytest.approx([np.pi / 3, 0], abs=1e-9)


def test_reactor_in_kelvin_has_steady_state_of_scalar_balance(load_sample):
    def compute_heat_balance(temperature):
        concentration = 1 / (1 + 7.2e10 * np.exp(-8750 / temperature))
        return plant_samples.StirredTank().derivative([concentration, temperature], [295])[1]

    scenario = load_sample("StirredTank", [0.9, 320], overrides=LQR | {"operating_point.u": 295})
    point = lossyloop.Loop(scenario).plant.model.operating_point
    assert point.x[1] == pytest.approx(brentq(compute_heat_balance, 300, 330), rel=1e-10)


def test_user_plant_undefined_at_origin_names_linearization(load_sample):
    with pytest.raises(lossyloop.BadInput, match=r"where lossyloop linearizes it; choose another"):
        lossyloop.Loop(load_sample("StirredTank", [0.9, 320], overrides=LQR))


def test_user_plant_not_differentiable_has_no_model(load_sample):
    with pytest.raises(lossyloop.BadInput, match="not differentiable"):
        lossyloop.Loop(load_sample("DryFriction", [1, 0], overrides=LQR))


def test_user_plant_of_micrometres_is_linearized_accurately(load_sample):
    scenario = load_sample("Levitator", [2e-6, 0], period=1e-5, overrides={"operating_point.x": [2e-6, 0]})
    model = lossyloop.Loop(scenario, needs_model=True).plant.model
    assert (model.A[1, 0], model.B[1, 0]) == pytest.approx((2 * 9.81 / 2e-6, -0.25), rel=1e-6)


def test_discrete_user_plant_is_stabilized_at_fixed_point(load_sample):
    result = lossyloop.simulate(load_sample("Logistic", [0.7], overrides=LQR | {"operating_point.u": 0}))
    assert result.x[-1, 0] == pytest.approx(1 - 1 / 3.5, rel=1e-8)
    assert result.cost == pytest.approx(np.sum((result.x - 1 + 1 / 3.5) ** 2 + result.applied**2))


def test_switch_keeps_operating_point_of_first_mode(load_sample):
    overrides = LQR | {"operating_point.x": [0.7, 0], "plant.switch": [{"step": 5, "weight": 7}]}
    modes = lossyloop.Loop(load_sample("Boom", [0.7, 0], weight=6, overrides=overrides)).plant.modes
    for dynamics, weight in zip(modes.all_dynamics, (6, 7), strict=True):
        assert dynamics.model.operating_point.u == pytest.approx([3 * np.cos(0.7)])
        assert dynamics.model.A[1, 0] == pytest.approx(weight * np.sin(0.7))


def test_run_does_not_depend_on_whether_model_is_needed(load_sample):
    states = []
    for needs_model in (False, True):
        loop = lossyloop.Loop(load_sample("HardSpring", [0.1, 0]), needs_model=needs_model)
        assert loop.plant.model.B.any() == needs_model
        states.append([loop.step().x.tolist() for _ in range(5)])
    assert states[0] == states[1]
