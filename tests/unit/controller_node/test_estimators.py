import control
import numpy as np
import pytest
from support import step_batch

import lossyloop

SINOPOLI = {
    "steps": 300,
    "plant": {"A": -1.25, "B": 1, "C": 1, "x0": 0, "noise": 1, "measurement_noise": 2.5**0.5},
    "controller": {"kind": "lqr"},
}


def create_random_scenario(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(2, 7), rng.integers(1, 4)
    A, B, C = rng.normal(size=(n, n)), rng.normal(size=(n, 2)), rng.normal(size=(p, n))
    A *= 1.05 / np.abs(np.linalg.eigvals(A)).max()
    W, V = (root @ root.T + 0.1 * np.eye(len(root)) for root in map(rng.standard_normal, [(n, n), (p, p)]))
    plant = {"A": A, "B": B, "C": C, "noise": {"covariance": W}, "measurement_noise": {"covariance": V}}
    return {"steps": 300, "plant": plant, "controller": {"kind": "lqr"}}, (A, B, C, W, V)


def run_textbook_filter(matrices, measurements, inputs):
    """Return the estimate after the last measurement. None stands for one that has not arrived."""
    A, B, C, W, V = matrices
    x, P = np.zeros(len(A)), np.eye(len(A))
    for k, y in enumerate(measurements):
        if k:
            x, P = A @ x + B @ inputs[k - 1], A @ P @ A.T + W
        if y is not None:
            gain = P @ C.T @ np.linalg.inv(C @ P @ C.T + V)
            x, P = x + gain @ (y - C @ x), P - gain @ C @ P
    return x


@pytest.mark.parametrize("seed", range(6))
def test_kalman_gain_and_lqr_gain_match_python_control(seed):
    scenario, (A, B, C, W, V) = create_random_scenario(seed)
    loop = lossyloop.Loop(scenario)
    kalman, n, p = loop.controller.estimator.filter, len(A), len(C)
    P = kalman.initial_covariance
    for _ in range(500):
        unit_responses, P = kalman.update_estimate(np.zeros((p, n)), P, np.eye(p), True)
        P = kalman.predict_covariance(P)
    predictor_gain, covariance, _ = control.dlqe(A, np.eye(n), C, W, V)
    np.testing.assert_allclose(A @ unit_responses.T, predictor_gain, rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(P[0], covariance, rtol=1e-8)
    weight = C.T @ C
    expected_gain = control.dlqr(A, B, (weight + weight.T) / 2, np.eye(2))[0]
    np.testing.assert_allclose(loop.controller.law.gain[0], expected_gain, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_kalman_with_lost_and_reordered_observations_matches_a_filter_rerun_from_the_start(seed):
    scenario, matrices = create_random_scenario(seed)
    links = {
        "channel.sensor": {"loss": 0.2, "delay": {"kind": "uniform", "high": 4}},
        "channel.actuator.loss": 0.3,
    }
    loop = lossyloop.Loop(lossyloop.Scenario.load(scenario, links))
    measurements, arrival_steps, inputs = [], [], []
    for k in range(40):
        measurements.append(loop.plant.measure_output()[0])
        step = loop.step()
        delay = step.outcome.sensor.delay
        arrival_steps.append(
            np.inf if step.outcome.sensor.lost else k + (np.ceil(delay) if delay >= 1 else 0)
        )
        inputs.append(step.receipt.applied[0])
        arrived = [
            y if arrival <= k else None for y, arrival in zip(measurements, arrival_steps, strict=True)
        ]
        estimate = loop.controller.get_trace_values()
        np.testing.assert_allclose(estimate, run_textbook_filter(matrices, arrived, inputs), rtol=1e-7)
    assert (np.diff([step for step in arrival_steps if step < np.inf]) < 0).any()


@pytest.mark.parametrize(("arrival_rate", "bound"), [(0.8, 4.338), (0.5, 11.956)])
def test_kalman_mean_predicted_covariance_is_within_the_modified_riccati_bound(arrival_rate, bound):
    kalman, rng = lossyloop.Loop(SINOPOLI).controller.estimator.filter, np.random.default_rng(0)
    x, P = np.zeros((20_000, 1)), kalman.initial_covariance
    for _ in range(40):
        P = kalman.predict_covariance(kalman.update_estimate(x, P, x, rng.random(len(x)) < arrival_rate)[1])
    lower_bound = 1 / (1 - (1 - arrival_rate) * 1.25**2)
    assert lower_bound < P.mean() < bound


def test_lqg_with_acks_at_half_loss_on_both_links_is_stationary():
    links = {"channel.sensor.loss": 0.5, "channel.actuator.loss": 0.5, "controller.loss_aware": True}
    _, steps = step_batch(SINOPOLI, range(2000), 300, links)
    assert all(np.all(step.command.sent) for step in steps)
    early, late = (np.quantile(np.abs(steps[k].x), 0.9) for k in (100, 299))
    assert late == pytest.approx(early, rel=0.25)
    assert late < 20


def test_kalman_without_acks_predicts_with_the_mean_input():
    overrides = {"channel.sensor.outages": [{"start": 1, "steps": 9}], "channel.actuator.loss": 0.3}
    loop = lossyloop.Loop(lossyloop.Scenario.load(SINOPOLI, overrides | {"controller.acks": False}))
    u = loop.step().command.u.item()
    (estimate,) = loop.controller.get_trace_values()
    loop.step()
    assert loop.controller.get_trace_values() == pytest.approx([-1.25 * estimate + 0.7 * u])


def test_luenberger_error_has_the_given_poles():
    scenario, (A, _, C, _, _) = create_random_scenario(1)
    poles = np.linspace(0.1, 0.5, len(A))
    loop = lossyloop.Loop(scenario | {"estimator": {"kind": "luenberger", "poles": poles}})
    error_transition = (np.eye(len(A)) - loop.controller.estimator.L @ C) @ A
    np.testing.assert_allclose(np.sort(np.linalg.eigvals(error_transition)), poles, atol=1e-8)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"plant.C": [[0, 1]], "reference": None}, "plant.C is not detectable"),
        ({"plant.C": [[1, 0, 0]]}, "plant.C"),
        ({"estimator.P0": [1, 2, 3]}, "estimator.P0"),
        ({"estimator": {"kind": "none"}}, "needs the state"),
        ({"controller.kind": "aqc", "controller.integral": None, "controller.integral_weight": None}, "aqc"),
        ({"plant.C": [[1, 0], [0, 1]], "signals": None, "reference.value": [1, 1]}, "reference is not reach"),
        ({"reference.value": [1, 2]}, "reference.value"),
    ],
)
def test_output_feedback_bad_input_names_the_key(overrides, message):
    with pytest.raises(lossyloop.BadInput, match=message):
        lossyloop.simulate("servo", set={"signals": None} | overrides)
