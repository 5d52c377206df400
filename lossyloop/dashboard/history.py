"""The most recent steps of one run, in a ring buffer."""

import numpy as np
from numpy.typing import NDArray

from channel.grants import COLLIDED, NO_PACKET
from lossyloop.simulation.trace import Row, TraceLayout, encode_csv_rows
from node_core.batch_math import Array
from node_core.limits import MAX_STATES
from node_core.packets import CAUSES

_MAX_STEPS = 30_000
_MAX_VALUES = 1_000_000
_MAX_SENDERS = MAX_STATES + 1  # a sensor group for each output, and the controller


class History:
    """A table of the columns of trace.csv, followed by `norm` and `round_trip`. A missed step is all NaN.

    Attributes
    ----------
    column_names : list of str
    capacity : int
        The maximum number of steps.
    start_step, end_step : int
        The half-open range of the stored steps.
    """

    def __init__(self, layout: TraceLayout) -> None:
        self.layout = layout
        self.column_names = [*layout.header, "norm", "round_trip"]
        self.capacity = min(_MAX_STEPS, _MAX_VALUES // len(self.column_names))
        self.start_step = self.end_step = 0
        self._table = np.full((len(self.column_names), self.capacity), np.nan)
        self._grants = np.zeros((0, self.capacity), np.int8)  # sized by the first row that has grants
        # Reversed, so that a repeated name refers to its first column.
        self._column_indices = {name: index for index, name in reversed(list(enumerate(self.column_names)))}

    def append_rows(self, rows: list[Row]) -> None:
        """Append rows of consecutive steps. Steps between `end_step` and the first row become NaN."""
        rows = rows[-self.capacity :]
        if not rows:
            return
        first_step, end_step = rows[0].k, rows[-1].k + 1
        gap_start = max(self.end_step, first_step - self.capacity)
        self._table[:, self._compute_indices(gap_start, first_step)] = np.nan
        values = np.array([self._convert_row(row) for row in rows], float)
        self._table[:, self._compute_indices(first_step, end_step)] = values.T
        self._store_grants(rows, gap_start)
        self.start_step = max(self.start_step if self.end_step else first_step, end_step - self.capacity)
        self.end_step = end_step

    def has_column(self, name: str) -> bool:
        """Return whether the run has a column of this name."""
        return name in self._column_indices

    def count_components(self, name: str) -> int:
        """Return the length of a vector with numbered columns, such as 2 for y1 and y2."""
        count = 0
        while self.has_column(f"{name}{count + 1}"):
            count += 1
        return count

    def get_column(self, name: str, start_step: int) -> Array:
        """Return a column from `start_step`, which must be at least `self.start_step`, to the newest step."""
        return self._table[self._column_indices[name], self._compute_indices(start_step, self.end_step)]

    def get_grants(self, start_step: int) -> NDArray[np.int8]:
        """Return the medium's results from `start_step`: a row for each sensor group, then commands."""
        return self._grants[:, self._compute_indices(start_step, self.end_step)]

    def encode_csv(self) -> bytes:
        """Return the stored steps as CSV with a header, without the missed steps."""
        table = self._table[:, self._compute_indices(self.start_step, self.end_step)].T
        k, delivered, cause = (self._column_indices[name] for name in ("k", "delivered", "cause"))
        rows = table[~np.isnan(table[:, k])].tolist()
        for row in rows:
            row[k], row[delivered], row[cause] = int(row[k]), int(row[delivered]), CAUSES[int(row[cause])]
        return encode_csv_rows([self.column_names, *rows])

    def _store_grants(self, rows: list[Row], gap_start: int) -> None:
        """Store the rows' valid grants. Other steps from `gap_start` on get NO_PACKET."""
        if not len(self._grants):
            sender_count = max(len(row.grants) for row in rows)
            if not 0 < sender_count <= _MAX_SENDERS:
                return
            self._grants = np.zeros((sender_count, self.capacity), np.int8)
        self._grants[:, self._compute_indices(gap_start, rows[-1].k + 1)] = NO_PACKET
        for row in rows:
            if len(row.grants) == len(self._grants) and all(NO_PACKET <= g <= COLLIDED for g in row.grants):
                self._grants[:, row.k % self.capacity] = row.grants

    def _compute_indices(self, start_step: int, end_step: int) -> NDArray[np.intp]:
        return np.arange(start_step, end_step) % self.capacity

    def _convert_row(self, row: Row) -> list[float | None]:
        cells = [*self.layout.list_cells(row), row.norm, row.timing.round_trip if row.timing else None]
        cells[self._column_indices["cause"]] = row.cause
        return cells
