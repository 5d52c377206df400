"""The command that trains a policy."""

import math
import shlex
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lossyloop.cli.common import JsonOption, ScenarioArgument, SetOption, load_scenario
from lossyloop.formatting.progress import show_progress
from node_core.errors import BadInput, LossyloopError

if TYPE_CHECKING:
    from lossyloop.training.result import TrainingResult, TrainingRound

commands = typer.Typer()

_STOP_REASON_DESCRIPTIONS = {
    "converged": "the cost converged",
    "target return": "it reached the target return",
    "last round": "it reached the maximum round count",
    "interrupted": "it was interrupted",
}


@commands.command()
def train(
    scenario: ScenarioArgument = "ddpg",
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same policy.")] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new .onnx file. The default is policy.onnx.")
    ] = None,
    preset: Annotated[
        str, typer.Option(metavar="NAME", help="`default`, or `paper` for the paper's networks and settings.")
    ] = "default",
    loss: Annotated[
        str | None,
        typer.Option(
            metavar="P",
            help="Train with this fraction of commands lost, over LOW:HIGH, or `scenario` for its links.",
        ),
    ] = None,
    modes: Annotated[bool, typer.Option("--modes", help="Train over all modes of the plant.")] = False,
    interval: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=LOW:HIGH", help="Train over an interval, as in plant.A.1.0=-3:-1.5. Repeatable."
        ),
    ] = None,
    certify: Annotated[
        bool, typer.Option(help="Report the certified loss, if the extra `certify` is installed.")
    ] = True,
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Override a training setting, as in rounds=400. Repeatable."),
    ] = None,
    set: SetOption = None,
    json: JsonOption = False,
) -> None:
    """Train a DDPG policy on a plant, or a range of plants. The exit status is 1 if it does not stabilize."""
    from msgspec.structs import asdict

    from lossyloop.training import api
    from lossyloop.training.evaluation import MIN_SETTLED_FRACTION
    from lossyloop.training.output_files import find_unused_policy_path
    from lossyloop.training.scenarios import get_pipeline_keys
    from lossyloop.training.settings import load_settings
    from node_core.config.overrides import parse_overrides

    overrides = parse_overrides(option or [])
    if loss is not None:
        overrides["loss"] = loss
    settings = load_settings(preset, overrides)
    loaded_scenario = load_scenario(scenario, set)
    max_update_count = settings.rounds * settings.updates
    with show_progress("training", max_update_count) as update_progress:

        def show_round(latest: "TrainingRound") -> None:
            update_progress(
                latest.updates, f"training: {latest.settled:4.0%} settle, cost {latest.cost:<9.4g}"
            )

        result = api.train(
            loaded_scenario,
            seed=seed,
            out=out or find_unused_policy_path(),
            modes=modes,
            intervals=_parse_intervals(interval or []),
            progress=show_round,
            on_final_evaluation=lambda: update_progress(max_update_count, "evaluating the best policy"),
            **asdict(settings),
        )

    certify = certify and result.stopped != "interrupted"
    if json:
        print(dumps(result.build_summary(certify=certify)))
    else:
        pipeline_keys = get_pipeline_keys(loaded_scenario)
        next_step = _format_next_step(result, scenario, set or [], pipeline_keys)
        _print_lines(_format_result(result))  # before the certificates, which take seconds
        if certify:
            _print_lines(_format_certified_losses(result))
        _print_lines([("next", next_step)])
    if result.stopped == "interrupted":
        raise LossyloopError(f"the training was interrupted; its best policy is in {result.path}")
    if not result.stabilizes:
        subject = "the worst case" if result.is_range else "the plant"
        raise LossyloopError(
            f"the policy in {result.path} does not stabilize {subject}: {result.evaluation.settled:.1%} of "
            f"the test runs settled, expected at least {MIN_SETTLED_FRACTION:.0%}"
        )


def _parse_intervals(assignments: list[str]) -> dict[str, str]:
    """Split each KEY=LOW:HIGH. The value stays text, since TOML would read 10:20 as a time."""
    intervals = {}
    for assignment in assignments:
        key, separator, value = map(str.strip, assignment.partition("="))
        if not separator:
            raise BadInput(f"--interval must be KEY=LOW:HIGH, got {assignment!r}")
        if key in intervals:
            raise BadInput(f"--interval must name each key once, got {key} twice")
        intervals[key] = value
    return intervals


def _print_lines(lines: list[tuple[str, str]]) -> None:
    for label, text in lines:
        print(f"{label:<11} {text}", flush=True)


def _format_links(loss: float | str) -> str:
    return "over the scenario's links" if isinstance(loss, str) else f"at {100 * loss:g}% loss"


def _format_result(result: "TrainingResult") -> list[tuple[str, str]]:
    """Return the label and the text of each output line."""
    assert result.path is not None
    last_round = result.curve[-1]
    totals = f"{last_round.updates:,} updates, {last_round.episodes:,} episodes, {result.seconds:.1f} s"
    return [
        *_format_evaluation(result),
        ("training", f"{totals}; {_STOP_REASON_DESCRIPTIONS[result.stopped]}"),
        ("policy", f"{result.path}, from update {result.best.updates:,}"),
        ("curve", f"{result.path.with_suffix('.png')}, and .csv"),
    ]


def _format_evaluation(result: "TrainingResult") -> list[tuple[str, str]]:
    worst = result.evaluation
    outcome = "stabilizes" if result.stabilizes else "DOES NOT STABILIZE"
    settled = (
        f"{round(worst.settled * worst.runs)} of {worst.runs} held-out initial states "
        f"reach an error under {worst.tolerance:g} in {worst.steps:,} steps"
    )
    if not result.is_range:
        return [
            ("result", f"the policy {outcome} the nominal plant {_format_links(result.cases[0].loss)}"),
            ("settled", settled),
            ("cost", f"median {worst.cost:.5g}" if worst.cost < float("inf") else "most runs diverged"),
        ]
    lines = [
        ("result", f"the policy {outcome} the range of {len(result.cases)} cases"),
        ("settled", f"in the worst case, {settled}"),
    ]
    for case, evaluation in zip(result.cases, result.case_evaluations, strict=True):
        cost = f"mean cost {evaluation.cost:.5g}" if evaluation.cost < float("inf") else "runs diverged"
        links = _format_links(case.loss)
        lines.append(("case", f"{case.plant} {links}: {evaluation.settled:.1%} settle, {cost}"))
    return lines


def _format_certified_losses(result: "TrainingResult") -> list[tuple[str, str]]:
    if result.certified_losses is None:
        return [("certificate", "needs the extra: run pip install -e '.[certify]' in lossyloop's clone")]
    lines = []
    for entry in result.certified_losses:
        if entry.loss is not None:
            # Rounding to nearest could print a loss that is not certified.
            text = f"certified up to {math.floor(round(1000 * entry.loss, 6)) / 1000:.1%} loss"
        else:
            text = f"not certified: {entry.reason}" if entry.reason else "not certified, even without loss"
        lines.append(("certificate", f"{entry.plant}: {text}"))
    return lines


def _format_next_step(
    result: "TrainingResult", scenario: str, assignments: list[str], pipeline_keys: dict[str, Any]
) -> str:
    """Return the command that runs the policy, or advice if it does not stabilize."""
    if not result.stabilizes:
        return (
            "check the loss, quantizer and input limit with `lossyloop analyze`; "
            "or try another --seed, or more --option rounds=N"
        )
    if scenario == "ddpg":
        controller_assignment = f"controller.policy={result.path}"
    else:
        table = {"kind": "ddpg", "policy": str(result.path)} | pipeline_keys
        entries = (f"{key}={dumps(value, ensure_ascii=False)}" for key, value in table.items())
        controller_assignment = f"controller={{{', '.join(entries)}}}"
    set_options = [f"--set={assignment}" for assignment in (*assignments, controller_assignment)]
    return shlex.join(["lossyloop", "run", scenario, *set_options])
