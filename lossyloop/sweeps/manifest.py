"""The format of sweep.json, which stores a sweep's plan."""

import itertools
import math
import os
from pathlib import Path

import msgspec
import numpy as np

from lossyloop.sweeps.grid import Axis
from node_core.errors import BadInput

FORMAT = 1
MANIFEST_FILE = "sweep.json"
CELLS_DIRECTORY = "cells"
COMMAND_LIMIT_NAMES = (
    "loss",
    "critical_loss",
    "paper_bound",
    "sector_limit",
    "gain_limit",
    "burst_growth",
    "mean_square_radius",
)
ESTIMATION_LIMIT_NAMES = ("sensor_loss", "estimation_critical_loss")
LIMIT_NAMES = (*COMMAND_LIMIT_NAMES, *ESTIMATION_LIMIT_NAMES)


class Cell(msgspec.Struct, frozen=True):
    """What is known about one combination of the varied values before it is simulated.

    Attributes
    ----------
    steps : int
        The length of a run.
    max_batch_size : int
        The default maximum number of runs to simulate at once.
    limits : dict of str to float
        The worst mode's value of each of `LIMIT_NAMES` that applies.
    notes : list of str
        Warnings about the cell's scenario.
    note_codes : list of str or None
        The stable code of each note, or None for a note without one. Empty in older sweeps.
    file_digests : dict of str to str
        The hash of each file in the cell's directory. Empty in older sweeps.
    code_digests : dict of str to str
        The hash of each of the user's modules, and of each class that has no file.
    """

    steps: int
    max_batch_size: int = msgspec.field(name="batch")
    limits: dict[str, float]
    notes: list[str]
    note_codes: list[str | None] = []
    file_digests: dict[str, str] = msgspec.field(default_factory=dict, name="files")
    code_digests: dict[str, str] = msgspec.field(default_factory=dict, name="code")


class StoredMetric(msgspec.Struct, frozen=True):
    """A user's metric function.

    Attributes
    ----------
    name : str
        Its column in runs.csv.
    reference : str or None
        Its "module:function", or None if it was passed as an object.
    digests : dict of str to str
        The hashes of its code.
    """

    name: str
    reference: str | None
    digests: dict[str, str]


class Plan(msgspec.Struct, frozen=True):
    """The content of sweep.json. A new field needs a default, so that older sweeps still open.

    Attributes
    ----------
    format : int
        The version of this file format.
    version : str
        The version of lossyloop that planned the sweep.
    name : str
        The scenario's name.
    fingerprint : str
        A hash of everything that determines the results.
    axes : list of Axis
        The varied keys.
    run_count : int
        The number of runs in each cell.
    tolerance : float
        The final error norm below which a run has converged.
    compare : str or None
        The key whose values are compared run by run.
    cells : list of Cell
        In row-major order of the axes.
    uses_main_module : bool
        Whether a scenario names a class of the calling script, which no other process can import.
    extra_metrics : list of str
        The columns of runs.csv that follow `cell`. Empty in older sweeps.
    user_metrics : list of StoredMetric
        The functions that compute the last of those.
    """

    format: int
    version: str
    name: str
    fingerprint: str
    axes: list[Axis]
    run_count: int = msgspec.field(name="runs")
    tolerance: float
    compare: str | None
    cells: list[Cell]
    uses_main_module: bool = msgspec.field(name="local", default=False)
    extra_metrics: list[str] = []
    user_metrics: list[StoredMetric] = []

    @property
    def has_user_code(self) -> bool:
        """Whether a class or a metric function of the user's is known to take part."""
        return bool(self.user_metrics) or any(cell.code_digests for cell in self.cells)

    @property
    def keys(self) -> list[str]:
        """The varied keys."""
        return [axis.key for axis in self.axes]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of values of each axis."""
        return tuple(len(axis.labels) for axis in self.axes)

    @property
    def total_run_count(self) -> int:
        """The number of runs in all cells."""
        return self.run_count * len(self.cells)

    def list_cell_labels(self) -> list[tuple[str, ...]]:
        """Return the labels of each cell's varied values."""
        return list(itertools.product(*(axis.labels for axis in self.axes)))

    def find_baseline_cells(self) -> dict[int, int]:
        """Map each compared cell to the one that differs only in having the first value of `compare`."""
        if self.compare not in self.keys:
            return {}
        indices = np.arange(len(self.cells)).reshape(self.shape)
        baselines = np.broadcast_to(indices.take([0], axis=self.keys.index(self.compare)), self.shape)
        return {
            cell: baseline for cell, baseline in enumerate(baselines.ravel().tolist()) if cell != baseline
        }


def get_cell_directory(directory: Path, cell_index: int) -> Path:
    """Return the directory of a cell's scenario, in the sweep's `directory`."""
    return directory / CELLS_DIRECTORY / str(cell_index)


def is_sweep_directory(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` contains a sweep, finished or not."""
    return os.path.isfile(os.path.join(path, MANIFEST_FILE))


def read_plan(directory: Path) -> Plan:
    """Read the sweep.json in `directory`.

    Raises
    ------
    BadInput
        If the file is missing, corrupt or of a newer format.
    """
    path = directory / MANIFEST_FILE
    try:
        content = path.read_bytes()
        if (file_format := msgspec.json.decode(content)["format"]) > FORMAT:
            raise BadInput(
                f"{path} has format={file_format}, expected at most {FORMAT}: it was written by a newer "
                "lossyloop; upgrade to open it"
            )
        plan = msgspec.json.decode(content, type=Plan)
    except (OSError, KeyError, TypeError, RecursionError, UnicodeDecodeError, msgspec.MsgspecError):
        raise BadInput(f"{directory} is not a sweep directory: it has no readable {MANIFEST_FILE}") from None
    for axis in plan.axes:
        if axis.numbers is not None and len(axis.numbers) != len(axis.labels):
            raise BadInput(
                f"{path} is corrupt: {axis.key} has {len(axis.numbers)} numbers, expected {len(axis.labels)}"
            )
    if plan.run_count < 1 or not plan.cells or len(plan.cells) != math.prod(plan.shape):
        raise BadInput(
            f"{path} is corrupt: it has runs={plan.run_count} and {len(plan.cells)} cells for axes of "
            f"shape {plan.shape}"
        )
    return plan
