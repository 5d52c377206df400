"""Buffers, delays, estimators and integrators, against published limits and the simulator's moments."""

import numpy as np
import pytest
from analysis_support import DEADBEAT_OVERRIDES, LOSS_KEY, SENSOR_LOSS_KEY, assert_mean_matches

import lossyloop
from lossyloop import Loop, Scenario

SERVO = {
    "steps": 14,
    "clock": {"period": 0.1},
    "plant": {
        "time": "continuous",
        "A": [[0, 1], [1, -0.5]],
        "B": [[0], [2]],
        "x0": [1, 0],
        "noise": 0.02,
        "measurement_noise": 0.03,
    },
    "channel": {"actuator": {"loss": 0.25}},
    "cost": {"R": 0.1},
    "controller": {"kind": "lqr"},
}
DISCRETE = {"plant.time": "discrete", "plant.A": [[1, 0.1], [0.1, 0.95]], "plant.B": [[0.01], [0.2]]}
DELAY_KEY = "channel.actuator.delay"
BUFFER = {"controller.packet_length": 3}
HOLD = {"plant.on_loss": "hold"}
COMPENSATE = {"controller.compensate_delay": True}
SENSOR_LOSS = {SENSOR_LOSS_KEY: 0.2}
BURSTS = {LOSS_KEY: {"kind": "gilbert-elliott", "rate": 0.3, "burst": 3}}
OUTPUT = {"plant.C": [[1, 0]]}
OBSERVER = OUTPUT | SENSOR_LOSS | {"estimator": {"kind": "luenberger", "poles": [-4, -6]}}
NO_ACKS = {"controller.acks": False}
INTEGRAL = {"controller.integral": True, "controller.integral_weight": 20}
PID = OUTPUT | {"controller": {"kind": "pid", "kp": 4, "ki": 3, "kd": 2}}

# Loops that are time-invariant from the first step on.
TRANSIENT_OVERRIDES = {
    "buffer": BUFFER | SENSOR_LOSS,
    "buffer-bursts-hold": BUFFER | BURSTS | HOLD,
    "buffer-wrong-model": BUFFER | BURSTS | {"controller.A": [[0, 1], [4, 1]]},
    "delay": {DELAY_KEY: 0.2},
    "delay-fraction": {DELAY_KEY: 0.1, "channel.sensor.delay": 0.06} | SENSOR_LOSS,
    "delay-fraction-hold": {DELAY_KEY: 0.07} | HOLD,
    "delay-discrete": DISCRETE | {DELAY_KEY: 0.25, "plant.on_late": "apply"},
    "delay-dropped": DISCRETE | {DELAY_KEY: 0.1},
    "compensation": COMPENSATE | SENSOR_LOSS | {DELAY_KEY: 0.25},
    "compensation-buffer-hold": COMPENSATE | BUFFER | HOLD | BURSTS | {DELAY_KEY: 0.3},
    "compensation-wrong-delay": {DELAY_KEY: 0.3, "controller.compensate_delay": "150ms"},
    "observer": OBSERVER | {"controller.start": 3},
    "observer-without-acks": OBSERVER | NO_ACKS | BUFFER | {DELAY_KEY: 0.15},
    "observer-ack-loss": OBSERVER | HOLD | {"channel.ack.loss": 0.4},
    "observer-delays": OBSERVER | COMPENSATE | {"channel.sensor.delay": 0.15, DELAY_KEY: 0.13},
    "integral": INTEGRAL | SENSOR_LOSS | BUFFER,
    "integral-observer": INTEGRAL | OBSERVER | {"channel.sensor.delay": 0.2},
    "pi": OUTPUT | SENSOR_LOSS | {"controller": {"kind": "pid", "kp": 2, "ki": 3}},
    "output-gain": OUTPUT | {"estimator.kind": "none", "controller": {"kind": "gain", "K": [2]}},
    "operating-point": BUFFER | {"operating_point.x": [2, 0]},
}
STEADY_OVERRIDES = {
    "zero": SENSOR_LOSS,
    "hold": HOLD,
    # Longer bursts would make the variance of the cost infinite.
    "hold-bursts": HOLD | {LOSS_KEY: {"kind": "gilbert-elliott", "rate": 0.15, "burst": 1.6}},
    "hold-loss-aware": HOLD | {"controller.loss_aware": True},
    "kicks": {"plant.kicks": {"every": 5, "size": 0.2}},
    "compensation-buffer": COMPENSATE | BUFFER | {DELAY_KEY: 0.25},
    "observer-without-acks": OBSERVER | NO_ACKS,
    "kalman": OUTPUT | HOLD,
    "kalman-wrong-model": OUTPUT | {"controller.A": [[0, 1], [0.5, -1]], "channel.sensor.delay": 0.1},
    "kalman-integral": OUTPUT | INTEGRAL | COMPENSATE | BUFFER | {DELAY_KEY: 0.1},
    "pid": PID | HOLD,
    "pid-observer": PID | OBSERVER,
}


def simulate_mean_costs(scenario):
    """Return each run's mean cost per step after the transient."""
    loop, transient_steps, step_count = Loop(scenario, range(1500)), 150, 150
    for _ in range(transient_steps):
        loop.step()
    initial_costs = loop.plant.cost
    for _ in range(step_count):
        loop.step()
    return (loop.plant.cost - initial_costs) / step_count


@pytest.mark.parametrize("name", TRANSIENT_OVERRIDES)
def test_second_moment_linear_loop_matches_simulator(name):
    scenario = Scenario.load(SERVO, TRANSIENT_OVERRIDES[name])
    exact, loop = lossyloop.analyze(scenario).second_moment(), Loop(scenario, range(20_000))
    for k in range(1, len(exact)):
        loop.step()
        assert_mean_matches(loop.plant.norm**2, exact[k], max_relative_error=0.02)


@pytest.mark.parametrize("name", TRANSIENT_OVERRIDES)
def test_mean_square_radius_linear_loop_is_growth_of_second_moment(name):
    noiseless = {"plant.noise": 0, "plant.measurement_noise": 0, "steps": 1200}
    analysis = lossyloop.analyze(SERVO, set=TRANSIENT_OVERRIDES[name] | noiseless)
    moment = analysis.second_moment()
    growth = (moment[1100:1200].sum() / moment[300:400].sum()) ** (1 / 800)
    assert growth == pytest.approx(analysis.mean_square_radius, rel=2e-3)


@pytest.mark.parametrize("name", STEADY_OVERRIDES)
def test_expected_cost_linear_loop_matches_simulated_mean(name):
    scenario = Scenario.load(SERVO, STEADY_OVERRIDES[name])
    expected_cost = lossyloop.analyze(scenario).expected_cost
    assert_mean_matches(simulate_mean_costs(scenario), expected_cost, max_relative_error=0.02)


@pytest.mark.parametrize("overrides", [{}, HOLD | BUFFER, {"controller.loss_aware": True}])
def test_expected_cost_kalman_with_sensor_loss_is_null_with_tight_upper_bound(overrides):
    scenario = Scenario.load(SERVO, OUTPUT | {SENSOR_LOSS_KEY: 0.4} | overrides)
    analysis, mean_cost = lossyloop.analyze(scenario), simulate_mean_costs(scenario).mean()
    assert analysis.expected_cost is None
    assert "Kalman gain varies" in analysis.not_applicable["expected_cost"]
    assert mean_cost < analysis.expected_cost_bound < 1.25 * mean_cost


def test_expected_cost_scalar_plant_matches_closed_form():
    a, gain, p, variance = 1.2, 0.9, 0.3, 0.25
    scenario = {
        "steps": 1,
        "plant": {"A": a, "B": 1, "noise": 0.5},
        "controller": {"kind": "gain", "K": gain},
    }
    mean_square = variance / (1 - p * a**2 - (1 - p) * (a - gain) ** 2)
    expected = mean_square * (1 + (1 - p) * gain**2)
    assert lossyloop.analyze(scenario, set={LOSS_KEY: p}).expected_cost == pytest.approx(expected)


@pytest.mark.parametrize(
    ("alpha", "packet_length", "expected"),
    [(1.5, 1, 0.4343), (2, 1, 0.2448), (1.5, 2, 0.6667), (2, 2, 0.5), (1.5, 4, 0.6667), (2, 30, 0.5)],
)
def test_gain_limit_deadbeat_gain_with_buffer_matches_reference_values(alpha, packet_length, expected):
    plant = {
        "plant.A": [[0, 1], [-alpha, 0.5]],
        "plant.switch": None,
        "controller.packet_length": packet_length,
    }
    gain = {"controller.K": [-alpha / 0.4, 1.25]}
    analysis = lossyloop.analyze("aqc", set=DEADBEAT_OVERRIDES | gain | plant)
    assert analysis.gain_limit == pytest.approx(expected, abs=5e-5)
    assert lossyloop.analyze("aqc", set=plant).deadbeat_limit == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    "name", ["buffer", "delay-fraction", "compensation", "observer-without-acks", "integral"]
)
def test_gain_limit_used_as_loss_gives_radius_one(name):
    overrides = TRANSIENT_OVERRIDES[name]
    analysis = lossyloop.analyze(SERVO, set=overrides)
    sensor_loss = 0 if analysis.sensor_loss else overrides[SENSOR_LOSS_KEY]
    actuator_loss = 1 - (1 - analysis.gain_limit) / (1 - sensor_loss)
    at_limit = lossyloop.analyze(SERVO, set=overrides | {LOSS_KEY: actuator_loss})
    assert at_limit.mean_square_radius == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("compensates", [False, True])
def test_stability_long_delay_agrees_with_simulated_run(compensates):
    overrides = {"steps": 200, "plant.noise": 0, "plant.measurement_noise": 0, LOSS_KEY: 0, "cost.R": 0.01}
    scenario = Scenario.load(SERVO, overrides | {DELAY_KEY: 0.25, "controller.compensate_delay": compensates})
    analysis, norms = lossyloop.analyze(scenario), np.linalg.norm(lossyloop.simulate(scenario).x, axis=1)
    assert analysis.mean_square_stable is compensates
    growth = (norms[150:200].max() / norms[50:100].max()) ** (2 / 100)
    assert growth == pytest.approx(analysis.mean_square_radius, rel=0.02)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"channel.sensor.trigger": {"kind": "send-on-delta", "threshold": 0.1}}, "trigger"),
        ({"channel.actuator.trigger": {"kind": "relative", "threshold": 0.1}}, "trigger"),
        ({"controller.kind": "mpc"}, 'kind="mpc"'),
        (PID | SENSOR_LOSS, "derivative"),
        (OUTPUT | NO_ACKS, "Kalman gain depends on the inputs"),
        (OUTPUT | SENSOR_LOSS | {"controller.A": [[0, 1], [2, 0]]}, "not the plant's"),
        (OBSERVER | {"channel.ack.delay": 0.3}, "acknowledgements are delayed"),
        (OBSERVER | {"channel.sensor.delay": 0.05}, "time that varies"),
        (BUFFER | {"plant.watchdog": 0.1}, "watchdog"),
        ({DELAY_KEY: 100}, "the limit is 500"),
    ],
)
def test_analyze_feature_without_model_gives_reason_and_no_radius(overrides, message):
    analysis = lossyloop.analyze(SERVO, set=overrides)
    assert analysis.mean_square_stable is analysis.gain_limit is analysis.expected_cost is None
    assert message in analysis.not_applicable["mean_square_radius"]
    assert message in str(analysis)


def test_analyze_reference_keeps_radius_and_gives_no_cost():
    analysis = lossyloop.analyze(SERVO, set={"reference": {"kind": "step", "step": 5, "value": [1, 0]}})
    assert analysis.mean_square_radius == lossyloop.analyze(SERVO).mean_square_radius
    assert "[reference]" in analysis.not_applicable["expected_cost"]
    assert any("tracking error" in note for note in analysis.notes)
