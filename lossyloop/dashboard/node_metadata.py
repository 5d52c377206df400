"""Schemas of a heartbeat's `metadata`. Any client of the broker can publish it, so all is bounded."""

import functools
from typing import Annotated, Any

import msgspec
import numpy as np

from lossyloop.analysis.packet_limits import compute_burst_limit, compute_critical_loss
from lossyloop.dashboard.signal_labels import SignalLabels
from node_core.config.changes import Change
from node_core.limits import MAX_INPUTS, MAX_MAGNITUDE, MAX_PACKET_LENGTH, MAX_STATES
from node_core.model import Model
from node_core.protocol.encoding import StepNumber
from node_core.protocol.topics import MAX_RUN_ID_LENGTH

_MIN_RECOVERY_PROBABILITY = 1e-9

_MaxDimension = msgspec.Meta(max_length=30)
_Matrix = Annotated[tuple[Annotated[tuple[float, ...], _MaxDimension], ...], _MaxDimension]
_Count = Annotated[int, msgspec.Meta(ge=0, le=100_000)]
_Probability = Annotated[float, msgspec.Meta(ge=0, le=1.000001)]
_Magnitude = Annotated[float, msgspec.Meta(ge=0, le=MAX_MAGNITUDE)]
_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_RUN_ID_LENGTH)]
_Budget = Annotated[int, msgspec.Meta(ge=1, le=2**53)]
_ColumnName = Annotated[str, msgspec.Meta(pattern=r"^\w{1,60}\Z")]
_ColumnNames = Annotated[tuple[_ColumnName, ...], msgspec.Meta(max_length=MAX_STATES * MAX_INPUTS + 100)]


class LinearDynamics(msgspec.Struct, frozen=True):
    """The matrices of one plant mode, as tuples so that they can be a cache key."""

    A: _Matrix
    B: _Matrix


class GroupMetadata(msgspec.Struct, frozen=True):
    """A loop's identity among those that share a medium; see `GroupMembership`."""

    run_id: _Name
    loop: _Name
    index: _Count
    count: _Count
    period_multiple: Annotated[int, msgspec.Meta(ge=1, le=2**53)]


class PlantMetadata(msgspec.Struct):
    """The plant node's description of the run.

    Attributes
    ----------
    n, m : int
        State and input dimensions.
    period : float
        Sampling period in seconds.
    steps : int or None
        Length of the run; None if it is unbounded.
    columns : tuple of str
        The names of the trace columns that the plant declares.
    holds_input : bool
        Whether the actuator holds its last input when a command is lost.
    dynamics : LinearDynamics or None
        The current mode's matrices; None if the plant is too large to publish them.
    scheduled_changes : list of Change
        The changes that the scenario schedules.
    signals : SignalLabels
    reference : tuple of float or None
        The current setpoint of each output; None if the scenario has no [reference].
    group : GroupMetadata or None
        None unless the scenario has several loops.
    """

    name: str
    kind: str
    n: Annotated[int, msgspec.Meta(ge=1, le=MAX_STATES)]
    m: Annotated[int, msgspec.Meta(ge=1, le=MAX_INPUTS)]
    period: Annotated[float, msgspec.Meta(ge=1e-12, le=1e12)]
    realtime: bool
    continuous: bool = False
    description: str = ""
    steps: StepNumber | None = None
    mode: _Count = 0
    mode_count: _Count = 1
    columns: _ColumnNames = ()
    holds_input: bool = msgspec.field(default=False, name="holds")
    dynamics: LinearDynamics | None = msgspec.field(default=None, name="present")
    scheduled_changes: list[Change] = msgspec.field(default_factory=list, name="scheduled")
    group: GroupMetadata | None = None
    signals: SignalLabels = SignalLabels()
    reference: Annotated[tuple[float | None, ...], msgspec.Meta(max_length=MAX_STATES)] | None = None

    def compute_critical_loss(self, packet_length: int) -> float | None:
        """Return the critical loss probability of the current mode, or None where the theory gives none."""
        if (self.holds_input and packet_length == 1) or not self.dynamics:
            return None
        return _compute_cached_critical_loss(self.dynamics, self.continuous, self.period, packet_length)

    def compute_estimation_limit(self) -> float | None:
        """Return the loss of observations that no estimator passes, or None for a stable or unknown plant."""
        if not self.dynamics:
            return None
        return _compute_cached_estimation_limit(self.dynamics, self.continuous, self.period)


def _build_model(dynamics: LinearDynamics, continuous: bool, period: float) -> Model:
    A, B = np.array(dynamics.A), np.array(dynamics.B)
    n, m = B.shape
    return Model(A.reshape(n, n), B, np.eye(n), np.eye(m), continuous, period)


@functools.lru_cache(64)
def _compute_cached_critical_loss(
    dynamics: LinearDynamics, continuous: bool, period: float, packet_length: int
) -> float | None:
    try:
        model = _build_model(dynamics, continuous, period)
    except ValueError:  # inconsistent shapes
        return None
    loss = compute_critical_loss(model, packet_length)
    return loss if loss is not None and 0 <= loss < 1 else None


@functools.lru_cache(64)
def _compute_cached_estimation_limit(
    dynamics: LinearDynamics, continuous: bool, period: float
) -> float | None:
    try:
        with np.errstate(all="ignore"):
            loss = compute_burst_limit(_build_model(dynamics, continuous, period).discretize_model().A)
    except (ValueError, ArithmeticError):  # inconsistent shapes, or an overflow
        return None
    return loss if loss < 1 else None


class LossMetadata(msgspec.Struct):
    """A loss model's settings. `r` is the Gilbert-Elliott probability of leaving the bad state."""

    kind: str = ""
    burst: _Magnitude | None = None
    r: _Probability | None = None


class LinkMetadata(msgspec.Struct):
    """The current settings of one link. `rate` is its mean loss probability, if the model has one."""

    loss: _Probability | LossMetadata = 0.0
    rate: _Probability | None = None
    delay: _Magnitude | dict[str, Any] = 0.0
    quantizer: str | dict[str, Any] = "none"

    @property
    def mean_burst_length(self) -> float:
        """The mean burst length in packets; 1 if the loss model has no bursts."""
        if not isinstance(self.loss, LossMetadata):
            return 1.0
        if self.loss.burst:
            return self.loss.burst
        return 1 / max(self.loss.r, _MIN_RECOVERY_PROBABILITY) if self.loss.r else 1.0


class MediumMetadata(msgspec.Struct):
    """The current settings of a shared medium. Its budget is `bits` if given, and otherwise `slots`."""

    scheduler: str
    slots: _Budget | None = None
    bits: _Budget | None = None
    links: tuple[str, ...] = ("sensor",)


class ChannelMetadata(msgspec.Struct):
    """The channel node's description of its links, and of the medium if loops share one."""

    sensor: LinkMetadata
    actuator: LinkMetadata
    ack: LinkMetadata
    medium: MediumMetadata | None = None


class ControllerMetadata(msgspec.Struct):
    """The controller node's description of its controller.

    Attributes
    ----------
    start_step : int
        The first step in which the controller acts.
    columns, measurement_columns : tuple of str
        The names of the trace columns that it declares, and of those that hold a received measurement.
    supports_acks, acks_enabled : bool
        Whether it can use acknowledgements, and whether it currently does.
    packet_length : int
        The number of inputs in its commands.
    """

    kind: str
    start_step: StepNumber = msgspec.field(default=0, name="start")
    columns: _ColumnNames = ()
    measurement_columns: _ColumnNames = ()
    supports_acks: bool = msgspec.field(default=False, name="learns")
    acks_enabled: bool = msgspec.field(default=False, name="acks")
    packet_length: Annotated[int, msgspec.Meta(ge=1, le=MAX_PACKET_LENGTH)] = 1

    @property
    def has_estimator(self) -> bool:
        """Whether it estimates the state, and so sends a command although the observation is lost."""
        return "xhat1" in self.columns


METADATA_TYPES = {"plant": PlantMetadata, "channel": ChannelMetadata, "controller": ControllerMetadata}
