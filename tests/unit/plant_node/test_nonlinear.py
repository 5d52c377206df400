"""The nonlinear plants, against SciPy's integrator and the laws of mechanics."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import lossyloop


def create_dynamics(plant, period=0.01, runs=None, **tables):
    scenario = {"steps": 1, "clock": {"period": period}, "plant": plant, "controller": {"kind": "lqr"}}
    return lossyloop.Loop(scenario | tables, runs).plant.dynamics


@pytest.mark.parametrize(("period", "lag"), [(1e-4, 0.0), (0.002, 0.3), (0.05, 0.75)])
def test_pendulum_step_and_cost_match_scipy(period, lag):
    Q = np.array([[5, 0.5], [0.5, 1]])
    dynamics = create_dynamics({"kind": "pendulum"}, period, cost={"Q": Q, "R": 0.01})

    def compute_derivative(t, z, u):
        return z[1], 120.42 * np.sin(z[0]) - 1.597 * z[1] + 29.53 * u, z[:2] @ Q @ z[:2] + 0.01 * u * u

    z = [1.2, -0.7, 0.0]
    for u, duration in ((2.0, lag * period), (-3.0, (1 - lag) * period)):
        z = solve_ivp(compute_derivative, (0, duration), z, "DOP853", args=(u,), rtol=1e-12, atol=1e-14).y[
            :, -1
        ]
    x, cost = dynamics.advance_state(np.array([[1.2, -0.7]]), np.array([[2.0]]), np.array([[-3.0]]), lag)
    assert x[0] == pytest.approx(z[:2], rel=1e-7)
    assert cost[0] == pytest.approx(z[2], rel=1e-7)


def test_cart_pole_constant_force_satisfies_energy_and_momentum_balance():
    M, m, length, force = 1.5, 0.4, 0.7, 2.0
    plant = {"kind": "cart-pole", "cart_mass": M, "pole_mass": m, "length": length, "friction": 0}
    dynamics = create_dynamics(plant, 2.0)

    def compute_energy_and_momentum(position, speed, angle, angular_speed):
        pole_velocity_x, pole_velocity_y = (
            speed + length * angular_speed * np.cos(angle),
            -length * angular_speed * np.sin(angle),
        )
        kinetic = M * speed**2 / 2 + m * (pole_velocity_x**2 + pole_velocity_y**2) / 2
        return np.array([kinetic + m * 9.81 * length * np.cos(angle), M * speed + m * pole_velocity_x])

    start, u = np.array([[0.0, 0.3, 0.5, -1.0]]), np.array([[force]])
    end = dynamics.advance_state(start, u, u, 0.0)[0][0]
    assert abs(end[2] - start[0, 2]) > 1
    increase = compute_energy_and_momentum(*end) - compute_energy_and_momentum(*start[0])
    assert increase == pytest.approx([force * end[0], force * 2.0], rel=1e-5)


@pytest.mark.parametrize("kind", ["pendulum", "cart-pole"])
def test_nominal_model_equals_numerical_linearization(kind):
    dynamics = create_dynamics({"kind": kind})
    n, m = dynamics.model.B.shape
    step_size = 1e-6
    x, u = np.hsplit(step_size * np.eye(n + m), [n])  # each row of the batch perturbs one coordinate
    jacobian = (dynamics.derivative(x, u) - dynamics.derivative(-x, -u)).T / (2 * step_size)
    A, B = np.hsplit(jacobian, [n])
    assert np.allclose(dynamics.model.A, A, atol=1e-7)
    assert np.allclose(dynamics.model.B, B, atol=1e-7)


@pytest.mark.parametrize("kind", ["pendulum", "cart-pole"])
def test_dynamics_single_run_equals_batch_row(kind):
    dynamics, random = create_dynamics({"kind": kind}), np.random.default_rng(0)
    x, (before, u) = 3 * random.normal(size=(300, dynamics.model.n)), random.normal(size=(2, 300, 1))
    lag = random.uniform(size=300) * (np.arange(300) % 3 > 0)
    batch_result = np.column_stack(dynamics.advance_state(x, before, u, lag))
    for i in range(300):
        single_result = dynamics.advance_state(x[i, None], before[i, None], u[i, None], lag.item(i))
        assert np.array_equal(np.column_stack(single_result)[0], batch_result[i])
