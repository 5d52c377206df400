"""The matrix-free jump system, against its explicit Kronecker matrix."""

import control
import numpy as np
import pytest
from analysis_support import LOSS_KEY, build_scenario

import lossyloop
from lossyloop.analysis.lyapunov_series import LyapunovSeries


def compute_radius(matrix):
    return np.abs(np.linalg.eigvals(matrix)).max()


def create_random_plant(n, m, divisor):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, n)) / divisor, rng.normal(size=(n, m))


@pytest.mark.parametrize("m", [3, 8])
def test_jump_system_large_plant_matches_kronecker_matrix(m):
    A, B = create_random_plant(21, m, 4.2)
    K = control.dlqr(A, B, np.eye(21), np.eye(m))[0]
    analysis, closed = lossyloop.analyze(build_scenario(A, B, 0.2)), A - B @ K

    def compute_kronecker_radius(p):
        return compute_radius(p * np.kron(A, A) + (1 - p) * np.kron(closed, closed))

    assert analysis.mean_square_radius == pytest.approx(compute_kronecker_radius(0.2))
    assert compute_kronecker_radius(analysis.gain_limit) == pytest.approx(1)


def test_jump_system_large_plant_with_bursts_matches_kronecker_matrix():
    (A, B), p, r = create_random_plant(23, 3, 4.6), 0.05, 0.6
    K = control.dlqr(A, B, np.eye(23), np.eye(3))[0]
    overrides = {LOSS_KEY: {"kind": "gilbert-elliott", "p": p, "r": r}, "plant.noise": 1}
    analysis, closed = lossyloop.analyze(build_scenario(A, B), set=overrides), A - B @ K
    good, bad = np.kron(closed, closed), np.kron(A, A)
    matrix = np.block([[(1 - p) * good, r * bad], [p * good, (1 - r) * bad]])
    noise = np.kron(np.array([r, p]) / (p + r), np.eye(23).ravel())
    moments = np.linalg.solve(np.eye(len(matrix)) - matrix, noise).reshape(2, 23, 23)
    assert analysis.mean_square_radius == pytest.approx(compute_radius(matrix))
    assert analysis.expected_cost == pytest.approx(
        np.trace(moments.sum(axis=0)) + np.vdot(K.T @ K, moments[0])
    )


def test_analyze_large_plant_solves_few_lyapunov_equations(monkeypatch):
    sum_series, shapes = LyapunovSeries.sum_series, []

    def record_call(series, D):
        shapes.append(D.shape)
        return sum_series(series, D)

    monkeypatch.setattr(LyapunovSeries, "sum_series", record_call)
    analysis = lossyloop.analyze(build_scenario(*create_random_plant(60, 2, 7.5), 0.1))
    assert analysis.mean_square_stable and 0.1 < analysis.gain_limit < analysis.critical_loss
    assert 0 < len(shapes) < 120
    assert max(map(np.prod, shapes)) <= 3 * 60**2
