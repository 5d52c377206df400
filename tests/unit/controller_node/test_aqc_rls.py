import numpy as np
import pytest

import lossyloop

LOSS = "channel.actuator.loss"
SWEEP_OVERRIDES = {"plant.x0": {"uniform": 1}, "steps": 400}
CONTROLLER_AXIS = {"controller.kind": ["aqc", "aqc-rls"]}


def test_aqc_rls_median_cost_is_at_most_third_of_aqc():
    vary = CONTROLLER_AXIS | {LOSS: [0.15, 0.3], "plant.noise": [0, 0.01]}
    aqc, rls = lossyloop.sweep(set=SWEEP_OVERRIDES, vary=vary, runs=1000, workers=1).grid("cost_median")
    assert (rls <= aqc / 3).all()


def test_aqc_rls_switch_to_alpha_20_has_bounded_peak():
    overrides = SWEEP_OVERRIDES | {"plant.switch.A.1.0": -20, LOSS: 0, "steps": 150}
    aqc, rls = lossyloop.sweep(
        set=overrides, vary=CONTROLLER_AXIS | {"plant.noise": [0, 0.01]}, runs=200
    ).grid("peak_median")
    assert (rls < 5).all() and (aqc > 1e5).all()


def test_aqc_rls_all_commands_lost_finds_gain_in_n_steps():
    run = lossyloop.simulate("aqc-rls", set={LOSS: 1, "steps": 30})
    np.testing.assert_allclose(run.gain[2], [[-1.5 / 0.4, 0.5 / 0.4]], rtol=1e-6)
    np.testing.assert_allclose(run.gain[23], [[-2 / 0.4, 0.5 / 0.4]], rtol=1e-6)


@pytest.mark.parametrize(("n", "m"), [(3, 1), (4, 2), (8, 3)])
def test_aqc_rls_random_plant_cancels_matched_switch(n, m):
    rng = np.random.default_rng(n)
    A, B, change = rng.normal(size=(n, n)) / n**0.5, rng.normal(size=(n, m)), rng.normal(size=(m, n))
    plant = {"A": A, "B": B, "noise": 1e-4, "kicks": {"every": 20, "size": 1}}
    plant["switch"] = {"step": 200, "A": A + B @ change}
    gain = lossyloop.simulate("aqc-rls", set={"plant": plant, "cost": None, "steps": 400}).gain
    np.testing.assert_allclose(gain[-1] - gain[199], change, atol=0.05)


def test_aqc_rls_kick_does_not_reset_gain():
    kick = {"step": 60, "key": "plant.kick", "value": 1}
    run = lossyloop.simulate("aqc-rls", set={"change": [kick]})
    assert np.abs(run.x[61]).min() > 0.9
    np.testing.assert_allclose(run.gain[59:] - [[-5, 1.25]], 0, atol=1e-3)


def test_aqc_rls_unmodelled_noise_costs_less_than_aqc():
    overrides = SWEEP_OVERRIDES | {"plant.noise": 0.01}
    controllers = [{"kind": "aqc"}, {"kind": "aqc-rls", "noise": 0}]
    assert (
        lossyloop.sweep(set=overrides, vary={"controller": controllers}, runs=300).pairs["cost_ratio"] < 0.5
    )


def test_aqc_rls_state_underflow_keeps_gain_finite():
    run = lossyloop.simulate("aqc-rls", set={"steps": 3000})
    assert np.abs(run.x[-1]).max() < 1e-300
    np.testing.assert_allclose(run.gain[-1], [[-5, 1.25]], rtol=1e-6)


@pytest.mark.parametrize("controller", [{"kind": "aqc-rls"}, {"kind": "lqr", "loss_aware": True}])
def test_sweep_row_replayed_over_mqtt_is_identical(controller, broker):
    overrides = {"plant.noise": 0.01, "channel.ack.loss": 0.1, "channel.sensor.loss": 0.05, "steps": 80}
    sweep = lossyloop.sweep(set=SWEEP_OVERRIDES | overrides | {"controller": controller}, runs=20)
    summary = lossyloop.run(sweep.scenario(13), broker=broker.url).summary
    assert (summary["cost"], summary["peak"]) == (sweep.runs["cost"][13], sweep.runs["peak"][13])
