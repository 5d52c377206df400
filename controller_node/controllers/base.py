"""What a kind of controller provides, and what it receives at each step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from node_core.batch_math import Array, Mask, PerRunInt
from node_core.config.controller_config import ControllerConfig
from node_core.packets import Acknowledgement, Target


class FeedbackSource(Protocol):
    """Values that a law asks for only if it needs them. Steps may lie ahead, which gives a preview."""

    estimate: Array

    def get_reference(self, k: int) -> Array:
        """Return the physical setpoint of step k, of shape (p,)."""

    def get_target(self, k: int) -> Target:
        """Return the steady state for the setpoint of step k."""

    def subtract_target(self, k: int, x: Array) -> Array:
        """Return what the law feeds back at step k for the state `x`."""

    def get_feedforward(self, k: int) -> Array | None:
        """Return what is added to the law's input at step k, or None for nothing."""

    def estimate_output(self) -> Array:
        """Return the measurement in the runs that have a new one, and otherwise the best substitute."""


@dataclass(slots=True)
class TrackingContext:
    """The detail of a step. Vectors are deviations from the operating point, with a row for each run.

    Attributes
    ----------
    state
        The estimate, advanced over a compensated delay. Without an estimator it is the measurement.
    load
        The known and the estimated disturbance together, or None.
    measurement, is_measured, observation_age
        The newest measurement, whether it arrived at this step, and the steps since it was taken.
    setpoint
        The reference, of shape (p,).
    acks
        The acknowledgements that arrived at this step.
    """

    source: FeedbackSource
    state: Array
    load: Array | None
    measurement: Array
    is_measured: Mask
    observation_age: PerRunInt
    setpoint: Array
    acks: Sequence[Acknowledgement]


@dataclass(slots=True)
class StepContext:
    """What a control law knows at step k.

    Attributes
    ----------
    x
        The state's deviation from its target, of shape (batch, n). The law regulates it to zero.
    active
        The runs for which a command is due. `x` is meaningless in the others.
    tracking
        It is None in a plain regulation loop, unless the law sets `needs_tracking`.
    """

    k: int
    x: Array
    active: Mask
    tracking: TrackingContext | None = None


@dataclass(slots=True)
class Plan:
    """A law's inputs from this step on, each of shape (batch, m), and the runs that send them."""

    inputs: Sequence[Array]
    transmit: Mask = True


@dataclass(slots=True)
class Transition:
    """One whole step: under the input that `ack` reports, the plant went from `x` to `x_next`.

    It is valid only in the runs of `mask`, where both observations and the acknowledgement arrived.
    """

    x: Array
    ack: Acknowledgement
    x_next: Array
    mask: Mask


class Controller(ABC):
    """A control law for a batch of runs. It does no I/O and reads no clock.

    A kind is constructed as `Kind(config, context, model)`, from its validated table and the nominal model.
    A run's state may change only where the mask of a call holds. A call whose mask holds nowhere is
    omitted, and that must make no difference to any run.

    Attributes
    ----------
    config_type
        The struct of this kind's [controller] table.
    resolved_config
        The table to store with the run, if the law has filled in a default that depends on the plant.
    learns
        Whether it takes acknowledgements, through `learn`.
    adapts
        Whether `gain` changes, and so belongs in the trace.
    trace_columns
        Its own columns of the trace, which `get_trace_values` fills.
    needs_tracking
        Whether it reads `StepContext.tracking`.
    uses_target
        Whether `x` is measured from the reference's steady state, whose input is added to the law's.
    supports_prediction
        Whether `predict_input` works, and the law may be given a predicted state.
    plans_sequence
        Whether `act` returns a `Plan` with all `packet_length` inputs itself.
    may_be_silent, acts_on_loss, reads_acks
        Whether a `Plan` may withhold a command, whether `act` is called without an observation, and
        whether it reads `tracking.acks`.
    packet_length
        The inputs in a command. The pipeline sets it.
    """

    config_type: ClassVar[type[ControllerConfig]] = ControllerConfig
    resolved_config: ControllerConfig | None = None
    learns = False
    adapts = False
    trace_columns: tuple[str, ...] = ()
    needs_tracking = False
    uses_target = True
    supports_prediction = True
    plans_sequence = False
    may_be_silent = False
    acts_on_loss = False
    reads_acks = False
    packet_length = 1

    @property
    def gain(self) -> Array | None:
        """K of u = −Kx, of shape (batch, m, n) or (1, m, n), if the law has one."""
        return None

    @abstractmethod
    def act(self, step: StepContext) -> Array | Plan:
        """Return the requested input's deviation from the feedforward, of shape (batch, m)."""

    def predict_input(self, step: StepContext, x: Array) -> Array:
        """Return the input for a predicted `x`. A law whose `act` changes its state must override this."""
        u = self.act(StepContext(step.k, x, step.active, step.tracking))
        assert not isinstance(u, Plan)
        return u

    def predict_state(self, x: Array, v: Array) -> Array | None:
        """Return the next state under the input `v` by the law's own model, or None for the nominal one."""
        return None

    def learn(self, transition: Transition) -> None:  # noqa: B027
        """Update the law from a known step. Steps with late acknowledgements come out of order."""

    def run_deferred_work(self, step: StepContext) -> None:  # noqa: B027
        """Do work that can wait. It is called after command k is sent, off the loop's critical path."""

    def get_trace_values(self) -> list[float]:
        """Return the first run's values of `trace_columns`."""
        return []

    def build_report(self) -> dict[str, Any]:
        """Return what to add to the first run's summary, as JSON values."""
        return {}
