"""The scenarios that training derives from a user's scenario."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from node_core.batch_math import Array
from node_core.config.base import get_fields
from node_core.config.changes import get_section
from node_core.config.controller_config import ControllerConfig
from node_core.config.documents import convert_to_builtins
from node_core.config.loader import load_config, match_keys
from node_core.config.location import Location
from node_core.config.names import normalize_key
from node_core.config.plant_config import PlantConfig
from node_core.config.scenario import Scenario
from node_core.context import RunContext
from node_core.model import Model

# Of the keys that every kind of plant has, the nominal plant keeps only these.
_ACTUATOR_KEYS = ("on_loss", "on_late", "input_limit")
_DYNAMICS_TABLES = ("operating_point", "integration")
_SINGULAR_WEIGHT_RATIO = 1e-9  # of the smallest to the largest eigenvalue of Q
_WEIGHT_REGULARIZATION = 0.01  # of the largest eigenvalue of Q


def get_pipeline_keys(scenario: Scenario) -> dict[str, Any]:
    """Return the entries of [controller] that apply to every control law, as written."""
    names = get_fields(ControllerConfig).keys() - {"kind"}
    return _select_keys(scenario.get_table("controller"), names, Location("controller", scenario.directory))


def remove_controller(scenario: Scenario) -> Scenario:
    """Return the scenario without [controller], whose policy or class need not exist before training."""
    data = {key: value for key, value in scenario.data.items() if normalize_key(key) != "controller"}
    return replace(scenario, data=data)


def replace_control_law(scenario: Scenario, model: Model) -> Scenario:
    """Return the scenario with a zero gain as the placeholder for an agent, and no controller changes."""
    controller = get_pipeline_keys(scenario) | {"kind": "gain", "K": np.zeros((model.m, model.n)).tolist()}
    uncontrolled = remove_controller(scenario)
    changes = [
        {"step": change.step, "key": change.key, "value": change.value}
        for change in RunContext(uncontrolled).list_changes()
        if get_section(change.key) != "controller"
    ]
    data = {key: value for key, value in uncontrolled.data.items() if normalize_key(key) != "change"}
    return replace(scenario, data=data | {"controller": controller, "change": changes})


def create_nominal_scenario(
    scenario: Scenario, model: Model, loss: float | str, *, for_episodes: bool = False
) -> Scenario:
    """Return the task's scenario: undisturbed, without switches or reference, and controlled from step 0.

    Parameters
    ----------
    scenario : Scenario
        The user's scenario. Its controller's A and B, if given, replace the plant's dynamics.
    model : Model
        The model of the plant's first mode.
    loss : float or "scenario"
        The probability that a command is lost, or "scenario" for the scenario's own links.
    for_episodes : bool
        Whether an agent chooses one input at a time in it. Triggers, sequences and delay compensation
        are then left out, and with the last two the losses and delays that they make up for.
    """
    controller = get_pipeline_keys(scenario)
    controller.pop("start", None)
    if loss != "scenario":
        controller.pop("compensate_delay", None)
    if for_episodes and remove_prediction_keys(scenario, controller):
        loss = 0.0
    model_overrides: dict[str, Any] = {key: controller.pop(key) for key in ("A", "B") if key in controller}
    data = {
        "steps": 1,
        "clock": {"period": model.period},
        "cost": {"Q": _regularize_state_weight(model.Q), "R": model.R},
        "channel": _create_channel_table(scenario, loss, keeps_triggers=not for_episodes),
        "controller": controller,
        **_create_plant_tables(scenario, model, model_overrides),
    }
    if estimator := _select_keys(scenario.data, ["estimator"], Location()):
        data |= estimator
    if estimator or model.C is not None:
        controller["acks"] = False  # as for `ddpg`, whose estimator gets none
    return replace_control_law(replace(scenario, data=convert_to_builtins(data, "the scenario")), model)


def remove_prediction_keys(scenario: Scenario, pipeline_keys: dict[str, Any]) -> list[str]:
    """Remove the keys under which a law is called for predicted states, and return those that were in use."""
    config = load_config(
        ControllerConfig, pipeline_keys | {"kind": "ddpg"}, Location("controller", scenario.directory)
    )
    is_used = {"packet_length": config.packet_length > 1, "compensate_delay": bool(config.compensate_delay)}
    for key in is_used:
        pipeline_keys.pop(key, None)
    return [key for key, used in is_used.items() if used]


def _create_plant_tables(scenario: Scenario, model: Model, model_overrides: dict[str, Any]) -> dict[str, Any]:
    location = Location("plant", scenario.directory)
    common_names = get_fields(PlantConfig).keys() - {"kind"}
    common_keys, dynamics_keys = match_keys(scenario.get_table("plant"), common_names, location)
    actuator_keys = _select_keys(common_keys, _ACTUATOR_KEYS, location)
    if not (model_overrides or RunContext(remove_controller(scenario)).is_external("plant")):
        tables = _select_keys(scenario.data, _DYNAMICS_TABLES, Location())
        return tables | {"plant": dynamics_keys | actuator_keys}

    # A linear plant stands in for the model, so its variables are the deviations.
    if "B" not in model_overrides:
        model.require_matrices("training")
    plant = {"A": model.A, "B": model.B, "time": "continuous" if model.continuous else "discrete"}
    if model.C is not None:
        plant["C"] = model.C
    if model.operating_point and (limits := model.input_deviation_limits):
        actuator_keys["input_limit"] = {"min": limits.lower, "max": limits.upper}
    return {"plant": plant | model_overrides | actuator_keys}


def _create_channel_table(scenario: Scenario, loss: float | str, *, keeps_triggers: bool) -> dict[str, Any]:
    location = Location("channel", scenario.directory)
    links = _select_keys(scenario.get_table("channel"), ("sensor", "actuator"), location)
    if loss == "scenario":
        if keeps_triggers:
            return links
        return {
            name: match_keys(link, ["trigger"], location.join_key(name))[1] for name, link in links.items()
        }
    actuator = _select_keys(links.get("actuator", {}), ("quantizer",), location.join_key("actuator"))
    if loss:
        actuator["loss"] = loss
    return {"actuator": actuator} if actuator else {}


def _regularize_state_weight(Q: Array) -> Array:
    """Make Q positive definite, since the optimal policy need not stabilize a state that has no cost."""
    eigenvalues = np.linalg.eigvalsh(Q)
    if eigenvalues[0] > _SINGULAR_WEIGHT_RATIO * eigenvalues[-1]:
        return Q
    return Q + (_WEIGHT_REGULARIZATION * eigenvalues[-1] or 1) * np.eye(len(Q))


def _select_keys(table: Mapping[str, Any], names: Collection[str], location: Location) -> dict[str, Any]:
    return match_keys(table, names, location)[0]
