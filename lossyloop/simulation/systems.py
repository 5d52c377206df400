"""Scenarios from python-control and SciPy systems."""

from typing import Any, Literal

import numpy as np

from node_core.config.documents import convert_to_builtins
from node_core.config.quantities import SECONDS, parse_quantity
from node_core.config.scenario import Scenario
from node_core.errors import BadInput


def from_system(
    system: Any,
    *,
    period: float | str | None = None,
    steps: int = 100,
    feedback: Literal["output", "state"] = "output",
) -> Scenario:
    """Build a scenario in which `lqr` controls a linear system over ideal links.

    Parameters
    ----------
    system
        A system of python-control or SciPy. A transfer function has the states of its library's realization.
    period
        The sampling period. A continuous system needs one, and a discrete one has its own.
    steps
        The length of a run.
    feedback
        With "output", the sensor measures y = Cx, a Kalman filter estimates the state, and the cost weighs y.
        With "state", the sensor measures the whole state, and C and D play no part.

    Returns
    -------
    Scenario
        Change its other keys with `set`.

    Raises
    ------
    BadInput
        If the system is not linear, the period is missing or is not the system's own, or D is not zero.
    """
    if feedback not in ("output", "state"):
        raise BadInput(f'feedback must be "output" or "state", not {feedback!r}')
    if not hasattr(system, "A") and hasattr(system, "to_ss"):
        system = system.to_ss()
    if not (hasattr(system, "A") and hasattr(system, "B")):
        raise BadInput(f"expected a linear system of python-control or SciPy, not a {type(system).__name__}")
    dt = getattr(system, "dt", None)  # None or 0 if continuous, and True if discrete with no period given
    if not dt and period is None:
        raise BadInput("a continuous system needs a period, in seconds, at which to sample it")
    if dt and dt is not True:
        if period is not None and parse_quantity(convert_to_builtins(period, "period"), SECONDS) != dt:
            raise BadInput(f"the system's own period is {dt:g} s, not {period}")
        period = dt
    plant = {"time": "discrete" if dt else "continuous", "A": system.A, "B": system.B}
    if feedback == "output":
        if np.any(getattr(system, "D", 0)):
            raise BadInput(
                f"the system has direct feedthrough, D={np.asarray(system.D).tolist()}, but a plant's output "
                'is y = Cx; add the dynamics of the sensor or the actuator, or pass feedback="state"'
            )
        if hasattr(system, "C") and not np.array_equal(system.C, np.eye(len(system.A))):
            plant["C"] = system.C
    return Scenario.load(
        {
            "steps": steps,
            "clock": {"period": 1.0 if period is None else period},
            "plant": plant,
            "controller": {"kind": "lqr"},
        }
    )
