"""The limit of the sensor link, against the scalar example of Sinopoli et al. (2004)."""

import control
import numpy as np
import pytest
from analysis_support import LOSS_KEY, SENSOR_LOSS_KEY, A, B, build_scenario

import lossyloop
from lossyloop import Loop, Scenario

SCALAR = {
    "steps": 400,
    "plant": {"A": -1.25, "B": 1, "noise": 1, "measurement_noise": 2.5**0.5},
    "channel": {"sensor": {"loss": 0.5}, "actuator": {"loss": 0.5}},
    "controller": {"kind": "lqr", "loss_aware": True},
}
LQG = SCALAR | {"estimator": {"kind": "kalman"}}


@pytest.mark.parametrize(("arrival_rate", "expected"), [(0.8, 4.338), (0.5, 11.956), (0.4, 39.51)])
def test_estimation_error_bound_scalar_plant_matches_reference_values(arrival_rate, expected):
    analysis = lossyloop.analyze(LQG, set={SENSOR_LOSS_KEY: 1 - arrival_rate})
    assert analysis.estimation_critical_loss == pytest.approx(0.64)
    assert analysis.estimation_error_bound == pytest.approx(expected, rel=1.5e-4)


def test_estimation_error_bound_without_loss_matches_dlqe():
    overrides = {"plant.C": [[1, 0]], "plant.noise": 0.1, "plant.measurement_noise": 0.3}
    P = control.dlqe(A, np.eye(2), [[1, 0]], 0.01 * np.eye(2), 0.09)[1]
    analysis = lossyloop.analyze(build_scenario(A, B), set=overrides)
    assert analysis.estimation_error_bound == pytest.approx(np.trace(P))


def test_lqg_half_loss_on_both_links_is_stable_by_analysis_and_simulation():
    analysis, loop, mean_costs = lossyloop.analyze(LQG), Loop(LQG, range(20_000)), []
    assert (analysis.loss, analysis.sensor_loss, analysis.critical_loss) == pytest.approx((0.5, 0.5, 0.64))
    assert analysis.mean_square_stable is True
    assert analysis.notes == []
    for _ in range(2):
        initial_costs = loop.plant.cost
        for _ in range(100):
            loop.step()
        mean_costs.append((loop.plant.cost - initial_costs).mean() / 100)
    # The fourth moment is infinite, so a sample mean scatters widely, and mostly lies below the true one.
    assert all(0.5 < cost / analysis.expected_cost_bound < 1.25 for cost in mean_costs)


def test_lqg_deadbeat_gain_has_radius_of_one_link():
    analysis = lossyloop.analyze(LQG, set={"controller": {"kind": "gain", "K": -1.25}})
    assert analysis.mean_square_radius == pytest.approx(0.5 * 1.25**2)
    assert analysis.bounds == {"mean_square_radius": "lower"}


def test_analyze_both_links_without_estimator_limits_claim_to_such_controllers():
    analysis = lossyloop.analyze(SCALAR)
    assert (analysis.loss, analysis.estimation_critical_loss) == pytest.approx((0.75, 0.64))
    assert analysis.mean_square_stable is False
    assert "no controller" not in str(analysis)
    assert "[estimator]" in analysis.notes[0]


@pytest.mark.parametrize(("key", "message"), [(SENSOR_LOSS_KEY, "no estimator"), (LOSS_KEY, "no controller")])
def test_lqg_one_link_beyond_its_limit_is_unstable(key, message):
    analysis = lossyloop.analyze(LQG, set={key: 0.7})
    assert analysis.mean_square_stable is False
    assert message in analysis.notes[0]


@pytest.mark.parametrize(("sensor_loss", "expected"), [(0.4, True), (0.55, None), (0.7, False)])
def test_stability_one_output_is_undecided_between_the_bounds(sensor_loss, expected):
    scenario = Scenario.load(build_scenario(A, B), {"plant.C": [[1, 0]], SENSOR_LOSS_KEY: sensor_loss})
    analysis = lossyloop.analyze(scenario)
    assert analysis.estimation_critical_loss == pytest.approx(1 / 1.5**2)
    assert analysis.bounds["estimation_critical_loss"] == "lower"
    assert analysis.mean_square_stable is expected
