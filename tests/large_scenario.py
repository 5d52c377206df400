"""A scenario whose model and telemetry are each larger than a broker's packet limit of 128 KB."""

import numpy as np

STATE_COUNT = 60


def create_large_scenario(step_count):
    generator = np.random.default_rng(1)
    A, weights = generator.normal(size=(2, STATE_COUNT, STATE_COUNT)) / (2 * STATE_COUNT**0.5)
    Q = weights @ weights.T + np.eye(STATE_COUNT)
    return {
        "steps": step_count,
        "plant": {
            "A": A.tolist(),
            "B": generator.normal(size=(STATE_COUNT, 2)).tolist(),
            "x0": [1] * STATE_COUNT,
            "noise": 0.01,
        },
        "cost": {"Q": ((Q + Q.T) / 2).tolist()},
        "channel": {"actuator": {"loss": 0.1}},
        "controller": {"kind": "lqr"},
    }
