"""Write and read a sweep's result files: runs.csv, cells.csv and pairs.csv."""

import csv
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lossyloop.formatting.tables import format_csv_line
from lossyloop.records.files import write_atomically
from lossyloop.records.interrupts import defer_interrupts
from lossyloop.simulation.trace import encode_csv_rows
from lossyloop.sweeps.checkpoints import CheckpointStore
from lossyloop.sweeps.manifest import COMMAND_LIMIT_NAMES, ESTIMATION_LIMIT_NAMES, LIMIT_NAMES, Plan
from lossyloop.sweeps.metrics import PACKET_METRICS, RunMetrics, build_metrics_dtype, list_extra_metrics
from lossyloop.sweeps.statistics import (
    compare_runs,
    is_converged,
    list_statistic_columns,
    summarize_extra_metrics,
    summarize_runs,
)
from lossyloop.sweeps.verification import SAMPLE_RUN_COUNT, RunSample
from node_core.errors import BadInput

Columns: TypeAlias = dict[str, NDArray[Any]]
_LabeledRow: TypeAlias = tuple[tuple[str, ...], Mapping[str, float | None]]

RUNS_FILE, CELLS_FILE, PAIRS_FILE = "runs.csv", "cells.csv", "pairs.csv"
_RUN_COLUMNS = ("run", "status", "cost", "peak", "final_norm", "converged", "settling", "lost", "cell")
_INTEGER_COLUMNS: tuple[str, ...] = (
    "run",
    "runs",
    "lost",
    "cell",
    "baseline_cell",
    "worst_run",
    "cheaper",
    "dearer",
)
_INTEGER_COLUMNS += tuple(name for name in PACKET_METRICS if not name.endswith("_bits"))  # bits may be NaN
_ROWS_PER_CHUNK = 20_000


def is_finished(directory: Path) -> bool:
    """Return whether the sweep in `directory` has its result files."""
    return (directory / CELLS_FILE).is_file()


def check_metric_name(name: str, varied_keys: Sequence[str], extra_metrics: Sequence[str]) -> None:
    """Raise `BadInput` if a user's metric would repeat a column of runs.csv or cells.csv."""
    run = np.zeros(1, build_metrics_dtype(extra_metrics))
    columns = {*varied_keys, *_RUN_COLUMNS, *(run.dtype.names or ()), *LIMIT_NAMES, *_INTEGER_COLUMNS}
    columns |= summarize_runs(run).keys() | summarize_extra_metrics(run, ()).keys()
    if {name.lower(), *list_statistic_columns(name.lower())} & set(map(str.lower, columns)):
        raise BadInput(f"the metric's name {name!r} is that of another column; rename the metric")


def write_csv_files(directory: Path, plan: Plan, store: CheckpointStore) -> None:
    """Write the result files, with at most two cells in memory, and delete the checkpoints.

    cells.csv is written last, because it marks the sweep as finished.
    """
    temporary_path = store.directory / RUNS_FILE
    with defer_interrupts() as deferral:
        try:
            with deferral.allow_interrupts(), temporary_path.open("wb") as file:
                cell_rows, pair_rows = _write_runs(file, plan, store)
            temporary_path.replace(directory / RUNS_FILE)
        finally:
            temporary_path.unlink(missing_ok=True)
        if pair_rows:
            _write_statistics(directory / PAIRS_FILE, plan, pair_rows)
        _write_statistics(directory / CELLS_FILE, plan, cell_rows)
        store.delete_checkpoints()


def _write_runs(
    file: BinaryIO, plan: Plan, store: CheckpointStore
) -> tuple[list[_LabeledRow], list[_LabeledRow]]:
    """Write the content of runs.csv, and return the rows of cells.csv and pairs.csv."""
    baselines = plan.find_baseline_cells()
    user_metrics = [metric.name for metric in plan.user_metrics]
    cell_rows: list[_LabeledRow] = []
    pair_rows: list[_LabeledRow] = []
    file.write(format_csv_line([*plan.keys, *_RUN_COLUMNS, *plan.extra_metrics]).encode())
    for index, labels in enumerate(plan.list_cell_labels()):
        metrics = store.read_cell(index)
        file.writelines(_encode_run_rows(labels, index, metrics))
        limits = plan.cells[index].limits
        # Scripts may read the columns up to `cell` by index, so any other column follows it.
        cell_row = {
            **summarize_runs(metrics),
            **{name: limits.get(name) for name in COMMAND_LIMIT_NAMES},
            "cell": index,
            **{name: limits.get(name) for name in ESTIMATION_LIMIT_NAMES},
            **summarize_extra_metrics(metrics, user_metrics),
        }
        cell_rows.append((labels, cell_row))
        if index in baselines:
            comparison = compare_runs(metrics, store.read_cell(baselines[index]))
            pair_rows.append((labels, comparison | {"cell": index, "baseline_cell": baselines[index]}))
    return cell_rows, pair_rows


def _write_statistics(path: Path, plan: Plan, rows: list[_LabeledRow]) -> None:
    _, first_row = rows[0]
    lines: list[list[object]] = [[*plan.keys, *first_row]]
    lines += ([*labels, *row.values()] for labels, row in rows)
    write_atomically(path, "".join(map(format_csv_line, lines)).encode())


def _encode_run_rows(labels: tuple[str, ...], cell_index: int, metrics: RunMetrics) -> Iterator[bytes]:
    prefix = format_csv_line([*labels, "end"]).encode().removesuffix(b"end\n")  # each label with its comma
    for start in range(0, len(metrics), _ROWS_PER_CHUNK):
        chunk = metrics[start : start + _ROWS_PER_CHUNK]
        columns = (
            itertools.count(start),
            np.where(chunk["diverged"], "diverged", "completed").tolist(),
            *(_list_cells(chunk, name) for name in ("cost", "peak", "final_norm")),
            is_converged(chunk).astype(int).tolist(),
            *(_list_cells(chunk, name) for name in ("settling", "lost")),
            itertools.repeat(cell_index),
            *(_list_cells(chunk, name) for name in list_extra_metrics(chunk)),
        )
        lines = encode_csv_rows(list(zip(*columns, strict=False)))
        yield prefix + lines[:-1].replace(b"\n", b"\n" + prefix) + b"\n"


def _list_cells(metrics: RunMetrics, name: str) -> list[Any]:
    """Return a column's values for the encoder, which would write infinities as nan, and counts with ".0"."""
    values = metrics[name]
    is_finite = np.isfinite(values)
    finite_values = np.where(is_finite, values, 0).astype(np.int64) if name in PACKET_METRICS else values
    if is_finite.all():
        return finite_values.tolist()
    cells = finite_values.astype(object)
    cells[np.isnan(values)], cells[values == np.inf], cells[values == -np.inf] = "nan", "inf", "-inf"
    return cells.tolist()


def read_run_samples(directory: Path, plan: Plan) -> list[RunSample]:
    """Return the first runs of each cell of a finished sweep."""
    columns, samples = read_runs(directory, plan), []
    runs = range(min(SAMPLE_RUN_COUNT, plan.run_count))
    rows = np.flatnonzero(columns["run"] < len(runs))
    rows = rows[np.lexsort((columns["run"][rows], columns["cell"][rows]))]  # they may have been sorted
    for cell_index in range(len(plan.cells)):
        cell_rows = rows[columns["cell"][rows] == cell_index]
        if len(cell_rows) == len(runs):
            metrics = np.zeros(len(runs), build_metrics_dtype(plan.extra_metrics))
            for name in columns.keys() & set(metrics.dtype.names or ()):
                metrics[name] = columns[name][cell_rows]
            samples.append((cell_index, runs, metrics))
    return samples


def read_runs(directory: Path, plan: Plan) -> Columns:
    """Read runs.csv. Raise `BadInput` if it is missing or corrupt."""
    key_count = len(plan.axes)
    with _open_csv(directory / RUNS_FILE) as file, warnings.catch_warnings(action="ignore"):
        names = next(csv.reader([file.readline()]))[key_count:]
        dtype = [(name, "U9" if name == "status" else "f8") for name in names]
        column_indices = range(key_count, key_count + len(names))
        table = np.loadtxt(
            file, dtype, comments=None, delimiter=",", quotechar='"', usecols=column_indices, ndmin=1
        )
        columns = _convert_integer_columns({name: table[name] for name in names})
        columns["converged"] = columns["converged"] > 0
        return _build_key_columns(plan, columns["cell"]) | columns


def read_statistics(path: Path, plan: Plan, cell_indices: Sequence[int]) -> Columns:
    """Read cells.csv or pairs.csv. Raise `BadInput` unless it has one row for each of `cell_indices`."""
    with _open_csv(path) as file:
        header, *rows = (row[len(plan.axes) :] for row in csv.reader(file) if row)
        table = np.array([[float(text or "nan") for text in row] for row in rows])
        columns = dict(zip(header, table.reshape(len(rows), len(header)).T, strict=True))
        order = np.argsort(columns["cell"])  # a spreadsheet may have sorted the rows
        if columns["cell"][order].tolist() != list(cell_indices):
            raise ValueError(f"expected one row for each of {len(cell_indices)} cells, got {len(rows)} rows")
        columns = _convert_integer_columns({name: column[order] for name, column in columns.items()})
        return _build_key_columns(plan, list(cell_indices)) | columns


@contextmanager
def _open_csv(path: Path) -> Iterator[TextIO]:
    """Open a file, and convert errors in reading or parsing it to `BadInput`."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except (OSError, ValueError, KeyError, csv.Error) as error:
        raise BadInput(f"cannot read {path}: {error}") from None


def _build_key_columns(plan: Plan, cell_indices: ArrayLike) -> Columns:
    """Take the varied values from the plan, because the CSV files escape text that resembles a formula."""
    value_indices = np.unravel_index(np.asarray(cell_indices), plan.shape) if plan.axes else ()
    return {
        axis.key: np.array(axis.numbers or axis.labels, float if axis.numbers else object)[indices]
        for axis, indices in zip(plan.axes, value_indices, strict=True)
    }


def _convert_integer_columns(columns: Columns) -> Columns:
    return {
        name: column.astype(np.int64) if name in _INTEGER_COLUMNS else column
        for name, column in columns.items()
    }
