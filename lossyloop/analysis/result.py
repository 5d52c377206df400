"""The result type of `lossyloop.analyze`."""

from dataclasses import dataclass
from typing import Any

from lossyloop.analysis.errors import NotApplicableError
from lossyloop.analysis.formatting import build_limits_table, format_analysis
from lossyloop.analysis.limit_values import LimitValues
from lossyloop.analysis.second_moment import compute_second_moment
from lossyloop.formatting.tables import Table
from lossyloop.simulation.loop import Loop
from node_core.batch_math import Array
from node_core.config.scenario import Scenario
from node_core.errors import BadInput

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Analysis(LimitValues):
    """The stability limits of a scenario. The inherited fields are the worst values over all plant modes.

    Attributes
    ----------
    scenario : Scenario
        The analyzed scenario.
    loss : float or None
        The long-run fraction of steps without a command; None if the losses have no Markov model.
    sensor_loss : float or None
        The long-run fraction of lost observations if the controller predicts over them, and otherwise None.
    modes : list of LimitValues
        The limits of the initial mode, then of each switch.
    notes : list of str
        The limits that the scenario exceeds, then the assumptions that restrict the analysis.
    relevant_limits : list of str
        The names of the limits that concern the scenario's controller. The table has only these.
    """

    scenario: Scenario
    loss: float | None
    sensor_loss: float | None
    modes: list[LimitValues]
    notes: list[str]
    relevant_limits: list[str]

    def __str__(self) -> str:
        """Return the text that `lossyloop analyze` prints."""
        return format_analysis(self.scenario.name, self.loss, self.sensor_loss, self.as_table(), self.notes)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `lossyloop analyze --json` prints."""
        return {
            "format": FORMAT_VERSION,
            "scenario": self.scenario.name,
            "loss": self.loss,
            "sensor_loss": self.sensor_loss,
            **super().as_dict(),
            "modes": [mode.as_dict() for mode in self.modes],
            "notes": self.notes,
        }

    def as_table(self) -> Table:
        """Return a table with a row for each relevant limit and a column for each plant mode."""
        return build_limits_table(self.modes, self.not_applicable, self.relevant_limits)

    def second_moment(self) -> Array:
        """Compute the exact E‖x(k)‖² of a linear loop, in deviations from the operating point.

        Returns
        -------
        ndarray, shape (steps + 1,)
            The value for each k from 0 to the scenario's `steps`; `inf` after an overflow.

        Raises
        ------
        BadInput
            If the scenario has no `steps`, or its loop is not a Markov jump linear system.
        """
        try:
            return compute_second_moment(Loop(self.scenario, needs_model=True))
        except NotApplicableError as error:
            raise BadInput(f"cannot compute the exact second moment: {error}") from None
