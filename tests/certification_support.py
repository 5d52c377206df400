"""Small policies and scenarios for the tests of certificates."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

A = np.array([[0, 1], [-1.5, 0.5]])
B = np.array([[0], [0.4]])
DEADBEAT_GAIN = np.array([[-3.75, 1.25]])


def build_scenario(controller, *, A=A, B=B, plant=None, **actuator):
    return {
        "steps": 50,
        "plant": {"A": np.asarray(A).tolist(), "B": np.asarray(B).tolist(), "x0": [0.1] * len(A)}
        | (plant or {}),
        "channel": {"actuator": actuator},
        "controller": controller,
    }


def build_gain_scenario(K=DEADBEAT_GAIN, **options):
    return build_scenario({"kind": "gain", "K": np.asarray(K).tolist()}, **options)


def build_policy_scenario(path, **options):
    return build_scenario({"kind": "ddpg", "policy": str(path)}, **options)


def write_graph(path, nodes, constants, n=2, m=1):
    """Write a float32 graph from "x" to "u". A node is (operator, inputs, output)."""
    graph = helper.make_graph(
        [helper.make_node(operator, inputs.split(), [output]) for operator, inputs, output in nodes],
        "policy",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", n])],
        [helper.make_tensor_value_info("u", onnx.TensorProto.FLOAT, ["batch", m])],
        [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def write_policy(path, K=DEADBEAT_GAIN, *, seed=0, activation="Relu", bias=0.0, perturbation=0.1, bound=20):
    """Write u = bound·tanh((−Kx + a random network with two hidden layers) / bound)."""
    generator, (m, n) = np.random.default_rng(seed), np.shape(K)
    constants = {
        "D": -np.transpose(K),
        "W1": generator.standard_normal((n, 3)),
        "b1": bias * generator.standard_normal(3),
        "W2": generator.standard_normal((3, 2)),
        "b2": bias * generator.standard_normal(2),
        "W3": perturbation * generator.standard_normal((2, m)),
        "bound": bound,
    }
    nodes = [
        ("Gemm", "x W1 b1", "s1"),
        (activation, "s1", "w1"),
        ("Gemm", "w1 W2 b2", "s2"),
        (activation, "s2", "w2"),
        ("MatMul", "w2 W3", "nonlinear"),
        ("Gemm", "x D nonlinear", "unbounded"),
        ("Div", "unbounded bound", "normalized"),
        ("Tanh", "normalized", "saturated"),
        ("Mul", "saturated bound", "u"),
    ]
    return write_graph(path, nodes, constants, n, m)
