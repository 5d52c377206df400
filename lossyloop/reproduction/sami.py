"""The experiments of Sami's thesis: the pendulum of chapter 4, and the grid world of chapter 2.

The reference values in this module are the published ones. The thesis gives no initial gain; the gain
that places the poles at −1 and −2 matches its costs.
"""

from functools import cache

import numpy as np
from scipy.integrate import solve_ivp

from controller_node.iteration.offline import OfflinePI
from controller_node.synthesis.policy_iteration import PolicyIterationResult
from lossyloop.formatting.tables import Table
from lossyloop.mdp import GridWorld, policy_iteration, value_iteration
from lossyloop.records.result import Result
from lossyloop.records.simulator import simulate
from lossyloop.reproduction.claims import ExperimentContext
from lossyloop.reproduction.sami_plots import (
    Response,
    plot_grid_world,
    plot_learning_input,
    plot_response,
    plot_value_matrices,
)
from lossyloop.simulation.loop import Loop
from node_core.batch_math import Array
from plant_node.dynamics.nonlinear import NonlinearDynamics

PUBLISHED_P = np.array([[2.2957, 0.0091], [0.0091, 0.0034]])
PUBLISHED_K = np.array([[26.8074, 10.0364]])
PUBLISHED_UTILITIES = np.array(
    [[0.812, 0.868, 0.918, 1], [0.762, np.nan, 0.66, -1], [0.705, 0.655, 0.611, 0.388]]
)
_DIGITS_TEST = "equal to the printed digits"
_P_TOLERANCE = 1e-4  # the precision to which the thesis prints P
_INTEGRATION_TIME = 20  # seconds
_FIGURE_4_7_END_MS = 4


def reproduce_figure_4_1(context: ExperimentContext) -> None:
    """Add the response under the initial gain."""
    _reproduce_fixed_gain(context, "4.1", "The starting gain", iteration=0, published_cost=0.051, end_time=8)


def reproduce_figure_4_2(context: ExperimentContext) -> None:
    """Add the convergence of offline policy iteration, and its final P and K."""
    iterations = _get_offline_iterations()
    P, K = iterations.P, iterations.K
    context.figures["figure-4.2"] = plot_value_matrices(
        _build_offline_loop().plant.model,
        np.arange(1, len(P) + 1),
        P,
        "iteration",
        "Offline policy iteration",
    )
    # Iteration i computes P[i − 1], so the first difference belongs to iteration 2.
    iteration_count = 2 + int(np.argmax(np.abs(np.diff(P, axis=0)).max(axis=(1, 2)) < _P_TOLERANCE))
    context.add_claim(
        "Figure 4.2",
        "Offline policy iteration converges in 12 iterations",
        f"Iteration {iteration_count} is the first in which no entry of P moves by {_P_TOLERANCE}",
        "the same count",
        iteration_count == 12,
    )
    context.add_claim(
        "Section 4.2",
        f"P = {_format_matrix(PUBLISHED_P)}, K = {_format_matrix(PUBLISHED_K)}",
        f"P = {_format_matrix(P[-1])}, K = {_format_matrix(K[-1])}",
        _DIGITS_TEST,
        _matches_digits(P[-1], PUBLISHED_P, 4) and _matches_digits(K[-1], PUBLISHED_K, 4),
    )


def reproduce_figure_4_3(context: ExperimentContext) -> None:
    """Add the response under the gain after one iteration."""
    title = "The gain after one iteration"
    _reproduce_fixed_gain(context, "4.3", title, iteration=1, published_cost=0.037, end_time=3)


def reproduce_figure_4_4(context: ExperimentContext) -> None:
    """Add the response under the optimal gain."""
    _reproduce_fixed_gain(context, "4.4", "The optimal gain", iteration=-1, published_cost=0.023, end_time=3)


def reproduce_figure_4_5(context: ExperimentContext) -> None:
    """Add the convergence of online policy iteration."""
    run, optimal_K = _simulate_online("on-policy"), _get_offline_iterations().K[-1]
    history = run.summary["learning"]["history"]
    times, P = run.t[[entry["step"] for entry in history]], np.array([entry["P"] for entry in history])
    context.figures["figure-4.5"] = plot_value_matrices(
        _build_offline_loop().plant.model, 1e3 * times, P, "time (ms)", "Online policy iteration"
    )
    K = np.array(run.summary["gain"])
    gain_error = np.linalg.norm(K - optimal_K) / np.linalg.norm(optimal_K)
    context.add_claim(
        "Figure 4.5",
        "Online, without A, policy iteration finds the same P and K",
        f"P = {_format_matrix(P[-1])}, K = {_format_matrix(K)}, which is {gain_error:.2%} from the optimum",
        "K within 1%",
        bool(gain_error <= 0.01),
    )


def reproduce_figure_4_6(context: ExperimentContext) -> None:
    """Add the response and the total cost of online policy iteration."""
    run, off_policy_run = _simulate_online("on-policy"), _simulate_online("off-policy")
    response = Response(run.t, run.x, run.applied[:, 0], run.trace["cost"])
    context.figures["figure-4.6"] = plot_response(response, "Online policy iteration", end_time=3)
    initial_cost, optimal_cost = (
        _integrate_response(K).cost[-1] for K in _get_offline_iterations().K[[0, -1]]
    )
    context.add_claim(
        "Figure 4.6",
        "Learning online costs 0.037 in all",
        f"{run.cost:.4f} by the thesis's on-policy method, and {off_policy_run.cost:.4f} off-policy",
        _DIGITS_TEST,
        round(run.cost, 3) == 0.037,
    )
    is_ordered = optimal_cost < run.cost < initial_cost
    context.add_claim(
        "Figure 4.6",
        "That is more than the optimal gain costs, and less than the starting gain",
        f"{optimal_cost:.4f} < {run.cost:.4f} < {initial_cost:.4f}" if is_ordered else f"{run.cost:.4f}",
        "the same order",
        is_ordered,
    )


def reproduce_figure_4_7(context: ExperimentContext) -> None:
    """Add the input that online policy iteration applies while it learns."""
    run = _simulate_online("on-policy")
    time_ms, u, is_learning = 1e3 * run.t, run.applied[:, 0], run.trace["learning"] > 0
    switch_off_times = time_ms[1:][(u[1:] == 0) & (u[:-1] != 0) & is_learning[1:]]
    end_ms = time_ms[is_learning][-1]
    context.figures["figure-4.7"] = plot_learning_input(time_ms, u, (_FIGURE_4_7_END_MS, 1.2 * end_ms))
    early_count = int((switch_off_times < _FIGURE_4_7_END_MS).sum())
    context.add_claim(
        "Figure 4.7",
        "The control is switched off three times in the first 4 ms, to excite the plant",
        f"{early_count} times in the first 4 ms, "
        f"and {len(switch_off_times)} until learning ends at {end_ms:.1f} ms",
        "the same count",
        early_count == 3,
    )


def reproduce_grid_world(context: ExperimentContext) -> None:
    """Add the utilities and the optimal policy of the grid world."""
    world = GridWorld()
    by_value, by_policy = value_iteration(world), policy_iteration(world)
    utilities = world.reshape_to_grid(by_policy.utilities)
    rows = [[str(len(utilities) - i), *map(_format_utility, row)] for i, row in enumerate(utilities)]
    context.tables["grid-world"] = Table(["row", "1", "2", "3", "4"], rows)
    context.figures["grid-world"] = plot_grid_world(world, by_policy.utilities, by_policy.policy)
    context.add_claim(
        "Figure 2.5",
        _format_utility_grid(PUBLISHED_UTILITIES),
        _format_utility_grid(utilities),
        f"{_DIGITS_TEST}, by value and by policy iteration",
        all(
            _matches_digits(world.reshape_to_grid(solution.utilities), PUBLISHED_UTILITIES, 3)
            for solution in (by_value, by_policy)
        ),
    )


def _reproduce_fixed_gain(
    context: ExperimentContext,
    figure_number: str,
    title: str,
    *,
    iteration: int,
    published_cost: float,
    end_time: float,
) -> None:
    iterations, x0 = _get_offline_iterations(), _build_offline_loop().plant.x[0]
    response = _integrate_response(iterations.K[iteration])
    context.figures[f"figure-{figure_number}"] = plot_response(response, title, end_time)
    linearized_cost = x0 @ iterations.P[iteration] @ x0
    context.add_claim(
        f"Figure {figure_number}",
        f"{title} costs {published_cost}",
        f"{linearized_cost:.4f} on the linearized pendulum, {response.cost[-1]:.4f} on the nonlinear one",
        f"linearized, {_DIGITS_TEST}",
        round(linearized_cost, 3) == published_cost,
    )


@cache
def _build_offline_loop() -> Loop:
    return Loop("pendulum-offline")


def _get_offline_iterations() -> PolicyIterationResult:
    controller = _build_offline_loop().controller.law
    assert isinstance(controller, OfflinePI)
    return controller.iterations


@cache
def _simulate_online(method: str) -> Result:
    return simulate("pendulum", set={"controller.method": method})


def _integrate_response(K: Array) -> Response:
    """Integrate the nonlinear pendulum under u = −Kx in continuous time, as the thesis does.

    Under zero-order hold, the gain of the first iteration is stable only at periods of a few microseconds.
    """
    plant = _build_offline_loop().plant
    pendulum = plant.dynamics
    assert isinstance(pendulum, NonlinearDynamics)

    def compute_derivative(t: float, z: Array) -> Array:
        x = z[None, :-1]  # the last entry of z is the cumulative cost
        u = -x @ K.T
        return np.append(pendulum.derivative(x, u), plant.model.compute_running_cost(x, u))

    solution = solve_ivp(
        compute_derivative, (0, _INTEGRATION_TIME), [*plant.x[0], 0], "LSODA", rtol=1e-10, atol=1e-14
    )
    x, cost = solution.y[:-1], solution.y[-1]
    return Response(solution.t, x.T, -(K @ x)[0], cost)


def _matches_digits(actual: Array, published: Array, digit_count: int) -> bool:
    return bool(np.array_equal(np.round(actual, digit_count), published, equal_nan=True))


def _format_matrix(matrix: Array) -> str:
    return "[" + "; ".join(", ".join(f"{value:.4f}" for value in row) for row in matrix) + "]"


def _format_utility(utility: float) -> str:
    return "wall" if np.isnan(utility) else f"{utility:.3f}"


def _format_utility_grid(grid: Array) -> str:
    return " / ".join(" ".join(_format_utility(value).removesuffix(".000") for value in row) for row in grid)
