"""The exact trajectory of E‖x(k)‖² for a scenario with a linear loop."""

import numpy as np

from lossyloop.analysis.conditions import iterate_phase_conditions
from lossyloop.analysis.errors import NotApplicableError
from lossyloop.analysis.mean_square import MeanSquareModel
from lossyloop.simulation.loop import Loop
from node_core.batch_math import Array


def compute_second_moment(loop: Loop) -> Array:
    """Return E‖x(k)‖² for k from 0 to `steps`, with noise, switches and `controller.start` included.

    x is the deviation from the operating point.

    Raises
    ------
    NotApplicableError
        If the scenario has no `steps`, or the loop is not a Markov jump linear system from its first step on.
    """
    config, n, start = loop.config, loop.plant.model.n, loop.controller.config.start
    if config.steps is None:
        raise NotApplicableError("steps is not set")
    if config.change or config.plant.kicks:
        raise NotApplicableError("plant.kicks and [[change]] entries are not supported")
    models = {phase.step: MeanSquareModel(loop, phase) for phase in iterate_phase_conditions(loop)}
    for model in models.values():
        model.require_regulation()
    model = models[0]
    if model.kalman:
        raise NotApplicableError("the Kalman gain varies from step to step")
    if model.closed_loop.structure.law.has_derivative:
        raise NotApplicableError("the PID's first step has no derivative term")

    initial_moment = config.plant.compute_initial_moment(loop.plant.model.equilibrium.x)
    system, noise_covariance = model.build_system(), model.build_noise_covariance()
    state_probabilities = system.chain.stationary_distribution[:, None, None]
    moments: Array = state_probabilities * np.pad(initial_moment, (0, model.closed_loop.size - n))
    mean_squares = [np.trace(initial_moment)]
    with np.errstate(all="ignore"):
        for k in range(config.steps):
            if k in models or k == start:
                model = models.get(k, model)
                system = model.build_system(is_started=k >= start)
            moments = system.propagate_moments(moments, noise_covariance)
            mean_squares.append(np.trace(moments.sum(axis=0)[:n, :n]))
    return np.nan_to_num(mean_squares, nan=np.inf, posinf=np.inf)
