import control
import numpy as np
import pytest
from feature_scenarios import MOTOR

import lossyloop
from node_core.tracking_metrics import TrackingMetrics

ENCODER_STEP = 0.003068
IDEAL = {"channel": None, "plant.noise": 0, "plant.measurement_noise": 0, "plant.x0": [0, 0], "steps": 400}
PID = {"plant.C": [[1, 0]], "reference": {"kind": "step", "value": 1}}


def measure_runs(scenario, overrides, run_count):
    """Return the tracking metrics, the packets sent on both links, and the errors of every step."""
    loop = lossyloop.Loop(lossyloop.Scenario.load(scenario, overrides), range(run_count))
    metrics, packet_count, errors = TrackingMetrics(loop.context.period), 0.0, []
    for _ in range(loop.context.steps):
        metrics.add_step(loop.plant.y, loop.plant.objective.setpoint)
        errors.append(loop.plant.error_norm)
        sent = loop.step().command.sent
        packet_count += np.mean(sent) + np.mean(loop.plant.sends_measurement)
    return metrics.compute_metrics(), packet_count, np.array(errors)


def compute_metrics(outputs, references, period=0.1):
    metrics = TrackingMetrics(period)
    for y, r in zip(outputs, references, strict=True):
        metrics.add_step(np.array([[y]], dtype=float), np.array([r], dtype=float))
    return {name: values.item() for name, values in metrics.compute_metrics().items()}


@pytest.mark.parametrize("seed", range(10))
def test_tracking_metrics_match_step_info(seed):
    rng = np.random.default_rng(seed)
    frequency, damping, size = rng.uniform(1, 5), rng.uniform(0.15, 1.2), rng.uniform(-3, 3)
    system = control.tf([size * frequency**2], [1, 2 * damping * frequency, frequency**2])
    t = 0.05 * np.arange(800)
    y = control.step_response(system, t).outputs
    expected = control.step_info(y, t, final_output=size)
    # The same response, seven steps later and from another level.
    metrics = compute_metrics(np.append(np.zeros(7), y) + 2, [2] * 7 + [2 + size] * 800, 0.05)
    assert metrics["overshoot"] == pytest.approx(expected["Overshoot"], abs=1e-9)
    assert metrics["settling_time"] == pytest.approx(expected["SettlingTime"])
    assert metrics["iae"] == pytest.approx(np.abs(size - y).sum() * 0.05)
    assert metrics["final_error"] == pytest.approx(abs(size - y[-1]), abs=1e-12)


def test_tracking_metrics_of_a_ramp_an_unsettled_and_a_moving_reference():
    ramp = compute_metrics([0, 0, 0.5, 1.5, 2.2, 2, 2], [0, 0, 1, 2, 2, 2, 2])
    assert (ramp["overshoot"], ramp["settling_time"]) == pytest.approx((10, 0.3))
    assert compute_metrics([0, 0.5], [1, 1])["settling_time"] == np.inf
    moving = compute_metrics([0, 1, 2], [0, 1, 2])
    assert np.isnan([moving["overshoot"], moving["settling_time"]]).all()


def test_servo_with_bursty_loss_and_a_load_ends_within_the_encoder_resolution():
    _, _, errors = measure_runs("servo", {"steps": 1000}, 50)
    assert errors[-200:].mean(axis=0).max() < ENCODER_STEP
    without_integral = {"controller.integral": False, "estimator": None}
    assert measure_runs("servo", without_integral, 50)[2][-1].min() > 10 * ENCODER_STEP


def test_servo_with_triggers_sends_a_fifth_of_the_packets_for_a_tenth_more_iae():
    triggers = {
        "channel.sensor.trigger": {"kind": "model-based", "threshold": 0.002, "max_silence": 15},
        "channel.actuator.trigger": {"kind": "send-on-delta", "threshold": 0.01},
    }
    periodic, periodic_count, _ = measure_runs("servo", {"seed": 7}, 200)
    triggered, triggered_count, _ = measure_runs("servo", triggers | {"seed": 7}, 200)
    assert triggered_count <= periodic_count / 5
    assert triggered["iae"].mean() <= 1.1 * periodic["iae"].mean()


def test_pid_matches_its_transfer_function():
    kp, ki, kd, filter_time, period = 4, 3, 0.8, 0.03, 0.02
    controller = {"kind": "pid", "kp": kp, "ki": ki, "kd": kd, "derivative_filter": filter_time}
    result = lossyloop.simulate(MOTOR, set=IDEAL | PID | {"controller": controller})
    z = control.tf([1, 0], [1], period)
    plant = control.c2d(control.tf([10], [1, 2, 0]), period)
    derivative = kd * (z - 1) / ((filter_time + period) * z - filter_time)
    closed_loop = control.feedback((kp + ki * period / (z - 1)) * control.feedback(plant, derivative))
    expected = control.step_response(closed_loop, period * np.arange(400)).outputs
    np.testing.assert_allclose(result.x[:400, 0], expected, atol=1e-8)


def test_pid_integral_does_not_wind_up_at_a_limit():
    scenario = {
        "steps": 260,
        "plant": {"A": 0.5, "B": 0.5, "x0": 0, "input_limit": {"min": 0, "max": 1}},
        "reference": {"kind": "step", "step": 200, "initial": 5, "value": 0.5},
        "controller": {"kind": "pid", "kp": 0.1, "ki": 0.3},
    }
    result = lossyloop.simulate(scenario)
    assert result.x[199, 0] == pytest.approx(1)
    assert result.x[250, 0] == pytest.approx(0.5, abs=1e-3)


def test_reference_feedforward_holds_the_setpoint_at_no_cost():
    scenario = {
        "steps": 100,
        "plant": {"A": [[0.5, 1], [0, 0.8]], "B": [0, 1], "C": [1, 0], "x0": [0, 0]},
        "reference": {"kind": "constant", "value": 2},
        "disturbance": {"kind": "constant", "value": 0.7, "feedforward": True},
        "controller": {"kind": "lqr"},
    }
    result = lossyloop.simulate(scenario)
    np.testing.assert_allclose(result.x[-1], [2, 1], atol=1e-9)
    assert result.u[-1, 0] == pytest.approx(0.2 - 0.7)
    assert lossyloop.simulate(scenario, set={"steps": 200}).cost == pytest.approx(result.cost)


@pytest.mark.parametrize("name", ["servo", "quadruple-tank", "cart-pole-encoders"])
def test_bundled_tracking_scenario_reaches_its_setpoint(name):
    _, _, errors = measure_runs(name, {}, 10)
    assert errors[-1].max() < 0.03 * errors.max()
