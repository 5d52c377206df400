"""`reproduce`: run the experiments of the two sources, and save their figures, tables and claims."""

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from lossyloop.formatting.progress import show_progress
from lossyloop.formatting.tables import TABLE_SUFFIXES
from lossyloop.records.figure_export import save_figure
from lossyloop.records.files import SCENARIO_FILE, wrap_write_errors
from lossyloop.records.output_directory import create_output_directory, create_timestamped_directory
from lossyloop.reproduction import sami, wafi_siami
from lossyloop.reproduction.claims import ExperimentContext
from lossyloop.reproduction.result import Reproduction
from node_core.config.fields import Choice, Integer, parse_argument

_DEFAULT_SEED_COUNT = 10
_MAX_SEED_COUNT = 100
_PAPER_EXPERIMENTS = {
    "figure-5": wafi_siami.reproduce_figure_5,
    "figure-6": wafi_siami.reproduce_figure_6,
    "table-1": wafi_siami.reproduce_table_1,
}
_THESIS_EXPERIMENTS = {
    "figure-4.1": sami.reproduce_figure_4_1,
    "figure-4.2": sami.reproduce_figure_4_2,
    "figure-4.3": sami.reproduce_figure_4_3,
    "figure-4.4": sami.reproduce_figure_4_4,
    "figure-4.5": sami.reproduce_figure_4_5,
    "figure-4.6": sami.reproduce_figure_4_6,
    "figure-4.7": sami.reproduce_figure_4_7,
    "grid-world": sami.reproduce_grid_world,
}
_EXPERIMENTS = _PAPER_EXPERIMENTS | _THESIS_EXPERIMENTS
_GROUPS = {
    "all": _EXPERIMENTS,
    "paper": _PAPER_EXPERIMENTS,
    "thesis": _THESIS_EXPERIMENTS,
    "wafi-siami": _PAPER_EXPERIMENTS,
    "sami": _THESIS_EXPERIMENTS,
}


def reproduce(
    name: str = "all",
    *,
    out: str | os.PathLike[str] | None = None,
    seeds: int = _DEFAULT_SEED_COUNT,
    images: Iterable[str] = ("png",),
    tables: Iterable[str] = ("markdown",),
    progress: bool = True,
    parent_directory: Path | None = None,
) -> Reproduction:
    """Reproduce published figures and tables, and test each published claim against the result.

    Parameters
    ----------
    name : str
        "all", "paper", "thesis", or one experiment such as "figure-5", "table-1" or "grid-world".
    out : str or path, optional
        The output directory, which must be new or empty. Without it and `parent_directory`, nothing is saved.
    seeds : int
        The number of DDPG policies, from 0 to 100, that Table 1 trains if torch is installed.
    images : iterable of {"png", "svg", "pdf"}
        The formats in which to save the figures.
    tables : iterable of {"markdown", "csv", "latex"}
        The formats in which to save the tables.
    progress : bool
        Whether to show a progress bar on a terminal.
    parent_directory : pathlib.Path, optional
        The directory in which to create a new output directory if `out` is None.

    Returns
    -------
    Reproduction
        The claims, figures and tables.

    Raises
    ------
    BadInput
        If an argument is invalid, or `out` is not empty.
    """
    name = parse_argument("name", name, Choice(*_GROUPS, *_EXPERIMENTS))
    seeds = parse_argument("seeds", seeds, Integer(high=_MAX_SEED_COUNT))
    images = [parse_argument("format", value, Choice("png", "svg", "pdf")) for value in images]
    tables = [parse_argument("table", value, Choice(*TABLE_SUFFIXES)) for value in tables]
    experiments = _GROUPS.get(name) or {name: _EXPERIMENTS[name]}
    if out is not None:
        directory = create_output_directory(Path(out))
    elif parent_directory is not None:
        directory = create_timestamped_directory(parent_directory, f"reproduce-{name}")
    else:
        with tempfile.TemporaryDirectory(prefix="lossyloop-") as temporary_directory:
            context = ExperimentContext(Path(temporary_directory), seeds)
            return _run_experiments(experiments, context, None, progress)

    with wrap_write_errors(directory):
        # data/ replaces the placeholder scenario file as the entry that keeps other writers out.
        data_directory = directory / "data"
        data_directory.mkdir()
        (directory / SCENARIO_FILE).unlink()
        result = _run_experiments(experiments, ExperimentContext(data_directory, seeds), directory, progress)
        if not any(data_directory.iterdir()):
            data_directory.rmdir()
        _save_outputs(result, directory, images, tables)
    return result


def _run_experiments(
    experiments: Mapping[str, Callable[[ExperimentContext], None]],
    context: ExperimentContext,
    directory: Path | None,
    progress: bool,
) -> Reproduction:
    with show_progress("reproducing", len(experiments), enabled=progress) as update_progress:
        for completed_count, (name, run_experiment) in enumerate(experiments.items()):
            update_progress(completed_count, name)
            run_experiment(context)
    return Reproduction(context.claims, context.figures, context.tables, context.left_out, directory)


def _save_outputs(
    result: Reproduction, directory: Path, image_formats: Iterable[str], table_formats: Iterable[str]
) -> None:
    for image_format in image_formats:
        for name, figure in result.figures.items():
            save_figure(figure, directory / f"{name}.{image_format}")
    for table_format in table_formats:
        for name, table in (result.tables | {"claims": result.as_table()}).items():
            table.save(directory / f"{name}{TABLE_SUFFIXES[table_format]}")
    (directory / "claims.json").write_text(json.dumps(result.as_dict(), indent=2) + "\n")
