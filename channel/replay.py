"""Replay of a real-time run: the outcomes of its packets come from its timing.csv, not from the links."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from node_core.batch_math import Array
from node_core.errors import BadInput

_COLUMNS = ("k", "seen", "relayed", "acks", "used", "lag", "cause")
_OBSERVATIONS_COLUMN = "observations"  # only a controller that predicts records it


class RecordedStep(NamedTuple):
    """What the wall clock decided for step k. Delays are infinite for a packet that had no effect.

    Attributes
    ----------
    ack_delay_steps
        None if the recorded controller took no acknowledgements at all.
    observation_delay_steps
        None if the recorded controller did not predict, and so acted exactly when it had the observation.
    """

    controller_acted: bool
    command_relayed: bool
    command_delay: float
    cause: int
    ack_delay_steps: float | None
    observation_delay_steps: float | None


class Replay:
    """The recorded outcomes of a run.

    For each step, the file says whether the controller acted (`seen`), with which acknowledgements (`acks`,
    bit i for number k−1−i) and observations (`observations`, bit i for number k−i), and which command the
    plant took (`used`) at what `lag`.
    """

    def __init__(self, path: Path) -> None:
        try:
            with path.open(encoding="utf-8-sig") as file:
                header = file.readline().strip().split(",")
                names = [*_COLUMNS, _OBSERVATIONS_COLUMN] if _OBSERVATIONS_COLUMN in header else _COLUMNS
                complete_lines = (line for line in file if line.endswith("\n"))
                table = np.loadtxt(
                    complete_lines, delimiter=",", usecols=list(map(header.index, names)), ndmin=2
                )
            k, seen, relayed, acks, used, lag, cause, *observations = table.T
            if not np.isfinite(table).all() or (k != np.arange(len(k))).any() or (used > k).any():
                raise ValueError("it must have a complete row for every step from 0")
        except ValueError as error:
            raise BadInput(f"{path} is not the timing.csv of a whole run: {error}") from None

        self._controller_acted, self._command_relayed = seen > 0, relayed > 0
        self._cause = cause.astype(np.int8)
        taken = used >= 0
        self._command_delay = np.full(len(k), math.inf)
        self._command_delay[used[taken].astype(np.intp)] = (k - used + lag)[taken]
        self._ack_delay_steps = _decode_delay_steps(acks) if acks.any() else None
        self._observation_delay_steps = _decode_delay_steps(observations[0]) if observations else None

    def get_step(self, k: int) -> RecordedStep:
        """Return the recorded outcome of step k."""
        if k >= len(self._cause):
            raise BadInput(f"channel.replay holds {len(self._cause)} steps; the scenario asks for more")
        acks, observations = self._ack_delay_steps, self._observation_delay_steps
        return RecordedStep(
            self._controller_acted.item(k),
            self._command_relayed.item(k),
            self._command_delay.item(k),
            self._cause.item(k),
            None if acks is None else acks.item(k),
            None if observations is None else observations.item(k),
        )


def _decode_delay_steps(bit_column: Array) -> Array:
    """Return for each step the i whose bit is set i steps later, or infinity."""
    bits, delay_steps = bit_column.astype(np.int64), np.full(len(bit_column), math.inf)
    for index in range(int(bits.max(initial=0)).bit_length()):
        delay_steps[np.flatnonzero(bits[index:] >> index & 1)] = index
    return delay_steps
