"""Matrix product, tanh and softmax in NumPy, with the single-precision rounding of onnxruntime.

A quantized loop around an unstable plant amplifies a difference in the last bit. So these follow the order
of operations and the polynomial coefficients of onnxruntime's x86-64 kernels (MLAS, with AVX2 and FMA),
which also makes a row's result independent of the batch size and of NumPy's BLAS. A double-precision
operand takes the same order of operations without fused multiply-adds, and NumPy's tanh and exp.
"""

from collections.abc import Sequence

import numpy as np

from controller_node.policy_runtime.session import Tensor

_INNER_BLOCK_LENGTH = 256  # a matrix product is summed in blocks of this many terms
_VECTOR_LANE_COUNT = 8
# The bits of a float64 that rounding to float32 discards, and their value halfway between two float32s.
_DISCARDED_BITS_MASK = (1 << 29) - 1
_HALFWAY_BITS = 1 << 28

# Polynomials list the coefficient of the highest power first. tanh(x) ≈ x·P(x²)/Q(x²).
_TANH_SATURATION = 9.0
_TANH_NUMERATOR = (
    -2.76076847742355e-16,
    2.00018790482477e-13,
    -8.60467152213735e-11,
    5.12229709037114e-08,
    1.48572235717979e-05,
    6.37261928875436e-04,
    4.89352455891786e-03,
)
_TANH_DENOMINATOR = (1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03)
# exp(x) ≈ 2ⁿ·P(x − n·ln 2), with ln 2 split into two terms.
_EXP_MIN_ARGUMENT = -88.3762626647949
_EXP_POLYNOMIAL = (1.37805939e-3, 8.37312452e-3, 4.16695364e-2, 1.66664720e-1, 4.99999851e-1, 1.0, 1.0)
_LOG2_E = np.float32(1.44269504088896341)
_LN2_TERMS = (np.float32(6.93145752e-1), np.float32(1.42860677e-6))
_ROUNDING_BIAS = np.float32(1.5 * 2**23)  # adding it rounds a float32 to an integer
_MIN_NORMAL_EXPONENT = -126


def multiply_add(a: Tensor, b: Tensor | np.float32, c: Tensor | np.float32) -> Tensor:
    """Compute a·b + c, for float32 with a single rounding, as a fused multiply-add instruction does."""
    if a.dtype != np.float32:
        return a * b + c
    product = np.multiply(a, b, dtype=np.float64)  # exact
    total = product + c
    is_halfway = total.view(np.int64) & _DISCARDED_BITS_MASK == _HALFWAY_BITS
    if np.count_nonzero(is_halfway):
        # The sum's own rounding error (Knuth's TwoSum) decides which float32 is nearer.
        rounded_c = total - product
        error = (product - (total - rounded_c)) + (c - rounded_c)
        total = np.where(is_halfway & (error != 0), np.nextafter(total, np.copysign(np.inf, error)), total)
    return total.astype(np.float32)


def multiply_matrices(a: Tensor, b: Tensor, addend: Tensor | None = None, scale: float = 1.0) -> Tensor:
    """Compute scale·ab + addend for `a` of shape (rows, k) and `b` of shape (k, columns).

    Raises
    ------
    ValueError
        If the shapes differ from these.
    """
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != len(b):
        raise ValueError(f"cannot multiply the shapes {a.shape} and {b.shape}; expected (i, k) and (k, j)")
    zeros = np.zeros((len(a), b.shape[1]), a.dtype)
    result = zeros if addend is None else addend
    columns = a.T[:, :, np.newaxis]
    for start in range(0, len(b), _INNER_BLOCK_LENGTH):
        block_sum = zeros
        for index in range(start, min(start + _INNER_BLOCK_LENGTH, len(b))):
            block_sum = multiply_add(columns[index], b[index], block_sum)
        result = multiply_add(block_sum, np.float32(scale), result)
    return result


def compute_tanh(x: Tensor) -> Tensor:
    """Compute tanh of each element."""
    if x.dtype != np.float32:
        return np.tanh(x)
    shape, x = x.shape, np.clip(x.ravel(), -_TANH_SATURATION, _TANH_SATURATION)
    square = x * x
    numerator = _evaluate_polynomial(_TANH_NUMERATOR, square) * x
    return (numerator / _evaluate_polynomial(_TANH_DENOMINATOR, square)).reshape(shape)


def compute_softmax(x: Tensor) -> Tensor:
    """Compute the softmax of each row of a matrix."""
    exponentials = _compute_exp(x - x.max(axis=1, keepdims=True))
    lanes = np.zeros((len(x), _VECTOR_LANE_COUNT), x.dtype)
    for start in range(0, x.shape[1], _VECTOR_LANE_COUNT):
        vector = exponentials[:, start : start + _VECTOR_LANE_COUNT]
        lanes[:, : vector.shape[1]] += vector
    while lanes.shape[1] > 1:
        lanes = lanes[:, 0::2] + lanes[:, 1::2]
    return exponentials * (1 / lanes)


def _compute_exp(x: Tensor) -> Tensor:
    """Compute exp of each element of `x`, which is at most 0."""
    if x.dtype != np.float32:
        return np.exp(x)
    remainder = np.maximum(x, _EXP_MIN_ARGUMENT)
    exponent = multiply_add(remainder, _LOG2_E, _ROUNDING_BIAS) - _ROUNDING_BIAS
    for term in _LN2_TERMS:
        remainder = multiply_add(exponent, -term, remainder)
    result = np.ldexp(_evaluate_polynomial(_EXP_POLYNOMIAL, remainder), exponent.astype(np.int32))
    return np.where(exponent < _MIN_NORMAL_EXPONENT, 0, result)


def _evaluate_polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    result = np.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        result = multiply_add(result, x, np.float32(coefficient))
    return result
