"""Seeded random combinations of features either run consistently or are refused with a message."""

import random

import numpy as np
from feature_scenarios import MOTOR
from support import step_batch

import lossyloop

_JITTER = {"kind": "uniform", "high": 0.07}
_DELTA = {"kind": "send-on-delta", "threshold": 0.02}
# One option of each row is drawn. Later rows refine earlier ones.
OPTIONS = [
    [
        {"controller": {"kind": "lqr"}},
        {"controller": {"kind": "lqr", "integral": True}},
        {"controller": {"kind": "lqr", "loss_aware": True}},
        {"controller": {"kind": "mpc", "horizon": 5, "output_limit": 1.2}},
        {"controller": {"kind": "pid", "kp": [[4]], "ki": [[2]], "kd": [[1]]}, "plant.C": [[1, 0]]},
        {"controller": {"kind": "aqc"}},
        {"controller": {"kind": "aqc-rls"}},
    ],
    [{}, {}, {"plant.C": [[1, 0]]}, {"estimator.kind": "kalman"}],
    [{}, {"operating_point.x": [0.5, 0]}],
    [{}, {"reference": {"kind": "step", "step": 5, "value": 0}}, {"disturbance": {"value": 0.2}}],
    [{}, {"plant.input_limit": {"min": -1, "max": 2}}],
    [{}, {"plant.on_loss": "hold"}, {"controller.packet_length": 3}, {"controller.safety_filter": True}],
    [
        {},
        {"channel.sensor.delay": _JITTER},
        {"channel.actuator.delay": _JITTER},
        {"channel.ack.delay": _JITTER},
    ],
    [{}, {}, {"controller.compensate_delay": True}],
    [{}, {}, {"channel.sensor.trigger": _DELTA}, {"channel.actuator.trigger": _DELTA}],
    [{}, {"channel.actuator.quantizer": "adaptive-log"}, {"channel.ack.loss": 0.3}],
]
STEP_COUNT = 30


def test_random_feature_combination_batch_row_equals_its_run():
    rng, run_count = random.Random(1), 0
    for _ in range(60):
        overrides = {"steps": STEP_COUNT, "run": 2}
        for row in OPTIONS:
            overrides |= rng.choice(row)
        try:
            scenario = lossyloop.Scenario.load(MOTOR, overrides)
            loop, steps = step_batch(scenario, range(3), STEP_COUNT)
        except lossyloop.BadInput:
            continue
        run_count += 1
        result = lossyloop.simulate(scenario)
        np.testing.assert_array_equal(result.x, [step.x[2] for step in steps], err_msg=str(overrides))
        assert result.cost == loop.plant.cost[2], overrides
    assert run_count >= 30
