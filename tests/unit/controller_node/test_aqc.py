import math

import numpy as np
import pytest
from support import step_batch

import lossyloop
from controller_node.sector import compute_aqc_design

RANDOM_START = {"plant.x0": {"uniform": 1}}


def test_sector_design_paper_plant_matches_closed_form():
    nominal = compute_aqc_design(lossyloop.Loop("aqc").plant.model)
    np.testing.assert_allclose(nominal.P, np.diag([1, 2]), atol=1e-12)
    np.testing.assert_allclose(nominal.A_s, [[0, 1], [0, 0]], atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "acks", "converged", "cost"),
    [
        (0.0, True, 1.00, (11, 13)),
        (0.15, True, 1.00, (16, 20)),
        (0.30, True, 0.99, (27, 35)),
        (0.55, True, 0.96, (4000, 16000)),
        (0.0, False, 1.00, None),
        (0.15, False, 1.00, None),
        (0.30, False, 0.97, None),
        (0.55, False, 0.10, None),
    ],
)
def test_aqc_convergence_and_cost_match_reference_values(loss, acks, converged, cost):
    overrides = RANDOM_START | {"channel.actuator.loss": loss, "controller.acks": acks}
    plant = step_batch("aqc", range(2000), 400, overrides)[0].plant
    assert (plant.norm < 1e-3).mean() == pytest.approx(converged, abs=0.02)
    if cost:
        assert cost[0] < np.median(plant.cost) < cost[1]


def test_aqc_trace_matches_direct_implementation():
    result = lossyloop.simulate(set={"steps": 30})
    B, P, A_s = np.array([0, 0.4]), np.diag([1.0, 2.0]), np.array([[0.0, 1], [0, 0]])
    x, K = np.array([1.0, -1.0]), np.zeros(2)
    for k, eta in enumerate(result.delivered):
        np.testing.assert_allclose(result.x[k], x, rtol=1e-6, atol=1e-9)
        delta = math.sqrt(0.5 / (2 * (B @ P @ B) * (K @ K))) if K.any() else math.inf
        levels = (1 + 3 * 1.3**j for j in range(60, -200, -1))
        M2 = min(10, next(M for M in levels if delta >= (M - 1) / (M + 1)))
        u = 2 * K @ x / (1 + M2)
        v = math.copysign(M2 ** math.ceil(math.log(abs(u)) / math.log(M2)), u) if u else 0.0
        x_next = np.array([[0, 1], [-2 if k >= 20 else -1.5, 0.5]]) @ x + eta * B * v
        K = K - eta * (B / (B @ B)) @ (x_next - A_s @ x - B * (v - K @ x)) * x / (1 + x @ P @ x)
        x = x_next
    assert not result.delivered[1:].all()


@pytest.mark.parametrize(
    "plant",
    [
        {},
        {
            "plant": {"A": [[1.1, 0.4, 0], [0, 0.9, 1], [0.3, 0, 1.2]], "B": [[1, 0], [0, 0], [0.2, 1]]},
            "cost": None,
        },
    ],
)
def test_aqc_sector_bound_and_inequality_2_14_hold_at_every_step(plant):
    result = lossyloop.simulate(set=plant | {"steps": 300, "plant.noise": 0.05})
    nominal = compute_aqc_design(lossyloop.Loop(result.scenario).plant.model)
    M2, K = result.sector[1:], result.gain[1:]
    largest = np.linalg.eigvalsh(K.mT @ nominal.B.T @ nominal.P @ nominal.B @ K)[:, -1]
    assert (2 * ((M2 - 1) / (M2 + 1)) ** 2 * largest <= 0.5 + 1e-12).all()
    u, v = result.u[1:], result.v[1:]
    assert ((np.abs(u) <= np.abs(v)) & (np.abs(v) <= M2[:, None] * np.abs(u)) & (u * v >= 0)).all()
    assert len(set(M2)) > 2


def test_aqc_without_quantizer_applies_gain_times_state():
    result = lossyloop.simulate(set={"channel.actuator.quantizer": None})
    np.testing.assert_allclose(result.v[1:], -np.matvec(result.gain, result.x)[1:], atol=1e-12)
    assert result.summary["final_norm"] < 1e-6


def test_aqc_reordered_packets_learns_only_true_transitions():
    """With lost, late and reordered packets, each transition passed to `learn` satisfies the dynamics."""
    jitter = {"kind": "uniform", "high": 3.0}
    links = {f"channel.{link}.loss": 0.2 for link in ("sensor", "ack")}
    links |= {"channel.ack.delay": jitter, "channel.sensor.delay": jitter | {"high": 1.5}}
    scenario = lossyloop.Scenario.load("aqc", links | {"plant.switch": None, "plant.on_late": "apply"})
    loop, transitions = lossyloop.Loop(scenario), []
    learn = loop.controller.law.learn
    loop.controller.law.learn = lambda step: (transitions.append(step), learn(step))
    with np.errstate(all="ignore"):
        for _ in range(400):
            loop.step()
    model = loop.plant.model
    for step in transitions:
        expected = model.A @ step.x[0] + model.B @ step.ack.applied[0]
        np.testing.assert_allclose(step.x_next[0], expected, atol=1e-9 * np.abs(step.x).max())
    order = [step.ack.k for step in transitions]
    assert len(set(order)) == len(order) > 100
    assert order != sorted(order)


def test_aqc_all_acknowledgements_lost_keeps_initial_gain():
    assert not lossyloop.simulate(set={"channel.ack.loss": 1}).gain.any()
