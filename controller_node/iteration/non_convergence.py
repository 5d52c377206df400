"""Why online learning has not converged, and what the user can change."""

from enum import IntEnum


class NonConvergenceReason(IntEnum):
    """Why the active gain is not known to be optimal. `learning.obstacle` is the name in lower case."""

    NONE = 0
    TIME = 1
    EXCITATION = 2
    NOISE = 3
    PERIOD = 4
    DELAY = 5
    ITERATION = 6


_DESCRIPTIONS = {
    NonConvergenceReason.TIME: "too few steps were recorded with observations, command and acknowledgement",
    NonConvergenceReason.EXCITATION: (
        "insufficient excitation: the recorded states are rank-deficient; "
        "set a nonzero plant.x0, or {excitation_advice}"
    ),
    NonConvergenceReason.NOISE: (
        "insufficient excitation relative to the noise or the plant's nonlinearity; "
        "increase controller.tolerance, or {excitation_advice}"
    ),
    NonConvergenceReason.PERIOD: (
        "clock.period is too long to identify the plant's fastest mode, or for the optimal gain to be "
        "stable under zero-order hold; "
        'reduce clock.period, or use controller.kind="lqr", which designs for the sampled plant'
    ),
    NonConvergenceReason.DELAY: (
        "the command delay exceeds the delay margin of the optimal gain, so the last stable gain is used "
        "until the delay decreases; reduce the delay or increase cost.R"
    ),
    NonConvergenceReason.ITERATION: (
        "policy iteration found no stabilizing optimum on the data; the plant must be stabilizable, and "
        "every mode on the stability boundary must be observable through cost.Q"
    ),
}
_EXCITATION_ADVICE = {
    "off-policy": "set controller.probe to the state norm that probing may cause",
    "on-policy": 'use controller.method="off-policy", which adds a probing signal',
}


def describe_non_convergence(reason: NonConvergenceReason, method: str) -> str:
    """Return the cause and the remedy for any `reason` except NONE, given `controller.method`."""
    return _DESCRIPTIONS[reason].format(excitation_advice=_EXCITATION_ADVICE[method])
