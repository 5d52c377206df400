"""`analyze`: the theoretical stability limits of a scenario."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from lossyloop.analysis.conditions import Conditions
from lossyloop.analysis.errors import NotApplicableError
from lossyloop.analysis.limit_values import LIMIT_NAMES, LimitValues
from lossyloop.analysis.limits import LimitResult, create_mode_calculators, select_worst_result
from lossyloop.analysis.notes import build_assumption_notes, find_exceeded_limits
from lossyloop.analysis.relevance import list_relevant_limits
from lossyloop.analysis.result import Analysis
from lossyloop.simulation.loop import Loop
from node_core.config.scenario import DEFAULT_SCENARIO, Scenario, ScenarioSource


def analyze(scenario: ScenarioSource = DEFAULT_SCENARIO, *, set: Mapping[str, Any] | None = None) -> Analysis:
    """Compute the theoretical stability limits of a scenario, without simulating it.

    Parameters
    ----------
    scenario : str, path, mapping or Scenario
        A bundled scenario's name, a TOML file, a run directory, or the scenario itself.
    set : mapping, optional
        Overrides by dotted key, such as ``{"channel.actuator.loss": 0.3}``.

    Returns
    -------
    Analysis
        The worst value of each limit over the plant's modes, and each mode's own values.

    Raises
    ------
    BadInput
        If the scenario or an override is invalid, or the plant cannot be linearized at an equilibrium.
    """
    loop = Loop(Scenario.load(scenario, set), needs_model=True)
    if loop.plant.model.missing_reason:
        loop.plant.model.require_matrices("analyze")
    calculators = create_mode_calculators(loop)
    mode_results = [
        {name: calculator.evaluate_limit(name) for name in LIMIT_NAMES} for calculator in calculators
    ]
    worst_results = {
        name: select_worst_result(name, [results[name] for results in mode_results]) for name in LIMIT_NAMES
    }
    conditions = calculators[0].conditions
    modes = [_build_limit_values(results) for results in mode_results]
    sensor = conditions.chains["sensor"]
    notes = [*find_exceeded_limits(loop, calculators), *build_assumption_notes(loop, calculators[0])]
    return Analysis(
        **asdict(_build_limit_values(worst_results)),
        scenario=loop.context.scenario,
        loss=_compute_command_loss(conditions),
        sensor_loss=sensor.rate if sensor and conditions.predicts else None,
        modes=modes,
        notes=[note.text for note in notes],
        relevant_limits=list_relevant_limits(loop, conditions, modes),
    )


def _compute_command_loss(conditions: Conditions) -> float | None:
    if conditions.discards_commands:
        return 1.0
    try:
        return conditions.build_command_chain().rate
    except NotApplicableError:
        return None


def _build_limit_values(results: Mapping[str, LimitResult]) -> LimitValues:
    values = {name: result.value for name, result in results.items()}
    reasons = {name: result.reason for name, result in results.items() if result.value is None}
    bounds = {name: str(result.bound) for name, result in results.items() if result.bound}
    return LimitValues(**values, bounds=bounds, not_applicable=reasons)
