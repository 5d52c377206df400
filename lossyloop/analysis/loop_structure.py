"""The description of a linear loop, from which its jump system is built."""

from dataclasses import dataclass

from lossyloop.analysis.linear_law import LinearLaw
from node_core.batch_math import Array
from node_core.model import Model


@dataclass(frozen=True)
class Observer:
    """An estimator with a constant gain.

    Attributes
    ----------
    model : Model
        The model that it predicts with. States after the plant's are an estimated load.
    L : ndarray or None
        The gain of x̂ = x̂⁻ + L(y − Cx̂⁻). None stands for an estimate without error.
    delay_steps : int
        The steps after which an observation arrives.
    misses_acks : bool
        Whether it predicts with the mean input in some steps.
    """

    model: Model
    L: Array | None
    delay_steps: int = 0
    misses_acks: bool = False


@dataclass(frozen=True)
class LoopStructure:
    """A linear loop, apart from its losses. Delays are in periods.

    Attributes
    ----------
    plant, nominal : Model
        The true plant, and the model that the controller predicts with.
    law : LinearLaw
    packet_length : int
    holds_input : bool
        Whether the actuator holds its input after the end of its buffer.
    delay, assumed_delay, compensated_delay : float
        The delay of commands: the true one, the one that the estimator assumes without an acknowledgement,
        and the one over which the controller predicts.
    observer : Observer or None
    """

    plant: Model
    nominal: Model
    law: LinearLaw
    packet_length: int = 1
    holds_input: bool = False
    delay: float = 0.0
    assumed_delay: float = 0.0
    compensated_delay: float = 0.0
    observer: Observer | None = None

    @property
    def uses_mean_inputs(self) -> bool:
        """Whether the controller computes with the inputs that it expects at an assumed loss rate."""
        return self.compensated_delay > 0 or bool(self.observer and self.observer.misses_acks)
