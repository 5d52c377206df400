"""The loss rates that no controller and no estimator can pass."""

from typing import NamedTuple

import numpy as np

from controller_node.synthesis import critical_loss
from controller_node.synthesis.stability import compute_spectral_radius
from node_core.batch_math import Array
from node_core.model import Model

_UNSTABLE_MAGNITUDE = 1 + 1e-9  # excludes eigenvalues on the unit circle despite rounding error
_SIGNIFICANT_DIGITS = 13  # so that a loss of 0.5 compares equal to 1/√2²


class CriticalLoss(NamedTuple):
    """A critical loss rate. If it is not exact, the true limit may be lower."""

    value: float
    is_exact: bool


def compute_burst_limit(A: Array) -> float:
    """Return min(1, 1/ρ(A)²). From this rate on, the open-loop growth in loss bursts has no mean square."""
    radius = compute_spectral_radius(A)
    return float(f"{radius**-2:.{_SIGNIFICANT_DIGITS}g}") if radius > _UNSTABLE_MAGNITUDE else 1.0


def compute_command_limit(
    A: Array, B: Array, packet_length: int, *, holds_input: bool = False
) -> CriticalLoss:
    """Return the rate of independent command losses from which x⁺ = Ax + Bu is not mean-square stabilizable.

    A command with an input for each unstable mode can take those modes to zero, so only the growth during
    a burst remains. An actuator that holds its last input needs one more input, which is zero.
    """
    if packet_length == 1:
        return CriticalLoss(critical_loss.compute_critical_loss(A, B), True)
    required_length = int((np.abs(np.linalg.eigvals(A)) > _UNSTABLE_MAGNITUDE).sum())
    if holds_input:
        required_length += 1
    return CriticalLoss(compute_burst_limit(A), packet_length >= required_length)


def compute_critical_loss(model: Model, packet_length: int = 1) -> float | None:
    """Return the critical loss of a model's commands, as `analyze` and the sweep plots give it.

    Parameters
    ----------
    model : Model
        The plant, in discrete or continuous time. Its input is zero when it has none from a command.
    packet_length : int
        The number of inputs in a command.

    Returns
    -------
    float or None
        The rate of independent losses from which no controller with this `packet_length` is mean-square
        stable. It is 1 for a stable plant, and None if B = 0 or the computation fails.
    """
    if not model.B.any():
        return None
    try:
        with np.errstate(all="ignore"):
            discrete = model.discretize_model()
            value = compute_command_limit(discrete.A, discrete.B, packet_length).value
    except (ValueError, ArithmeticError):
        return None
    return value if np.isfinite(value) else None
