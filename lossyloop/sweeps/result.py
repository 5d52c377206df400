"""A finished sweep, as NumPy arrays, tables and plots."""

import os
import weakref
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from lossyloop.certification.dependencies import require_solver
from lossyloop.formatting.tables import TABLE_SUFFIXES, Table
from lossyloop.records.files import wrap_write_errors, write_atomically
from lossyloop.sweeps.certified_loss import CertifiedLosses
from lossyloop.sweeps.csv_files import (
    CELLS_FILE,
    PAIRS_FILE,
    Columns,
    is_finished,
    read_runs,
    read_statistics,
)
from lossyloop.sweeps.manifest import get_cell_directory, read_plan
from lossyloop.sweeps.notes import build_sweep_notes, format_cell_count
from lossyloop.sweeps.selection import find_metrics, is_defined, list_default_metrics
from lossyloop.sweeps.tables import build_cells_table, build_limits_table, build_pairs_table
from node_core.config.fields import Choice, parse_argument
from node_core.config.scenario import Scenario
from node_core.errors import BadInput

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def load_sweep(directory: str | os.PathLike[str]) -> "Sweep":
    """Open a finished sweep.

    Parameters
    ----------
    directory : path
        The sweep's output directory.

    Returns
    -------
    Sweep

    Raises
    ------
    BadInput
        If the sweep is missing, unfinished, corrupt or of a newer format.
    """
    return Sweep(Path(directory))


class Sweep:
    """The results of a sweep. A cell is one combination of the varied values.

    Attributes
    ----------
    cells : dict of str to ndarray
        The columns of cells.csv. Like `runs` and `pairs`, it is valid input for `pandas.DataFrame`.
    directory : Path
        The output directory.
    name : str
        The scenario's name.
    plan : Plan
        The content of sweep.json.
    resumed_run_count : int
        The number of runs that were already finished when the call started.
    """

    def __init__(self, directory: Path, resumed_run_count: int | None = None) -> None:
        self.directory = directory
        self.plan = read_plan(directory)
        self.name = self.plan.name
        self.resumed_run_count = self.plan.total_run_count if resumed_run_count is None else resumed_run_count
        if not is_finished(directory):
            raise BadInput(
                f"the sweep in {directory} is unfinished; resume it with: lossyloop sweep {directory}"
            )
        self.cells = read_statistics(directory / CELLS_FILE, self.plan, range(len(self.plan.cells)))

    def __repr__(self) -> str:
        """Show the description."""
        return f"<Sweep of {self.description}>"

    def _repr_html_(self) -> str:
        return self.table().to_html()

    @property
    def description(self) -> str:
        """The scenario's name and the sweep's size."""
        return f"{self.name}: {format_cell_count(len(self.plan.cells))} of {self.plan.run_count:,} runs"

    @cached_property
    def pairs(self) -> Columns:
        """The columns of pairs.csv; empty if no key is compared."""
        cell_indices = list(self.plan.find_baseline_cells())
        return read_statistics(self.directory / PAIRS_FILE, self.plan, cell_indices) if cell_indices else {}

    @cached_property
    def runs(self) -> Columns:
        """The columns of runs.csv, ordered by cell and run. The first access reads the whole file."""
        return read_runs(self.directory, self.plan)

    @property
    def notes(self) -> list[str]:
        """Warnings about the scenarios and the statistics. A note common to several cells appears once."""
        return build_sweep_notes(self.plan, self.cells)

    def grid(self, column: str) -> NDArray[Any]:
        """Reshape a column of `cells` to the grid.

        Parameters
        ----------
        column : str
            A key of `cells`, such as "cost_median".

        Returns
        -------
        ndarray
            With one axis for each varied key, in the order of `vary`.
        """
        return self.cells[column].reshape(self.plan.shape)

    def scenario(self, row: int) -> Scenario:
        """Return the scenario that reproduces one run.

        Parameters
        ----------
        row : int
            An index into the columns of `runs`.

        Returns
        -------
        Scenario
            For `lossyloop.simulate` or `lossyloop.run`.

        Raises
        ------
        BadInput
            If `row` is out of range.
        """
        if not 0 <= row < self.plan.total_run_count:
            raise BadInput(f"row must be from 0 to {self.plan.total_run_count - 1}, got {row}")
        cell_index, run = divmod(int(row), self.plan.run_count)
        scenario = Scenario.load(get_cell_directory(self.directory, cell_index), {"run": run})
        # A temporary directory is deleted with its Sweep, so the scenario must keep the Sweep alive.
        weakref.finalize(scenario, id, self)
        return scenario

    def table(self, metrics: Sequence[str] | None = None) -> Table:
        """Tabulate the fraction converged with its 95% interval, and the cost, peak and settling time.

        Parameters
        ----------
        metrics : sequence of str, optional
            Further metrics, whose medians are added. The default is the tracking metrics and the user's.

        Returns
        -------
        Table
        """
        names = find_metrics(self.plan, metrics) if metrics else list_default_metrics(self.plan, self.cells)
        return build_cells_table(
            self.plan, self.cells, [name for name in names if is_defined(self.cells, name)]
        )

    def pairs_table(self) -> Table | None:
        """Return the paired comparison, or None if no key is compared."""
        return build_pairs_table(self.plan, self.pairs) if self.pairs else None

    def limits_table(self) -> Table:
        """Return the theoretical limits of each cell's worst mode. A limit that does not apply is blank."""
        return build_limits_table(self.plan, self.cells)

    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        kind: str = "auto",
        metrics: Sequence[str] | None = None,
        against: str | None = None,
        certify: bool | None = None,
    ) -> "Figure":
        """Plot the cells' statistics with the theoretical limits.

        Parameters
        ----------
        path : path, optional
            Also save the figure here, as PNG, SVG or PDF according to the suffix.
        kind : {"auto", "curves", "heatmap"}
            "auto" selects a heat map for two numeric keys.
        metrics : sequence of str, optional
            Numeric columns of `runs`, or "diverged", with a panel for each. The default is "converged",
            "cost", "peak", "settling", the tracking metrics and the user's.
        against : str, optional
            A metric for the horizontal axis, such as "packets", in place of a varied key. The default
            of `metrics` is then "cost".
        certify : bool, optional
            Whether a sweep over a link's loss gets a line at the certified loss. By default it does if the
            extra `certify` is installed, and the sweep has few distinct policies, plants and quantizers.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        BadInput
            If `kind` or a metric is unknown, or a heat map has fewer than two varied keys.
        """
        from lossyloop.records.figure_export import save_figure
        from lossyloop.sweeps.plot.api import plot_sweep

        cells = self.cells
        if certify:
            require_solver()
        if certify is not False and not against:
            cells = cells | {
                "certified_loss": self._certified_losses.compute_column(is_unlimited=bool(certify))
            }
        figure = plot_sweep(self.plan, cells, kind, metrics, against)
        if path is not None:
            save_figure(figure, path)
        return figure

    def save_outputs(
        self,
        image_formats: Iterable[str] = ("png",),
        table_formats: Iterable[str] = ("markdown",),
        *,
        kind: str = "auto",
        metrics: Sequence[str] | None = None,
        against: str | None = None,
    ) -> list[Path]:
        """Write the tables and the plot into `directory` in each format, and return their paths.

        `kind`, `metrics` and `against` are those of `plot`.
        """
        from lossyloop.records.figure_export import save_figure

        paths = []
        main_table = self.table([*(metrics or ()), against] if against else metrics)
        for requested_format in table_formats:
            table_format = parse_argument("table", str(requested_format), Choice(*TABLE_SUFFIXES))
            for name, table in (("table", main_table), ("comparison", self.pairs_table())):
                if table:
                    paths.append(self.directory / f"{name}{TABLE_SUFFIXES[table_format]}")
                    with wrap_write_errors(self.directory):
                        write_atomically(paths[-1], getattr(table, f"to_{table_format}")().encode())
        figure = self.plot(kind=kind, metrics=metrics, against=against)
        for image_format in image_formats:
            paths.append(self.directory / f"plot.{image_format}")
            save_figure(figure, paths[-1])
        with wrap_write_errors(self.directory):
            self._certified_losses.save_results()
        return paths

    @cached_property
    def _certified_losses(self) -> CertifiedLosses:
        return CertifiedLosses(self.directory, self.plan, self.cells)
