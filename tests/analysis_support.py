"""Scenarios shared by the tests of the stability analysis."""

import numpy as np

LOSS_KEY = "channel.actuator.loss"
SENSOR_LOSS_KEY = "channel.sensor.loss"
A, B = np.array([[0, 1], [-1.5, 0.5]]), np.array([[0], [0.4]])
DEADBEAT_OVERRIDES = {
    "plant.switch": None,
    "channel.actuator.quantizer": None,
    "controller": {"kind": "gain", "K": [-3.75, 1.25]},
}


def build_scenario(A, B, loss=0.0, **controller):
    plant, channel = {"A": A, "B": B}, {"actuator": {"loss": loss}}
    return {"steps": 30, "plant": plant, "channel": channel, "controller": {"kind": "lqr"} | controller}


def assert_mean_matches(samples, expected, max_relative_error):
    """Assert that the sample mean is within 4 standard errors, which must be small enough to tell."""
    standard_error = samples.std() / len(samples) ** 0.5
    assert standard_error < max_relative_error * expected, "the sample is too small"
    assert abs(samples.mean() - expected) <= 4 * standard_error + 1e-9, (samples.mean(), expected)
