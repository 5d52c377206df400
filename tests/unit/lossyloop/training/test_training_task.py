"""The nominal scenario of a learning task."""

import numpy as np
import pytest

from lossyloop import Loop, Scenario
from lossyloop.training.task import create_task


def test_create_task_disturbed_scenario_keeps_only_dynamics_actuator_and_quantizer():
    overrides = {
        "plant.noise": 0.1,
        "plant.kicks": {"every": 5, "size": 1},
        "plant.input_limit": 3,
        "plant.on_loss": "hold",
        "controller.gamma": 0.25,
        "controller.start": 4,
    }
    scenario = Scenario.load("aqc", overrides)
    original, nominal = Loop(scenario).config, Loop(create_task(scenario).scenario).config
    assert original.plant.switch and not nominal.plant.switch
    assert not nominal.plant.noise.any() and nominal.plant.kicks is None
    assert np.array_equal(nominal.plant.A, original.plant.A)
    assert (nominal.plant.input_limit.tolist(), nominal.plant.on_loss) == ([3], "hold")
    assert (nominal.controller.gamma, nominal.controller.start) == (0.25, 0)
    assert nominal.channel.actuator.quantizer.kind == original.channel.actuator.quantizer.kind


def test_create_task_controller_model_replaces_plant_dynamics():
    task = create_task(Scenario.load("aqc", {"controller.a": [[0, 1], [-1, 0.25]]}))
    assert task.model.A.tolist() == [[0, 1], [-1, 0.25]]


@pytest.mark.parametrize(
    "controller", [None, {"kind": "ddpg", "policy": "untrained.onnx"}, {"kind": "unwritten:Controller"}]
)
def test_create_task_unavailable_control_law_is_ignored(controller):
    task = create_task(Scenario.load("ddpg", {"controller": controller}))
    assert np.array_equal(task.state_scale, create_task(Scenario.load("ddpg")).state_scale)
