"""The learning task of a scenario, and the scales that normalize its states, inputs and costs.

The agent receives no model and no gain. The nominal model's LQR is used only to compute the scales, the
evaluation horizon and the action repeat.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from controller_node.synthesis.riccati import solve_sampled_lqr
from controller_node.synthesis.stability import compute_spectral_radius
from lossyloop.training.scenarios import create_nominal_scenario, remove_controller
from node_core.batch_math import Array
from node_core.config.plant_config import RandomStateConfig
from node_core.config.scenario import Scenario
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import InputLimits, Model
from plant_node.plant import Plant

_RELATIVE_TOLERANCE = 0.05  # of the largest initial coordinate
_MIN_HORIZON_STEPS = 40
_HORIZON_FACTOR = 3  # the horizon, in LQR settling times
_MAX_SETTLING_ACTIONS = 500
_MIN_INPUT_EFFECT = 0.05  # the normalized state change that a normalized input of 1 causes in one action
_MIN_SETTLING_ACTIONS = 15
_MAX_MODE_CHANGE = 0.4  # |log λ| per action, of a mode that is unstable or lightly damped
_MIN_DAMPING_RATIO = 0.5  # below it, a mode is lightly damped
_MAX_ACTION_REPEAT = 1000
_MAX_SETPOINT_SAMPLES = 200
_EPSILON = 1e-9


@dataclass(frozen=True)
class Task:
    """Drive any state within ±`x0_bound` to a norm below `tolerance` in `horizon` steps.

    States and inputs are deviations from the operating point.

    Attributes
    ----------
    scenario : Scenario
        The nominal plant with its quantizer and the requested packet loss. Policies are evaluated in it.
    episode_scenario : Scenario
        The same, as the agent explores it: one input at a time, in every step.
    model : Model
        The linear model of that plant.
    x0_bound : ndarray, shape (n,)
        The largest magnitude of each initial coordinate.
    horizon : int
        The number of steps of an evaluation run.
    action_repeat : int
        The number of steps per action in training; above 1 if the period is short for the dynamics.
    state_scale : ndarray, shape (n,)
    input_scale : ndarray, shape (m,)
    input_limits : InputLimits
        An end is infinite if the plant has no limit there.
    cost_scale : float
    """

    scenario: Scenario
    episode_scenario: Scenario
    model: Model
    x0_bound: Array
    horizon: int
    action_repeat: int
    state_scale: Array
    input_scale: Array
    input_limits: InputLimits
    cost_scale: float

    @property
    def tolerance(self) -> float:
        """The final state norm below which a run has settled."""
        return _RELATIVE_TOLERANCE * float(self.x0_bound.max())

    @property
    def termination_norm(self) -> float:
        """The state norm that ends an episode: the paper's 10 for x0 within ±1, more for large transients."""
        return max(10 * float(self.x0_bound.max()), 4 * float(np.linalg.norm(self.state_scale)))

    def coarsen_period(self) -> "Task":
        """Return an equivalent task with a longer period, if time is continuous and the links are ideal."""
        stride = self.action_repeat // 2
        has_ideal_links = not self.scenario.data["channel"]
        if stride < 2 or not (self.model.continuous and has_ideal_links):
            return self
        overrides = {"clock.period": self.model.period * stride}
        return replace(
            self,
            scenario=Scenario.load(self.scenario, overrides),
            episode_scenario=Scenario.load(self.episode_scenario, overrides),
            action_repeat=2,
            horizon=math.ceil(self.horizon / stride),
        )


def create_task(scenario: Scenario, loss: float | str = 0.0) -> Task:
    """Create the task on a scenario's nominal plant.

    Parameters
    ----------
    scenario : Scenario
    loss : float or "scenario"
        The probability that a command is lost, or "scenario" for the scenario's own links.

    Raises
    ------
    BadInput
        If the scenario is invalid, the plant has no model, or a policy would get no state.
    """
    with np.errstate(all="ignore"):
        context = RunContext(remove_controller(scenario), needs_model=True)
        original_plant = Plant(context)
        estimator = context.config.estimator
        if original_plant.model.C is not None and estimator and estimator.kind == "none":
            raise BadInput('a policy needs the state, but estimator.kind="none" gives only the outputs')
        nominal_scenario = create_nominal_scenario(scenario, original_plant.model, loss)
        plant = Plant(RunContext(nominal_scenario, needs_model=True))
    model, x0_bound = plant.model, _compute_x0_bound(original_plant, context.steps or 1)
    model.require_matrices("training")
    action_repeat = _compute_action_repeat(model)
    action_model = _downsample_model(model, action_repeat)
    P, K = solve_sampled_lqr(action_model)
    discrete_model = action_model.discretize_model()
    A, B = discrete_model.A, discrete_model.B

    # Propagate the state's second moment under the LQR until it is within the tolerance, and keep the peaks.
    closed_loop, moment = A - B @ K, np.diag(x0_bound**2)
    peak_state_moment, peak_input_moment, settling_actions = np.zeros(model.n), np.zeros(model.m), 0
    squared_tolerance = (_RELATIVE_TOLERANCE * x0_bound.max()) ** 2
    while settling_actions < _MAX_SETTLING_ACTIONS and np.trace(moment) > squared_tolerance:
        peak_state_moment = np.maximum(peak_state_moment, np.diag(moment))
        peak_input_moment = np.maximum(peak_input_moment, np.diag(K @ moment @ K.T))
        moment = closed_loop @ moment @ closed_loop.T
        settling_actions += 1
    state_scale = np.sqrt(peak_state_moment)
    # An input that the LQR hardly uses still needs a scale at which it has an effect on the state.
    input_gain = np.linalg.norm(B / state_scale[:, None], axis=0)
    min_input_scale = _MIN_INPUT_EFFECT / np.where(input_gain > 0, input_gain, 1.0)
    input_scale = np.maximum(np.sqrt(peak_input_moment), min_input_scale)
    limits = model.input_deviation_limits or InputLimits(np.full(model.m, -np.inf), np.full(model.m, np.inf))
    if (limits.lower > 0).any() or (limits.upper < 0).any():
        raise BadInput(
            "training needs plant.input_limit to include the operating point's "
            f"u={model.equilibrium.u.tolist()}; set [operating_point]"
        )
    return Task(
        scenario=nominal_scenario,
        episode_scenario=create_nominal_scenario(scenario, original_plant.model, loss, for_episodes=True),
        model=model,
        x0_bound=x0_bound,
        horizon=max(_MIN_HORIZON_STEPS, _HORIZON_FACTOR * settling_actions * action_repeat),
        action_repeat=action_repeat,
        state_scale=state_scale,
        input_scale=np.minimum(input_scale, np.maximum(limits.upper, -limits.lower)),
        input_limits=limits,
        cost_scale=float(np.diag(P) @ peak_state_moment) / model.n,
    )


def _compute_x0_bound(plant: Plant, step_count: int) -> Array:
    """Return each state's largest initial distance from the operating point, or from a setpoint's state.

    Zeros are replaced by the smallest nonzero entry, or 1.
    """
    x0, point, signals = plant.config.x0, plant.model.equilibrium, plant.objective.signals
    center, spread = (point.x, x0.uniform) if isinstance(x0, RandomStateConfig) else (x0, 0.0)
    targets = [point.x]
    if signals and signals.has_reference:
        for k in np.unique(np.linspace(0, step_count - 1, _MAX_SETPOINT_SAMPLES, dtype=int)).tolist():
            signals.schedule.apply_due_changes(k)
            targets.append(point.x + signals.get_target(k).x[0])
    distance = np.abs(center - np.array(targets)).max(axis=0)
    is_rounding_error = distance < _EPSILON * np.abs(targets).max()
    bound = np.where(is_rounding_error, 0.0, distance) + spread
    return np.where(bound > 0, bound, bound[bound > 0].min() if bound.any() else 1.0)


def _compute_action_repeat(model: Model) -> int:
    """Return the largest repeat that respects `_MIN_SETTLING_ACTIONS` and `_MAX_MODE_CHANGE`."""
    discrete_model = model.discretize_model()
    A, B = discrete_model.A, discrete_model.B
    radius = compute_spectral_radius(A - B @ solve_sampled_lqr(model)[1])
    settling_steps = 4 / -math.log(min(max(radius, _EPSILON), 1 - _EPSILON))  # four time constants
    eigenvalues = np.linalg.eigvals(A).astype(complex)
    rates = np.log(eigenvalues[np.abs(eigenvalues) > _EPSILON])
    underdamped_rates = np.abs(rates[rates.real > -_MIN_DAMPING_RATIO * np.abs(rates)])
    repeat = min(
        settling_steps / _MIN_SETTLING_ACTIONS,
        _MAX_MODE_CHANGE / underdamped_rates.max(initial=_EPSILON),
        _MAX_ACTION_REPEAT,
    )
    return max(1, int(repeat))


def _downsample_model(model: Model, factor: int) -> Model:
    """Return the model for an input held for `factor` steps. In discrete time its cost is approximate."""
    if model.continuous:
        return replace(model, period=model.period * factor)
    A, B = np.eye(model.n), np.zeros_like(model.B)
    for _ in range(factor):
        A, B = model.A @ A, model.A @ B + model.B
    return replace(model, A=A, B=B, Q=factor * model.Q, R=factor * model.R)
