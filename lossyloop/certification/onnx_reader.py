"""Reading an ONNX graph as a `Network`, by evaluating its operators on affine expressions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lossyloop.certification.errors import NotCertifiableError
from lossyloop.certification.network import Activation, Layer, Network, apply_activation
from node_core.batch_math import Array

MAX_UNIT_COUNT = 2500  # the local model has a dense matrix of this order
_DEFAULT_DOMAINS = ("", "ai.onnx")
_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
_DEFAULT_LEAKY_SLOPE = float(np.float32(0.01))
_MAX_FLOAT32 = float(np.finfo(np.float32).max)  # exporters write it for a Clip without a limit


class _UnsupportedNodeError(Exception):
    """A node has no model. The message completes the sentence "the operator X"."""


@dataclass(frozen=True)
class _Affine:
    """A tensor of shape (batch, k) with the rows offset + weights·y. Missing columns of weights are 0."""

    offset: Array
    weights: Array

    def pad_weights(self, column_count: int) -> Array:
        return np.pad(self.weights, ((0, 0), (0, column_count - self.weights.shape[1])))

    def scale(self, factor: Array | float) -> "_Affine":
        return _Affine(self.offset * factor, self.weights * np.reshape(factor, (-1, 1)))

    def __add__(self, other: "_Affine") -> "_Affine":
        column_count = max(self.weights.shape[1], other.weights.shape[1])
        return _Affine(
            self.offset + other.offset, self.pad_weights(column_count) + other.pad_weights(column_count)
        )

    def __sub__(self, other: "_Affine") -> "_Affine":
        return self + other.scale(-1.0)


def read_network(path: Path, state_count: int) -> Network:
    """Read μ(x) − μ(0) from the first output of a file that `Policy` has accepted.

    Raises
    ------
    NotCertifiableError
        If that output depends on an operator that is not affine, ReLU, tanh or a clip.
    """
    graph = onnx.load_model_from_string(path.read_bytes()).graph
    values: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    input_name = next(value.name for value in graph.input if value.name not in values)
    values |= {"": None, input_name: _Affine(np.zeros(state_count), np.eye(state_count))}
    builder = _NetworkBuilder(state_count)
    for node in _list_required_nodes(graph):
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        operator = node.op_type if node.domain in _DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
        try:
            operands = [values[name] for name in _list_data_inputs(node)]
            values[node.output[0]] = builder.apply_operator(operator, operands, attributes)
        except _UnsupportedNodeError as error:
            raise NotCertifiableError(
                f"cannot certify {path.name}: the operator {operator!r} {error}"
            ) from None
        except (ValueError, LookupError, TypeError):
            raise NotCertifiableError(
                f"cannot certify {path.name}: the operator {operator!r} has unsupported operands; "
                "expected the shape (batch, units), and constant weights"
            ) from None
    output = _convert_to_affine(values[graph.output[0].name])
    return Network(builder.layers, output.pad_weights(builder.column_count))


def _list_data_inputs(node: onnx.NodeProto) -> list[str]:
    """Omit the shape of Expand, which torch's distributions compute from the batch size."""
    return list(node.input[:1] if node.op_type == "Expand" else node.input)


def _list_required_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Omit the nodes that only other outputs need, such as PPO's value and log probability."""
    required_names, nodes = {graph.output[0].name}, []
    for node in reversed(graph.node):
        if required_names.intersection(filter(None, node.output)):
            nodes.append(node)
            required_names.update(_list_data_inputs(node))
    return nodes[::-1]


def _convert_to_affine(value: Any) -> _Affine:
    if isinstance(value, _Affine):
        return value
    if value.ndim > 2 or (value.ndim == 2 and len(value) != 1):
        raise ValueError(f"a constant of shape {value.shape} is not a row")
    return _Affine(value.astype(float).ravel(), np.zeros((value.size, 0)))


def _multiply_by_matrix(value: Any, matrix: Any, *, is_transposed: bool = False) -> _Affine:
    if isinstance(matrix, _Affine) or matrix.ndim != 2:
        raise _UnsupportedNodeError("has a second operand that is not a constant matrix")
    row = _convert_to_affine(value)
    weights = (matrix if is_transposed else matrix.T).astype(float)
    return _Affine(weights @ row.offset, weights @ row.weights)


def _multiply_entries(first: _Affine, second: _Affine) -> _Affine:
    if first.weights.any() and second.weights.any():
        raise _UnsupportedNodeError("multiplies two values that depend on the state")
    return second.scale(first.offset) if second.weights.any() else first.scale(second.offset)


def _preserves_rows(operator: str, operands: list[Any], attributes: dict[str, Any]) -> bool:
    """Return whether the operator leaves a tensor of shape (batch, k) as it is."""
    if operator == "Cast":
        return attributes["to"] in _FLOAT_TYPES
    if operator == "Flatten":
        return attributes.get("axis", 1) in (1, -1) and isinstance(operands[0], _Affine)
    if operator == "Reshape" and isinstance(operands[0], _Affine):
        width = len(operands[0].offset)
        return list(operands[1]) in ([-1, width], [0, width], [1, width], [0, -1], [1, -1])
    return operator in ("Identity", "Expand")


class _NetworkBuilder:
    """Collects a layer for each nonlinear operator."""

    def __init__(self, state_count: int) -> None:
        self.layers: list[Layer] = []
        self.column_count = self._state_count = state_count

    def apply_operator(self, operator: str, operands: list[Any], attributes: dict[str, Any]) -> Any:
        if operator == "Constant":
            (value,) = attributes.values()
            return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
        if _preserves_rows(operator, operands, attributes):
            return operands[0]
        if operator == "Transpose" and not isinstance(operands[0], _Affine):
            return operands[0].transpose(attributes.get("perm"))
        if operator in ("MatMul", "Gemm") and not attributes.get("transA"):
            product = _multiply_by_matrix(*operands[:2], is_transposed=bool(attributes.get("transB")))
            product = product.scale(attributes.get("alpha", 1.0))
            if len(operands) < 3 or operands[2] is None:
                return product
            return product + _convert_to_affine(operands[2]).scale(attributes.get("beta", 1.0))
        if operator == "Clip":
            low, high = [*operands[1:], None, None][:2]
            return self._add_clip(
                _convert_to_affine(operands[0]), attributes.get("min", low), attributes.get("max", high)
            )
        return self._apply_elementwise(operator, operands, attributes)

    def _apply_elementwise(self, operator: str, operands: list[Any], attributes: dict[str, Any]) -> _Affine:
        if operator in ("Relu", "Tanh", "LeakyRelu", "Neg"):
            value = _convert_to_affine(operands[0])
            if operator == "Neg":
                return value.scale(-1.0)
            units = self._add_layer("tanh" if operator == "Tanh" else "relu", value)
            if operator == "LeakyRelu":
                return units + (value - units).scale(attributes.get("alpha", _DEFAULT_LEAKY_SLOPE))
            return units
        if operator not in ("Add", "Sub", "Mul", "Div", "Max", "Min"):
            raise _UnsupportedNodeError("is not modelled; expected affine layers, Relu, Tanh and Clip")
        first, second = map(_convert_to_affine, operands)
        match operator:
            case "Add":
                return first + second
            case "Sub":
                return first - second
            case "Mul":
                return _multiply_entries(first, second)
            case "Max":
                return first + self._add_layer("relu", second - first)
            case "Min":
                return first - self._add_layer("relu", first - second)
        if second.weights.any() or not second.offset.all():
            raise _UnsupportedNodeError("has a divisor that is zero or depends on the state")
        return first.scale(1 / second.offset)

    def _add_clip(self, value: _Affine, low: Any, high: Any) -> _Affine:
        if low is not None and low > -_MAX_FLOAT32:
            value += self._add_layer("relu", _convert_to_affine(np.asarray(low)) - value)
        if high is not None and high < _MAX_FLOAT32:
            value -= self._add_layer("relu", value - _convert_to_affine(np.asarray(high)))
        return value

    def _add_layer(self, activation: Activation, value: _Affine) -> _Affine:
        """Return the activation of `value`. An entry that does not depend on the state needs no unit."""
        indices = np.flatnonzero(value.weights.any(axis=1))
        first_column = self.column_count
        self.column_count += len(indices)
        if (unit_count := self.column_count - self._state_count) > MAX_UNIT_COUNT:
            raise _UnsupportedNodeError(
                f"raises the units to {unit_count}, expected at most {MAX_UNIT_COUNT}"
            )
        if len(indices):
            self.layers.append(
                Layer(activation, value.pad_weights(first_column)[indices], value.offset[indices])
            )
        weights = np.zeros((len(value.offset), self.column_count))
        weights[indices, np.arange(first_column, self.column_count)] = 1
        return _Affine(apply_activation(activation, value.offset), weights)
