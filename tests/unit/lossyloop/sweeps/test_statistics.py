import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lossyloop.sweeps import statistics
from lossyloop.sweeps.metrics import RUN_METRICS_DTYPE


@given(st.integers(1, 5000), st.floats(0, 1))
def test_proportion_interval_and_sign_test_any_count_match_scipy(total, fraction):
    count = round(fraction * total)
    test = stats.binomtest(count, total)
    assert statistics.compute_proportion_interval(count, total) == pytest.approx(
        tuple(test.proportion_ci()), abs=1e-9
    )
    assert statistics.compute_sign_test(count, total - count) == pytest.approx(test.pvalue, abs=1e-9)


@given(st.lists(st.floats(0, 1e300), min_size=1), st.floats(0, 1))
def test_quantile_finite_values_matches_numpy(values, fraction):
    assert statistics.compute_quantile(np.sort(values), fraction) == pytest.approx(
        np.quantile(values, fraction), rel=1e-6
    )


@pytest.mark.parametrize("size", [6, 7, 30, 1001, 20_000])
def test_median_interval_heavy_tail_matches_scipy(size):
    values = np.sort(np.random.default_rng(size).pareto(0.3, size))
    assert statistics.compute_median_interval(values) == tuple(
        stats.quantile_test(values).confidence_interval()
    )


def build_metrics(costs, diverged=(), converged=()):
    runs = np.zeros(len(costs), RUN_METRICS_DTYPE)
    runs["cost"], runs["settling"] = costs, np.inf
    runs["diverged"][list(diverged)], runs["settling"][list(converged)] = True, 1
    return runs


def test_statistics_diverged_run_counts_as_infinite_cost():
    runs, baseline = (
        build_metrics([1, 2, 3], diverged=[0], converged=[1]),
        build_metrics([5, 4, 3], converged=[0, 1, 2]),
    )
    row = statistics.summarize_runs(runs)
    assert (row["cost_median"], row["cost_p95"], row["cost_mean"], row["worst_run"]) == (3, np.inf, np.inf, 0)
    assert not np.isnan(list(row.values())).any()
    pair = statistics.compare_runs(runs, baseline)
    assert (pair["cheaper"], pair["dearer"], pair["cost_ratio"]) == (1, 1, 1)
    assert (pair["converged_alone"], pair["baseline_converged_alone"]) == (0, 2)
