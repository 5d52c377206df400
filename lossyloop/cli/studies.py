"""The commands for studies: sweep, analyze and reproduce."""

import json
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lossyloop.cli.common import (
    RUNS_DIRECTORY,
    JsonOption,
    OutOption,
    ScenarioArgument,
    SetOption,
    load_scenario,
)
from node_core.errors import BadInput, LossyloopError

if TYPE_CHECKING:
    from lossyloop.formatting.tables import Table
    from lossyloop.sweeps.result import Sweep

commands = typer.Typer()

_MAX_PRINTED_ROWS = 60

ImageFormat = StrEnum("ImageFormat", ["png", "svg", "pdf"])
TableFormat = StrEnum("TableFormat", ["markdown", "latex", "csv"])
PlotKind = StrEnum("PlotKind", ["auto", "curves", "heatmap"])

ImageOption = Annotated[
    list[ImageFormat] | None,
    typer.Option("--format", case_sensitive=False, help="The figure format. Repeatable.  [default: png]"),
]
TableOption = Annotated[
    list[TableFormat] | None,
    typer.Option("--table", case_sensitive=False, help="The table format. Repeatable.  [default: markdown]"),
]


@commands.command()
def sweep(
    scenario: ScenarioArgument = "aqc",
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=V1,V2", help="A key and its values, or KEY=FIRST:LAST:STEP. Repeatable."),
    ] = None,
    runs: Annotated[int | None, typer.Option(metavar="N", help="Runs in each cell.  [default: 1000]")] = None,
    set: SetOption = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            metavar="NORM", help="A run has converged if its final error is below.  [default: 0.001]"
        ),
    ] = None,
    compare: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="Compare this key's values run by run.  [default: the controller]"),
    ] = None,
    out: OutOption = None,
    images: ImageOption = None,
    tables: TableOption = None,
    plot: Annotated[PlotKind, typer.Option(case_sensitive=False, help="The kind of figure.")] = PlotKind.auto,
    metric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Plot only this column of runs.csv, or add your own as module:function. Repeatable.",
        ),
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="NAME", help="Plot over this metric, such as packets.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Worker processes.  [default: all cores]")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="The maximum runs in a batch.")] = None,
) -> None:
    """Simulate many seeded runs for each combination of some keys' values.

    Give a sweep's directory as SCENARIO to resume it, or to write its plot and tables in another format.

    \b
    lossyloop sweep aqc --vary channel.actuator.loss=0:0.6:0.05 --vary controller.kind=aqc,aqc-rls
    """  # noqa: D301 - Typer needs a real backspace to keep the example on one line
    from lossyloop.sweeps.api import complete_sweep
    from lossyloop.sweeps.cluster import connect_cluster
    from lossyloop.sweeps.directory import prepare_directory
    from lossyloop.sweeps.execution import ExecutionOptions
    from lossyloop.sweeps.grid import validate_heatmap_shape
    from lossyloop.sweeps.manifest import Plan, is_sweep_directory, read_plan
    from lossyloop.sweeps.request import DEFAULT_RUN_COUNT, DEFAULT_TOLERANCE, build_request
    from lossyloop.sweeps.selection import find_metrics
    from lossyloop.sweeps.vary_parser import parse_vary

    start_time = time.perf_counter()
    options = ExecutionOptions(workers, scheduler, batch, progress=True)
    shown_metrics = [*(metric or []), against] if against else metric or []
    if against and plot == PlotKind.heatmap:
        raise BadInput("--against gives curves, so it cannot be combined with --plot heatmap")

    def check_plan(plan: Plan) -> None:
        find_metrics(plan, shown_metrics)

    request = None
    if not is_sweep_directory(scenario):
        request = build_request(
            load_scenario(scenario, set),
            parse_vary(vary or []),
            DEFAULT_RUN_COUNT if runs is None else runs,
            DEFAULT_TOLERANCE if tolerance is None else tolerance,
            compare,
            [name for name in dict.fromkeys(shown_metrics) if ":" in name],
        )
        if plot == PlotKind.heatmap:
            validate_heatmap_shape(map(len, request.vary.values()))
    elif any(option is not None for option in (vary or None, set or None, runs, tolerance, compare, out)):
        raise BadInput(
            f"{scenario} is an existing sweep, so --vary, --set, --runs, --tolerance, --compare and --out "
            f"do not apply; for a new sweep, give a scenario or a cell such as {Path(scenario, 'cells', '0')}"
        )
    # Connect first, so that an unreachable scheduler leaves no directory.
    with connect_cluster(scheduler) as client:
        if request:
            directory = prepare_directory(
                request,
                out or RUNS_DIRECTORY,
                create_subdirectory=not out,
                progress=True,
                check_plan=check_plan,
            )
        else:
            directory = Path(scenario)
        with _add_resume_hint(directory):
            check_plan(read_plan(directory))
            result = complete_sweep(directory, options, client, request.user_metrics if request else ())
            elapsed_seconds = time.perf_counter() - start_time
            with _add_redraw_hint(directory):
                paths = result.save_outputs(
                    images or ["png"], tables or ["markdown"], kind=plot, metrics=metric, against=against
                )
    _print_sweep(result, shown_metrics, elapsed_seconds, paths)


@contextmanager
def _add_redraw_hint(directory: Path) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{error}; the results are saved in {directory}") from None


@contextmanager
def _add_resume_hint(directory: Path) -> Iterator[None]:
    hint = f"finished batches are saved; resume with: lossyloop sweep {shlex.quote(str(directory))}"
    try:
        yield
    except KeyboardInterrupt:
        raise LossyloopError(f"interrupted; {hint}") from None
    except BadInput:  # resuming would fail in the same way
        raise
    except LossyloopError as error:
        raise LossyloopError(f"{error}; {hint}") from None


def _print_sweep(result: "Sweep", metrics: list[str], elapsed_seconds: float, paths: list[Path]) -> None:
    from lossyloop.sweeps.csv_files import CELLS_FILE, RUNS_FILE
    from lossyloop.sweeps.manifest import get_cell_directory

    keys = _abbreviate_keys(result.plan.keys)
    for table in filter(None, (result.table(metrics), result.pairs_table())):
        _print_table(replace(table, header=[*keys, *table.header[len(keys) :]]))
    for note in result.notes:
        _print_field("note", note)
    if result.resumed_run_count >= result.plan.total_run_count:
        timing = ", already finished"
    elif result.resumed_run_count:
        timing = f" in {elapsed_seconds:.1f} s ({result.resumed_run_count:,} runs were already finished)"
    else:
        timing = f" in {elapsed_seconds:.1f} s"
    _print_field("sweep", result.description + timing)
    worst_cell = int(result.cells["cost_max"].argmax())
    cell_directory = shlex.quote(str(get_cell_directory(result.directory, worst_cell)))
    worst_run = result.cells["worst_run"][worst_cell]
    _print_field("worst run", f"lossyloop simulate {cell_directory} --set run={worst_run}")
    file_names = [RUNS_FILE, CELLS_FILE, *(path.name for path in paths)]
    _print_field("directory", f"{result.directory}: {', '.join(file_names)}")


def _abbreviate_keys(keys: list[str]) -> list[str]:
    """Shorten each key to its last component where that is unambiguous, to fit a terminal."""
    names = [key.rpartition(".")[2] for key in keys]
    return [
        name if names.count(name) == 1 and not name.isdecimal() else key
        for key, name in zip(keys, names, strict=True)
    ]


def _print_table(table: "Table") -> None:
    header, *rows = str(table).split("\n")
    print(header, *rows[:_MAX_PRINTED_ROWS], sep="\n")
    if len(rows) > _MAX_PRINTED_ROWS:
        print(f"and {len(rows) - _MAX_PRINTED_ROWS:,} more rows, in the output directory")
    print()


def _print_field(label: str, text: object) -> None:
    print(f"{label:<11} {text}")


@commands.command()
def analyze(scenario: ScenarioArgument = "aqc", set: SetOption = None, as_json: JsonOption = False) -> None:
    """Print a scenario's theoretical limits, such as its critical loss."""
    from lossyloop.analysis.api import analyze

    analysis = analyze(load_scenario(scenario, set))
    print(json.dumps(analysis.as_dict()) if as_json else analysis)


@commands.command()
def reproduce(
    name: Annotated[
        str,
        typer.Argument(
            help="all, paper, thesis, figure-5, figure-6, table-1, figure-4.1 to 4.7, or grid-world."
        ),
    ] = "all",
    out: OutOption = None,
    seeds: Annotated[
        int, typer.Option(metavar="N", help="DDPG policies to train for Table 1, if torch is installed.")
    ] = 10,
    images: ImageOption = None,
    tables: TableOption = None,
    as_json: JsonOption = False,
) -> None:
    """Reproduce the papers' figures and tables, and compare each published claim with the result.

    The paper is Wafi and Siami's, on AQC and DDPG. The thesis is Sami's, on policy iteration.
    """
    from lossyloop.reproduction.api import reproduce

    result = reproduce(
        name,
        out=out,
        parent_directory=RUNS_DIRECTORY,
        seeds=seeds,
        images=images or ["png"],
        tables=tables or ["markdown"],
    )
    if as_json:
        print(json.dumps(result.as_dict()))
        return
    for claim in result.claims:
        _print_field("agrees" if claim.agrees else "DIFFERS", f"{claim.source}: {claim.published}")
        _print_field("", f"Here: {claim.ours}")
    print()
    for note in result.left_out:
        _print_field("left out", note)
    _print_field("claims", f"{sum(claim.agrees for claim in result.claims)} of {len(result.claims)} agree")
    _print_field("directory", result.directory)
