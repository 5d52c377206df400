"""Online policy iteration in the simulator. The optimum always comes from python-control."""

import control
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lossyloop
from controller_node.iteration.delay import DelayEstimator
from controller_node.iteration.non_convergence import NonConvergenceReason
from controller_node.iteration.policy_update import PolicyUpdater
from controller_node.iteration.stability_margin import StabilityMarginTest
from lossyloop import BadInput, Loop, Scenario
from node_core.model import Model

K0 = [[4.1456, 0.0475]]
DISCRETE = {"controller": {"kind": "pi-online", "K0": [-3, 1]}, "steps": 400}
LOSSLESS = {"channel.actuator.loss": 0}

input_distortions = pytest.mark.parametrize(
    "distortion",
    [{}, {"channel.actuator.quantizer": {"kind": "log", "rho": 0.9}}, {"plant.input_limit": 0.8}],
    ids=["exact", "quantized", "clipped"],
)


def simulate_scenario(overrides, scenario="pendulum-lossy", steps=300):
    return lossyloop.simulate(scenario, set={"steps": steps} | overrides)


def simulate_batch(scenario, overrides=None, runs=range(20)):
    loop = Loop(Scenario.load(scenario, overrides), runs)
    with np.errstate(all="ignore"):
        for _ in range(loop.context.steps):
            loop.step()
    return loop


def compute_optimal_gain(loop):
    model = loop.plant.dynamics.model
    return (control.lqr if model.continuous else control.dlqr)(model.A, model.B, model.Q, model.R)[0]


def compute_gain_errors(loop):
    return np.linalg.norm(
        loop.controller.law.gain - compute_optimal_gain(loop), axis=(1, 2)
    ) / np.linalg.norm(compute_optimal_gain(loop))


def get_converged_mask(loop):
    return loop.controller.law.learner.non_convergence_reason == NonConvergenceReason.NONE


def join_notes(result):
    return " ".join(result.summary["notes"])


@pytest.mark.parametrize(("method", "max_cost"), [("off-policy", 0.0245), ("on-policy", 0.037)])
def test_pi_online_thesis_experiment_matches_published_gain(method, max_cost):
    result = lossyloop.simulate("pendulum", set={"controller.method": method})
    assert result.summary["learning"]["converged"]
    assert result.summary["gain"][0] == pytest.approx([26.8074, 10.0364], rel=0.01)
    assert 0.022957 < result.cost <= max_cost
    assert result.summary["learning"]["exploitation"] == pytest.approx(0.022957, rel=0.005)
    assert (result.u[:400] == 0).any() == (method == "on-policy")  # the control is switched off


def test_pi_online_twenty_percent_loss_converges():
    loop = simulate_batch("pendulum-lossy")
    assert get_converged_mask(loop).all()
    assert np.abs(loop.controller.law.gain / compute_optimal_gain(loop) - 1).max() < 0.02
    assert np.median(loop.plant.cost) <= 0.030


def test_iterates_on_recorded_steps_satisfy_off_policy_equation():
    """Δ(xᵀPx) − 2∫(u + Kx)ᵀBᵀPx = −∫xᵀ(Q + KᵀRK)x, here by the midpoint rule."""
    result, B = simulate_scenario({"clock.period": 1e-4}, "reactor", 200), Loop("reactor").plant.model.B
    x, u = result.x[:18], result.applied[:17]
    midpoint = (x[1:] + x[:-1]) / 2
    history = result.summary["learning"]["history"]
    assert len(history) > 3
    for entry in history:
        P, K = np.array(entry["P"]), np.array(entry["K"])
        left = np.diff(np.vecdot(x, x @ P)) / 1e-4 - 2 * np.vecdot(u + midpoint @ K.T, midpoint @ P @ B)
        assert left == pytest.approx(-np.vecdot(midpoint, midpoint @ (np.eye(4) + K.T @ K)), rel=1e-4)


def test_pi_online_wrong_nominal_a_has_no_effect():
    correct_model, wrong_model = (
        simulate_scenario({}),
        simulate_scenario({"controller.A": [[-7, 3], [1e6, 0]]}),
    )
    assert np.array_equal(correct_model.u, wrong_model.u)
    assert wrong_model.summary["learning"]["converged"]


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 8), st.integers(1, 3), st.booleans(), st.sampled_from([0, 3e-3]))
def test_pi_online_random_plant_converges_only_to_optimum(seed, n, m, continuous, noise):
    random, m = np.random.default_rng(seed), min(m, n)
    A, B = 0.9 * random.normal(size=(n, n)) / np.sqrt(n), random.normal(size=(n, m))
    start = (control.lqr if continuous else control.dlqr)(A, B, np.eye(n), 20 * np.eye(m))[0]
    plant = {"A": A, "B": B, "time": "continuous" if continuous else "discrete", "measurement_noise": noise}
    scenario = {"steps": 500, "clock": {"period": 0.05 if continuous else 1}, "plant": plant}
    overrides = {"controller": {"kind": "pi-online", "K0": start}, "channel.actuator.loss": 0.05}
    loop = simulate_batch(scenario, overrides, range(4))
    assert noise or get_converged_mask(loop).all()
    assert compute_gain_errors(loop)[get_converged_mask(loop)].max(initial=0) < (0.03 if noise else 0.002)


@pytest.mark.parametrize(
    ("scenario", "overrides"),
    [
        ("reactor", {}),
        ("reactor", {"controller.method": "on-policy"}),
        ("reactor", {"plant.measurement_noise": 1e-3, "steps": 1000}),
        ("cart-pole", {}),
        ("aqc", {"controller.kind": "pi-online"}),
        ("aqc", DISCRETE | {"plant.noise": 0.01, "plant.kicks": {"every": 50, "size": 1}}),
        ("aqc", DISCRETE | {"controller.method": "on-policy"}),
        ("pendulum-lossy", {"plant.measurement_noise": 1e-5, "steps": 1700}),
        ("pendulum-lossy", {"channel.sensor.loss": 0.3, "channel.ack.loss": 0.3, "steps": 300}),
        ("pendulum-lossy", {"channel.ack.delay": {"kind": "uniform", "high": 0.01}, "steps": 200}),
        ("pendulum-lossy", {"channel.actuator.delay": {"kind": "uniform", "high": 0.003}, "steps": 200}),
        ("pendulum-lossy", {"plant.on_loss": "hold", "plant.input_limit": 1, "steps": 200}),
        ("pendulum-lossy", {"channel.actuator.quantizer": {"kind": "log", "rho": 0.5}, "steps": 200}),
        ("pendulum-lossy", {"plant.x0": [0, 0], "controller.probe": 0.05, "steps": 200}),
        ("pendulum-lossy", {"plant.x0": [0, 0], "plant.kicks": {"every": 100, "size": 0.1}, "steps": 400}),
        ("pendulum-lossy", {"plant.switch": [{"step": 200, "gravity": 1500}], "steps": 400}),
        ("pendulum-lossy", {"plant.switch": [{"step": 200, "torque": 12}], "steps": 400}),
    ],
)
def test_pi_online_varied_conditions_converges_to_optimum(scenario, overrides):
    loop = simulate_batch(scenario, overrides, range(10))
    assert get_converged_mask(loop).all()
    assert compute_gain_errors(loop).max() < 0.025


def test_change_detector_switch_and_kicks_restarts_only_for_switch():
    result = simulate_scenario({"plant.switch": [{"step": 900, "gravity": 240}]}, "pendulum-realtime", 3000)
    starts = np.flatnonzero(np.diff(result.trace["learning"]) > 0)
    assert len(starts) == 1
    assert 900 < starts[0] < 930
    assert result.summary["learning"]["episodes"] == 2


def test_pi_online_wrong_nominal_b_is_corrected_and_reported():
    result = simulate_scenario({"controller.B": [0, 20]})
    assert result.summary["gain"][0] == pytest.approx([26.8074, 10.0364], rel=0.01)
    assert "B was learned" in join_notes(result)
    assert not simulate_scenario({}).summary["notes"]


@pytest.mark.parametrize("method", ["off-policy", "on-policy"])
def test_pi_online_unstable_k0_is_reported(method):
    result = simulate_scenario({"controller.K0": [0, 0], "controller.method": method}, steps=600)
    assert (
        "K0 does not stabilize the plant: the fitted closed loop has a pole with real part +10.2"
        in join_notes(result)
    )
    assert result.summary["gain"][0] == pytest.approx([26.8074, 10.0364], rel=0.02)


def test_pi_online_divergence_before_first_fit_reports_unstable_k0():
    result = simulate_scenario(
        {"controller": {"kind": "pi-online", "K0": [10, 0]}, "plant.bound": 500}, "aqc"
    )
    assert result.status == "diverged"
    assert "K0 does not stabilize" in join_notes(result)
    assert not result.summary["learning"]["converged"]


@pytest.mark.parametrize(
    ("overrides", "obstacle", "message"),
    [
        ({"plant.x0": [0, 0]}, "excitation", "insufficient excitation"),
        ({"plant.measurement_noise": 0.01, "controller.probe": 1e-6}, "noise", "insufficient excitation"),
        ({"clock.period": "7ms"}, "period", "period is too long"),
        ({"clock.period": "50ms"}, "period", "period is too long"),
        ({"channel.actuator.delay": "8ms"}, "delay", "exceeds the delay margin"),
        ({"channel.actuator.loss": 1}, "time", "too few steps"),
        ({"channel.ack.loss": 1}, "time", "too few steps"),
    ],
)
def test_pi_online_non_convergence_reports_reason_and_keeps_k0(overrides, obstacle, message):
    result = simulate_scenario(LOSSLESS | overrides, steps=200)
    assert result.summary["learning"]["obstacle"] == obstacle
    assert message in join_notes(result)
    assert (result.gain == K0).all()


def test_on_policy_long_period_applies_only_stable_gains():
    result = simulate_scenario(LOSSLESS | {"clock.period": "10ms", "controller.method": "on-policy"})
    model = Loop("pendulum").plant.model
    sampled = control.c2d(control.ss(model.A, model.B, np.eye(2), 0), 0.01)
    assert len(np.unique(result.gain, axis=0)) > 1
    assert np.abs(np.linalg.eigvals(sampled.A - sampled.B @ result.gain)).max() < 1
    assert result.summary["learning"]["obstacle"] == "period"


def test_pi_online_loss_without_acks_reports_no_false_convergence():
    loop = simulate_batch("pendulum-lossy", {"controller.acks": False, "steps": 1500})
    assert not get_converged_mask(loop).all()
    assert compute_gain_errors(loop)[get_converged_mask(loop)].max(initial=0) < 0.02


@input_distortions
def test_delay_monitor_temporary_delay_reverts_and_restores_gain(distortion):
    delays = [{"step": k, "key": "channel.actuator.delay", "value": d} for k, d in ((300, 0.01), (700, 0))]
    result = simulate_scenario(LOSSLESS | distortion | {"change": delays}, steps=900)
    assert result.gain[299].max() > 20
    assert (result.gain[400:700] == K0).all()
    assert result.gain[299] == pytest.approx(result.gain[-1], rel=0.01)
    assert result.summary["peak"] < 1


@input_distortions
def test_pi_online_excessive_delay_never_applies_optimal_gain(distortion):
    result = simulate_scenario(LOSSLESS | distortion | {"channel.actuator.delay": "6ms"}, steps=500)
    assert (result.gain == K0).all()
    assert result.summary["learning"]["obstacle"] == "delay"


@input_distortions
@pytest.mark.parametrize("on_loss", ["zero", "hold"])
@pytest.mark.parametrize("delay_steps", [0, 0.25, 2.5, 150])
def test_delay_estimator_lossy_links_measures_configured_delay(delay_steps, on_loss, distortion):
    overrides = distortion | {
        "plant.on_loss": on_loss,
        "channel.actuator.delay": delay_steps * 1e-3,
        "channel.ack": {"loss": 0.2, "delay": {"kind": "uniform", "high": "5ms"}},
    }
    loop, estimator = Loop(Scenario.load("pendulum-lossy", overrides), range(3)), DelayEstimator(3)
    loop.controller.law.learn = estimator.add_transition
    with np.errstate(all="ignore"):
        for _ in range(200):
            loop.step()
        assert estimator.pop_mean_delay(np.arange(3)) == pytest.approx([delay_steps] * 3)
        assert np.isnan(estimator.pop_mean_delay(np.arange(3))).all()


@pytest.mark.parametrize("delay", range(8))
def test_stability_margin_integer_delay_matches_closed_form(delay):
    """x⁺ = x − g·x(k − d) is stable if and only if 0 < g < 2 sin(π / (4d + 2)). The gain margin is 1.1."""
    model = Model(*np.ones((4, 1, 1)), continuous=False, period=1.0)
    margin_test = StabilityMarginTest(model, PolicyUpdater(model))
    gains = 2 * np.sin(np.pi / (4 * delay + 2)) / 1.1 * np.array([0.97, 1.03]).reshape(2, 1, 1)
    stable = margin_test.is_stable(np.tile([[0.0, 1.0]], (2, 1, 1)), gains, np.full(2, delay))
    assert stable.tolist() == [True, False]


@pytest.mark.parametrize("method", ["off-policy", "on-policy"])
@pytest.mark.parametrize("scenario", ["pendulum-lossy", "reactor", "aqc"])
def test_pi_online_batched_run_equals_single_run(scenario, method):
    period = Loop(scenario).context.period
    jitter = {"kind": "exponential", "mean": 0.7 * period}
    overrides = {
        "steps": 400,
        "controller.kind": "pi-online",
        "controller.method": method,
        "plant.measurement_noise": 1e-5,
        "plant.kicks": {"every": 90, "size": 0.1},
        "channel.sensor": {"loss": 0.1, "delay": 0 if scenario == "aqc" else jitter},
        "channel.ack": {"loss": 0.1, "delay": jitter},
    }
    batched = simulate_batch(scenario, overrides, range(30))
    for r in (0, 17):
        single = simulate_batch(scenario, overrides, [r])
        assert np.array_equal(single.controller.law.gain[0], batched.controller.law.gain[r])
        assert single.plant.cost[0] == batched.plant.cost[r]
    assert len(np.unique(batched.controller.law.gain, axis=0)) > 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"cost.R": 0}, "positive definite"),
        ({"controller.B": [0, 0]}, "set controller.B"),
        ({"controller.method": "offpolicy"}, "did you mean 'off-policy'"),
        ({"controller.tolerance": 0}, "tolerance"),
        ({"controller.method": "on-policy", "controller.probe": 1}, "probe is not supported"),
    ],
)
def test_pi_online_invalid_config_raises_bad_input(overrides, message):
    with pytest.raises(BadInput, match=message):
        simulate_scenario(overrides)


def test_on_policy_thirteen_states_raises_bad_input():
    plant = {"A": 0.5 * np.eye(13), "B": np.ones(13), "time": "discrete"}
    with pytest.raises(BadInput, match="more than 12 states; the plant has 13"):
        Loop({"steps": 1, "plant": plant, "controller": {"kind": "pi-online", "method": "on-policy"}})


def build_continuous_scenario(A, B):
    plant = {"time": "continuous", "A": A, "B": B, "x0": np.eye(len(A))[0]}
    return {"steps": 300, "clock": {"period": 0.01}, "plant": plant, "controller": {"kind": "pi-online"}}


def assert_reported_errors_hold(loop):
    reported_errors = loop.controller.law.learner.gain_error
    assert (compute_gain_errors(loop) <= reported_errors).all()
    assert (reported_errors[get_converged_mask(loop)] <= 0.02).all()


@pytest.mark.parametrize(
    ("A", "B", "converges"),
    [
        ([[-0.1, 1], [0, -150]], [0, 150], True),
        ([[-3, 100], [-100, -3]], [0, 10], True),
        ([[0, 1, 0], [0, -800, 800], [0, 0, -1500]], [0, 0, 1500], False),
        ([[-3, 140], [-140, -3]], [0, 10], False),
        ([[-3, 300], [-300, -3]], [0, 10], False),
        ([[-3, 650], [-650, -3]], [0, 10], False),
    ],
    ids=["fast-lag", "fast-resonance", "stiff", "quadrature-error", "near-nyquist", "aliased"],
)
def test_pi_online_fast_plant_reports_only_accuracy_that_it_has(A, B, converges):
    loop = simulate_batch(build_continuous_scenario(A, B), runs=range(4))
    assert_reported_errors_hold(loop)
    expected = NonConvergenceReason.NONE if converges else NonConvergenceReason.PERIOD
    assert (loop.controller.law.learner.non_convergence_reason == expected).all()


def test_pi_online_fast_plant_batched_run_equals_single_run():
    scenario = build_continuous_scenario([[-3, 90], [-90, -3]], [0, 10])
    overrides = {"plant.measurement_noise": 1e-4}
    batched, single = (simulate_batch(scenario, overrides, runs) for runs in (range(6), [4]))
    assert np.isfinite(single.controller.law.learner.gain_error[0])
    assert single.controller.law.learner.gain_error[0] == batched.controller.law.learner.gain_error[4]


def test_pi_online_noisy_pendulum_far_from_upright_reports_only_accuracy_that_it_has():
    overrides = {"plant.measurement_noise": [4.4e-4, 0.1], "steps": 5000}
    assert_reported_errors_hold(simulate_batch("pendulum-lossy", overrides, range(40)))


@pytest.mark.parametrize(
    "overrides",
    [
        {"operating_point.x": [3, 0]},
        {"reference": {"kind": "constant", "value": [2, 0]}},
        {"reference": {"kind": "constant", "value": [1.01, 0]}, "plant.measurement_noise": 1e-5},
        {"reference": {"kind": "step", "step": 50, "value": [2, 0]}, "plant.x0": [0, 0]},
        {"plant.C": [[1, 1], [0, 2], [1, 0]], "operating_point.x": [3, 0], "channel.sensor.loss": 0.3},
    ],
)
def test_pi_online_control_features_converges_to_optimum(overrides):
    scenario = build_continuous_scenario([[0, 1], [-2, -1]], [0, 1]) | {"steps": 600}
    loop = simulate_batch(scenario, overrides, range(4))
    assert get_converged_mask(loop).all()
    assert compute_gain_errors(loop).max() < 0.02


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"plant.C": [[1, 0]]}, "plant.C has rank 1 for 2 states"),
        ({"controller.packet_length": 3}, "packet_length=3 is not supported"),
        ({"disturbance": {"kind": "constant", "value": [0.1]}}, r"\[disturbance\] is not supported"),
    ],
)
def test_pi_online_unsupported_feature_raises_bad_input(overrides, message):
    with pytest.raises(BadInput, match=message):
        simulate_scenario(overrides)
