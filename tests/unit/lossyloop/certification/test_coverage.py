"""Which loops and graphs a certificate covers, and how the others are refused."""

import re
import runpy
import warnings

import numpy as np
import pytest

pytest.importorskip("cvxpy")

from certification_support import (
    build_gain_scenario,
    build_policy_scenario,
    build_scenario,
    write_graph,
    write_policy,
)
from support import ROOT

import lossyloop
from controller_node.policy import Policy
from lossyloop.certification.errors import NotCertifiableError
from lossyloop.certification.onnx_reader import read_network


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        ({"channel.actuator.delay": 1}, "channel.actuator.delay"),
        ({"channel.sensor.delay": 2}, "channel.sensor.delay"),
        ({"plant.on_loss": "hold"}, "plant.on_loss"),
        ({"controller.packet_length": 3}, "controller.packet_length=3"),
        ({"estimator.kind": "kalman"}, "estimator.kind"),
        ({"channel.sensor.trigger": {"kind": "send-on-delta", "threshold": 0.1}}, "channel.sensor.trigger"),
        ({"channel.actuator.outages": [{"start": 1, "steps": 2}]}, "channel.actuator.outages"),
        ({"channel.actuator.quantizer": {"kind": "uniform", "step": 0.1}}, '"uniform"'),
        ({"channel.actuator.quantizer": {"kind": "log", "rho": 0.9, "min": 0.1}}, "quantizer.min"),
        ({"channel.sensor.quantizer": {"kind": "log", "rho": 0.9}}, "channel.sensor.quantizer"),
        ({"disturbance": {"kind": "constant", "value": [1]}}, "[disturbance]"),
        ({"change": [{"step": 5, "key": "channel.actuator.loss", "value": 0.9}]}, "[[change]]"),
        ({"plant.input_limit": {"min": 0, "max": 1}}, "boundary of plant.input_limit"),
        ({"controller.kind": "aqc"}, 'controller.kind="aqc"'),
    ],
)
def test_certify_unmodelled_feature_is_refused_by_name(overrides, name):
    with pytest.raises(NotCertifiableError, match=re.escape(name)):
        lossyloop.certify(build_scenario({"kind": "lqr"}), set=overrides)


@pytest.mark.parametrize("activation", ["Softmax", "Sigmoid"])
def test_read_network_other_operator_is_named(tmp_path, activation):
    with pytest.raises(NotCertifiableError, match=f"operator '{activation}' is not modelled"):
        read_network(write_policy(tmp_path / "p.onnx", activation=activation), 2)


def test_certify_product_of_states_is_refused(tmp_path):
    path = write_graph(tmp_path / "p.onnx", [("Mul", "x x", "y"), ("MatMul", "y D", "u")], {"D": [[1], [1]]})
    with pytest.raises(NotCertifiableError, match="'Mul' multiplies two values"):
        lossyloop.certify(build_policy_scenario(path))


def test_certify_too_many_switching_units_is_refused(tmp_path):
    nodes = [("MatMul", "x W", "s"), ("Relu", "s", "w"), ("MatMul", "w V", "u")]
    path = write_graph(tmp_path / "p.onnx", nodes, {"W": np.ones((2, 100)), "V": np.ones((100, 1))})
    with pytest.raises(NotCertifiableError, match="100 ReLU units"):
        lossyloop.certify(build_policy_scenario(path))


def test_certify_nonzero_input_at_origin_is_refused(tmp_path):
    scenario = build_policy_scenario(write_policy(tmp_path / "p.onnx", activation="Tanh", bias=1))
    with pytest.raises(NotCertifiableError, match="zero_at_origin=false"):
        lossyloop.certify(scenario, set={"controller.zero_at_origin": False})


def test_certify_nonlinear_plant_notes_linearization():
    result = lossyloop.certify("pendulum-offline")
    assert result.certified and "covers the linearization only" in str(result)
    assert "linearization" not in str(lossyloop.certify(build_gain_scenario()))


@pytest.mark.xdist_group("torch")
def test_certify_stable_baselines3_exports_match_runtime(tmp_path):
    stable_baselines3, torch = pytest.importorskip("stable_baselines3"), pytest.importorskip("torch")
    example = runpy.run_path(str(ROOT / "examples/sb3_export.py"))
    environment = lossyloop.make_env("ddpg", nominal=True)
    example["export_policy"](example["create_model"](environment, 0), environment, tmp_path / "relu.onnx")

    class DeterministicPolicy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.policy = stable_baselines3.PPO("MlpPolicy", environment, seed=0, device="cpu").policy

        def forward(self, x):
            return self.policy(x, deterministic=True)

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            DeterministicPolicy(),
            (torch.zeros(1, 2),),
            tmp_path / "tanh.onnx",
            input_names=["x"],
            dynamic_axes={"x": {0: "batch"}},
            dynamo=False,
        )
    x = np.random.default_rng(1).uniform(-3, 3, (200, 2))
    for path in (tmp_path / "relu.onnx", tmp_path / "tanh.onnx"):
        policy = Policy(path)
        expected = policy(x) - policy(np.zeros((1, 2)))
        assert read_network(path, 2).compute_inputs(x) == pytest.approx(
            expected, abs=1e-5 * abs(expected).max()
        )
        # An untrained network is a weak feedback, so only a stable plant has a certificate.
        assert lossyloop.certify(
            build_policy_scenario(path, A=[[0, 1], [-0.3, 0.2]], B=[[0], [0.05]])
        ).certified
        assert not lossyloop.certify(build_policy_scenario(path, B=[[0], [0.05]])).certified
