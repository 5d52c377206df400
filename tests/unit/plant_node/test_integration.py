"""The integration of nonlinear plants, against SciPy at tight tolerances and against closed forms."""

import numpy as np
import plant_samples
import pytest
from scipy.integrate import solve_ivp
from support import step_batch

import lossyloop


def solve_reference(plant, x0, u, times, method="DOP853", atol=1e-13):
    solution = solve_ivp(
        lambda t, x: plant.derivative(x, [u]), (0, times[-1]), x0, method, times, rtol=1e-11, atol=atol
    )
    assert solution.success
    return solution.y.T


def test_hard_spring_far_from_origin_matches_scipy(load_sample):
    result = lossyloop.simulate(load_sample("HardSpring", [4, 0], period=0.04, steps=60))
    expected = solve_reference(plant_samples.HardSpring(), [4, 0], 0, result.t)
    assert (np.abs(result.x - expected) / np.abs(expected).max(axis=0)).max() < 60 * 1e-6


@pytest.mark.parametrize(
    ("name", "x0", "u"), [("ShiftedTank", [0, 0], 6.0), ("StirredTank", [0.4, 355], 304.0)]
)
def test_reactor_with_ignition_stays_bounded_and_matches_scipy(load_sample, name, x0, u):
    result = lossyloop.simulate(load_sample(name, x0, u=u, steps=50))
    expected = solve_reference(getattr(plant_samples, name)(), x0, u, result.t, "LSODA")
    assert result.status == "completed"
    assert np.ptp(expected[:, 1]) > 40
    assert (np.abs(result.x - expected) / np.abs(expected).max(axis=0)).max() < 1e-4


@pytest.mark.parametrize("inductance", [1e-6, 1e-12])
def test_stiff_motor_matches_scipy(load_sample, inductance):
    result = lossyloop.simulate(load_sample("FanMotor", [0, 0], period=0.01, u=12.0, inductance=inductance))
    expected = solve_reference(plant_samples.FanMotor(inductance), [0, 0], 12, result.t, "Radau", 1e-9)
    np.testing.assert_allclose(result.x, expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:scipy")  # in the Jacobian of the reference
@pytest.mark.parametrize("seed", range(24))
def test_random_plant_step_and_cost_meet_tolerance(load_sample, seed):
    rng = np.random.default_rng(seed)
    stiffness, period = 10.0 ** rng.choice([0, 1, 2, 4, 7]), 10 ** rng.uniform(-3, 0)
    scale = 10 ** rng.uniform(-3, 4, 3)
    x0, (before, u), lag = scale * rng.normal(size=3), rng.normal(size=2), rng.choice([0, rng.uniform()])
    arguments = {"index": seed, "stiffness": stiffness, "scale": scale}
    scenario = load_sample("RandomNetwork", x0, period=period, overrides={"cost.Q": scale**-2}, **arguments)
    plant, z = plant_samples.RandomNetwork(**arguments), [*x0, 0]

    def compute_rates(t, z, u):
        return [*plant.derivative(z[:3], [u]), np.sum((z[:3] / scale) ** 2) + u * u]

    method = "Radau" if stiffness * period > 100 else "DOP853"
    for value, duration in ((before, lag * period), (u, (1 - lag) * period)):
        options = {"args": (value,), "rtol": 1e-10, "atol": 1e-12 * np.append(scale, period)}
        z = solve_ivp(compute_rates, (0, duration), z, method, **options).y[:, -1]
    dynamics = lossyloop.Loop(scenario).plant.dynamics
    with np.errstate(all="ignore"):
        x, cost = dynamics.advance_state(x0[None], np.array([[before]]), np.array([[u]]), float(lag))
    assert (np.abs(x[0] - z[:3]) / np.maximum(np.abs(x0), np.abs(z[:3]))).max() < 2e-6
    assert cost[0] == pytest.approx(z[3], rel=1e-5)


@pytest.mark.parametrize("kind", ["pendulum", "cart-pole"])
def test_builtin_plant_at_high_speed_meets_tolerance_in_batch_and_alone(kind):
    scenario = {"steps": 1, "clock": {"period": 0.02}, "plant": {"kind": kind}, "controller": {"kind": "lqr"}}
    dynamics, rng = lossyloop.Loop(scenario).plant.dynamics, np.random.default_rng(1)
    x, u = rng.normal(size=(30, dynamics.model.n)), 10 * rng.normal(size=(30, 1))
    x[:, -1] *= np.geomspace(1, 1000, 30)
    x_next, cost = dynamics.advance_state(x, u, u, 0.0)
    for i in range(30):
        expected = solve_ivp(
            lambda t, z, i=i: dynamics.compute_rates(z, u[i]),
            (0, 0.02),
            x[i],
            "DOP853",
            rtol=1e-12,
            atol=1e-13,
        ).y
        assert (np.abs(x_next[i] - expected[:, -1]) / np.abs(expected).max(axis=1)).max() < 3e-6
        single_result = dynamics.advance_state(x[i, None], u[i, None], u[i, None], 0.0)
        assert np.array_equal(np.append(*single_result), np.append(x_next[i], cost[i]))


def test_stiff_builtin_plant_matches_slow_manifold():
    plant = {"kind": "pendulum", "damping": 1e8, "gravity": 0, "torque": 1e8, "x0": [1, 0]}
    scenario = {
        "steps": 4,
        "clock": {"period": 0.1},
        "plant": plant,
        "controller": {"kind": "gain", "K": [2, 0]},
    }
    assert lossyloop.simulate(scenario).x[:, 0] == pytest.approx(0.8 ** np.arange(4), rel=1e-6)


@pytest.mark.parametrize("name", ["HardSpring", "FanMotor"])
def test_user_plant_single_run_equals_batch_row(load_sample, name):
    overrides = {"channel.actuator": {"delay": {"kind": "uniform", "high": 0.03}, "loss": 0.3}}
    scenario = load_sample(name, {"uniform": [3, 1]}, period=0.02, steps=8, u=1.0, overrides=overrides)
    _, steps = step_batch(scenario, range(5), 8)
    for run in (0, 4):
        single_result = lossyloop.simulate(scenario, set={"run": run})
        np.testing.assert_array_equal(single_result.x, [step.x[run] for step in steps])


def test_tolerance_key_controls_error(load_sample):
    expected = solve_reference(plant_samples.HardSpring(), [2, 0], 0, [0, 0.1])[-1]
    for tolerance in (1e-3, 1e-6, 1e-9):
        scenario = load_sample("HardSpring", [2, 0], steps=2, overrides={"integration.tolerance": tolerance})
        assert lossyloop.simulate(scenario).x[1] == pytest.approx(expected, rel=2 * tolerance)


def test_forcing_through_time_state_matches_closed_form(load_sample):
    result = lossyloop.simulate(load_sample("Forced", [0, 0], period=0.02))
    assert result.x[:, 1] == pytest.approx(np.sin(300 * result.t) / 300, abs=2e-8)


def test_dry_friction_stops_and_sticks_as_closed_form(load_sample):
    result = lossyloop.simulate(load_sample("DryFriction", [0, 1], u=0.5))
    moving_time = np.minimum(result.t, 1 / 1.5)
    expected = np.column_stack([moving_time - 0.75 * moving_time**2, 1 - 1.5 * moving_time])
    np.testing.assert_allclose(result.x, expected, atol=1e-6)


def test_tank_that_empties_matches_closed_form(load_sample):
    result = lossyloop.simulate(load_sample("Orifice", [1], period=0.3, steps=10, clamped=True))
    assert result.x[:, 0] == pytest.approx(np.maximum(1 - result.t / 2, 0) ** 2, abs=1e-6)


def test_trial_point_outside_domain_is_not_an_error(load_sample):
    result = lossyloop.simulate(load_sample("Orifice", [1], period=1, steps=6, u=0.01))
    assert result.status == "completed"
    assert result.x[-1, 0] == pytest.approx(1e-4, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "u", "cause"), [("Singular", 0.0, "x=[1]"), ("Orifice", -1.0, "Orifice raised ValueError")]
)
def test_failed_integration_aborts_and_is_not_divergence(load_sample, name, u, cause):
    scenario = load_sample(name, [0.5], period=0.3, u=u)
    result = lossyloop.simulate(scenario)
    assert result.status == "aborted"
    assert "the integration failed" in result.summary["reason"]
    assert cause in result.summary["reason"]


@pytest.mark.parametrize(
    ("exponential", "x0", "escape_time"), [(False, 0.8, 1.25), (True, -0.5, np.exp(0.5))]
)
def test_finite_escape_time_diverges_in_its_step(load_sample, exponential, x0, escape_time):
    result = lossyloop.simulate(load_sample("Escaping", [x0], exponential=exponential))
    assert result.status == "diverged"
    assert result.t[-1] < escape_time < result.t[-1] + 0.1


def test_unstable_cart_pole_diverges():
    overrides = {"controller": {"kind": "gain", "K": [-30, -30, 0, 0]}}
    result = lossyloop.simulate("cart-pole", set=overrides)
    assert result.status == "diverged"
    assert result.summary["final_norm"] > 1000


def test_diverged_run_in_batch_is_never_evaluated_outside_its_domain(load_sample):
    overrides = {"plant.noise": [0, 3], "plant.bound": 330}
    scenario = load_sample("StirredTank", [0.877, 324.5], u=300.0, overrides=overrides)
    loop, _ = step_batch(scenario, range(6), 20)
    expected = [lossyloop.simulate(scenario, set={"run": run}).status == "diverged" for run in range(6)]
    assert loop.plant.diverged.tolist() == expected
    assert 0 < sum(expected) < 6
