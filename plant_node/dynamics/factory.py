"""The construction of a plant's dynamics at its operating point."""

import numpy as np

from node_core.batch_math import Array
from node_core.config.loader import validate_config
from node_core.config.plant_config import PlantConfig, RandomStateConfig
from node_core.config.registry import get_implementation
from node_core.context import RunContext
from node_core.model import Model, OperatingPoint
from plant_node.dynamics.base import Dynamics


def build_dynamics(
    config: PlantConfig, context: RunContext, key_path: str, first_model: Model | None = None
) -> Dynamics:
    """Construct the dynamics of the configured kind.

    Parameters
    ----------
    config, key_path
        The validated table, and its name in errors.
    first_model
        For a later mode, the model of the first one. All modes share its operating point, although
        it need not be an equilibrium of theirs.
    """
    dynamics: Dynamics = get_implementation("plant", config.kind)(config, context)
    if first_model is None:
        dynamics.set_operating_point(_resolve_operating_point(dynamics, config, context), None)
    elif dynamics.model.dimensions == first_model.dimensions:
        dynamics.set_operating_point(first_model.operating_point, first_model)
    else:
        context.get_location(key_path).raise_error(
            "must keep the plant's numbers of states, inputs and outputs"
        )
    if dynamics.must_be_stabilizable:
        dynamics.model.check_stabilizable(key_path)
    return dynamics


def _resolve_operating_point(
    dynamics: Dynamics, config: PlantConfig, context: RunContext
) -> OperatingPoint | None:
    """Return the checked and completed [operating_point], or the default."""
    model, table, location = (
        dynamics.model,
        context.config.operating_point,
        context.get_location("operating_point"),
    )
    if table is None or (table.x is None and table.u is None):
        return dynamics.find_default_operating_point()
    table = validate_config(table, location, model.dimensions)
    x, u, is_device = table.x, table.u, context.is_external("plant")
    if is_device and not model.B.any() and (x is None or u is None):
        location.join_key("x" if x is None else "u").raise_error(
            "is missing; it cannot be solved for, as the device has no plant.A and plant.B"
        )
    # A device's A and B may describe deviations from the point, so they cannot refute a complete one.
    if x is None or u is None or not is_device:
        states: list[Array] = [np.zeros(model.n), np.ones(model.n)]
        inputs: list[Array] = [np.zeros(model.m), np.ones(model.m)]
        x0 = validate_config(config, context.get_location("plant"), model.dimensions).x0
        if not isinstance(x0, RandomStateConfig):
            states.insert(1 if dynamics.is_defined_everywhere else 0, x0)
        if model.input_limits:
            inputs = [model.input_limits.clip_input(guess) for guess in inputs]
        guesses = [
            np.concatenate([state, input_guess])
            for state in (states if x is None else [x])
            for input_guess in (inputs if u is None else [u])
        ]
        is_missing = np.repeat([x is None, u is None], [model.n, model.m])
        z = dynamics.build_equilibrium_solver(config).complete_point(guesses, is_missing)
        x, u = z[: model.n], z[model.n :]
    return OperatingPoint(x, u, dynamics.compute_output(x[None])[0])
