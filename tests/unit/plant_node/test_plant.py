import itertools

import control
import numpy as np
import pytest
from scipy import signal
from scipy.integrate import solve_ivp
from support import step_batch

import lossyloop
from node_core.config.changes import Change
from plant_node import modes

A, B = np.array([[0.0, 1], [3, -0.5]]), np.array([[0.0], [2]])
CONTINUOUS = {
    "steps": 20,
    "clock": {"period": 0.1},
    "plant": {"time": "continuous", "A": A, "B": B, "x0": [1, 0]},
    "controller": {"kind": "gain", "K": [4, 2]},
}
SCALAR = {"steps": 12, "plant": {"A": 0.5, "B": 1, "x0": 1}, "controller": {"kind": "gain", "K": -0.1}}


@pytest.mark.parametrize("delay", [0.0, 0.037, 0.137])
def test_continuous_plant_state_and_cost_match_scipy(delay):
    result = lossyloop.simulate(CONTINUOUS, set={"channel.actuator.delay": delay, "plant.on_loss": "hold"})
    z = np.array([1.0, 0, 0])
    times = sorted({0.0, 2.0, *(t for t in result.t + delay if t < 2)})
    for start, end in itertools.pairwise(times):
        k = int((start - delay + 1e-9) // 0.1)
        u = result.v[k] if k >= 0 else np.zeros(1)

        def compute_derivative(t, z, u=u):
            return [*(A @ z[:2] + B @ u), z[:2] @ z[:2] + u @ u]

        z = solve_ivp(compute_derivative, (start, end), z, rtol=1e-11, atol=1e-13).y[:, -1]
    assert result.cost == pytest.approx(z[2], rel=1e-6)
    assert result.summary["final_norm"] == pytest.approx(np.linalg.norm(z[:2]), rel=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_lqr_random_system_matches_python_control(seed):
    rng = np.random.default_rng(seed)
    system = control.ss(rng.normal(size=(5, 5)), rng.normal(size=(5, 2)), np.eye(5), 0, dt=0.5)
    K, P, _ = control.dlqr(system, np.eye(5), np.eye(2))
    result = lossyloop.simulate(lossyloop.from_system(system, steps=300))
    np.testing.assert_allclose(result.summary["gain"], K, rtol=1e-7, atol=1e-9)
    assert result.cost == pytest.approx(result.x[0] @ P @ result.x[0], rel=1e-7)
    assert result.t[1] == 0.5


@pytest.mark.parametrize(
    "system",
    [
        control.ss(A, B, [1, 0], 0),
        control.tf([2], [1, 0.5, -3]),
        signal.StateSpace(A, B, [1, 0], 0),
        signal.lti([2], [1, 0.5, -3]),
    ],
)
def test_from_system_control_and_scipy_systems_give_same_model(system):
    model = lossyloop.Loop(lossyloop.from_system(system, period=0.1)).plant.model
    assert sorted(np.linalg.eigvals(model.discretize_model().A).real) == pytest.approx(np.exp([-0.2, 0.15]))
    with pytest.raises(lossyloop.BadInput, match="needs a period"):
        lossyloop.from_system(system)


def test_switch_at_step_k_determines_next_state():
    x = lossyloop.simulate(SCALAR, set={"controller.K": 0, "plant.switch": [{"step": 2, "A": 3}]}).x
    assert x[:5, 0].tolist() == [1, 0.5, 0.25, 0.75, 2.25]


def test_switch_of_input_matrix_applies():
    x = lossyloop.simulate(SCALAR, set={"plant.switch": [{"step": 1, "B": 5}]}).x
    assert x[:3, 0] == pytest.approx([1, 0.6, 0.6])


def test_actuator_outage_applies_zero_hold_and_watchdog():
    outage = {"channel.actuator.outages": [{"start": 2, "steps": 8}]}
    assert not lossyloop.simulate(SCALAR, set=outage).applied[2:10].any()
    hold_overrides = outage | {"plant.on_loss": "hold", "plant.watchdog": 3, "plant.safe_input": -0.5}
    applied = lossyloop.simulate(SCALAR, set=hold_overrides).applied[:, 0]
    assert applied[1:10] == pytest.approx([0.06] * 4 + [-0.5] * 5)
    assert applied[10] != -0.5


def test_actuator_input_limit_clips_input():
    result = lossyloop.simulate(set={"plant.input_limit": 2})
    assert np.abs(result.applied).max() == 2 < np.abs(result.v).max()


def test_noise_matches_standard_deviation_and_trace_has_true_state():
    overrides = {"steps": 5000, "plant.noise": 0.3, "plant.measurement_noise": 2}
    result = lossyloop.simulate(SCALAR, set=overrides)
    x, u = result.x[:, 0], result.u[:, 0]
    process, sensor = x[1:] - 0.5 * x[:-1] - u[:-1], u / 0.1 - x
    assert (process.std(), sensor.std()) == pytest.approx((0.3, 2), rel=0.04)
    assert abs(np.corrcoef(process, sensor[:-1])[0, 1]) < 0.05


def test_plant_beyond_bound_diverges_and_keeps_trace():
    result = lossyloop.simulate(SCALAR, set={"plant.A": 10, "controller.K": 0, "plant.bound": 5000})
    assert result.status == "diverged"
    assert result.x[:, 0].tolist() == [1, 10, 100, 1000]
    assert lossyloop.simulate(SCALAR, set={"plant.A": 1e60}).status == "diverged"


@pytest.mark.parametrize(
    ("scenario", "overrides"),
    [
        ("aqc", {"plant.noise": 0.01, "channel.ack.loss": 0.1, "channel.sensor.loss": 0.1}),
        ("aqc", {"channel.actuator.loss": {"kind": "gilbert-elliott", "rate": 0.2, "burst": 3}}),
        (
            "aqc",
            {f"channel.{link}.delay": {"kind": "exponential", "mean": 0.6} for link in ("sensor", "ack")},
        ),
        (CONTINUOUS, {"channel.actuator.delay": {"kind": "normal", "mean": 0.08, "jitter": 0.06}}),
    ],
)
def test_loop_single_run_equals_batch_row(scenario, overrides):
    overrides = overrides | {"plant.x0": {"uniform": 1}, "steps": 80}
    _, steps = step_batch(scenario, range(37), 80, overrides)
    for run in (0, 36):
        single_result = lossyloop.simulate(scenario, set=overrides | {"run": run})
        np.testing.assert_array_equal(single_result.x, [step.x[run] for step in steps])
    assert (steps[-1].x[0] != steps[-1].x[36]).all()


def test_change_is_validated_against_plant_at_its_step():
    def load_with_changes(A, *changes):
        entries = [{"step": step, "key": f"plant.{key}", "value": value} for step, key, value in changes]
        return lossyloop.Scenario.load(SCALAR, {"plant.A": A, "controller.K": 0, "change": entries})

    assert lossyloop.simulate(load_with_changes(2, (2, "B", 0), (1, "A", 0.5))).x[:4, 0].tolist() == [
        1,
        2,
        1,
        0.5,
    ]
    with pytest.raises(lossyloop.BadInput, match="cannot be stabilized"):
        lossyloop.Loop(load_with_changes(0.5, (1, "A", 2), (2, "B", 0)))
    plant = lossyloop.Loop(load_with_changes(0.5, (2, "B", 0))).plant
    with pytest.raises(lossyloop.BadInput, match=r"plant\.B at step 2, plant cannot be stabilized"):
        plant.schedule.add_live_change(Change(1, "plant.A", 2))
    assert [plant.step().k for _ in range(3)] == [0, 1, 2]


def test_from_system_discrete_accepts_period_with_unit():
    system = signal.dlti([1], [1, -2], dt=0.01)
    assert lossyloop.Loop(lossyloop.from_system(system, period="10ms")).context.period == 0.01


def test_scheduled_changes_build_dynamics_linear_number_of_times(monkeypatch):
    calls, build_dynamics = [], modes.build_dynamics

    def record_call(*arguments):
        calls.append(arguments)
        return build_dynamics(*arguments)

    monkeypatch.setattr(modes, "build_dynamics", record_call)
    changes = [{"step": k, "key": "plant.A", "value": 0.5 + k / 1000} for k in range(200)]
    plant = lossyloop.Loop(SCALAR | {"steps": 200, "change": changes}).plant
    for _ in changes:
        plant.step()
    assert plant.x.item() == pytest.approx(np.prod([change["value"] for change in changes]), abs=0)
    assert len(calls) == 2 * len(changes)  # once to validate each change, and once to apply it
