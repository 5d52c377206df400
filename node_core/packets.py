"""The values that the stages of a step pass to each other, for a whole batch of runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from node_core.batch_math import (
    Array,
    Mask,
    PerRunFloat,
    PerRunInt,
    convert_to_column,
    has_any,
    negate,
    select,
)
from node_core.quantizers import Quantizer

# Why step k had no command of its own. IDLE is not a loss: the controller had nothing to send.
CAUSES = ("none", "idle", "injected", "late", "transport", "not_scheduled")
NONE, IDLE, INJECTED, LATE, TRANSPORT, NOT_SCHEDULED = range(6)

NO_COMMAND = -1  # the command index of a step in which the actuator took none

# Times within a step are multiples of this fraction of a period. So 3 ms at a period of 1 ms is exactly
# three steps, and a recorded arrival splits into its step and its lag without rounding.
TIME_RESOLUTION = 2.0**-20


@dataclass(frozen=True, slots=True)
class Target:
    """The state and the input that the loop aims for, of shapes (1, n) and (1, m). All runs share it."""

    x: Array
    u: Array


@dataclass(slots=True)
class Observation:
    """The measurement of step k, as it leaves the sensor link.

    Attributes
    ----------
    y
        The quantized measurement. It is meaningless in the runs where `received` does not hold.
    command_quantizer
        The quantizer that command k will pass through.
    due
        The runs in which the controller makes step k. It is `received`, unless the controller predicts.
    earlier
        For a controller that predicts: the observations of earlier steps that arrive now.
    """

    k: int
    received: Mask
    y: Array
    command_quantizer: Quantizer
    due: Mask
    earlier: Sequence["Observation"] = ()


@dataclass(slots=True)
class Command:
    """The input that the controller requests at step k.

    Attributes
    ----------
    u
        Of shape (batch, m). It is zero in the runs where `sent` does not hold.
    sector
        M₂ of the adaptive quantizer, of shape (batch, 1).
    future
        The inputs for the steps after k, of shape (batch, packet_length − 1, m).
    """

    k: int
    sent: Mask
    u: Array
    sector: Array | None = None
    future: Array | None = None


@dataclass(slots=True)
class Actuation:
    """Command k after the quantizer. In the runs of `arrives`, it comes `delay` periods after tick k."""

    k: int
    arrives: Mask
    v: Array
    delay: PerRunFloat = 0.0
    future: Array | None = None


@dataclass(slots=True)
class Acknowledgement:
    """What the plant applied during step k. The plant's receipt has the same form.

    Attributes
    ----------
    delivered
        η: whether the actuator took command k within step k.
    command_index
        The command that the actuator took during step k, which may be a late one, or `NO_COMMAND`.
    v, before, lag
        The input was `before` for the fraction `lag` of the period, and then `v`. `lag` is zero except
        on a continuous plant whose command came after the tick.
    received
        The runs in which this acknowledgement reached the controller.
    buffer_offset
        The index of `v` within its command. It is above 0 where `v` came from the actuator's buffer.
    """

    k: int
    delivered: Mask
    command_index: PerRunInt
    v: Array
    before: Array
    lag: PerRunFloat = 0.0
    received: Mask = True
    buffer_offset: PerRunInt = 0

    @property
    def applied(self) -> Array:
        """The mean input over the step."""
        is_split = self.lag > 0
        if not has_any(is_split):
            return self.v
        return select(is_split, self.v + convert_to_column(self.lag) * (self.before - self.v), self.v)


def compute_cause(delivered: Mask, idle: Mask, loss_cause: PerRunInt) -> PerRunInt:
    """Return a step's index into `CAUSES`. `loss_cause` applies where an expected command is missing."""
    return negate(delivered) * select(idle, IDLE, loss_cause)  # NONE is 0
