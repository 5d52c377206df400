"""Arithmetic on a batch of runs. This is the only module that treats a batch of size 1 specially.

Every array in the loop has a leading batch axis, with one row for each run. A run's numbers must not
depend on the batch size, so products use this module, `np.matvec` or `np.vecdot`, which treat each row
alone. `X @ A.T` does not: BLAS chooses its order of summation by the size of the batch.

A scalar for each run is an array of shape (batch,), or a Python scalar that holds for all runs. A single
run always uses the Python scalar, which saves most NumPy calls. Combine masks with & and |, and invert
them with `negate`.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.floating[Any]]  # always float64
BoolArray: TypeAlias = NDArray[np.bool_]
IntArray: TypeAlias = NDArray[np.integer[Any]]

Mask: TypeAlias = bool | BoolArray
PerRunFloat: TypeAlias = float | Array
PerRunInt: TypeAlias = int | IntArray

# `np.matvec` and `np.vecdot` call BLAS once for each run, which costs ten times the arithmetic of a
# small plant. Up to these sizes, products are summed term by term instead.
_MAX_MATRIX_TERMS = 24
_MAX_VECTOR_LENGTH = 4


@overload
def select(mask: Mask, if_true: Array, if_false: PerRunFloat) -> Array: ...
@overload
def select(mask: Mask, if_true: Mask, if_false: Mask) -> Mask: ...  # type: ignore[overload-overlap]
@overload
def select(mask: Mask, if_true: PerRunInt, if_false: PerRunInt) -> PerRunInt: ...
@overload
def select(mask: Mask, if_true: PerRunFloat, if_false: PerRunFloat) -> PerRunFloat: ...
def select(mask: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the runs where `mask` holds, and `if_false` in the others."""
    if mask is True:
        return if_true
    if mask is False:
        return if_false
    if type(if_true) is type(if_false) is int:  # `np.where` branches, which is slow on a random mask
        return mask * (if_true - if_false) + if_false
    axis_count = max(np.ndim(if_true), np.ndim(if_false), 1)
    return np.where(mask.reshape((-1,) + (1,) * (axis_count - 1)), if_true, if_false)


def negate(mask: Mask) -> Mask:
    """Invert a mask. The operator ~ is wrong for a Python bool."""
    return mask ^ True


def has_any(mask: Mask) -> bool:
    """Return whether the mask holds for at least one run."""
    return mask is True or (mask is not False and bool(mask.any()))


def has_all(mask: Mask) -> bool:
    """Return whether the mask holds for every run."""
    return mask is True or (mask is not False and bool(mask.all()))


def is_finite(vectors: Array) -> Mask:
    """Return the runs in which every entry of the vector is finite."""
    if len(vectors) == 1:
        return all(map(math.isfinite, vectors.tolist()[0]))
    finite = np.isfinite(vectors)
    return bool(finite.all()) or np.asarray(finite.all(axis=1))


def list_runs(mask: Mask, batch_size: int) -> IntArray:
    """Return the row indices at which the mask holds."""
    return np.flatnonzero(np.broadcast_to(mask, batch_size))


@overload
def simplify_per_run(values: BoolArray) -> Mask: ...
@overload
def simplify_per_run(values: IntArray) -> PerRunInt: ...
@overload
def simplify_per_run(values: Array) -> PerRunFloat: ...
def simplify_per_run(values: NDArray[Any]) -> Any:
    """Return an array of shape (batch,) unchanged, or as a Python scalar if there is one run."""
    return values.item() if len(values) == 1 else values


@overload
def get_first_run(values: Mask) -> bool: ...
@overload
def get_first_run(values: PerRunInt) -> int: ...
@overload
def get_first_run(values: PerRunFloat) -> float: ...
def get_first_run(values: Any) -> Any:
    """Return the first run's value as a Python scalar."""
    return values.item(0) if isinstance(values, np.ndarray) else values


def get_first_column(vectors: Array) -> PerRunFloat:
    """Return the first entry of each run's vector."""
    return vectors.item(0) if len(vectors) == 1 else vectors[:, 0]


def convert_to_column(values: PerRunFloat) -> PerRunFloat:
    """Return per-run values in the shape that scales an array of shape (batch, size) row by row."""
    return values[:, None] if isinstance(values, np.ndarray) else values


@overload
def take_per_run(table: BoolArray, indices: PerRunInt) -> Mask: ...
@overload
def take_per_run(table: Array, indices: PerRunInt) -> PerRunFloat: ...
def take_per_run(table: NDArray[Any], indices: PerRunInt) -> Any:
    """Look up each run's index in a one-dimensional table."""
    return table.item(indices) if isinstance(indices, int) else table[indices]


def apply_ufunc(function: np.ufunc, values: PerRunFloat) -> PerRunFloat:
    """Apply a NumPy function, for a single run too: its equivalent in `math` may round differently."""
    return float(function(values)) if isinstance(values, float) else function(values)


def round_to_multiple(values: PerRunFloat, resolution: float, maximum: float) -> PerRunFloat:
    """Limit each value to `maximum`, and round it to the nearest multiple of `resolution`."""
    if isinstance(values, np.ndarray):
        return np.rint(np.minimum(values, maximum) / resolution) * resolution
    return round(min(values, maximum) / resolution) * resolution if values else values


def group_by_integer_part(values: PerRunFloat, mask: Mask) -> list[tuple[int, Mask]]:
    """Split the masked runs by the integer part of their nonnegative value."""
    if not isinstance(values, np.ndarray):
        return [(int(values), mask)] if mask is True or has_any(mask) else []
    integer_parts = np.where(mask, values, -1).astype(np.intp)
    present = np.flatnonzero(np.bincount(integer_parts + 1)[1:])
    return [(int(value), integer_parts == value) for value in present]


def split_components(*vectors: Array) -> list[PerRunFloat]:
    """Return each component of the concatenated vectors as a per-run value."""
    components: list[PerRunFloat] = []
    for vector in vectors:
        components += vector.tolist()[0] if len(vector) == 1 else list(vector.T)
    return components


def join_components(components: Sequence[PerRunFloat], batch_size: int) -> Array:
    """Return per-run values as the columns of an array of shape (batch, size)."""
    if batch_size == 1:
        return np.array([components])
    vectors = np.empty((batch_size, len(components)))
    for index, component in enumerate(components):
        vectors[:, index] = component
    return vectors


def convert_to_array(values: PerRunFloat) -> Array:
    """Return per-run values as an array. A Python scalar gives the shape (1,)."""
    return values if isinstance(values, np.ndarray) else np.array([values])


def compute_dot_product(a: Array, b: Array) -> Array:
    """Return aᵀb for each run, of shape (batch,)."""
    batch_size, length = a.shape
    if length > _MAX_VECTOR_LENGTH:
        return np.vecdot(a, b)
    if batch_size == len(b) == 1:
        return np.array([_sum_products(a.tolist()[0], b.tolist()[0])])
    return _sum_products(a.T, b.T)


def compute_norm(vectors: Array) -> Array:
    """Return each run's Euclidean norm, of shape (batch,)."""
    if len(vectors) == 1 and vectors.size <= _MAX_VECTOR_LENGTH:
        (components,) = vectors.tolist()
        return np.array([math.sqrt(_sum_products(components, components))])
    return np.sqrt(compute_dot_product(vectors, vectors))


def _sum_products(left: Any, right: Any) -> Any:
    total = left[0] * right[0]
    for index in range(1, len(left)):
        total += left[index] * right[index]
    return total


def multiply_matrix_vector(K: Array, x: Array) -> Array:
    """Return Kx, where K has the shape (batch, rows, columns)."""
    batch_size, row_count, length = K.shape
    if row_count > 1:
        return np.matvec(K, x)
    if batch_size == len(x) == 1 and length <= _MAX_VECTOR_LENGTH:
        return np.array([[_sum_products(K.tolist()[0][0], x.tolist()[0])]])
    return compute_dot_product(K[:, 0], x)[:, None]


def multiply_stack(M: Array, X: Array) -> Array:
    """Return M·X for each run, where all runs share M and X has the shape (batch, rows, columns)."""
    if M.shape[1] > _MAX_VECTOR_LENGTH:
        return np.matmul(M, np.ascontiguousarray(X))
    # With the batch axis fastest in memory, NumPy's inner loops are long however small the matrices are.
    total = np.multiply(M[None, :, :1], X[:, None, 0], order="F")
    for index in range(1, M.shape[1]):
        total += np.multiply(M[None, :, index, None], X[:, None, index], order="F")
    return total


def compute_outer_product(a: Array, b: Array) -> Array:
    """Return abᵀ for each run, of shape (batch, rows, columns)."""
    return np.multiply(a[:, :, None], b[:, None, :], order="F" if a.shape[1] <= _MAX_VECTOR_LENGTH else "C")


class LinearMap:
    """Multiplication by a matrix M that all runs share."""

    def __init__(self, M: Array) -> None:
        self._M = np.ascontiguousarray(M)
        self._is_small = np.count_nonzero(M) <= _MAX_MATRIX_TERMS and len(M) <= _MAX_MATRIX_TERMS
        rows = M.tolist() if self._is_small else []
        self._terms = [[(column, weight) for column, weight in enumerate(row) if weight] for row in rows]

    def __call__(self, *vectors: Array) -> Array:
        """Return Mz for each run, where z is the concatenation of `vectors`."""
        if not self._is_small:
            return np.matvec(self._M, np.concatenate(vectors, axis=1))
        z, totals = split_components(*vectors), []
        for terms in self._terms:
            total: PerRunFloat = 0.0
            for column, weight in terms:
                total += weight * z[column]
            totals.append(total)
        batch_size = len(vectors[0])
        return np.array([totals]) if batch_size == 1 else join_components(totals, batch_size)


class QuadraticForm:
    """The form zᵀWz, with a matrix W that all runs share."""

    def __init__(self, W: Array) -> None:
        self._W = np.ascontiguousarray(W)
        upper = np.triu(W) + np.triu(W.T, 1)
        rows, columns = np.nonzero(upper)
        self._terms = list(zip(rows.tolist(), columns.tolist(), upper[rows, columns].tolist(), strict=True))
        self._is_small = 0 < len(self._terms) <= _MAX_MATRIX_TERMS

    def __call__(self, *vectors: Array) -> Array:
        """Return zᵀWz for each run, of shape (batch,), where z is the concatenation of `vectors`."""
        if self._is_small:
            total = self.evaluate_components(split_components(*vectors))
            return np.array([total]) if isinstance(total, float) else total
        z = np.concatenate(vectors, axis=1)
        return np.vecdot(z, np.matvec(self._W, z))

    def evaluate_components(self, z: Sequence[PerRunFloat]) -> PerRunFloat:
        """Return zᵀWz for a vector in the form that `split_components` gives."""
        total: PerRunFloat = 0.0
        for row, column, weight in self._terms:
            total += weight * z[row] * z[column]
        return total
