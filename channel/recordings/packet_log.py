"""What every format of recording is read into."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from node_core.batch_math import Array


@dataclass(frozen=True)
class PacketLog:
    """The outcome of each packet of a recording, in the order of sending.

    Attributes
    ----------
    format
        `ping`, `fping`, `irtt`, `csv` or `json`.
    delays
        In seconds, of shape (packets,). NaN marks a lost packet.
    has_delays
        Whether the recording gives delays. If not, each delivered packet has the delay 0.
    assumes_seconds
        Whether a delay has no unit, and was read as seconds.
    columns, ignored_columns
        The headings of a table that were read, and the others.
    """

    format: str
    delays: Array
    has_delays: bool = True
    assumes_seconds: bool = False
    columns: tuple[str, ...] = ()
    ignored_columns: tuple[str, ...] = ()

    @property
    def lost(self) -> NDArray[np.bool_]:
        """Whether each packet was lost, of shape (packets,)."""
        return np.isnan(self.delays)

    def build_report(self) -> dict[str, Any]:
        """Return what was read, as JSON values. `median_delay` is in seconds, or None without delays."""
        lost = self.lost
        has_median = self.has_delays and not lost.all()
        return {
            "format": self.format,
            "columns": list(self.columns),
            "ignored_columns": list(self.ignored_columns),
            "packets": len(lost),
            "lost": int(lost.sum()),
            "loss": float(lost.mean()),
            "median_delay": float(np.median(self.delays[~lost])) if has_median else None,
        }
