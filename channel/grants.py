"""What the medium decided for each of a loop's packets, and the file grants.csv that records it."""

from pathlib import Path

import numpy as np

from node_core.errors import BadInput

# A sender's result in one step. A link that does not contend has GRANTED for every packet.
NO_PACKET, GRANTED, DENIED, COLLIDED = range(4)


def list_grant_columns(group_count: int) -> list[str]:
    """Return the header of grants.csv: the step, each sensor group, and the command."""
    return ["k", *(f"sensor{index + 1}" for index in range(group_count)), "actuator"]


class RecordedGrants:
    """The results of a run of several loops, by which one of its loops runs again alone."""

    def __init__(self, path: Path, group_count: int) -> None:
        expected_header = list_grant_columns(group_count)
        try:
            with path.open(encoding="utf-8-sig") as file:
                if file.readline().strip().split(",") != expected_header:
                    raise ValueError(f"expected the header {','.join(expected_header)}")
                lines = [line for line in file if line.endswith("\n")]
            table = np.loadtxt(lines, delimiter=",", dtype=np.int64, ndmin=2) if lines else np.zeros((0, 1))
            if (table[:, 0] != np.arange(len(table))).any():
                raise ValueError("it must have a row for every step from 0")
        except ValueError as error:
            raise BadInput(f"{path} is not the grants.csv of a whole run: {error}") from None
        self._results = table[:, 1:].astype(np.int8)

    def get_results(self, k: int) -> list[int]:
        """Return step k's result for each sensor group, and then for the command."""
        if k >= len(self._results):
            raise BadInput(f"channel.grants holds {len(self._results)} steps; the scenario asks for more")
        return self._results[k].tolist()
