"""A late command on a stiff linear plant, against its modal solution."""

import numpy as np
import pytest
from scipy.linalg import expm

import lossyloop


def advance_exactly(rate, x, u, duration):
    """Return the state and the integral of x₂² for ẋ₁ = x₂ − x₁, ẋ₂ = rate·(u − x₂)."""
    offset, fast = x[1] - u, np.exp(-rate * duration)
    slow = u + (x[0] - u) * np.exp(-duration) + offset * (np.exp(-duration) - fast) / (rate - 1)
    cost = u * u * duration + 2 * u * offset * (1 - fast) / rate + offset**2 * (1 - fast**2) / (2 * rate)
    return [slow, u + offset * fast], cost


@pytest.mark.parametrize("rate", [50, 900, 2e3, 1e5, 1e9, 1e15])
def test_split_step_any_stiffness_matches_closed_form_in_batch_and_alone(rate):
    plant = {"time": "continuous", "A": [[-1, 1], [0, -rate]], "B": [0, rate]}
    scenario = {"steps": 1, "clock": {"period": 0.1}, "plant": plant, "cost": {"Q": [0, 1], "R": 0}}
    dynamics = lossyloop.Loop(scenario | {"controller": {"kind": "gain", "K": [0, 0]}}).plant.dynamics
    lags = np.array([0, 2.0**-20, 1e-3, 0.3, 0.9995, 1 - 2.0**-20])
    x, before, u = np.tile([1.0, -2], (6, 1)), np.full((6, 1), 3.0), np.full((6, 1), -1.0)
    batch_result = np.column_stack(dynamics.advance_state(x, before, u, lags))
    for lag, row in zip(lags.tolist(), batch_result, strict=True):
        middle, first_cost = advance_exactly(rate, x[0], 3, 0.1 * lag)
        end, second_cost = advance_exactly(rate, middle, -1, 0.1 * (1 - lag))
        assert row == pytest.approx([*end, first_cost + second_cost], rel=1e-9)
        assert np.array_equal(np.append(*dynamics.advance_state(x[:1], before[:1], u[:1], lag)), row)


def test_stiff_motor_with_delay_matches_two_exponentials_per_period():
    A, B = np.array([[0, 1, 0], [0, -2, 5e3], [0, -2e4, -4e6]]), np.array([[0], [0], [1e6]])
    scenario = {
        "steps": 50,
        "clock": {"period": 0.002},
        "plant": {"time": "continuous", "A": A, "B": B, "x0": [1, 0, 0]},
        "channel": {"actuator": {"delay": 0.0005}},
        "controller": {"kind": "gain", "K": [2, 0.05, 0]},
    }
    G, z, expected = np.block([[A, B], [np.zeros((1, 4))]]), np.array([1.0, 0, 0, 0]), []
    for _ in range(50):
        expected.append(z[:3])
        z = expm(G * 0.0015) @ np.append((expm(G * 0.0005) @ z)[:3], -2 * z[0] - 0.05 * z[1])
    np.testing.assert_allclose(lossyloop.simulate(scenario).x, expected, rtol=1e-8, atol=1e-10)
