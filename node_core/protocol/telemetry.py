"""The records that each node sends to the recorder and the dashboard.

JSON has no NaN or infinity, so None stands for a value that is unknown or not finite. `values` holds the
trace columns that a component declares, which telemetry carries without knowing them.
"""

from collections.abc import Sequence
from typing import TypeAlias

import msgspec

from node_core.config.changes import Change
from node_core.packets import NO_COMMAND

Values: TypeAlias = Sequence[float | None]


def number_columns(name: str, count: int) -> list[str]:
    """Return the trace columns of a vector, such as y1 and y2."""
    return [f"{name}{index + 1}" for index in range(count)]


class _Record(msgspec.Struct, array_like=True, tag=True, gc=False):
    k: int


class PlantStepRecord(_Record, tag="p"):
    """The plant made step k.

    Attributes
    ----------
    x, applied
        The state at the start of the step, and the mean input over it.
    cost, norm, peak
        As of the end of the step.
    command_index, lag
        The command that the actuator took, and after what fraction of the period.
    jitter
        In real time, the seconds by which tick k was late.
    overrun
        In real time, whether the plant was so late that it did not send state k.
    buffer_offset
        The index of the applied input within its command, also if the trace has no such column.
    """

    x: Values
    applied: Values
    delivered: bool
    cost: float | None
    norm: float | None
    peak: float | None
    command_index: int = NO_COMMAND
    lag: float = 0.0
    jitter: float | None = None
    overrun: bool = False
    values: Values = ()
    buffer_offset: int = 0


class CommandArrivalRecord(_Record, tag="a"):
    """Command k reached the plant, in time or not, `round_trip` seconds after state k. Real time only."""

    round_trip: float


class SensorLinkRecord(_Record, tag="s"):
    """The channel received state k.

    Attributes
    ----------
    forwarded
        Whether the controller is to make step k: the state was passed on, or the controller predicts.
    cause
        Why command k is missing, if it is and no transport failed. It is IDLE if the sensor was silent.
    delay
        The injected delay of the round trip, in periods.
    grants
        On a shared medium: the result of each sensor group, as a constant of `channel.grants`.
    """

    forwarded: bool
    cause: int
    delay: float = 0.0
    grants: Sequence[int] = ()


class CommandLinkRecord(_Record, tag="r"):
    """The channel received command k at `channel_step`. `u` and `v` are None without an input.

    Attributes
    ----------
    grant
        On a shared medium: its result, as a constant of `channel.grants`.
    """

    channel_step: int
    sent: bool
    u: list[float] | None = None
    v: list[float] | None = None
    sector: float = 0.0
    grant: int = 0


class ControllerStepRecord(_Record, tag="c"):
    """The controller received observation k.

    Attributes
    ----------
    observation_received
        Whether it made step k: the packet had a measurement and no newer one had arrived, or it predicts.
    ack_bits
        Bit i is set if acknowledgement k−1−i was processed at this step.
    observation_bits
        For a controller that predicts: bit i is set if observation k−i was processed at this step.
    measurement
        The newest measurement that arrived at this step, if the trace has the columns `measured`.
    """

    observation_received: bool
    sent: bool = False
    values: Values = ()
    ack_bits: int = 0
    observation_bits: int = 0
    measurement: Values = ()


TelemetryRecord: TypeAlias = (
    PlantStepRecord | CommandArrivalRecord | SensorLinkRecord | CommandLinkRecord | ControllerStepRecord
)


class TelemetryBatch(msgspec.Struct):
    """One telemetry message. `number` counts a node's batches from 0, and `changes` are its live changes."""

    role: str
    token: str = msgspec.field(name="s")
    number: int
    records: list[TelemetryRecord]
    changes: list[Change] = []
