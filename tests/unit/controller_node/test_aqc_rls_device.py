"""aqc-rls is told that its plant is a device, and controls a simulated one whose noise it cannot know."""

import numpy as np
import pytest

import lossyloop
from controller_node.pipeline import ControllerPipeline
from node_core.context import RunContext

DEVICE = {"plant": {"kind": "external", "A": [[0, 1], [-1.5, 0.5]], "B": [0, 0.4]}, "clock.mode": "realtime"}


def compute_costs(noise, controller_overrides):
    costs = []
    for run in range(12):
        overrides = {"plant.measurement_noise": noise, "plant.switch.step": 100, "run": run}
        loop = lossyloop.Loop(lossyloop.Scenario.load("aqc-rls", overrides))
        context = RunContext(lossyloop.Scenario.load(loop.context.scenario, controller_overrides))
        loop.controller = ControllerPipeline(context, loop.plant.model)
        with np.errstate(all="ignore"):
            for _ in range(300):
                loop.step()
        costs.append(loop.plant.cost[0])
    return np.array(costs)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_aqc_rls_on_device_costs_about_as_much_as_with_known_noise(noise):
    assert compute_costs(noise, DEVICE).mean() < 1.5 * compute_costs(noise, {}).mean()


def test_aqc_rls_on_device_uses_stated_noise():
    stated = compute_costs(0.1, DEVICE | {"controller.measurement_noise": 0.1})
    np.testing.assert_array_equal(stated, compute_costs(0.1, {}))
