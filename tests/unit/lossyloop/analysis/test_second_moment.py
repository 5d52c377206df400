"""The exact second moment, against Monte Carlo simulation."""

import pytest
from analysis_support import DEADBEAT_OVERRIDES, LOSS_KEY

import lossyloop
from lossyloop import BadInput, Loop, Scenario


@pytest.mark.parametrize(
    "overrides",
    [
        {LOSS_KEY: 0.15, "plant.noise": 0.1},
        {LOSS_KEY: 0.1, "channel.sensor.loss": 0.1, "plant.measurement_noise": 0.2, "controller.start": 2},
        {
            LOSS_KEY: {
                "kind": "gilbert-elliott",
                "rate": 0.2,
                "burst": 2.5,
                "loss_bad": 0.8,
                "loss_good": 0.02,
            }
        },
        {LOSS_KEY: 0.1, "plant.on_loss": "hold", "plant.x0": {"uniform": 2}, "plant.measurement_noise": 0.1},
        {LOSS_KEY: 0.1, "plant.switch": {"step": 3, "A": [[0, 1], [-2, 0.5]]}, "plant.noise": [0, 0.1]},
    ],
)
def test_second_moment_fixed_gain_matches_monte_carlo(overrides):
    scenario = Scenario.load("aqc", DEADBEAT_OVERRIDES | overrides | {"steps": 7})
    exact, loop = lossyloop.analyze(scenario).second_moment(), Loop(scenario, range(100_000))
    for k in range(1, 8):
        loop.step()
        squares = loop.plant.norm**2
        error = squares.std() / len(squares) ** 0.5
        assert error < 0.1 * exact[k], (
            "the sample is too small: standard error exceeds 10% of the exact value"
        )
        assert abs(squares.mean() - exact[k]) <= 4 * error + 1e-9


def test_second_moment_burst_loss_grows_at_mean_square_radius():
    bursts = {"kind": "gilbert-elliott", "rate": 0.1, "burst": 4}
    analysis = lossyloop.analyze("aqc", set=DEADBEAT_OVERRIDES | {LOSS_KEY: bursts, "steps": 3000})
    moment = analysis.second_moment()
    assert (moment[3000] / moment[1500]) ** (1 / 1500) == pytest.approx(analysis.mean_square_radius, rel=1e-5)
    assert analysis.mean_square_stable is False
    assert lossyloop.analyze("aqc", set=DEADBEAT_OVERRIDES | {LOSS_KEY: 0.1}).mean_square_stable is True


def test_sweep_mean_square_unstable_gain_converges_in_nearly_all_runs():
    overrides = {"plant.A": [[0, 1], [-2, 0.5]], "controller.K": [-5, 1.25], LOSS_KEY: 0.3, "steps": 200}
    cells = lossyloop.sweep(set=DEADBEAT_OVERRIDES | overrides, runs=500).cells
    assert cells["converged"][0] > 0.99
    assert cells["mean_square_radius"][0] > 1


def test_second_moment_adaptive_controller_raises_bad_input():
    with pytest.raises(BadInput, match="second moment: the controller is not a fixed gain"):
        lossyloop.analyze("aqc").second_moment()
