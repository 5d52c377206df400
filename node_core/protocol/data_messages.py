"""The JSON payloads of the control loop. docs/protocol.md specifies them for devices.

`token` (`s` on the wire) is the plant node's `instance`. It excludes the messages of an earlier run with
the same id. A device neither sends nor checks it.
"""

from typing import Annotated, Any, Self

import msgspec
import numpy as np

from node_core.limits import ACK_WINDOW, MAX_PACKET_LENGTH
from node_core.model import Model
from node_core.packets import NO_COMMAND, Acknowledgement, Actuation, Command
from node_core.protocol.encoding import StepNumber

PeriodFraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]
BufferIndex = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
InputSequence = Annotated[list[list[float]], msgspec.Meta(max_length=MAX_PACKET_LENGTH - 1)]
PROBE_STEP = -1  # the k of an observation that only tests whether a controller device is connected


class DataMessage(msgspec.Struct, omit_defaults=True, gc=False):
    """A message of the control loop, for step `k`."""

    k: StepNumber

    def has_dimensions(self, n: int, m: int) -> bool:
        """Return whether its vectors match a plant with `n` measured values and `m` inputs."""
        raise NotImplementedError


class StateMessage(DataMessage):
    """From plant to channel: the measurement, and the receipt for step k−1.

    Attributes
    ----------
    x, y
        The measured state, or the measured outputs. A message has one of them.
    silent
        Whether the sensor's trigger withholds the measurement. The message then needs none.
    buffer, offset
        The most inputs that a device takes from one command, and the index within its command of `v`.
    watchdog
        The seconds without a command after which a device applies its safe input.
    v
        The input in force at the end of step k−1.
    used
        The step number of the command that the plant accepted during step k−1, if any.
    before, lag
        The input was `before` for the first fraction `lag` of step k−1.
    """

    x: list[float] | None = None
    v: list[float] | None = None
    used: StepNumber | None = None
    before: list[float] | None = None
    lag: PeriodFraction = 0.0
    token: str = msgspec.field(default="", name="s")
    y: list[float] | None = None
    silent: bool = False
    buffer: BufferIndex = 0
    offset: BufferIndex = 0
    watchdog: Annotated[float, msgspec.Meta(gt=0)] | None = None

    def __post_init__(self) -> None:
        """Require the fields that have a default only so that either `x` or `y` can be given."""
        if self.x is None and self.y is None and not self.silent:
            raise ValueError("Object missing required field `x` (or `y`, for outputs)")
        if self.v is None:
            raise ValueError("Object missing required field `v`")

    @property
    def measurement(self) -> list[float] | None:
        """`y` or `x`."""
        return self.y or self.x

    def has_dimensions(self, n: int, m: int) -> bool:
        """Return whether the measurement has `n` entries, and `v` and `before` have `m`."""
        measurement = self.y or self.x
        is_valid = self.silent if measurement is None else len(measurement) == n
        return is_valid and len(self.v or ()) == m and _is_valid_input_switch(self.before, self.lag, m)

    @property
    def delivered(self) -> bool:
        """Whether command k−1 was applied within its own step."""
        return self.used == self.k - 1

    def to_receipt(self, origin: int = 0) -> Acknowledgement:
        """Return the receipt in the run's numbering, whose step 0 the sender numbers `origin`."""
        k = self.k - origin - 1
        command_index = NO_COMMAND
        if self.used is not None and 0 <= self.used - origin <= k:
            command_index = self.used - origin
        return _create_acknowledgement(
            k, self.delivered, command_index, self.v or [], self.before, self.lag, self.offset
        )

    @classmethod
    def from_receipt(cls, k: int, x: list[float], receipt: Acknowledgement, token: str) -> Self:
        """Create state `k` with a single run's receipt for step k−1."""
        return cls(k, x, *_convert_acknowledgement(receipt), token, offset=int(receipt.buffer_offset))


class ObservationMessage(DataMessage):
    """From channel to controller. Without `x` or `y` it is an empty tick.

    Attributes
    ----------
    quantizer
        The settings of the actuator link's quantizer, after a live change has replaced it.
    r
        For a controller device: the setpoint.
    delay
        In real time, for a controller that predicts: the injected delay in periods, to locate the tick.
    earlier, skip
        In lockstep, for such a controller: the delayed observations that arrive now, and whether a replayed
        run left this step out.
    """

    x: list[float] | None = None
    quantizer: dict[str, Any] | None = None
    token: str = msgspec.field(default="", name="s")
    y: list[float] | None = None
    r: list[float] | None = None
    delay: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 0.0
    earlier: list["ObservationMessage"] | None = None
    skip: bool = False

    @property
    def measurement(self) -> list[float] | None:
        """`y` or `x`."""
        return self.x if self.y is None else self.y

    @classmethod
    def create_synthetic(cls, k: int, measurement: list[float], model: Model, *, has_reference: bool) -> Self:
        """Create an observation that tests a device, whose setpoint is the operating point."""
        r = model.equilibrium.y.tolist() if has_reference else None
        return cls(k, y=measurement, r=r) if model.C is not None else cls(k, x=measurement, r=r)

    def has_dimensions(self, n: int, m: int) -> bool:
        """Return whether each measurement is absent or has `n` entries."""
        measurement = self.x if self.y is None else self.y
        if self.earlier and not all(
            0 < self.k - o.k < ACK_WINDOW and o.has_dimensions(n, m) for o in self.earlier
        ):
            return False
        return measurement is None or len(measurement) == n


class CommandMessage(DataMessage):
    """From controller to channel. Without `u` the controller has nothing to send.

    Attributes
    ----------
    sector
        The ratio between the levels of the `adaptive-log` quantizer.
    future
        The inputs for the steps after k, for the actuator's buffer.
    instance
        From a controller device: a value that is new each time it starts, which reveals a restart.
    """

    u: list[float] | None = None
    sector: Annotated[float, msgspec.Meta(ge=1)] | None = None
    token: str = msgspec.field(default="", name="s")
    future: InputSequence | None = None
    instance: int | Annotated[str, msgspec.Meta(max_length=64)] | None = None

    def has_dimensions(self, n: int, m: int) -> bool:
        """Return whether each input is absent or has `m` entries."""
        return self.u is None or (len(self.u) == m and (not self.future or _has_width(self.future, m)))

    def to_command(self, m: int) -> Command:
        """Convert to a single run's command with `m` inputs."""
        if self.u is None:
            return Command(self.k, False, np.zeros((1, m)))
        sector = None if self.sector is None else np.array([[self.sector]])
        return Command(
            self.k, True, np.array([self.u]), sector, np.array([self.future]) if self.future else None
        )

    @classmethod
    def from_command(cls, command: Command, token: str) -> Self:
        """Convert a single run's command."""
        if not command.sent:
            return cls(command.k, token=token)
        sector = None if command.sector is None else command.sector.item()
        future = None if command.future is None else command.future.tolist()[0]
        return cls(command.k, command.u.tolist()[0], sector, token, future)


class ActuationMessage(DataMessage):
    """From channel to plant. Without `v` it is an empty tick.

    Attributes
    ----------
    delay
        Lockstep only: the time from state k to the arrival of this message, in periods.
    future
        The inputs for the following steps, for the actuator's buffer.
    """

    v: list[float] | None = None
    delay: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 0.0
    token: str = msgspec.field(default="", name="s")
    future: InputSequence | None = None

    def has_dimensions(self, n: int, m: int) -> bool:
        """Return whether each input is absent or has `m` entries."""
        return self.v is None or (len(self.v) == m and (not self.future or _has_width(self.future, m)))

    def to_actuation(self, delay: float) -> Actuation:
        """Convert to a single run's actuation, which arrived `delay` periods after tick k."""
        return Actuation(
            self.k, True, np.array([self.v]), delay, np.array([self.future]) if self.future else None
        )


class AckMessage(DataMessage):
    """From channel to controller: what the plant applied during step k. Without `v` it is an empty tick.

    Attributes
    ----------
    delivered, v, used, before, lag, offset
        As in `StateMessage`.
    earlier
        Lockstep only: the delayed acknowledgements that arrive with this one.
    """

    delivered: bool | None = None
    v: list[float] | None = None
    used: StepNumber | None = None
    before: list[float] | None = None
    lag: PeriodFraction = 0.0
    earlier: list["AckMessage"] | None = None
    token: str = msgspec.field(default="", name="s")
    offset: BufferIndex = 0

    def has_dimensions(self, n: int, m: int) -> bool:
        """Return whether each input vector, also in `earlier`, has `m` entries."""
        is_valid = (self.v is None or len(self.v) == m) and _is_valid_input_switch(self.before, self.lag, m)
        return is_valid and (not self.earlier or all(ack.has_dimensions(n, m) for ack in self.earlier))

    def to_acknowledgements(self) -> list[Acknowledgement]:
        """Return all acknowledgements in this message, oldest first."""
        acks = (
            [ack for earlier in self.earlier for ack in earlier.to_acknowledgements()] if self.earlier else []
        )
        if self.v is not None:
            command_index = NO_COMMAND if self.used is None else self.used
            acks.append(
                _create_acknowledgement(
                    self.k, bool(self.delivered), command_index, self.v, self.before, self.lag, self.offset
                )
            )
        return acks

    @classmethod
    def from_acknowledgement(cls, ack: Acknowledgement, token: str) -> Self:
        """Convert a single run's acknowledgement."""
        return cls(
            ack.k, bool(ack.delivered), *_convert_acknowledgement(ack), None, token, int(ack.buffer_offset)
        )


def _has_width(rows: list[list[float]], width: int) -> bool:
    return all(len(row) == width for row in rows)


def _is_valid_input_switch(before: list[float] | None, lag: float, m: int) -> bool:
    return not lag if before is None else len(before) == m


def _create_acknowledgement(
    k: int,
    delivered: bool,
    command_index: int,
    v: list[float],
    before: list[float] | None,
    lag: float,
    offset: int,
) -> Acknowledgement:
    inputs = np.array([v])
    return Acknowledgement(
        k,
        delivered,
        command_index,
        inputs,
        inputs if before is None else np.array([before]),
        lag,
        True,
        offset,
    )


def _convert_acknowledgement(
    ack: Acknowledgement,
) -> tuple[list[float], int | None, list[float] | None, float]:
    """Return the wire fields `v`, `used`, `before` and `lag`."""
    used = None if ack.command_index == NO_COMMAND else int(ack.command_index)
    return ack.v.tolist()[0], used, ack.before.tolist()[0] if ack.lag else None, float(ack.lag)
