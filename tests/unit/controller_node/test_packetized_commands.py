import numpy as np
import pytest
from support import step_batch

import lossyloop

PAPER_PLANT = {"plant.noise": 0.01, "plant.x0": {"uniform": 1}, "steps": 400}
DELAYED = {
    "steps": 200,
    "clock": {"period": 0.1},
    "plant": {"time": "continuous", "A": [[0, 1], [1, 0]], "B": [0, 1], "x0": [1, 0]},
    "channel": {"actuator": {"delay": 0.25}},
    "cost": {"R": 0.01},
    "controller": {"kind": "lqr"},
}
SCALAR = {
    "steps": 8,
    "plant": {"A": 2, "B": 1, "x0": 1},
    "channel": {"actuator": {"outages": [{"start": 1, "steps": 4}]}},
    "controller": {"kind": "gain", "K": 1.5, "packet_length": 3},
}


def compute_cost_quantiles(kind, loss, packet_length):
    overrides = PAPER_PLANT | {"channel.actuator.loss": loss, "controller.packet_length": packet_length}
    return np.quantile(step_batch(kind, range(2000), 400, overrides)[0].plant.cost, [0.5, 0.95])


def test_buffer_at_55_percent_loss_keeps_adaptive_costs_low():
    assert compute_cost_quantiles("aqc", 0.55, 4)[0] < 50
    median, upper_quantile = compute_cost_quantiles("aqc-rls", 0.55, 4)
    assert median < 15
    assert upper_quantile < 150


@pytest.mark.parametrize("kind", ["aqc", "aqc-rls"])
def test_buffer_at_30_percent_loss_cuts_the_upper_quantile_to_a_third(kind):
    assert compute_cost_quantiles(kind, 0.3, 4)[1] <= compute_cost_quantiles(kind, 0.3, 1)[1] / 3


def test_buffer_plays_the_sequence_and_then_zero():
    _, steps = step_batch(SCALAR, [0], 6)
    assert [step.receipt.applied.item() for step in steps] == [-1.5, -0.75, -0.375, 0, 0, -0.75]


def test_buffer_sequence_is_predicted_with_quantized_and_limited_inputs():
    overrides = {"channel.actuator.quantizer": {"kind": "uniform", "step": 0.35}, "plant.input_limit": 1.3}
    buffered = step_batch(SCALAR, [0], 3, overrides)[1]
    lossless = step_batch(SCALAR, [0], 3, overrides | {"channel.actuator.outages": None})[1]
    assert [step.receipt.applied.item() for step in buffered] == [s.receipt.applied.item() for s in lossless]


def test_buffer_stops_at_the_watchdog():
    overrides = {"controller.packet_length": 5, "plant.watchdog": 2, "plant.safe_input": 0.25}
    assert step_batch(SCALAR, [0], 5, overrides)[1][4].receipt.applied.item() == 0.25


@pytest.mark.parametrize("name", ["aqc", "aqc-rls", "ddpg", "pendulum-offline"])
def test_buffer_fills_lost_steps_for_each_controller_with_a_model(name):
    overrides = {"controller.packet_length": 3, "channel.actuator.outages": [{"start": 4, "steps": 1}]}
    loop, steps = step_batch(name, [0], 5, overrides | {"channel.actuator.loss": 0})
    assert steps[4].receipt.applied.item() == steps[3].actuation.future[0, 0, 0] != 0
    assert loop.controller.subscribes_acks == name.startswith("aqc")


@pytest.mark.parametrize("delay", [True, 0.25])
def test_delay_compensation_converges_where_plain_lqr_grows(delay):
    assert lossyloop.simulate(DELAYED).summary["final_norm"] > 1e3
    assert (
        lossyloop.simulate(DELAYED, set={"controller.compensate_delay": delay}).summary["final_norm"] < 1e-6
    )


def test_delay_compensation_gives_the_input_for_the_state_at_arrival():
    from scipy.linalg import expm

    loop, steps = step_batch(DELAYED, [0], 12, {"controller.compensate_delay": True})
    half_step = expm(0.05 * np.array([[0, 1, 0], [1, 0, 1], [0, 0, 0]]))[:2]
    for k in range(8):
        arrival_state = half_step @ np.append(steps[k + 2].x[0], steps[k + 2].receipt.before[0])
        assert steps[k].command.u[0] == pytest.approx(-loop.controller.law.gain[0] @ arrival_state)


def test_delay_compensation_follows_a_changed_delay():
    change = [{"step": 20, "key": "channel.actuator.delay", "value": 0.45}]
    measured = lossyloop.simulate(DELAYED, set={"controller.compensate_delay": True, "change": change})
    assert measured.summary["final_norm"] < 1e-5


def test_trigger_silence_is_not_loss_and_does_not_trip_the_watchdog():
    scenario = {
        "steps": 100,
        "plant": {"A": 0.5, "B": 0.5, "x0": 1, "on_loss": "hold", "watchdog": 12, "safe_input": -9},
        "reference": {"kind": "constant", "value": 1},
        "channel": {
            link: {"trigger": {"kind": "send-on-delta", "threshold": 0.1}} for link in ("sensor", "actuator")
        },
        "controller": {"kind": "lqr"},
    }
    result = lossyloop.simulate(scenario)
    assert sum(result.summary["lost"].values()) == 0
    assert result.summary["packets"]["actuator"] == {"sent": 20, "received": 20, "bits": 20 * 64}
    np.testing.assert_allclose(result.x, 1)
