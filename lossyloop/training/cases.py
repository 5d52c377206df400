"""The cases of a training: each combination of a plant and a loss that one policy must control."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossyloop.training.intervals import Interval
from lossyloop.training.scenarios import remove_controller
from lossyloop.training.task import Task, create_task
from node_core.config.fields import Number
from node_core.config.location import Location
from node_core.config.names import normalize_key
from node_core.config.scenario import Scenario
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model
from plant_node.plant import Plant

MAX_CASE_COUNT = 64
NOMINAL_PLANT_NAME = "nominal"
# `Task.horizon` follows from each plant's own LQR, and one policy for several plants settles more slowly.
_RANGE_HORIZON_FACTOR = 3
_MODEL_KEY_PREFIXES = ("plant.", "controller.a.", "controller.b.")


@dataclass(frozen=True)
class TrainingCase:
    """One plant at one loss.

    Attributes
    ----------
    plant : str
        The plant's name, such as "nominal", "mode 1" or "plant.A.1.0=-3".
    loss : float or "scenario"
        The probability that a command is lost, or "scenario" for the scenario's own links.
    task : Task
        Its scales, horizon and action repeat are the same in all cases of a training.
    is_nominal : bool
        Whether A and B are those of the scenario's nominal plant.
    """

    plant: str
    loss: float | str
    task: Task
    is_nominal: bool


def create_cases(
    scenario: Scenario,
    loss: float | str | tuple[float, float],
    *,
    modes: bool = False,
    intervals: Mapping[str, Any] | None = None,
) -> list[TrainingCase]:
    """Create a case for each plant of a range, at each end of the loss interval.

    Parameters
    ----------
    scenario : Scenario
    loss : float, "scenario" or (float, float)
    modes : bool
        Whether the range includes every [[plant.switch]] entry.
    intervals : mapping, optional
        (low, high) by dotted scenario key. The range has the vertices and the center of this box.

    Raises
    ------
    BadInput
        If an interval is invalid, the range does not change A or B, or it has over `MAX_CASE_COUNT` cases.
    """
    losses: Sequence[float | str] = loss if isinstance(loss, tuple) else [loss]
    bounds = _parse_intervals({} if intervals is None else intervals)
    nominal_task = create_task(scenario, losses[0])
    if not (modes or bounds) and len(losses) == 1:
        return [TrainingCase(NOMINAL_PLANT_NAME, losses[0], nominal_task, is_nominal=True)]

    mode_overrides = _list_mode_overrides(scenario) if modes else {"": {}}
    point_count = 2 ** len(bounds) + 1 if bounds else 1
    case_count = len(mode_overrides) * point_count * len(losses)
    if case_count > MAX_CASE_COUNT:
        raise BadInput(
            f"the training range has {case_count} cases ({len(mode_overrides)} mode(s) × {point_count} "
            f"interval point(s) × {len(losses)} loss(es)), expected at most {MAX_CASE_COUNT}"
        )
    for key, ends in bounds.items():
        models = [create_task(Scenario.load(scenario, {key: end})).model for end in ends]
        if _has_same_matrices(*models):
            raise BadInput(
                f"the interval for {key} changes neither A nor B of the training plant; "
                "it must name a parameter of the dynamics that controller.A and controller.B do not replace"
            )

    cases: dict[str, TrainingCase] = {}  # by fingerprint, since a switch may return to an earlier mode
    for (mode_name, overrides), point in itertools.product(mode_overrides.items(), _list_points(bounds)):
        name_parts = [mode_name, *(f"{key}={value:.12g}" for key, value in point.items())]
        name = ", ".join(filter(None, name_parts)) or NOMINAL_PLANT_NAME
        variant = Scenario.load(Scenario.load(scenario, overrides), point)
        for case_loss in losses:
            task = create_task(variant, case_loss)
            case = TrainingCase(name, case_loss, task, _has_same_matrices(task.model, nominal_task.model))
            cases.setdefault(task.scenario.fingerprint, case)
    if modes and len(cases) <= point_count * len(losses):
        raise BadInput(
            "modes=true needs modes that differ, but all give the same training plant; "
            "check [[plant.switch]], and remove controller.A and controller.B, which replace its dynamics"
        )
    return _share_scales(list(cases.values()))


def _parse_intervals(intervals: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    if not isinstance(intervals, Mapping):
        raise BadInput(f"intervals must map scenario keys to (low, high), got {intervals!r}")
    bounds = {}
    for key, value in intervals.items():
        if not normalize_key(str(key)).startswith(_MODEL_KEY_PREFIXES):
            raise BadInput(f"an interval's key must name a number such as plant.A.1.0, got {key!r}")
        bounds[key] = Interval(Number()).parse_value(value, Location(f"intervals.{key}"))
    return bounds


def _list_mode_overrides(scenario: Scenario) -> dict[str, dict[str, Any]]:
    """Return the overrides that make each mode the plant's first, by the mode's name."""
    switches = Plant(RunContext(remove_controller(scenario), needs_model=True)).config.switch
    if not switches:
        raise BadInput("modes=true needs a [[plant.switch]] entry in the scenario, got none")
    overrides: dict[str, Any] = {}
    mode_overrides = {"mode 0": overrides}
    for index, switch in enumerate(switches, 1):
        overrides = overrides | {f"plant.{key}": value for key, value in switch.values.items()}
        mode_overrides[f"mode {index}"] = overrides
    return mode_overrides


def _list_points(bounds: Mapping[str, tuple[float, float]]) -> list[dict[str, float]]:
    """Return the vertices and the center of a box, in ascending order."""
    center = tuple((low + high) / 2 for low, high in bounds.values())
    points = sorted({*itertools.product(*bounds.values()), center})
    return [dict(zip(bounds, point, strict=True)) for point in points]


def _has_same_matrices(first: Model, second: Model) -> bool:
    return np.array_equal(first.A, second.A) and np.array_equal(first.B, second.B)


def _share_scales(cases: list[TrainingCase]) -> list[TrainingCase]:
    """Give all tasks the same units, since one actor serves them and their values are averaged."""
    tasks = [case.task for case in cases]
    shared_fields: dict[str, Any] = {
        "x0_bound": np.max([task.x0_bound for task in tasks], axis=0),
        "state_scale": np.max([task.state_scale for task in tasks], axis=0),
        "input_scale": np.max([task.input_scale for task in tasks], axis=0),
        "cost_scale": max(task.cost_scale for task in tasks),
        "horizon": _RANGE_HORIZON_FACTOR * max(task.horizon for task in tasks),
        "action_repeat": min(task.action_repeat for task in tasks),
    }
    return [replace(case, task=replace(case.task, **shared_fields)) for case in cases]
