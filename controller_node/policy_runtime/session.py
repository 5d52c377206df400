"""The interface between a policy and the library that evaluates its graph."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

Tensor = NDArray[Any]


class SessionError(Exception):
    """A graph cannot be loaded or evaluated. The message is the cause, without the file's name."""


class TensorInfo(NamedTuple):
    """A graph's input or output. `type` is as in "tensor(float)", and a dynamic axis is not an int."""

    name: str
    type: str
    shape: Sequence[int | str | None]


class Session(Protocol):
    """A loaded graph, with its signature and the metadata of its model."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    metadata: Mapping[str, str]

    def compute_output(self, x: Tensor) -> Tensor:
        """Compute the first output for the first input `x`, or raise `SessionError`."""
