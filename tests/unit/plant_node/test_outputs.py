"""Outputs, noise covariances and input ranges of the built-in plants, and `from_system`."""

import control
import numpy as np
import pytest
from scipy import signal

import lossyloop

ENCODERS = {"pendulum": [[1, 0]], "cart-pole": [[1, 0, 0, 0], [0, 0, 1, 0]]}


@pytest.mark.parametrize(("kind", "minimum"), [("pendulum", -0.4), ("cart-pole", -0.7)])
def test_nonlinear_plant_with_encoders_and_input_range_is_stabilized(kind, minimum):
    C = np.array(ENCODERS[kind])
    plant = {"kind": kind, "C": C, "x0": 0.05 * C.sum(axis=0), "input_limit": {"min": minimum, "max": 3}}
    scenario = {"steps": 900, "clock": {"period": 0.01}, "plant": plant, "controller": {"kind": "lqr"}}
    result = lossyloop.simulate(scenario, set={"cost.R": 0.01})
    np.testing.assert_array_equal(lossyloop.Loop(scenario).plant.model.Q, C.T @ C)
    assert result.applied.min() == minimum
    assert result.applied.max() <= 3
    assert result.summary["final_norm"] < 1e-4


@pytest.mark.parametrize("kind", ENCODERS)
def test_noise_covariances_match_samples(kind):
    n = len(ENCODERS[kind][0])
    W, V = 1e-4 * (np.eye(n) + 0.5), 1e-2 * np.array([[2, -1], [-1, 1]])
    plant = {"kind": kind, "C": np.eye(2, n), "x0": np.zeros(n)}
    plant |= {"noise": {"covariance": W}, "measurement_noise": {"covariance": V}}
    scenario = {"steps": 1, "clock": {"period": 0.01}, "plant": plant, "controller": {"kind": "lqr"}}
    plant = lossyloop.Loop(scenario, range(4000)).plant
    np.testing.assert_allclose(np.cov(plant.measure_output().T), V, rtol=0.12)
    plant.step()
    np.testing.assert_allclose(np.cov(plant.x.T), W, rtol=0.2)


@pytest.mark.parametrize("create_system", [control.tf, signal.lti])
@pytest.mark.parametrize("gain", [1, 1000])
def test_from_system_keeps_gain_of_transfer_function(create_system, gain):
    scenario = lossyloop.from_system(create_system([gain], [1, 0.5, -3]), period=0.01, steps=1500)
    model = lossyloop.Loop(scenario).plant.model
    assert (model.C @ np.linalg.solve(-model.A, model.B)).item() == pytest.approx(-gain / 3)
    result = lossyloop.simulate(scenario, set={"reference.value": 2})
    assert result.applied[-1, 0] == pytest.approx(-6 / gain, rel=1e-4)


def test_from_system_state_feedback_ignores_output():
    plants = [
        lossyloop.from_system(control.ss(-1, 2, C, D), period=0.1, feedback="state").data["plant"]
        for C, D in ((1, 0), (5, 3))
    ]
    assert plants[0] == plants[1] == {"time": "continuous", "A": [[-1]], "B": [[2]]}


def test_from_system_feedthrough_or_unknown_feedback_is_rejected():
    with pytest.raises(lossyloop.BadInput, match=r"direct feedthrough, D=\[\[2.0\]\]"):
        lossyloop.from_system(control.tf([2, 1], [1, 1]), period=0.1)
    with pytest.raises(lossyloop.BadInput, match="feedback must be"):
        lossyloop.from_system(control.tf([1], [1, 1]), period=0.1, feedback="outputs")
