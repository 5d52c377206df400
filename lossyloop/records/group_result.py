"""A recorded run of several loops."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lossyloop.records.files import LOOPS_DIRECTORY, SUMMARY_FILE
from lossyloop.records.result import Result
from node_core.batch_math import Array
from node_core.config.loop_set import LoopSet
from node_core.config.names import find_name
from node_core.config.scenario import Scenario
from node_core.errors import BadInput

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def load(directory: str | os.PathLike[str]) -> Result:
    """Open a run directory, even if its run is in progress or was killed.

    Parameters
    ----------
    directory : str or path-like
        A directory that `run`, `simulate` or `lossyloop record` wrote.

    Returns
    -------
    Result
        The run. Its trace is read on first use. For several loops it is a `GroupResult`.

    Raises
    ------
    BadInput
        If `directory` has no readable summary.json, or has a newer format.
    """
    result = Result(Path(directory))
    return GroupResult(Path(directory)) if "loops" in result.summary else result


class GroupResult(Result):
    """`status`, `cost` and `summary` cover all loops. The arrays are those of each `Result` in `loops`."""

    @cached_property
    def loops(self) -> dict[str, Result]:
        """The run of each loop, by name."""
        entries = self.scenario.data[find_name("loop", self.scenario.data) or "loop"]
        directories = (self._source_directory / LOOPS_DIRECTORY / entry["name"] for entry in entries)
        return {path.name: Result(path) for path in directories if (path / SUMMARY_FILE).exists()}

    @cached_property
    def trace(self) -> dict[str, Array]:
        """Not available: each loop has its own trace."""
        raise BadInput(
            f"this run has several loops, each with its own trace; use result.loops[NAME], or the directory "
            f"{LOOPS_DIRECTORY}/NAME, with one of: {', '.join(self.loops)[:200]}"
        )

    def detach_from_directory(self, scenario: Scenario) -> None:
        """Read all files into memory before a temporary run directory is removed."""
        for member in LoopSet(scenario).members:
            if member.name in self.loops:
                self.loops[member.name].detach_from_directory(member.scenario)
        self.directory = None
        self.scenario = scenario

    def _draw_figure(self) -> "Figure":
        from lossyloop.records.group_plot import plot_loops

        return plot_loops(self.summary, self.loops)
