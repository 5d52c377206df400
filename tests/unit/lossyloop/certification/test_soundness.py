"""Certificates against exact results, reference values and the simulator's own controller."""

import control
import numpy as np
import pytest

pytest.importorskip("cvxpy")

from certification_support import (
    DEADBEAT_GAIN,
    A,
    B,
    build_gain_scenario,
    build_policy_scenario,
    write_policy,
)

import lossyloop
from lossyloop.certification.api import find_certified_loss


def compute_moment_radius(A, F, transition_matrix, loss_probabilities):
    """The exact growth factor of the second moment of a Markov jump linear system."""
    blocks = [loss * np.kron(A, A) + (1 - loss) * np.kron(F, F) for loss in loss_probabilities]
    matrix = np.block(
        [[p * block for p, block in zip(row, blocks, strict=True)] for row in transition_matrix.T]
    )
    return np.abs(np.linalg.eigvals(matrix)).max()


def create_random_loop(seed, n, m):
    generator = np.random.default_rng(seed)
    A, B = generator.standard_normal((n, n)), generator.standard_normal((n, m))
    A *= generator.uniform(1.05, 1.3) / np.abs(np.linalg.eigvals(A)).max()
    return A, B, control.dlqr(A, B, np.eye(n), np.eye(m))[0]


def assert_decrease_in_region(scenario, result):
    """Step the simulator from states in the region, with and without the command."""
    (mode,), run_count = result.modes, 2000
    (P,), generator = np.array(mode.P), np.random.default_rng(0)
    x = generator.standard_normal((run_count, len(P)))
    values = (mode.region_level or 1e6) * np.minimum(generator.uniform(0.001, 2, run_count), 1)
    x *= np.sqrt(values / np.vecdot(x, x @ P))[:, None]
    next_values = []
    for loss in (1, 0):
        loop = lossyloop.Loop(
            lossyloop.Scenario.load(scenario, {"channel.actuator.loss": loss}), range(run_count)
        )
        loop.plant.x = x.copy()
        with np.errstate(all="ignore"):
            assert np.array_equal(loop.step().x, x)
        next_values.append(np.vecdot(loop.plant.x, loop.plant.x @ P))
    ratios = (result.loss * next_values[0] + (1 - result.loss) * next_values[1]) / values
    assert ratios.max() <= mode.region_decay_rate < 1


@pytest.mark.parametrize(
    ("alpha", "quantizer", "expected"),
    [(1.5, "adaptive-log", 0.284), (2, "none", 0.188), (2, "adaptive-log", None)],
)
def test_certified_loss_bundled_policy_matches_reference(alpha, quantizer, expected):
    overrides = {"plant.switch": None, "plant.A.1.0": -alpha, "controller.policy": "bundled"}
    actual = find_certified_loss("ddpg", set=overrides | {"channel.actuator.quantizer": quantizer})
    assert actual == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_certify_random_linear_loop_matches_exact_stability(seed):
    A, B, K = create_random_loop(seed, n=2 + seed % 3, m=1 + seed % 2)
    loss = 0.12 * seed
    result = lossyloop.certify(build_gain_scenario(K, A=A, B=B, loss=loss))

    def compute_radius(rate):
        return compute_moment_radius(A, A - B @ K, np.ones((1, 1)), [rate])

    assert result.certified == (compute_radius(loss) < 1)
    assert compute_radius(result.certified_loss) < 1 < compute_radius(result.certified_loss + 0.005)
    assert result.certified_loss < result.modes[0].critical_loss
    if result.certified:
        assert 0 <= result.modes[0].decay_rate - compute_radius(loss) < 0.02
        assert (result.modes[0].region_level, result.modes[0].probability) == (None, 1)


@pytest.mark.parametrize(("r", "is_stable"), [(0.75, True), (0.2, False)])
def test_certify_gilbert_elliott_matches_exact_stability(r, is_stable):
    radius = compute_moment_radius(
        A, A - B @ DEADBEAT_GAIN, np.array([[0.95, 0.05], [r, 1 - r]]), [0.02, 0.9]
    )
    loss = {"kind": "gilbert-elliott", "p": 0.05, "r": r, "loss_good": 0.02, "loss_bad": 0.9}
    result = lossyloop.certify(build_gain_scenario(loss=loss))
    assert result.certified == (radius < 1) == is_stable
    if is_stable:
        assert 0 <= result.modes[0].decay_rate - radius < 0.02


def test_certified_loss_scalar_plant_with_sector_matches_closed_form():
    """x⁺ = 2x − 2(1 ± δ)x is stable while 4(p + (1 − p)δ²) < 1."""
    scenario = build_gain_scenario([[2]], A=[[2]], B=[[1]], quantizer="adaptive-log")
    actual = find_certified_loss(scenario, set={"controller.sector": 1.3 / 0.7})
    assert 0 < (0.25 - 0.3**2) / (1 - 0.3**2) - actual < 0.002


def test_certified_loss_other_state_units_is_unchanged():
    T = np.diag([1e4, 1e-3])
    scaled = build_gain_scenario(DEADBEAT_GAIN @ np.linalg.inv(T), A=T @ A @ np.linalg.inv(T), B=T @ B)
    assert find_certified_loss(scaled) == pytest.approx(
        lossyloop.analyze(build_gain_scenario()).gain_limit, abs=0.003
    )


@pytest.mark.parametrize(
    ("seed", "m", "activation", "bias", "quantizer", "input_limit"),
    [
        (0, 1, "Relu", 0, "none", None),
        (1, 1, "Relu", 0, "adaptive-log", 0.5),
        (2, 2, "Relu", 0.5, {"kind": "log", "rho": 0.9, "max": 2}, None),
        (3, 1, "Tanh", 0.5, "none", {"min": -0.3, "max": 5}),
        (6, 2, "Tanh", 0, "adaptive-log", None),
        (5, 3, "LeakyRelu", 0, {"kind": "log", "rho": 0.9}, 1),
    ],
)
def test_certify_perturbed_policy_decreases_in_simulator(
    tmp_path, seed, m, activation, bias, quantizer, input_limit
):
    A, B, K = create_random_loop(seed, n=max(2, m), m=m)
    path = write_policy(
        tmp_path / "p.onnx", K, seed=seed, activation=activation, bias=bias, perturbation=0.03
    )
    plant = {"input_limit": input_limit} if input_limit else {}
    scenario = build_policy_scenario(path, A=A, B=B, plant=plant, loss=0.05, quantizer=quantizer)
    result = lossyloop.certify(scenario, set={"controller.max_sector": 1.5})
    assert result.certified and 0.05 <= result.certified_loss < result.modes[0].critical_loss
    assert_decrease_in_region(lossyloop.Scenario.load(scenario, {"controller.max_sector": 1.5}), result)


@pytest.mark.parametrize("factor", [0, -1, 0.2, 2])
def test_certify_unstable_policy_is_not_certified(tmp_path, factor):
    path = write_policy(tmp_path / "p.onnx", factor * DEADBEAT_GAIN, perturbation=0.01)
    assert np.abs(np.linalg.eigvals(A - factor * B @ DEADBEAT_GAIN)).max() > 1.05
    result = lossyloop.certify(build_policy_scenario(path, loss=0.05))
    assert (result.certified, result.certified_loss) == (False, None)
    assert "not certified" in str(result) and "unstable" not in str(result)


def test_certify_input_limit_probability_bounds_simulated_exits():
    scenario = build_gain_scenario(plant={"input_limit": 3}, loss=0.2)
    result = lossyloop.certify(scenario)
    assert_decrease_in_region(scenario, result)
    (mode,), loop = result.modes, lossyloop.Loop(scenario, range(2000))
    x = np.array([loop.step().x for _ in range(50)])
    stays_in_region = (np.vecdot(x, x @ np.array(mode.P[0])) < mode.region_level).all(axis=0)
    assert 0.5 < mode.probability <= stays_in_region.mean() < 1
