"""Conversions between the link controls' positions and the channel's settings."""

import math
from typing import Any

from lossyloop.dashboard.formatting import format_quantizer
from lossyloop.dashboard.node_metadata import ChannelMetadata, ControllerMetadata, PlantMetadata

QUANTIZER_PRESETS = {
    format_quantizer(settings): settings
    for settings in (
        {"kind": "none"},
        {"kind": "adaptive-log"},
        *({"kind": "log", "rho": rho} for rho in (0.8, 0.5, 0.2)),
        *({"kind": "uniform", "step": step} for step in (0.01, 0.1, 1.0)),
    )
}


def build_loss_setting(rate: float, burst_length: float) -> float | dict[str, Any]:
    """Return the value of `channel.LINK.loss` for a loss rate and a mean burst length.

    A Gilbert-Elliott model needs `burst_length` ≥ rate / (1 − rate), so a shorter one is increased.
    """
    if burst_length <= 1 or rate >= 1:
        return rate
    min_burst_length = math.floor(rate / (1 - rate)) + 1
    return {"kind": "gilbert-elliott", "rate": rate, "burst": max(burst_length, min_burst_length)}


def compute_loss_limits(
    plant: PlantMetadata, channel: ChannelMetadata, controller: ControllerMetadata | None
) -> dict[str, float]:
    """Return the critical loss of the "actuator" and the "sensor" link, for those that have one."""
    critical_loss = plant.compute_critical_loss(controller.packet_length if controller else 1)
    if controller and controller.has_estimator:  # a lost observation costs no command
        limits = {"actuator": critical_loss, "sensor": plant.compute_estimation_limit()}
        return {link: limit for link, limit in limits.items() if limit is not None}
    if critical_loss is None:
        return {}
    return {
        "actuator": compute_link_loss_limit(critical_loss, channel.sensor.rate or 0),
        "sensor": compute_link_loss_limit(critical_loss, channel.actuator.rate or 0),
    }


def compute_link_loss_limit(critical_loss: float, other_link_loss: float) -> float:
    """Return the loss rate of one link at which the round trip's loss rate reaches `critical_loss`.

    Without an estimator, a step has no command if either link loses its packet.
    """
    return 1 - (1 - critical_loss) / max(1 - other_link_loss, 1 - critical_loss)
