"""Calls to the methods of a user's plant class, with checked results."""

import reprlib
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from node_core.batch_math import Array
from node_core.config.plugins import wrap_plugin_errors
from node_core.errors import LossyloopError
from plant_node.dynamics.formatting import format_vector

# An iteration that starts from its last result, as a root finder may, gives differences below this.
_REPEAT_TOLERANCE = 1e-7


class ResultError(LossyloopError):
    """A user's method has not returned a vector of the expected size."""


class UserMethod:
    """The method `name` of one instance of the class `kind`, which must return `size` numbers.

    Attributes
    ----------
    name
        As "module:Class.method".
    last_error
        The last exception that `try_call` suppressed.
    """

    def __init__(self, instance: Any, kind: str, name: str, size: int) -> None:
        self._function: Callable[..., Any] = getattr(instance, name)
        self._kind, self._size = kind, size
        self.name = f"{kind}.{name}"
        self.last_error: Exception | None = None

    def call(self, *arguments: Array) -> Array:
        """Return the result, or raise the user's exception as `LossyloopError`. Overflow gives infinity."""
        self.last_error = None
        result = self.try_call(*arguments)
        if self.last_error is not None:
            self.raise_last_error()
        return result

    def try_call(self, *arguments: Any) -> Array:
        """Return the result, or NaN if the method raises. This is for points that no run need reach."""
        try:
            value = self._function(*map(np.array, arguments))  # copies, which the method may modify
        except OverflowError:
            return np.full(self._size, np.inf)
        except Exception as error:
            self.last_error = error
            return np.full(self._size, np.nan)
        try:
            vector = np.array(value, np.float64).ravel()  # a copy, as the class may reuse one array
        except (TypeError, ValueError):
            vector = np.empty(0)
        if value is None or vector.size != self._size:
            raise ResultError(f"{self.name} must return {self._size} number(s), not {reprlib.repr(value)}")
        return vector

    def raise_last_error(self) -> NoReturn:
        """Raise `LossyloopError` with the message and the line of `last_error`."""
        assert self.last_error is not None
        with wrap_plugin_errors(self._kind):
            raise self.last_error

    def describe_last_error(self) -> str:
        """Return `last_error` as a clause to append to a message, or "" if there is none."""
        if self.last_error is None:
            return ""
        try:
            self.raise_last_error()
        except LossyloopError as error:
            return f"; {error}"

    def describe_hidden_state(self, first_result: Array, *arguments: Array) -> str:
        """Call the method again, and return a message if the result is not `first_result`, or else ""."""
        result = self.try_call(*arguments)
        if result.tobytes() == first_result.tobytes() or np.allclose(
            result, first_result, _REPEAT_TOLERANCE, _REPEAT_TOLERANCE**2, equal_nan=True
        ):
            return ""
        point = ", ".join(
            f"{name}={format_vector(value)}" for name, value in zip("xu", arguments, strict=False)
        )
        return (
            f"{self.name} depends on hidden state: at {point} it returned {format_vector(first_result)}, "
            f"and then {format_vector(result)}. Make that state, such as the time, a component of x"
        )

    def probe_hidden_state(self, *arguments: Array) -> str:
        """Return a message if repeated calls at a point, with another call between them, differ."""
        first_result = self.try_call(*arguments)
        self.try_call(*(1.001 * argument + 0.001 for argument in arguments))
        return self.describe_hidden_state(first_result, *arguments)
