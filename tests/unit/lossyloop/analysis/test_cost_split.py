"""The cost split of `pi-online`, against a run with python-control's gain."""

import control
import numpy as np
import pytest

import lossyloop
from lossyloop.analysis.cost_split import MAX_SIMULATED_STEPS, split_learning_cost
from node_core.config.changes import Change

OPTIMAL_K = control.lqr([[0, 1], [120.42, -1.597]], [[0], [29.53]], np.diag([5, 1]), 0.01)[0]


def simulate_optimal_cost(overrides):
    controller = {"kind": "gain", "K": OPTIMAL_K}
    return lossyloop.simulate("pendulum-lossy", set=overrides | {"controller": controller}).cost


@pytest.mark.parametrize(
    "overrides",
    [
        {"plant.measurement_noise": [4.4e-4, 0.1], "steps": 6000},
        {"plant.measurement_noise": 1e-5, "steps": 1700, "run": 3},
        {"operating_point.x": [0, 0], "reference": {"kind": "constant", "value": [0.02, 0]}, "steps": 300},
    ],
)
def test_cost_split_noise_or_reference_exploitation_equals_cost_of_optimal_gain(overrides):
    result = lossyloop.simulate("pendulum-lossy", set=overrides)
    learning = result.summary["learning"]
    assert learning["exploitation"] == pytest.approx(simulate_optimal_cost(overrides), rel=1e-6)
    assert learning["exploration"] + learning["exploitation"] == pytest.approx(result.cost)


def test_cost_split_live_change_is_simulated_too():
    change = {"step": 100, "key": "plant.measurement_noise", "value": 0.05}
    learning = {"exploration": 0.01, "converged": True, "gain_error": 0.001}
    split = split_learning_cost(learning, 1.0, lossyloop.Loop("pendulum-lossy"), 300, [Change(**change)])
    assert split["exploitation"] == pytest.approx(simulate_optimal_cost({"steps": 300, "change": [change]}))


def test_cost_split_inaccurate_estimate_of_long_run_is_omitted():
    learning = {"exploration": 1.1, "converged": False, "gain_error": 0.1}
    split = split_learning_cost(learning, 1.0, lossyloop.Loop("pendulum-lossy"), MAX_SIMULATED_STEPS + 1, [])
    assert (split["exploration"], split["exploitation"]) == (None, None)
