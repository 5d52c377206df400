"""Policy files, and the controller that runs them."""

import pickle
import runpy
import sys

import numpy as np
import pytest
from support import ROOT, step_batch

import lossyloop
from lossyloop import BadInput

onnx = pytest.importorskip("onnx")


@pytest.fixture(autouse=True, params=["onnxruntime", "numpy"])
def runtime(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    else:
        pytest.importorskip("onnxruntime")


def write_affine_policy(path, W, b=0.0, batch_axis="batch", **save_options):
    """Write the policy u = xW + b without metadata, and return the override that selects it."""
    helper, W = onnx.helper, np.array(W, np.float32)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["obs", "W"], ["y"]), helper.make_node("Add", ["y", "b"], ["action"])],
        "affine",
        [helper.make_tensor_value_info("obs", onnx.TensorProto.FLOAT, [batch_axis, len(W)])],
        [helper.make_tensor_value_info("action", onnx.TensorProto.FLOAT, [batch_axis, W.shape[1]])],
        [onnx.numpy_helper.from_array(W, "W"), onnx.numpy_helper.from_array(np.float32([b]), "b")],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8),
        path,
        **save_options,
    )
    return {"controller.policy": path}


def test_bundled_policy_under_aqc_losses_settles():
    ddpg, aqc = lossyloop.simulate("ddpg"), lossyloop.simulate("aqc")
    assert ddpg.summary["final_norm"] < 1e-3
    assert np.array_equal(ddpg.delivered, aqc.delivered) and not ddpg.delivered[1:].all()
    assert np.array_equal(lossyloop.simulate("aqc", set={"controller.kind": "ddpg"}).x, ddpg.x)


@pytest.mark.parametrize("batch_size", [2, 17, 1001])
def test_policy_batched_run_equals_single_run_bytewise(batch_size):
    overrides = {"plant.x0": {"uniform": 1}}
    batched = np.array([step.x for step in step_batch("ddpg", range(batch_size), 60, overrides)[1]])
    for run in (0, batch_size // 2, batch_size - 1):
        unbatched = np.array([step.x[0] for step in step_batch("ddpg", [run], 60, overrides)[1]])
        assert unbatched.tobytes() == batched[:, run].tobytes()


@pytest.mark.parametrize("batch_axis", ["batch", 1])
def test_affine_policy_applies_gain_without_offset(tmp_path, batch_axis):
    overrides = {"channel.actuator.quantizer": "none", "steps": 15}
    result = lossyloop.simulate(
        "ddpg", set=overrides | write_affine_policy(tmp_path / "p.onnx", [[3], [-1]], 0.5, batch_axis)
    )
    assert result.u[1:] == pytest.approx(result.x[1:] @ [[3], [-1]], abs=1e-5)


def test_policy_incompatible_file_raises_bad_input(tmp_path):
    (tmp_path / "torch.pt").write_bytes(pickle.dumps({}))
    (tmp_path / "text.onnx").write_text("not a graph")
    external_data = {"save_as_external_data": True, "size_threshold": 0, "location": "weights"}
    for overrides, message in [
        (write_affine_policy(tmp_path / "n.onnx", [[1], [1], [1]]), "takes 3 state"),
        (write_affine_policy(tmp_path / "m.onnx", [[1, 1], [1, 1]]), "returns 2 input"),
        (write_affine_policy(tmp_path / "nan.onnx", [[np.nan], [1]]), "not finite"),
        (write_affine_policy(tmp_path / "outside.onnx", [[1], [1]], **external_data), "another file"),
        ({"controller.policy": tmp_path / "torch.pt"}, "pickle"),
        ({"controller.policy": tmp_path / "text.onnx"}, "not a usable ONNX file"),
        ({"plant.A": [[0, 1], [-1, 0.5]]}, "trained on another plant"),
        ({"plant.time": "continuous", "controller.policy": "bundled"}, "in discrete time"),
    ]:
        with pytest.raises(BadInput, match=message):
            lossyloop.simulate("ddpg", set=overrides)
    with pytest.raises(BadInput, match="dynamic batch axis"):
        step_batch("ddpg", range(3), 1, write_affine_policy(tmp_path / "one.onnx", [[1], [1]], batch_axis=1))


@pytest.mark.xdist_group("torch")
@pytest.mark.filterwarnings("ignore")
def test_sb3_exported_policy_matches_model_prediction(tmp_path):
    pytest.importorskip("stable_baselines3")
    example = runpy.run_path(str(ROOT / "examples" / "sb3_export.py"))
    env = lossyloop.make_env("ddpg", nominal=True, length=10)
    model = example["create_model"](env, 0).learn(130)
    example["export_policy"](model, env, tmp_path / "sb3.onnx")
    overrides = {"controller.policy": tmp_path / "sb3.onnx", "channel.actuator.quantizer": "none", "steps": 8}
    result = lossyloop.simulate("ddpg", set=overrides)
    action = model.predict(np.vstack([result.x[1:], [0, 0]]) / env.state_scale, deterministic=True)[0]
    assert result.u[1:] == pytest.approx(np.clip(action[:-1] - action[-1], -1, 1) * env.input_bound, abs=1e-4)
