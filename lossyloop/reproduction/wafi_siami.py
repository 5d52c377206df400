"""The experiments of Wafi and Siami's paper, section 4.

The paper is "A Comparative Analysis of Reinforcement Learning and Adaptive Control Techniques for Linear
Uncertain Systems". It gives no initial states, horizon or stability test, so this module chooses them.
Every controller has its default settings.
"""

import importlib.util
import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lossyloop.analysis.api import analyze
from lossyloop.certification.api import find_certified_loss
from lossyloop.certification.dependencies import INSTALL_HINT, is_solver_installed
from lossyloop.certification.result import format_lower_bound
from lossyloop.formatting.tables import Table, format_number
from lossyloop.records.simulator import simulate
from lossyloop.reproduction.claims import ExperimentContext
from lossyloop.reproduction.wafi_siami_plots import FigureColumn, plot_alpha_sweeps, plot_trajectory_grid
from lossyloop.sweeps.api import run_sweep
from lossyloop.sweeps.execution import ExecutionOptions
from lossyloop.sweeps.request import build_request
from lossyloop.sweeps.result import Sweep
from node_core.batch_math import Array
from node_core.config.scenario import Scenario

SWITCH_STEPS = (10, 15, 20, 25, 30)
INITIAL_STATES = ([1, -1], [-1, 0], [0.5, 1])
LOSS_RATES = (0.15, 0.3, 0.55)
ALPHAS = range(1, 21)
CONTROLLER_LABELS = {"aqc": "AQC", "ddpg": "DDPG"}

_LOSS_KEY = "channel.actuator.loss"
_QUANTIZER_KEY = "channel.actuator.quantizer"
_SWITCH_STEP_KEY = "plant.switch.step"
_ALPHA_KEY = "plant.switch.A.1.0"  # this entry is −α
_SWITCHED_A = [[0, 1], [-2, 0.5]]
_PLOT_RESOLUTION = 0.05  # the paper's plots do not distinguish a smaller state from zero
_TOLERANCE = 1e-3  # the final ‖x‖ below which a run has converged
_STABLE_FRACTION = 0.95  # of runs that must converge, for a claim of stability
_MAJORITY_FRACTION = 0.5  # of runs that must be exceeded, for "stable" in Table 1
_SIGNIFICANCE_LEVEL = 0.05
# The output of `lossyloop train ddpg --preset paper`, which takes longer than all experiments together.
_PAPER_NETWORKS: dict[str, Any] = {
    "controller.kind": "ddpg",
    "controller.policy": Path(__file__).with_name("paper-networks.onnx"),
}
_FIGURE_CONTROLLERS: dict[str, dict[str, Any]] = {
    **{label: {"controller.kind": kind} for kind, label in CONTROLLER_LABELS.items()},
    "DDPG, paper preset": _PAPER_NETWORKS,
}


def reproduce_figure_5(context: ExperimentContext) -> None:
    """Add the comparison of AQC and DDPG without loss, for five switching times."""
    columns = [
        _simulate_column(f"switch at {step} s", loss=0, steps=60, switch_step=step) for step in SWITCH_STEPS
    ]
    _sweep_paper_networks(context, "figure-5", {_SWITCH_STEP_KEY: SWITCH_STEPS}, _PLOT_RESOLUTION)
    context.figures["figure-5"] = plot_trajectory_grid(columns, share_y=True)
    sweep = _sweep_aqc_scenario(
        context,
        "figure-5",
        {"controller.kind": list(CONTROLLER_LABELS), _SWITCH_STEP_KEY: SWITCH_STEPS},
        tolerance=_PLOT_RESOLUTION,
        compare=_SWITCH_STEP_KEY,
    )
    context.tables["figure-5"] = sweep.table()
    # Row 0 is AQC and row 1 is DDPG. Each column is a switch step.
    converged, cost, peak, settling = (
        sweep.grid(name) for name in ("converged", "cost_median", "peak_median", "settling_median")
    )
    context.add_claim(
        "Figure 5",
        "Without loss, AQC and DDPG both stabilize the plant, for a switch at 10 to 30 s",
        f"At the worst switch, {converged[0].min():.1%} of AQC's runs "
        f"and {converged[1].min():.1%} of DDPG's converge",
        "95% of runs",
        converged.min() >= _STABLE_FRACTION,
    )
    # AQC's last pair compares the switch at 30 s with the baseline at 10 s.
    pair = {name: column[len(SWITCH_STEPS) - 2] for name, column in sweep.pairs.items()}
    context.add_claim(
        "Figure 5",
        "An earlier switch hurts AQC more",
        f"A switch at 10 s costs more than one at 30 s in {pair['cheaper'] / pair['runs']:.0%} of runs; "
        f"the median costs are {cost[0, 0]:.2f} and {cost[0, -1]:.2f}",
        "costs more from the same initial state, at p < 0.05",
        pair["cheaper"] > pair["dearer"] and pair["cost_p_value"] < _SIGNIFICANCE_LEVEL,
    )
    ddpg_settling_p95 = sweep.grid("settling_p95")[1]
    context.add_claim(
        "Figure 5",
        "DDPG stabilizes the switched plant in under 10 s",
        f"95% of runs are at rest from {ddpg_settling_p95.max():g} s on, whenever the switch comes",
        "at rest under 10 s after every switch",
        (ddpg_settling_p95 - SWITCH_STEPS < 10).all(),
    )
    context.add_claim(
        "Abstract",
        "DDPG has lower amplitudes and converges faster than AQC",
        f"With the switch at 20 s, median peak {peak[1, 2]:.2f} against {peak[0, 2]:.2f}, "
        f"and settling time {settling[1, 2]:g} s against {settling[0, 2]:g} s",
        "both medians lower for every switch",
        (peak[1] < peak[0]).all() and (settling[1] < settling[0]).all(),
    )


def reproduce_figure_6(context: ExperimentContext) -> None:
    """Add the comparison of AQC, DDPG and LQR under loss, and the effect of acknowledgements on AQC."""
    columns = [
        _simulate_column(f"loss {loss:g}", loss=loss, steps=200, switch_step=20) for loss in LOSS_RATES
    ]
    _sweep_paper_networks(context, "figure-6", {_LOSS_KEY: LOSS_RATES}, _TOLERANCE)
    context.figures["figure-6"] = plot_trajectory_grid(columns, share_y=False)
    vary: dict[str, Iterable[Any]] = {"controller.kind": reversed(CONTROLLER_LABELS), _LOSS_KEY: LOSS_RATES}
    sweep = _sweep_aqc_scenario(context, "figure-6", vary)
    context.tables["figure-6"] = sweep.table()
    (ddpg, aqc), pairs = sweep.grid("converged"), sweep.pairs
    nominal_lqr, switched_lqr = _compare_lqr_baselines(context, sweep)
    for i, loss in enumerate(LOSS_RATES):
        converges_more_often = aqc[i] > ddpg[i] and pairs["converged_p_value"][i] < _SIGNIFICANCE_LEVEL
        loss_text = "above 0.5" if loss > 0.5 else f"of {loss:g}"
        context.add_claim(
            "Figure 6",
            f"AQC outperforms DDPG at a loss {loss_text}",
            f"At {loss:g}, AQC converges in {aqc[i]:.1%} of runs and DDPG in {ddpg[i]:.1%}; "
            f"AQC's cost is a median {format_number(pairs['cost_ratio'][i])} times DDPG's. "
            f"LQR converges in {nominal_lqr[i]:.1%}, or {switched_lqr[i]:.1%} if designed for α = 2",
            "converges more often, or costs less, on identical losses at p < 0.05",
            converges_more_often or pairs["cost_ratio_high"][i] < 1,
        )
    _reproduce_acknowledgement_claims(context)


def reproduce_table_1(context: ExperimentContext) -> None:
    """Add the range of α after the switch for which each controller is stable."""
    variants: dict[str, dict[str, Any]] = {
        "DDPG": {"controller.kind": "ddpg"},
        "AQC": {},
        "AQC, j from -10": {"controller.finest_level": -10},
        "AC": {_QUANTIZER_KEY: "none"},
    }
    published_alphas = {"DDPG": range(1, 3), "AQC": range(1, 19), "AC": ALPHAS}
    vary = {_ALPHA_KEY: [-alpha for alpha in ALPHAS]}
    sweeps = {
        label: _sweep_aqc_scenario(context, f"table-1-{number}", vary, overrides, run_count=200)
        for number, (label, overrides) in enumerate(variants.items(), 1)
    }
    stable_seed_counts = _count_stable_seeds(context)
    context.tables["table-1"] = _build_table_1(
        sweeps, published_alphas, stable_seed_counts, context.seed_count, _certify_alphas(context)
    )
    context.figures["table-1"] = plot_alpha_sweeps(ALPHAS, sweeps)

    fractions = {label: sweep.cells["converged"] for label, sweep in sweeps.items()}
    last_peaks = {label: format_number(sweep.cells["peak_median"][-1]) for label, sweep in sweeps.items()}
    details = {
        "AQC": f"At α = 20 the median peak is {last_peaks['AQC']}. With j from -10, "
        f"{_format_list(fractions['AQC, j from -10'][-4:], '.0%')} converge at α = 17 to 20",
        "AC": f"At α = 20 the median peak is {last_peaks['AC']}",
    }
    if stable_seed_counts is not None:
        counts_text = _format_list(stable_seed_counts[:3])
        details["DDPG"] = f"At α = 1, 2, 3, so are {counts_text} of {context.seed_count} other seeds"
    for label, expected_alphas in published_alphas.items():
        stable_alphas = list(itertools.compress(ALPHAS, fractions[label] > _MAJORITY_FRACTION))
        result = f"Stable for {_format_alpha_ranges(stable_alphas)}"
        context.add_claim(
            "Table 1",
            f"{label} is stable for {_format_alpha_ranges(expected_alphas)}",
            f"{result}. {details[label]}" if label in details else result,
            "most runs converge at just those α",
            stable_alphas == list(expected_alphas),
        )


def _compare_lqr_baselines(context: ExperimentContext, comparison: Sweep) -> tuple[Array, Array]:
    """Add a table of fixed gains beside DDPG and AQC, on the same losses.

    Return the converged fractions of LQR as designed for the plant before and after its switch.
    """
    variants: dict[str, dict[str, Any]] = {
        "LQR for α = 1.5": {},
        "LQR for α = 2": {"controller.A": _SWITCHED_A},
        "LQR for α = 1.5, no quantizer": {_QUANTIZER_KEY: "none"},
    }
    labels = [*reversed(CONTROLLER_LABELS.values()), *variants]
    fractions, costs = list(comparison.grid("converged")), list(comparison.grid("cost_median"))
    for number, overrides in enumerate(variants.values(), 1):
        sweep = _sweep_aqc_scenario(
            context, f"figure-6-lqr-{number}", {_LOSS_KEY: LOSS_RATES}, {"controller.kind": "lqr"} | overrides
        )
        fractions.append(sweep.grid("converged"))
        costs.append(sweep.grid("cost_median"))
    rows = []
    for label, row_fractions, row_costs in zip(labels, fractions, costs, strict=True):
        cells = zip(row_fractions, row_costs, strict=True)
        rows.append([label, *(f"{fraction:.1%} ({format_number(cost)})" for fraction, cost in cells)])
    context.tables["figure-6-baselines"] = Table(
        ["Controller", *(f"Loss {loss:g}" for loss in LOSS_RATES)], rows
    )
    return fractions[labels.index("LQR for α = 1.5")], fractions[labels.index("LQR for α = 2")]


def _reproduce_acknowledgement_claims(context: ExperimentContext) -> None:
    bound = analyze("aqc").paper_bound
    assert bound is not None
    losses = (round(0.99 * bound, 3), 0.3, 0.4, 0.5, 0.55)
    sweep = _sweep_aqc_scenario(
        context, "acknowledgements", {"controller.acks": (True, False), _LOSS_KEY: losses}
    )
    context.tables["acknowledgements"] = sweep.table()
    with_acks, without_acks = sweep.grid("converged")
    context.add_claim(
        "Theorem 2.1",
        "With acknowledgements, AQC is stable at a loss within (2.12)",
        f"(2.12) gives {bound:.4f}, below all three of the paper's losses. "
        f"At {losses[0]:g}, {with_acks[0]:.1%} converge",
        "95% of runs",
        with_acks[0] >= _STABLE_FRACTION,
    )
    context.add_claim(
        "Section 4",
        "Without acknowledgements, AQC is stable up to a loss of 0.5",
        f"At {_format_list(losses[1:])}, {_format_list(without_acks[1:], '.1%')} converge; "
        f"with them, {_format_list(with_acks[1:], '.1%')}",
        "95% of runs up to 0.5",
        without_acks[:4].min() >= _STABLE_FRACTION,
    )


def _sweep_paper_networks(
    context: ExperimentContext, figure_name: str, vary: Mapping[str, Iterable[Any]], tolerance: float
) -> None:
    """Add a figure's table for the paper's own networks."""
    name = f"{figure_name}-paper-networks"
    sweep = _sweep_aqc_scenario(context, name, vary, _PAPER_NETWORKS, tolerance=tolerance)
    context.tables[name] = sweep.table()


def _certify_alphas(context: ExperimentContext) -> dict[str, list[str]]:
    """Return Table 1's columns of the bundled policy's certified loss. There are none without the solver."""
    if not is_solver_installed():
        context.left_out.append(f"Table 1 has no certificates. They require CVXPY: {INSTALL_HINT}")
        return {}
    columns = {}
    for title, quantizer in (("DDPG certified loss", "adaptive-log"), ("The same, no quantizer", "none")):
        overrides = {"controller.policy": "bundled", "plant.switch": None, _QUANTIZER_KEY: quantizer}
        losses = [find_certified_loss("ddpg", set=overrides | {"plant.A.1.0": -alpha}) for alpha in ALPHAS]
        columns[title] = ["none" if loss is None else format_lower_bound(loss) for loss in losses]
    return columns


def _simulate_column(title: str, *, loss: float, steps: int, switch_step: int) -> FigureColumn:
    overrides = {_LOSS_KEY: loss, "steps": steps, _SWITCH_STEP_KEY: switch_step}
    runs = {
        label: [simulate("aqc", set=overrides | controller | {"plant.x0": x0}) for x0 in INITIAL_STATES]
        for label, controller in _FIGURE_CONTROLLERS.items()
    }
    return FigureColumn(title, switch_step, runs)


def _sweep_aqc_scenario(
    context: ExperimentContext,
    name: str,
    vary: Mapping[str, Iterable[Any]],
    overrides: dict[str, Any] | None = None,
    *,
    run_count: int = 1000,
    tolerance: float = _TOLERANCE,
    compare: str | None = None,
) -> Sweep:
    overrides = {"steps": 400, "plant.x0": {"uniform": 1}, _LOSS_KEY: 0} | (overrides or {})
    request = build_request(Scenario.load("aqc", overrides), vary, run_count, tolerance, compare)
    return run_sweep(request, context.data_directory / name, ExecutionOptions())


def _count_stable_seeds(context: ExperimentContext) -> list[int] | None:
    """Train new policies, and count for each α those that converge in most runs. None if none is trained."""
    if context.seed_count == 0:
        return None
    if not all(map(importlib.util.find_spec, ("torch", "onnx"))):
        context.left_out.append(
            "Table 1 uses only the bundled DDPG policy. Training other seeds requires torch and onnx: "
            "run pip install -e '.[train]' in lossyloop's clone"
        )
        return None
    from lossyloop.training.api import train

    policy_directory = context.data_directory / "policies"
    policy_directory.mkdir()
    policy_files = [policy_directory / f"seed-{seed}.onnx" for seed in range(1, context.seed_count + 1)]
    for seed, policy_file in enumerate(policy_files, 1):
        training = train("ddpg", seed=seed)
        if training.stopped == "interrupted":
            raise KeyboardInterrupt
        policy_file.write_bytes(training.policy)
    vary: dict[str, Iterable[Any]] = {
        "controller.policy": policy_files,
        _ALPHA_KEY: [-alpha for alpha in ALPHAS],
    }
    sweep = _sweep_aqc_scenario(context, "table-1-seeds", vary, {"controller.kind": "ddpg"}, run_count=50)
    return (sweep.grid("converged") > _MAJORITY_FRACTION).sum(axis=0).tolist()


def _build_table_1(
    sweeps: Mapping[str, Sweep],
    published_alphas: Mapping[str, range],
    stable_seed_counts: list[int] | None,
    seed_count: int,
    certified_columns: Mapping[str, list[str]],
) -> Table:
    columns = {"α": [str(alpha) for alpha in ALPHAS]}
    for label, sweep in sweeps.items():
        if label in published_alphas:
            columns[f"{label}, paper"] = [
                "stable" if alpha in published_alphas[label] else "fails" for alpha in ALPHAS
            ]
        cells = zip(sweep.cells["converged"], sweep.cells["peak_median"], strict=True)
        columns[label] = [f"{fraction:.0%} ({format_number(peak)})" for fraction, peak in cells]
        if label == "DDPG":
            columns.update(certified_columns)
        if label == "DDPG" and stable_seed_counts is not None:
            columns["DDPG seeds"] = [f"{count} of {seed_count}" for count in stable_seed_counts]
    return Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _format_list(values: Iterable[float], format_spec: str = "") -> str:
    return ", ".join(format(value, format_spec) if format_spec else format_number(value) for value in values)


def _format_alpha_ranges(alphas: Iterable[int]) -> str:
    """Format ascending integers as ranges, such as "α = 1 to 4, 7"."""
    groups: list[list[int]] = []
    for alpha in alphas:
        if groups and alpha == groups[-1][-1] + 1:
            groups[-1].append(alpha)
        else:
            groups.append([alpha])
    texts = (f"{group[0]} to {group[-1]}" if len(group) > 2 else _format_list(group) for group in groups)
    return f"α = {', '.join(texts)}" if groups else "no α"
