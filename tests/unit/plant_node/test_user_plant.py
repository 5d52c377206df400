"""A user's plant class: its outputs, its hidden state and its errors."""

import numpy as np
import pytest

import lossyloop

LQR = {"controller": {"kind": "lqr"}}


def test_derivative_with_hidden_state_is_rejected_before_run(load_sample):
    with pytest.raises(lossyloop.BadInput, match=r"CallCounter\.derivative depends on hidden state"):
        lossyloop.Loop(load_sample("CallCounter", [1], load_call=1))


def test_derivative_with_late_hidden_state_aborts_run(load_sample):
    result = lossyloop.simulate(load_sample("CallCounter", [1], load_call=100))
    assert result.status == "aborted"
    assert "depends on hidden state" in result.summary["reason"]


def test_derivative_with_unused_call_counter_completes(load_sample):
    result = lossyloop.simulate(load_sample("CallCounter", [1], load_call=10**9))
    assert result.x[:, 0] == pytest.approx(np.exp(-result.t), rel=1e-6)


def test_step_with_hidden_state_runs_but_has_no_model(load_sample):
    assert lossyloop.simulate(load_sample("StepCounter", [0], steps=4)).x[:, 0].tolist() == [0, 1, 2.5, 4.25]
    with pytest.raises(lossyloop.BadInput, match=r"lqr needs a model: .*hidden state"):
        lossyloop.Loop(load_sample("StepCounter", [0], overrides=LQR))


@pytest.mark.parametrize("result", ["None", [1, 2, 3], ["a", "b"], [[1], 2]])
def test_derivative_wrong_result_is_not_reported_as_exception_of_class(load_sample, result):
    with pytest.raises(lossyloop.BadInput, match=r"^\S+\.derivative must return 2 number\(s\), not "):
        lossyloop.Loop(load_sample("ConfigurableResult", [0, 0], result=result))


def test_derivative_nan_aborts_and_is_not_divergence(load_sample):
    result = lossyloop.simulate(load_sample("ConfigurableResult", [0, 0], result=["nan", 1]))
    assert result.status == "aborted"
    assert "returned [nan, 1] at x=[0, 0]" in result.summary["reason"]


def test_derivative_division_by_zero_aborts_and_is_not_divergence(load_sample):
    result = lossyloop.simulate(load_sample("Singular", [1]))
    assert result.status == "aborted"
    assert "divide by zero" in result.summary["reason"]


def test_derivative_exception_at_reached_state_names_its_line(load_sample):
    result = lossyloop.simulate(load_sample("StirredTank", [1, -5]))
    assert "raised ValueError: the temperature must be positive (plant_samples.py" in result.summary["reason"]


def test_class_argument_named_tolerance_reaches_class(load_sample):
    scenario = load_sample("ConfigurableResult", [0, 0], result=[1, 2], tolerance=5)
    assert lossyloop.Loop(scenario).config.plant.plugin.arguments["tolerance"] == 5


@pytest.mark.parametrize("cost", [{"R": 0.01}, {"Q": [1, 0.1], "R": 0.01}])
def test_linear_class_with_output_equals_builtin_plant(load_sample, cost):
    overrides = LQR | {
        "cost": cost,
        "reference": {"kind": "step", "step": 5, "value": 2},
        "channel.actuator": {"loss": 0.2, "delay": 0.01},
        "plant.measurement_noise": 0.01,
    }
    scenario = load_sample("LinearMotor", [0.2, 0], period=0.02, steps=60, overrides=overrides)
    plant = {"time": "continuous", "A": [[0, 1], [0, -2]], "B": [0, 10], "C": [3, 0], "x0": [0.2, 0]}
    expected = lossyloop.simulate(scenario, set={"plant": plant | {"measurement_noise": 0.01}})
    result = lossyloop.simulate(scenario)
    np.testing.assert_allclose(result.x, expected.x, atol=1e-5)
    assert result.cost == pytest.approx(expected.cost, rel=1e-5)


def test_nonlinear_output_is_linearized_and_follows_setpoint(load_sample, tmp_path):
    overrides = {
        "controller": {"kind": "lqr", "integral": True},
        "operating_point.x": [0.4, 0],
        "reference.value": 1.5,
        "cost.R": 0.01,
    }
    scenario = load_sample("BoomWithHeightSensor", [0.4, 0], period=0.02, steps=500, overrides=overrides)
    np.testing.assert_allclose(lossyloop.Loop(scenario).plant.model.C, [[np.cos(0.4), 0]], atol=1e-9)
    result = lossyloop.simulate(scenario, out=tmp_path / "run")
    assert result.x[-1, 0] == pytest.approx(np.pi / 6, abs=1e-3)
    assert lossyloop.simulate(tmp_path / "run").cost == result.cost


def test_output_without_estimator_is_not_linearized(load_sample):
    loop = lossyloop.Loop(load_sample("BoomWithHeightSensor", [0.4, 0], overrides={"estimator": "none"}))
    assert not loop.plant.model.C.any()
    assert loop.plant.measure_output().item() == 1 + np.sin(0.4)
