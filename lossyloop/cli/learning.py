"""The `design` and `forecast` commands."""

import json as jsonlib
from typing import Annotated, Any

import typer

from lossyloop.cli.common import JsonOption, ScenarioArgument, SetOption, load_scenario
from lossyloop.formatting.progress import show_progress
from lossyloop.formatting.run_summary import format_gain

commands = typer.Typer()

_METRIC_LABELS = {
    "cost": "cost with learning",
    "exploration": "  exploration",
    "exploitation": "  exploitation",
    "without_learning": "cost keeping K0",
    "time": "time to converge (s)",
    "gain_error": "relative gain error",
}


@commands.command()
def design(scenario: ScenarioArgument = "pendulum", set: SetOption = None, json: JsonOption = False) -> None:
    """Show offline policy iteration beside the Riccati solution."""
    from lossyloop.design import lqr, policy_iteration

    loaded = load_scenario(scenario, set)
    history, optimum, sampled = policy_iteration(loaded), lqr(loaded), lqr(loaded, sampled=True)
    if json:
        iterations = {
            "K": history.K,
            "P": history.P,
            "cost": history.cost,
            "carried": history.stable_when_sampled,
            "converged": history.converged,
        }
        output = {"policy_iteration": iterations, "riccati": vars(optimum), "sampled": vars(sampled)}
        print(jsonlib.dumps(output, default=lambda array: array.tolist()))
        return
    print(f"{'iteration':<11} {'cost':<12} K  (u = -Kx)")
    for i, K in enumerate(history.K):
        warning = "" if history.stable_when_sampled[i] else "  unstable at clock.period"
        print(f"{i:<11} {history.cost[i]:<12.6g} {format_gain(K.tolist())}{warning}")
    print(f"{'Riccati':<24} {format_gain(optimum.K.tolist())}")
    if sampled.K.tolist() != optimum.K.tolist():
        print(f"{'Riccati, held input':<24} {format_gain(sampled.K.tolist())}")


@commands.command()
def forecast(
    scenario: ScenarioArgument = "pendulum-lossy",
    runs: Annotated[int, typer.Option(metavar="N", help="The number of seeded runs to simulate.")] = 200,
    set: SetOption = None,
    json: JsonOption = False,
) -> None:
    """Forecast the cost of online learning by simulation."""
    from lossyloop.analysis.forecast import forecast

    with show_progress("forecasting (%)", 100) as update:
        loaded = load_scenario(scenario, set)
        summary = forecast(
            loaded, runs=runs, progress=lambda done, total: update(100 * done // total)
        ).summary
    print(jsonlib.dumps(summary) if json else "\n".join(_format_forecast(summary)))


def _format_forecast(summary: dict[str, Any]) -> list[str]:
    lines = [
        f"{summary['scenario']}, {summary['method']}, {summary['runs']:,} simulated runs",
        f"Learning converges in {summary['converged']:.1%}, and costs less than keeping K0 in "
        f"{summary['pays_off']:.1%}. The plant diverges in {summary['diverged']:.1%}.",
        "",
        f"{'':<22}{'5%':>11}{'median':>11}{'95%':>11}",
    ]
    for name, label in _METRIC_LABELS.items():
        placeholder = "never" if name == "time" else "diverges"
        format_spec = ".2%" if name == "gain_error" else ".4g"
        cells = [
            placeholder if value is None else format(value, format_spec) for value in summary[name].values()
        ]
        lines.append(f"{label:<22}" + "".join(f"{cell:>11}" for cell in cells))
    return lines + [f"\n{note}" for note in summary["notes"]]
