"""Each control feature gives the same numbers in a batch, alone, in lockstep and in a replay."""

import numpy as np
import pytest
from feature_scenarios import FEATURE_OVERRIDES, load_feature_scenario
from support import assert_as_simulated, step_batch

import lossyloop

REALTIME_FEATURES = [
    "kalman-reordered",
    "integral",
    "safety-filter",
    "setpoint-change",
    "buffer-kalman",
    "delay-compensation",
    "delay-compensation-kalman",
    "model-based-trigger",
    "state-triggers",
]


@pytest.mark.parametrize("name", FEATURE_OVERRIDES)
def test_loop_batch_row_equals_single_run(name):
    scenario = load_feature_scenario(name)
    _, batch_steps = step_batch(scenario, range(4), 120)
    for run in (0, 3):
        _, single_steps = step_batch(scenario, [run], 120)
        np.testing.assert_array_equal([s.x[run] for s in batch_steps], [s.x[0] for s in single_steps])


@pytest.mark.parametrize("name", FEATURE_OVERRIDES)
def test_run_lockstep_equals_simulator(name, broker, tmp_path):
    result = lossyloop.run(load_feature_scenario(name), broker=broker.url, out=tmp_path / "run")
    assert (result.status, result.summary["steps"]) == ("completed", 120)
    assert_as_simulated(tmp_path / "run")


@pytest.mark.parametrize("name", REALTIME_FEATURES)
def test_run_realtime_replays_exactly(name, broker, tmp_path):
    scenario = load_feature_scenario(name, {"clock.mode": "realtime", "steps": 80})
    result = lossyloop.run(scenario, broker=broker.url, out=tmp_path / "run")
    assert (result.status, result.summary["steps"]) == ("completed", 80)
    assert result.u.any()
    assert_as_simulated(tmp_path / "run")
