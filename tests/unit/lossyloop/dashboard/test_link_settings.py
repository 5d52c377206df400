"""The values that the link controls send and show."""

import pytest

import lossyloop
from lossyloop.dashboard.link_settings import build_loss_setting, compute_link_loss_limit, compute_loss_limits
from lossyloop.dashboard.node_metadata import (
    ChannelMetadata,
    ControllerMetadata,
    LinearDynamics,
    LinkMetadata,
    PlantMetadata,
)


@pytest.mark.parametrize("burst_length", [1, 2, 3, 20])
def test_loss_setting_at_every_slider_position_has_that_rate(burst_length):
    for percentage in range(101):
        scenario = lossyloop.Scenario.load("demo").data
        scenario["channel"]["actuator"]["loss"] = build_loss_setting(percentage / 100, burst_length)
        scenario["controller"] = {"kind": "gain", "K": [[0, 0]], "sector": 2}
        loss_model = lossyloop.Loop(scenario).network.links["actuator"].loss_model
        assert loss_model.rate == pytest.approx(percentage / 100)


@pytest.mark.parametrize(("other_link_loss", "expected"), [(0, 0.4), (0.2, 0.25), (0.4, 0), (1, 0)])
def test_link_loss_limit_with_lossy_other_link_decreases_to_zero(other_link_loss, expected):
    assert compute_link_loss_limit(0.4, other_link_loss) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ((), {"actuator": 1 - 0.75 / 0.8, "sensor": 1 - 0.75 / 0.9}),
        (("xhat1", "xhat2"), {"actuator": 0.25, "sensor": 0.5}),
    ],
)
def test_loss_limits_combine_links_only_without_estimator(columns, expected):
    dynamics = LinearDynamics(((0, 1), (-2, 0.5)), ((0,), (0.4,)))  # both eigenvalues have the magnitude √2
    plant = PlantMetadata("test", "linear", 2, 1, 1.0, False, dynamics=dynamics)
    channel = ChannelMetadata(LinkMetadata(rate=0.2), LinkMetadata(rate=0.1), LinkMetadata())
    limits = compute_loss_limits(plant, channel, ControllerMetadata("lqr", columns=columns))
    assert limits == pytest.approx(expected)
