"""Building a small ONNX graph directly, which takes a millisecond where torch's exporter takes seconds."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor

from controller_node.policy import FORMAT_VERSION, METADATA_KEY
from lossyloop import __version__
from node_core.batch_math import Array

INPUT_NAME = "x"
_OUTPUT_NAME = "u"
_OPSET_VERSION = 17
_IR_VERSION = 8


class GraphBuilder:
    """The nodes and constants of a float32 graph with one input, `INPUT_NAME`."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add_node(self, operator: str, *operands: str | Tensor | Array) -> str:
        """Append an operator.

        Parameters
        ----------
        operator : str
            An ONNX operator type, such as "MatMul".
        *operands : str, Tensor or ndarray
            The names of earlier values, or constants.

        Returns
        -------
        str
            The name of the node's output.
        """
        names = [operand if isinstance(operand, str) else self._add_constant(operand) for operand in operands]
        output_name = f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output_name]))
        return output_name

    def serialize_policy(self, output_name: str, n: int, m: int, metadata: dict[str, Any]) -> bytes:
        """Serialize the graph as a policy file.

        Parameters
        ----------
        output_name : str
            The value that becomes the graph's output.
        n, m : int
            The numbers of states and inputs.
        metadata : dict
            JSON values to store under `METADATA_KEY`, beside the format version, `n` and `m`.
        """
        graph = helper.make_graph(
            [*self._nodes, helper.make_node("Identity", [output_name], [_OUTPUT_NAME])],
            "policy",
            [helper.make_tensor_value_info(INPUT_NAME, onnx.TensorProto.FLOAT, ["batch", n])],
            [helper.make_tensor_value_info(_OUTPUT_NAME, onnx.TensorProto.FLOAT, ["batch", m])],
            self._constants,
        )
        opset = helper.make_opsetid("", _OPSET_VERSION)
        model = helper.make_model(graph, opset_imports=[opset], ir_version=_IR_VERSION)
        model.producer_name, model.producer_version = "lossyloop", __version__
        metadata = {"format": FORMAT_VERSION, "states": n, "inputs": m} | metadata
        helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata)})
        return model.SerializeToString()

    def _add_constant(self, value: Tensor | Array) -> str:
        array = np.asarray(value.detach().numpy() if isinstance(value, Tensor) else value, np.float32)
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name
