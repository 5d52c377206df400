"""The NumPy evaluator of policies, against onnxruntime, onnx's reference evaluator and exact arithmetic."""

import itertools
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from cpu_features import has_avx2_softmax_kernel, has_fma_kernels
from onnx import helper
from onnx.reference import ReferenceEvaluator

from controller_node.controllers.ddpg import BUNDLED_POLICY
from controller_node.policy import Policy
from controller_node.policy_runtime.kernels import multiply_add
from controller_node.policy_runtime.numpy_session import NumpySession
from controller_node.policy_runtime.onnxruntime_session import OnnxruntimeSession
from lossyloop import BadInput

ACTOR_NAMES = ["ScaleFreeActor", "PaperActor"]


def create_states(n):
    generator = np.random.default_rng(0)
    return np.float32(generator.normal(size=(64, n)) * 10 ** generator.uniform(-8, 3, (64, 1)))


def export_random_actor(actor_name, n, m, width, lower_bound=1.7):
    torch = pytest.importorskip("torch")
    from lossyloop.training import export, networks

    action_range = networks.ActionRange(torch.full((m,), lower_bound), torch.full((m,), 1.7))
    actor = getattr(networks, actor_name)(n, action_range, width, torch.Generator().manual_seed(1))
    scales = {"state_scale": np.linspace(0.7, 3, n), "input_scale": np.linspace(1.3, 2, m)}
    return export.export_policy(actor, SimpleNamespace(model=SimpleNamespace(n=n, m=m), **scales), {})


def serialize_nodes(*nodes, opset=17):
    x, u = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", 2]) for name in "xu")
    graph = helper.make_graph(nodes, "policy", [x], [u])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]).SerializeToString()


def assert_equals_onnxruntime(content, n):
    x = create_states(n)
    expected = OnnxruntimeSession(content, BUNDLED_POLICY).compute_output(x)
    assert NumpySession(content).compute_output(x).tobytes() == expected.tobytes()


@pytest.mark.skipif(not has_fma_kernels(), reason="onnxruntime rounds differently without AVX2 and FMA")
def test_numpy_session_bundled_policy_equals_onnxruntime_bitwise():
    pytest.importorskip("onnxruntime")
    assert_equals_onnxruntime(BUNDLED_POLICY.read_bytes(), 2)


@pytest.mark.xdist_group("torch")
@pytest.mark.parametrize(
    ("actor_name", "has_kernels"),
    list(zip(ACTOR_NAMES, [has_fma_kernels, has_avx2_softmax_kernel], strict=True)),
)
def test_numpy_session_exported_actor_equals_onnxruntime_bitwise(actor_name, has_kernels):
    pytest.importorskip("onnxruntime")
    if not has_kernels():
        pytest.skip("onnxruntime selects kernels with another rounding on this processor")
    for n, m, width, lower_bound in itertools.product((1, 4), (1, 2), (1, 25, 300), (1.7, 0.3)):
        assert_equals_onnxruntime(export_random_actor(actor_name, n, m, width, lower_bound), n)


@pytest.mark.xdist_group("torch")
@pytest.mark.parametrize("actor_name", ACTOR_NAMES)
def test_numpy_session_exported_actor_matches_reference_evaluator(actor_name):
    content, x = export_random_actor(actor_name, 3, 2, 25), create_states(3)
    (expected,) = ReferenceEvaluator(onnx.load_model_from_string(content)).run(None, {"x": x})
    assert NumpySession(content).compute_output(x) == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_multiply_add_near_halfway_rounds_once():
    # The product is 2⁻²⁴(1 − 2⁻⁴⁶), just under half of c's spacing. In float64 the sum is exactly halfway.
    a, b = np.float32([2**-24 * (1 + 2**-23)]), np.float32([1 - 2**-23])
    c = np.float32([1 + 2**-23])
    assert np.float32(np.float64(a) * b + c) != c
    assert multiply_add(a, b, c) == c
    assert multiply_add(-a, b, -c) == -c
    assert (
        multiply_add(np.float32([2**-24]), np.float32([1]), c) == 1 + 2**-22
    )  # a tie goes to the even value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (serialize_nodes(helper.make_node("Sin", ["x"], ["u"])), "operator 'Sin' needs onnxruntime"),
        (serialize_nodes(helper.make_node("Relu", ["x"], ["u"]), opset=9), "opset 9 needs onnxruntime"),
        (serialize_nodes(helper.make_node("Relu", ["missing"], ["u"])), "cannot be run.*missing"),
        (serialize_nodes(helper.make_node("MatMul", ["x", "x"], ["u"])), "cannot multiply the shapes"),
        (serialize_nodes(helper.make_node("Relu", ["x"], [])), "not a usable ONNX file"),
        (b"", "declares no opset"),
    ],
    ids=["operator", "opset", "undefined-input", "shapes", "no-output", "empty"],
)
def test_policy_without_onnxruntime_unsupported_graph_raises_bad_input(
    content, message, monkeypatch, tmp_path
):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    (tmp_path / "policy.onnx").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        Policy(tmp_path / "policy.onnx")(np.ones((1, 2)))
