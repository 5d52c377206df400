"""The loss model that plays back a recording of a real network."""

from pathlib import Path
from typing import Annotated

import numpy as np

from channel.loss import LossModel
from channel.recordings.packet_log import PacketLog
from channel.recordings.reader import read_recording
from channel.recordings.table_log import TableOptions
from node_core.batch_math import IntArray, Mask, PerRunFloat, PerRunInt, simplify_per_run, take_per_run
from node_core.config.channel_config import LossConfig
from node_core.config.fields import NONNEGATIVE, Choice, File, Integer, Text, WithKeyword, parse_argument
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.limits import MAX_DELAY_STEPS, MAX_RECORDING_BYTES

# If delays without a unit make this fraction of the delivered packets late, they are probably not seconds.
_AMBIGUOUS_LATE_FRACTION = 0.9


class TraceLossConfig(LossConfig, frozen=True, kw_only=True):
    """Losses and delays from a recording.

    Attributes
    ----------
    file
        The output of ping, fping or irtt, a table of packets, or a log of send times.
    arrivals
        The log of arrival times, if `file` has send times.
    scale
        The factor for the recorded delays.
    start
        The index of the first packet to use, or "random".
    unit
        The unit of a table's times, where the table states none.
    delay_column, loss_column, sequence_column
        The heading of the column to use, or "none". By default the headings decide.
    """

    file: Annotated[Path, File(MAX_RECORDING_BYTES)]
    arrivals: Annotated[Path | None, File(MAX_RECORDING_BYTES)] = None
    scale: Annotated[float, NONNEGATIVE] = 1.0
    start: Annotated[int | str, WithKeyword("random", Integer())] = 0
    unit: Annotated[str | None, Choice("s", "ms", "us", "ns")] = None
    delay_column: Annotated[str | None, Text()] = None
    loss_column: Annotated[str | None, Text()] = None
    sequence_column: Annotated[str | None, Text()] = None

    def read_packets(self) -> PacketLog:
        """Read the recording. Its delays are not scaled."""
        options = TableOptions(self.unit, self.delay_column, self.loss_column, self.sequence_column)
        return read_recording(self.file, self.arrivals, options)


class TraceLoss(LossModel):
    """Packet k has the outcome of the recording's packet `start` + k. At its end the recording repeats."""

    config_type = TraceLossConfig

    def __init__(self, config: TraceLossConfig, context: RunContext, key_path: str) -> None:
        log = config.read_packets()
        self._lost = log.lost
        self._delays = np.where(self._lost, 0.0, log.delays) * config.scale
        if log.assumes_seconds:
            self._check_unit(config, context.period, key_path)
        if self._delays.max() > MAX_DELAY_STEPS * context.period:
            raise BadInput(
                f"{config.file} has a delay of {self._delays.max():g} s, more than the limit of "
                f"{MAX_DELAY_STEPS:,} periods"
            )
        self._has_delays = bool(self._delays.any())
        self.rate = float(self._lost.mean())
        self._start: PerRunInt
        if config.start == "random":
            fractions = context.create_stream(key_path).draw_vector(0)[:, 0]
            indices: IntArray = (fractions * len(self._lost)).astype(np.intp)
            self._start = simplify_per_run(indices)
        else:
            self._start = parse_argument(f"{key_path}.start", config.start, Integer(high=len(self._lost) - 1))

    def draw_loss(self, k: int) -> Mask:
        """Return the runs in which packet k is lost."""
        return take_per_run(self._lost, (self._start + k) % len(self._lost))

    def get_delay(self, k: int) -> PerRunFloat:
        """Return packet k's recorded delay in seconds."""
        return take_per_run(self._delays, (self._start + k) % len(self._lost)) if self._has_delays else 0.0

    def _check_unit(self, config: TraceLossConfig, period: float, key_path: str) -> None:
        delays = self._delays[~self._lost]
        if len(delays) and np.mean(delays >= period) >= _AMBIGUOUS_LATE_FRACTION:
            raise BadInput(
                f"{config.file} gives no unit for its delays, and as seconds (median {np.median(delays):g}) "
                f"nearly all are late at clock.period={period:g} s; set {key_path}.unit to s, ms, us or ns, "
                "or put the unit in the heading, as in delay_ms"
            )
