"""Evaluating a multilayer perceptron's graph with NumPy, for Python versions without onnxruntime."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from controller_node.policy_runtime.kernels import compute_softmax, compute_tanh, multiply_matrices
from controller_node.policy_runtime.session import SessionError, Tensor, TensorInfo

_DEFAULT_DOMAINS = ("", "ai.onnx")
_MIN_OPSET_VERSION = 11  # before it, Clip's limits are attributes and broadcasting differs
# What NumPy and onnx raise for inconsistent shapes, types, operand counts and attributes.
_GRAPH_ERRORS = (ValueError, TypeError, LookupError, DecodeError)


def _compute_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    addend = None if c is None else beta * c
    return multiply_matrices(a.T if transA else a, b.T if transB else b, addend, alpha)


def _compute_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    if x.ndim != 2 or axis not in (1, -1):
        raise ValueError(f"got axis={axis} for the shape {x.shape}; expected the last axis of a matrix")
    return compute_softmax(x)


def _flatten_tensor(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(int(np.prod(x.shape[:axis])), -1)


# Each function takes the operator's inputs by position and its attributes by name.
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda a, b: a + b,
    "Cast": lambda x, *, to, saturate=1: x.astype(helper.tensor_dtype_to_np_dtype(to)),
    "Clip": lambda x, low=None, high=None: np.clip(x, low, high),
    "Constant": lambda *, value: value,
    "Div": lambda a, b: a / b,
    "Flatten": _flatten_tensor,
    "Gemm": _compute_gemm,
    "Identity": lambda x: x,
    "MatMul": lambda a, b: multiply_matrices(a, b),
    "Mul": lambda a, b: a * b,
    "Neg": lambda x: -x,
    "Relu": lambda x: np.maximum(x, 0),
    "Softmax": _compute_softmax,
    "Sub": lambda a, b: a - b,
    "Tanh": compute_tanh,
}


@dataclass
class _Node:
    operator: str
    input_names: list[str]
    output_name: str
    attributes: dict[str, Any] = field(default_factory=dict)


class NumpySession:
    """A `Session` for the operators that `lossyloop train` and `examples/sb3_export.py` emit.

    Parameters
    ----------
    content : bytes
        The serialized model.
    """

    def __init__(self, content: bytes) -> None:
        try:
            model = onnx.load_model_from_string(content)
            _check_operators(model)
            graph = model.graph
            self._constants = {tensor.name: _read_tensor(tensor) for tensor in graph.initializer}
            self.inputs = [_read_info(value) for value in graph.input if value.name not in self._constants]
            self.outputs = [_read_info(value) for value in graph.output]
            nodes = [_read_node(node) for node in graph.node]
            self._nodes = _fuse_nodes(nodes, self._constants, [output.name for output in self.outputs])
        except _GRAPH_ERRORS as error:
            raise SessionError(str(error)) from None
        self.metadata: Mapping[str, str] = {entry.key: entry.value for entry in model.metadata_props}

    def compute_output(self, x: Tensor) -> Tensor:
        """Compute the first output for the first input `x`, or raise `SessionError`."""
        # The empty name stands for an omitted optional input.
        values: dict[str, Any] = {"": None, **self._constants, self.inputs[0].name: x}
        try:
            with np.errstate(all="ignore"):
                for node in self._nodes:
                    operands = [values[name] for name in node.input_names]
                    values[node.output_name] = _OPERATORS[node.operator](*operands, **node.attributes)
            return np.asarray(values[self.outputs[0].name])
        except (*_GRAPH_ERRORS, AttributeError) as error:
            raise SessionError(f"{type(error).__name__}: {error}") from None


def _check_operators(model: onnx.ModelProto) -> None:
    hint = "needs onnxruntime, which is not installed; it has wheels for Python 3.11 to 3.14"
    versions = [opset.version for opset in model.opset_import if opset.domain in _DEFAULT_DOMAINS]
    if not versions:
        raise SessionError("it declares no opset")
    if versions[0] < _MIN_OPSET_VERSION:
        raise SessionError(f"opset {versions[0]} {hint}")
    for node in model.graph.node:
        if node.domain not in _DEFAULT_DOMAINS or node.op_type not in _OPERATORS:
            raise SessionError(f"the operator {node.op_type!r} {hint}")


def _read_tensor(tensor: onnx.TensorProto) -> Tensor:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise SessionError(f"the tensor {tensor.name!r} is stored in another file")
    return numpy_helper.to_array(tensor)


def _read_info(value: onnx.ValueInfoProto) -> TensorInfo:
    tensor_type = value.type.tensor_type
    shape = [
        axis.dim_value if axis.HasField("dim_value") else axis.dim_param for axis in tensor_type.shape.dim
    ]
    type_name = onnx.TensorProto.DataType.Name(tensor_type.elem_type).lower()
    return TensorInfo(value.name, f"tensor({type_name})", shape)


def _read_node(node: onnx.NodeProto) -> _Node:
    attributes = {}
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        attributes[attribute.name] = _read_tensor(value) if isinstance(value, onnx.TensorProto) else value
    return _Node(node.op_type, list(node.input), node.output[0], attributes)


def _fuse_nodes(nodes: list[_Node], constants: dict[str, Tensor], output_names: list[str]) -> list[_Node]:
    """Apply the two rewrites of onnxruntime's optimizer that change the rounding of a trained policy."""
    use_counts = Counter([*output_names, *(name for node in nodes for name in node.input_names)])
    products = {
        node.output_name: node
        for node in nodes
        if node.operator == "MatMul" and use_counts[node.output_name] == 1
    }
    # MatMul followed by Add is a Gemm, whose sum starts from the addend. Of two products, the later is fused.
    for node in list(nodes):
        candidates = [products[name] for name in node.input_names if name in products]
        if node.operator == "Add" and candidates:
            product = max(candidates, key=nodes.index)
            nodes.remove(product)
            node.input_names.remove(product.output_name)
            node.operator, node.input_names = "Gemm", [*product.input_names, *node.input_names]

    # A division of MatMul's left operand by a scalar becomes a factor of the product.
    divisions = {node.output_name: node.input_names for node in nodes if node.operator == "Div"}
    for node in nodes:
        if node.operator == "MatMul" and node.input_names[0] in divisions:
            dividend_name, divisor_name = divisions[node.input_names[0]]
            divisor = constants.get(divisor_name)
            if divisor is not None and divisor.dtype == np.float32 and divisor.size == 1 and divisor.all():
                node.operator, node.input_names[0] = "Gemm", dividend_name
                node.attributes = {"alpha": (1 / divisor).item()}
    return nodes
