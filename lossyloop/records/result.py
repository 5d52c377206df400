"""A recorded run, as NumPy arrays."""

import json
import os
import re
import warnings
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lossyloop.formatting.run_summary import format_status
from lossyloop.records.files import (
    FORMAT_VERSION,
    GRANTS_FILE,
    LATE_FILE,
    SUMMARY_FILE,
    TIMING_FILE,
    TRACE_FILE,
)
from node_core.batch_math import Array
from node_core.config.scenario import Scenario
from node_core.errors import BadInput
from node_core.packets import CAUSES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOT_DPI = 110
_CAUSE_INDICES = {name: float(index) for index, name in enumerate(CAUSES)}


class Result:
    """A recorded run. Each array has one row for each step.

    Parameters
    ----------
    directory : Path
        The run directory.

    Attributes
    ----------
    directory : Path or None
        The run directory; None if the run was not saved.
    summary : dict
        The content of summary.json.
    """

    def __init__(self, directory: Path) -> None:
        self.directory: Path | None = directory
        self._source_directory = directory
        try:
            self.summary: dict[str, Any] = json.loads((directory / SUMMARY_FILE).read_bytes())
            is_newer_format = self.summary["format"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError):
            raise BadInput(f"{directory} is not a run directory: it has no readable {SUMMARY_FILE}") from None
        if is_newer_format:
            raise BadInput(
                f"{directory} was written by a newer lossyloop: format={self.summary['format']}, "
                f"expected at most {FORMAT_VERSION}; upgrade lossyloop to open it"
            )

    def __repr__(self) -> str:
        """Return the status, the step count and the cost."""
        return f"<Result {format_status(self.summary)}, cost {self.cost:.6g}>"

    @property
    def status(self) -> str:
        """`completed`, `diverged` or `aborted`. `summary["reason"]` says why a run was aborted."""
        return self.summary["status"]

    @property
    def reason_code(self) -> str | None:
        """The machine-readable cause of an abort; None if the summary has none."""
        return self.summary.get("reason_code")

    @property
    def cost(self) -> float:
        """The total cost; infinite if it is beyond the floating-point range."""
        return np.inf if self.summary["cost"] is None else self.summary["cost"]

    @cached_property
    def scenario(self) -> Scenario:
        """The scenario of the run."""
        return Scenario.load(self._source_directory)

    @cached_property
    def trace(self) -> dict[str, Array]:
        """The columns of trace.csv by name. Here `cause` is an index into `CAUSES`."""
        return _read_columns(self._source_directory / TRACE_FILE, has_cause_names=True)

    @cached_property
    def grants(self) -> dict[str, Array]:
        """The columns of grants.csv by name; empty unless the loop shared a medium."""
        path = self._source_directory / GRANTS_FILE
        return _read_columns(path, has_cause_names=False) if path.exists() else {}

    @cached_property
    def timing(self) -> dict[str, Array]:
        """The columns of timing.csv by name; empty for a lockstep run."""
        path = self._source_directory / TIMING_FILE
        return _read_columns(path, has_cause_names=False) if path.exists() else {}

    @property
    def k(self) -> NDArray[np.int64]:
        """The step index, of shape (steps,)."""
        return self.trace["k"].astype(np.int64)

    @property
    def t(self) -> Array:
        """The time in seconds, k · period, of shape (steps,)."""
        return self.trace["t"]

    @property
    def x(self) -> Array:
        """The true state at the start of each step, of shape (steps, n)."""
        return self._stack_columns("x")

    @property
    def y(self) -> Array:
        """The true output at the start of each step, of shape (steps, p). Without `C` it is the state."""
        return self._stack_columns("y" if "y1" in self.trace else "x")

    @property
    def measured(self) -> Array | None:
        """The measurement as received, of shape (steps, p), or NaN. None without outputs or an estimator."""
        return self._stack_optional_columns("measured")

    @property
    def xhat(self) -> Array | None:
        """The estimate after each step's update, of shape (steps, n); None without an estimator."""
        return self._stack_optional_columns("xhat")

    @property
    def r(self) -> Array | None:
        """The reference, of shape (steps, p); None if the scenario has none."""
        return self._stack_optional_columns("r")

    @property
    def d(self) -> Array | None:
        """The disturbance at the plant's input, of shape (steps, m); None if the scenario has none."""
        return self._stack_optional_columns("d")

    @property
    def u(self) -> Array:
        """The input that the controller commanded, of shape (steps, m)."""
        return self._stack_columns("u")

    @property
    def v(self) -> Array:
        """The commanded input after the quantizer, of shape (steps, m)."""
        return self._stack_columns("v")

    @property
    def applied(self) -> Array:
        """The input that drove the plant, as its mean over each step, of shape (steps, m)."""
        return self._stack_columns("applied")

    @property
    def delivered(self) -> NDArray[np.bool_]:
        """Whether the plant applied command k in step k, of shape (steps,)."""
        return self.trace["delivered"] > 0

    @cached_property
    def applied_late(self) -> NDArray[np.bool_]:
        """Whether the plant applied command k in a later step, of shape (steps,)."""
        path = self._source_directory / LATE_FILE
        columns = _read_columns(path, has_cause_names=False) if path.exists() else self.timing
        if not columns:
            return np.zeros(len(self.t), np.bool_)
        return np.isin(self.trace["k"], columns["used"][columns["used"] < columns["k"]])

    @property
    def cause(self) -> NDArray[np.str_]:
        """Why command k was not applied in step k: one of `CAUSES`, such as `injected`, or `none`."""
        return np.array(CAUSES)[self.trace["cause"].astype(np.intp)]

    @property
    def gain(self) -> Array | None:
        """K of u = −Kx at each step, of shape (steps, m, n); None if the controller has no gain."""
        if self.summary["gain"] is None:
            return None
        final_gain = np.array(self.summary["gain"], np.float64)
        shape = (len(self.t), *final_gain.shape)
        if "K1_1" in self.trace:
            return self._stack_columns(r"K\d+_").reshape(shape)
        return np.broadcast_to(final_gain, shape)

    @property
    def sector(self) -> Array | None:
        """M₂ of the adaptive quantizer at each step, 0 without a command; None for other quantizers."""
        return self.trace.get("sector")

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Plot the outputs and their reference, the states and their estimate, the input and the losses.

        Parameters
        ----------
        path : str or path-like, optional
            Where to save the figure. The suffix selects the format.

        Returns
        -------
        matplotlib.figure.Figure
            The figure.

        Raises
        ------
        BadInput
            If Matplotlib does not support the suffix.
        LossyloopError
            If the file cannot be written.
        """
        from lossyloop.records.figure_export import save_figure

        figure = self._draw_figure()
        if path is not None:
            save_figure(figure, path, dpi=_PLOT_DPI)
        return figure

    def detach_from_directory(self, scenario: Scenario) -> None:
        """Read all files into memory before a temporary run directory is removed.

        Parameters
        ----------
        scenario : Scenario
            Becomes `self.scenario`. The directory's own copy would reference removed files.
        """
        _ = self.trace, self.timing, self.applied_late, self.grants
        self.directory = None
        self.scenario = scenario

    def _draw_figure(self) -> "Figure":
        from lossyloop.records.plot import PlotData, plot_run

        return plot_run(PlotData(**{field.name: getattr(self, field.name) for field in fields(PlotData)}))

    def _stack_optional_columns(self, name: str) -> Array | None:
        return self._stack_columns(name) if f"{name}1" in self.trace else None

    def _stack_columns(self, prefix_pattern: str) -> Array:
        pattern = re.compile(prefix_pattern + r"\d+")
        return np.stack([column for name, column in self.trace.items() if pattern.fullmatch(name)], axis=1)


def _read_columns(path: Path, *, has_cause_names: bool) -> dict[str, Array]:
    try:
        # NumPy warns about a file without rows, which is valid here.
        with path.open(encoding="utf-8-sig") as file, warnings.catch_warnings(action="ignore"):
            header_line = file.readline()
            if not header_line.endswith("\n"):
                raise ValueError("the header line is truncated")
            header = header_line.strip().split(",")
            converters: Any = {header.index("cause"): _CAUSE_INDICES.__getitem__} if has_cause_names else None
            # A killed writer can leave the last line truncated.
            complete_lines = (line for line in file if line.endswith("\n"))
            table = np.loadtxt(complete_lines, delimiter=",", converters=converters, ndmin=2)
            return dict(zip(header, table.reshape(-1, len(header)).T, strict=True))
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {path}: {error}") from None
