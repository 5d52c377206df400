"""A device's cost and clock, from states that a simulated plant supplies."""

import numpy as np
import pytest

import lossyloop
from node_core.context import RunContext
from node_core.protocol.data_messages import StateMessage
from plant_node.nodes.device_clock import DeviceClock
from plant_node.nodes.device_steps import DeviceStepBuilder
from plant_node.plant import Plant

MODEL = {"A": [[0, 1], [-0.9, -0.2]], "B": [[0], [1]]}  # it oscillates with a period of about four steps
SCENARIO = {
    "steps": 2000,
    "plant": MODEL | {"noise": 0.1},
    "channel": {"actuator": {"loss": 0.3}},
    "controller": {"kind": "lqr"},
}
ORIGIN = 700


def build_steps(overrides, is_lost):
    """Pass a simulated run to a builder as a device's states. Return the run and the builder's records."""
    scenario = lossyloop.Scenario.load(SCENARIO, overrides)
    run = lossyloop.simulate(scenario)
    device = {"plant.kind": "external", "plant.noise": None, "clock.mode": "realtime"}
    plant = Plant(RunContext(lossyloop.Scenario.load(scenario, device)))
    builder, records = DeviceStepBuilder(plant, ORIGIN), []
    for k, x in enumerate(run.x):
        if k in (0, len(run.x) - 1) or not is_lost[k]:
            used = ORIGIN + k - 1 if k and run.delivered[k - 1] else None
            y = (plant.model.output_matrix @ x).tolist()
            records += builder.advance_to_state(
                StateMessage(ORIGIN + k, y, run.applied[k - 1].tolist(), used)
            )
        if run.delivered[k]:
            builder.add_command(k, run.v[k].tolist())
    return run, records


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"operating_point.u": [2]},
        {"plant.C": [[3, 0]], "reference": {"kind": "step", "step": 50, "value": [1]}},
        {
            "plant.C": [[3, 0]],
            "operating_point.u": [2],
            "reference": {"kind": "step", "step": 9, "value": [1]},
        },
        {"disturbance": {"value": [0.5], "feedforward": True}},
    ],
)
def test_builder_without_lost_states_has_simulated_cost(overrides):
    run, records = build_steps(overrides | {"steps": 100}, np.zeros(100, bool))
    np.testing.assert_allclose([record.cost for record in records], run.trace["cost"][:-1], rtol=1e-9)


@pytest.mark.parametrize("loss", [0.1, 0.33, 0.6])
def test_builder_with_lost_states_estimates_cost_without_bias(loss):
    is_lost = np.random.default_rng(0).random(2000) < loss
    run, records = build_steps({}, is_lost)
    assert records[-1].cost == pytest.approx(run.trace["cost"][-2], rel=0.05)
    assert [None in record.x for record in records[1:]] == is_lost[1:-1].tolist()


def test_clock_states_in_bursts_are_late_by_their_wait():
    clock = DeviceClock(0.02, 5)
    lateness = [clock.add_arrival(k, 100 + 0.3 * (k // 15)) for k in range(150)]
    np.testing.assert_allclose(lateness[15:], [0.02 * (14 - k % 15) for k in range(15, 150)], atol=1e-3)


@pytest.mark.parametrize("drift", [-5e-4, 5e-4])
def test_clock_oscillator_drift_is_not_lateness(drift):
    clock = DeviceClock(0.02, 5)
    assert max(clock.add_arrival(k, k * 0.02 * (1 + drift)) for k in range(20_000)) < 1e-6


def find_mismatch_time(arrival_times):
    clock = DeviceClock(0.02, 60)
    for k, now in enumerate(arrival_times):
        clock.add_arrival(k, now)
        if clock.describe_mismatch():
            return now
    return None


@pytest.mark.parametrize("period", [0.004, 0.015, 0.03, 0.2])
def test_clock_wrong_period_is_detected_before_timeout(period):
    assert find_mismatch_time(np.arange(5000) * period) < 4


@pytest.mark.parametrize("stall_start", [0.01, 5])
@pytest.mark.parametrize("drain_interval", [0, 0.01])
def test_clock_stall_and_backlog_is_no_mismatch(stall_start, drain_interval):
    ticks = np.arange(2000) * 0.02
    drained = stall_start + 4 + (ticks - stall_start) / 0.02 * drain_interval
    assert find_mismatch_time(np.where(ticks < stall_start, ticks, np.maximum(ticks, drained))) is None
