"""The heartbeat that each participant of a run publishes on `status/ROLE`, and the outcome of a run."""

from enum import StrEnum
from typing import Any, Literal, Self

import msgspec
import numpy as np

from node_core.config.changes import Change
from node_core.context import RunContext
from node_core.model import Model, OperatingPoint
from node_core.protocol.encoding import StepNumber

HEARTBEAT_INTERVAL = 0.5  # seconds

Phase = Literal["asking", "waiting", "ready", "running", "ended"]


class ReasonCode(StrEnum):
    """Why a run was aborted. The values are stable: they appear on the wire and in `summary.json`."""

    INTERRUPTED = "interrupted"
    """A signal or a cancellation stopped a participant or the simulator."""
    START_TIMEOUT = "start_timeout"
    """A participant or device was still missing after `clock.start_timeout`."""
    PEER_TIMEOUT = "peer_timeout"
    """A participant sent no heartbeat for `clock.timeout`."""
    BROKER_TIMEOUT = "broker_timeout"
    """The broker was unreachable for `clock.broker_timeout`."""
    BROKER_EXITED = "broker_exited"
    """The process of the broker that `lossyloop run` started has exited."""
    SUBSCRIPTION_REFUSED = "subscription_refused"
    """The broker refused a subscription."""
    TOPIC_DENIED = "topic_denied"
    """The broker does not deliver the messages of a topic."""
    RETAIN_UNSUPPORTED = "retain_unsupported"
    """The broker does not accept retained messages."""
    MESSAGE_TOO_LARGE = "message_too_large"
    """A message exceeds the broker's packet size limit."""
    STEP_TIMEOUT = "step_timeout"
    """A lockstep state got no actuation, although every node sent heartbeats."""
    CLOCK_OVERRUN = "clock_overrun"
    """A real-time plant fell `clock.timeout` behind its clock."""
    DEVICE_TIMEOUT = "device_timeout"
    """A device sent no state or no command, or took no command, for `clock.timeout`."""
    DEVICE_RESTARTED = "device_restarted"
    """The step number of a plant device was reset, or the `instance` of a controller device changed."""
    DEVICE_CLOCK_MISMATCH = "device_clock_mismatch"
    """The step rate of a plant device does not match `clock.period`."""
    RUN_ID_IN_USE = "run_id_in_use"
    """Another instance holds the role, or the run started without this one."""
    SCENARIO_MISMATCH = "scenario_mismatch"
    """Two participants loaded different scenarios."""
    NODE_ERROR = "node_error"
    """A component, such as a user's class, raised an exception."""
    NODE_EXITED = "node_exited"
    """The process of a node that `lossyloop run` started for a device has exited."""
    RECORDER_DROPPED = "recorder_dropped"
    """A real-time loop continued without its recorder."""
    TELEMETRY_INCOMPLETE = "telemetry_incomplete"
    """The record of a step did not reach the recorder."""
    WRITE_FAILED = "write_failed"
    """The run directory could not be written."""
    UNFINISHED = "unfinished"
    """The recording was not closed: the run is in progress, or its recorder was killed."""


class Outcome(msgspec.Struct, frozen=True):
    """How a run ended.

    Attributes
    ----------
    reason
        For an aborted run, the cause as text for display. Branch on `reason_code`, never on this.
    seconds
        The time for which the loop ran.
    reason_code
        A `ReasonCode` value, or a code that a newer node defines. None unless the run was aborted;
        older nodes send none.
    role
        The role that the reason concerns, if there is exactly one.
    """

    status: Literal["completed", "diverged", "aborted"]
    reason: str = ""
    seconds: float = 0.0
    reason_code: str | None = None
    role: str | None = None

    @classmethod
    def from_reason(cls, reason_code: ReasonCode, reason: str, *, role: str | None = None) -> Self:
        """Create the outcome of an aborted run."""
        return cls("aborted", reason, reason_code=reason_code.value, role=role)

    def with_duration(self, seconds: float) -> Self:
        """Return a copy with `seconds` replaced."""
        return msgspec.structs.replace(self, seconds=seconds)


INTERRUPTED_OUTCOME = Outcome.from_reason(ReasonCode.INTERRUPTED, "interrupted")


class NominalModel(msgspec.Struct, omit_defaults=True):
    """The plant's model and cost. The plant node publishes them, as no other node builds the plant.

    Attributes
    ----------
    A, B, Q, R, C
        Nested lists with shapes (n, n), (n, m), (n, n), (m, m) and (p, n).
    continuous
        Whether A and B describe a continuous-time system.
    operating_point
        The vectors x, u and y, unless it is the origin.
    missing_reason
        Why A and B are zero, if a linearization failed.
    """

    A: list[list[float]]
    B: list[list[float]]
    Q: list[list[float]]
    R: list[list[float]]
    continuous: bool
    C: list[list[float]] | None = None
    operating_point: tuple[list[float], list[float], list[float]] | None = None
    missing_reason: str = ""

    def __post_init__(self) -> None:
        """Require consistent shapes."""
        n, m = len(self.A), len(self.R)
        p = n if self.C is None else len(self.C)
        values = [self.A, self.B, self.Q, self.R, self.C, *(self.operating_point or ())]
        expected_shapes = {
            "A": (n, n),
            "B": (n, m),
            "Q": (n, n),
            "R": (m, m),
            "C": (p, n),
            "x": (n,),
            "u": (m,),
            "y": (p,),
        }
        for value, (name, expected_shape) in zip(values, expected_shapes.items(), strict=False):
            if value is not None and np.shape(value) != expected_shape:
                raise ValueError(
                    f"inconsistent model shapes: {name}={np.shape(value)}; expected {expected_shape}"
                )

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Convert a `Model`."""
        A, B, Q, R = (matrix.tolist() for matrix in (model.A, model.B, model.Q, model.R))
        C, point = None if model.C is None else model.C.tolist(), model.operating_point
        vectors = (point.x.tolist(), point.u.tolist(), point.y.tolist()) if point else None
        return cls(A, B, Q, R, model.continuous, C, vectors, model.missing_reason)

    def to_model(self, context: RunContext) -> Model:
        """Convert to a `Model`, with the scenario's period and input limits."""
        A, B, Q, R = (np.array(matrix) for matrix in (self.A, self.B, self.Q, self.R))
        C = None if self.C is None else np.array(self.C)
        point = OperatingPoint(*map(np.array, self.operating_point)) if self.operating_point else None
        limits = context.config.plant.build_input_limits(len(R))
        return Model(A, B, Q, R, self.continuous, context.period, C, point, limits, self.missing_reason)


class Status(msgspec.Struct, omit_defaults=True):
    """A participant's heartbeat.

    Attributes
    ----------
    instance
        A random identifier of this participant in this run. The plant's is the run's token.
    fingerprint
        A hash of its scenario.
    peers
        The instance in each role.
    missing
        The roles and devices that it waits for, in the phase `waiting`.
    step
        Its current step.
    metadata
        Facts for display.
    ignored_counts
        The number of messages that it ignored, by category.
    nominal
        From the plant, in the phase `waiting`: its model.
    origin
        From the plant: the step number of a plant device at the run's step 0.
    batch_count
        From a node: the number of telemetry batches that it has sent.
    received_batch_counts
        From the recorder: the number of consecutive batches that it has from each role.
    report
        From the controller and the channel: their part of the summary.
    predicts
        From the controller, and from the plant once it runs: whether the controller makes every step.
    signal_changes
        From the plant: the last live changes of the reference or the disturbance, until every node has them.
    signal_change_count
        From a node: the number of such changes that it has.
    uncertain_step
        From the controller: the first step that it made without a change that was due.
    buffer_length
        From the plant, if it is a device: the most inputs that it takes from one command.
    source_digests
        Before the run starts: a hash of each of the scenario's files and modules that it has.
    published_counts
        The number of messages that it has published, by the topic's last level.
    silent_topics
        The last levels of the subscribed topics on which it has received nothing.
    broker_fault
        What the broker refused this participant. It can follow the outcome.
    fragment
        The index, the count and the bytes of one part of a `nominal` and `report` too large for one message.
    start_delay
        From the channel of a shared medium in real time: the seconds until slot 0, or minus those since.
    """

    instance: str
    phase: Phase
    fingerprint: str
    peers: dict[str, str] = {}
    missing: list[str] = []
    step: int = 0
    metadata: dict[str, Any] = msgspec.field(default_factory=dict, name="about")
    ignored_counts: dict[str, int] = msgspec.field(default_factory=dict, name="ignored")
    nominal: NominalModel | None = None
    origin: StepNumber = 0
    batch_count: int = msgspec.field(default=0, name="batches")
    received_batch_counts: dict[str, int] = msgspec.field(default_factory=dict, name="received")
    outcome: Outcome | None = None
    report: dict[str, Any] = {}
    predicts: bool = False
    signal_changes: list[Change] = []
    signal_change_count: int = 0
    uncertain_step: int | None = None
    buffer_length: int | None = msgspec.field(default=None, name="buffer")
    source_digests: dict[str, str] = msgspec.field(default_factory=dict, name="sources")
    published_counts: dict[str, int] = msgspec.field(default_factory=dict, name="published")
    silent_topics: list[str] = msgspec.field(default_factory=list, name="silent")
    broker_fault: Outcome | None = None
    fragment: tuple[int, int, bytes] | None = None
    start_delay: float | None = None


decode_status = msgspec.json.Decoder(Status).decode
