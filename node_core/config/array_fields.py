"""The field types of vectors and matrices. Their sizes are symbols, such as "n", that validation binds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from node_core.batch_math import Array
from node_core.config.base import Dimensions, FieldType, FileHandler
from node_core.config.location import Location
from node_core.config.matrix_text import parse_matrix_text
from node_core.config.quantities import parse_quantity
from node_core.errors import BadInput
from node_core.limits import MAX_MAGNITUDE

_SYMMETRY_TOLERANCE = 1e-9


def _create_constant(value: float) -> Array:
    constant = np.array(value)
    constant.flags.writeable = False
    return constant


# Defaults for fields of any size. As a matrix, ZERO is the zero matrix; as a weight, ONE is the identity.
ZERO, ONE = _create_constant(0.0), _create_constant(1.0)


def _parse_text(text: str, location: Location) -> list[Any]:
    try:
        matrix = parse_matrix_text(text)
    except BadInput as error:
        location.raise_error(f"is ambiguous: {error}")
    if matrix is None:
        location.reject_value(text, "made of finite numbers, as in [[0, 1], [-1.5, 0.5]] or [0 1; -1.5 0.5]")
    return matrix


class _ArrayField(FieldType):
    """Parses to an array with the shape as written: 0, 1 or 2 axes."""

    def parse_value(self, value: Any, location: Location) -> Array:
        if isinstance(value, str) and self._parse_entry(value) is None:
            value = _parse_text(value, location)
        is_nested = isinstance(value, list) and any(isinstance(row, list) for row in value)
        rows = value if is_nested else [value if isinstance(value, list) else [value]]
        if not all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows):
            location.reject_value(value, "a matrix whose rows all have the same length")
        numbers = [[self._parse_entry(entry) for entry in row] for row in rows]
        if not rows[0] or any(None in row for row in numbers):
            location.reject_value(value, f"made of finite numbers (up to {MAX_MAGNITUDE:g} in magnitude)")
        matrix = np.array(numbers, np.float64)
        if is_nested:
            return matrix
        return matrix[0] if isinstance(value, list) else matrix.reshape(())

    def dump_value(self, value: Array, handle_file: FileHandler) -> Any:
        return value.tolist()

    def _parse_entry(self, entry: object) -> float | None:
        return parse_quantity(entry)

    def build_schema(self) -> dict[str, Any]:
        row = {"type": ["number", "array"], "items": {"type": "number"}}
        return {"type": ["number", "array"], "items": row}


@dataclass(frozen=True)
class Vector(_ArrayField):
    """`size` numbers, written as a list, a row or a column. With `broadcast`, one number stands for all."""

    size: str
    broadcast: bool = False

    def validate_value(self, value: Array, location: Location, dimensions: Dimensions) -> Array:
        """Return the shape (size,), if the size is known."""
        size = dimensions.get(self.size)
        if size is None:
            return value
        if self.broadcast and value.ndim == 0:
            return np.full(size, value)
        if value.size != size or max(value.shape, default=1) != size:
            location.reject_value(value, "a list of 1 number" if size == 1 else f"a list of {size} numbers")
        return value.reshape(size)


@dataclass(frozen=True)
class Limit(Vector):
    """A vector whose entries may be infinite, for which one number can stand."""

    broadcast: bool = True

    def _parse_entry(self, entry: object) -> float | None:
        if str(entry).strip().lower() in ("inf", "+inf", "-inf"):
            return float(str(entry))
        return super()._parse_entry(entry)


@dataclass(frozen=True)
class StandardDeviation(Vector):
    """A vector of nonnegative numbers, for which one number can stand."""

    broadcast: bool = True

    def parse_value(self, value: Any, location: Location) -> Array:
        """Reject negative entries."""
        deviation = super().parse_value(value, location)
        if (deviation < 0).any():
            location.raise_error("is a standard deviation and cannot be negative")
        if min(deviation.shape, default=1) > 1 and deviation.ndim == 2:
            location.raise_error("is a standard deviation; write a matrix as { covariance = [[...], ...] }")
        return deviation


@dataclass(frozen=True)
class Matrix(_ArrayField):
    """A matrix of `rows` by `columns`. A flat list may stand for a single row or column."""

    rows: str
    columns: str

    def validate_value(self, value: Array, location: Location, dimensions: Dimensions) -> Array:
        """Return the shape (rows, columns), if at least one of the sizes is known."""
        row_count, column_count = dimensions.get(self.rows), dimensions.get(self.columns)
        if row_count is None and column_count is None:
            return value
        if value is ZERO:
            return np.zeros((row_count, column_count)) if row_count and column_count else value
        if value.ndim < 2:
            value = value.reshape(1, -1) if row_count in (1, None) else value.reshape(-1, 1)
        if row_count not in (None, value.shape[0]) or column_count not in (None, value.shape[1]):
            if row_count and column_count:
                expected = f"be {row_count}×{column_count}"
            else:
                expected = f"have {row_count} rows" if row_count else f"have {column_count} columns"
            location.raise_error(f"must {expected}, but is {value.shape[0]}×{value.shape[1]}")
        return value


@dataclass(frozen=True)
class SemidefiniteMatrix(_ArrayField):
    """A symmetric positive semidefinite matrix. A number or a flat list gives its diagonal."""

    size: str

    def validate_value(self, value: Array, location: Location, dimensions: Dimensions) -> Array:
        """Return the shape (size, size), if the size is known."""
        if self.size not in dimensions:
            return value
        if value.ndim < 2:
            value = np.diag(Vector(self.size, broadcast=True).validate_value(value, location, dimensions))
        else:
            value = Matrix(self.size, self.size).validate_value(value, location, dimensions)
        tolerance = _SYMMETRY_TOLERANCE * np.abs(value).max()
        if np.abs(value - value.T).max() > tolerance or np.linalg.eigvalsh(value)[0] < -tolerance:
            location.raise_error("must be symmetric and positive semidefinite")
        return value


class LoopGain(_ArrayField):
    """A gain from p outputs to m inputs. If p equals m, a number or a flat list gives its diagonal."""

    def validate_value(self, value: Array, location: Location, dimensions: Dimensions) -> Array:
        """Return the shape (m, p), if the sizes are known."""
        if value.ndim < 2 and "m" in dimensions and dimensions["m"] == dimensions["p"]:
            return np.diag(Vector("m", broadcast=True).validate_value(value, location, dimensions))
        return Matrix("m", "p").validate_value(value, location, dimensions)


class Poles(FieldType):
    """A list of complex numbers. Those with an imaginary part are written as text, with i or j."""

    def parse_value(self, value: Any, location: Location) -> NDArray[np.complex128]:
        """Convert a list, or a single pole."""
        expected = 'a list of numbers, with complex ones in quotes: [-1, "-2+3j", "-2-3j"]'
        texts = ["".join(str(pole).split()) for pole in (value if isinstance(value, list) else [value])]
        try:
            poles = np.array([complex(text.replace("i", "j").replace("−", "-")) for text in texts], complex)
        except ValueError:
            location.reject_value(value, expected)
        if not (np.abs(poles) <= MAX_MAGNITUDE).all():
            location.reject_value(value, expected)
        return poles

    def dump_value(self, value: NDArray[np.complex128], handle_file: FileHandler) -> list[float | str]:
        """Return real poles as numbers, and the others as text."""
        return [str(pole).strip("()") if pole.imag else pole.real for pole in value.tolist()]

    def build_schema(self) -> dict[str, Any]:
        """Allow numbers and text."""
        return {"type": ["number", "string", "array"], "items": {"type": ["number", "string"]}}
