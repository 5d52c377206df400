"""The choice of the limits that concern a scenario's controller."""

from lossyloop.analysis.conditions import Conditions
from lossyloop.analysis.limit_values import LimitValues
from lossyloop.simulation.loop import Loop
from node_core.quantizers import LogQuantizer


def list_relevant_limits(loop: Loop, conditions: Conditions, modes: list[LimitValues]) -> list[str]:
    """Return the names of the limits that `analyze` prints. `conditions` are the initial mode's."""
    kind, quantizer = loop.controller.config.kind, loop.controller.initial_quantizer

    def has_value(name: str) -> bool:
        return any(getattr(mode, name) is not None for mode in modes)

    names = ["critical_loss", "burst_growth"]
    if conditions.predicts or loop.config.channel.sensor.loss:
        names.append("estimation_critical_loss")
    if quantizer.adaptive or isinstance(quantizer, LogQuantizer):
        names.append("widest_sector")
    if kind in ("aqc", "aqc-rls"):
        names += ["mismatch", "deadbeat_limit"]
    else:  # without a value, this row gives the reason
        names.append("mean_square_radius")
    if kind == "aqc":
        names += ["paper_bound", "paper_bound_at_gamma"]
    if has_value("mean_square_radius"):
        names += ["gain_limit", "expected_cost"]
    return names + [name for name in ("estimation_error_bound", "expected_cost_bound") if has_value(name)]
