import pytest

from lossyloop.dashboard.node_metadata import LinearDynamics, PlantMetadata


@pytest.mark.parametrize(("packet_length", "expected"), [(1, 0.25), (4, 0.5)])
def test_critical_loss_depends_on_packet_length(packet_length, expected):
    dynamics = LinearDynamics(((0, 1), (-2, 0.5)), ((0,), (0.4,)))
    plant = PlantMetadata("test", "linear", 2, 1, 1.0, False, dynamics=dynamics)
    assert plant.compute_critical_loss(packet_length) == pytest.approx(expected)
