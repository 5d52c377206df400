"""Statistics that stay valid under heavy tails: proportions, quantiles and signs, with exact 95% intervals.

A diverged run counts with an infinite cost and peak. A run that has not converged has an infinite
settling time.
"""

import functools
import math
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from lossyloop.sweeps.metrics import RunMetrics, list_extra_metrics
from node_core.batch_math import Array

METRICS = ("cost", "peak", "settling")
QUANTILES = {"p05": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95, "p99": 0.99, "max": 1.0}
_TAIL_PROBABILITY = 0.025


def compute_proportion_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the Clopper–Pearson interval of a binomial proportion."""
    from scipy.special import betaincinv

    failure_count = trial_count - success_count
    low = betaincinv(success_count, failure_count + 1, _TAIL_PROBABILITY) if success_count else 0.0
    high = betaincinv(success_count + 1, failure_count, 1 - _TAIL_PROBABILITY) if failure_count else 1.0
    return float(low), float(high)


def compute_quantile(sorted_values: Array, probability: float) -> float:
    """Return NumPy's linearly interpolated quantile, but infinity where NumPy returns NaN."""
    position = probability * (len(sorted_values) - 1)
    low, high = float(sorted_values[math.floor(position)]), float(sorted_values[math.ceil(position)])
    if low == -math.inf:
        return low
    return high if high in (low, math.inf) else low + (high - low) * (position % 1)


def compute_median_interval(sorted_values: Array, lower_bound: float = 0.0) -> tuple[float, float]:
    """Return the distribution-free interval of the median, from order statistics.

    With fewer than six values, the interval is (`lower_bound`, ∞).
    """
    rank = _find_median_interval_rank(len(sorted_values))
    if rank is None:
        return lower_bound, math.inf
    return float(sorted_values[rank]), float(sorted_values[-1 - rank])


@functools.lru_cache
def _find_median_interval_rank(count: int) -> int | None:
    from scipy.special import bdtr

    ranks = np.arange(max(0, count // 2 - 2 * math.isqrt(count) - 2), count // 2 + 1)
    tail_ranks = ranks[bdtr(ranks, count, 0.5) <= _TAIL_PROBABILITY]
    return int(tail_ranks[-1]) if len(tail_ranks) else None


def compute_sign_test(positive_count: int, negative_count: int) -> float:
    """Return the two-sided p-value of the exact sign test."""
    from scipy.special import bdtr

    count = positive_count + negative_count
    return min(1.0, 2 * float(bdtr(min(positive_count, negative_count), count, 0.5))) if count else 1.0


def is_converged(runs: RunMetrics) -> NDArray[np.bool_]:
    """Return the mask of the runs that have converged."""
    return runs["settling"] < np.inf


def summarize_runs(runs: RunMetrics) -> dict[str, float]:
    """Return one cell's statistics, by their column names in cells.csv."""
    run_count, converged_count = len(runs), int(is_converged(runs).sum())
    row: dict[str, float] = {"runs": run_count, "converged": converged_count / run_count}
    row["converged_low"], row["converged_high"] = compute_proportion_interval(converged_count, run_count)
    row["diverged"] = float(runs["diverged"].mean())
    for metric in METRICS:
        row |= _summarize_metric(metric, _get_metric(runs, metric))
    costs = _get_metric(runs, "cost")
    row["cost_mean"] = mean = float(np.sum(costs / run_count))
    row["worst_run_share"] = 1.0 if mean == math.inf else row["cost_max"] / run_count / (mean or 1.0)
    row["worst_run"] = int(costs.argmax())
    return row


def summarize_extra_metrics(runs: RunMetrics, signed_metrics: Collection[str]) -> dict[str, float]:
    """Return the statistics of the metrics that `summarize_runs` leaves out, by their column names.

    Only the `signed_metrics` can be negative.
    """
    row: dict[str, float] = {}
    row["diverged_low"], row["diverged_high"] = compute_proportion_interval(
        int(runs["diverged"].sum()), len(runs)
    )
    row |= _summarize_metric("final_norm", _get_metric(runs, "final_norm"))
    for metric in ("lost", *list_extra_metrics(runs)):
        row |= _summarize_metric(metric, runs[metric], -math.inf if metric in signed_metrics else 0.0)
    return row


def list_statistic_columns(metric: str) -> list[str]:
    """Return the columns of cells.csv for a metric of runs.csv."""
    return [f"{metric}_{suffix}" for suffix in (*QUANTILES, "median_low", "median_high")]


def _summarize_metric(metric: str, values: Array, lower_bound: float = 0.0) -> dict[str, float]:
    """Return the quantiles and the median's interval, among the runs in which the metric is not NaN."""
    columns, values = list_statistic_columns(metric), np.sort(values[~np.isnan(values)])
    if not len(values):
        return dict.fromkeys(columns, math.nan)
    quantiles = [compute_quantile(values, probability) for probability in QUANTILES.values()]
    return dict(zip(columns, (*quantiles, *compute_median_interval(values, lower_bound)), strict=True))


def compare_runs(runs: RunMetrics, baseline: RunMetrics) -> dict[str, float]:
    """Return the paired comparison of two cells, by its column names in pairs.csv.

    Run r of both cells has the same initial state, noise and random draws of loss.
    """
    costs, baseline_costs = _get_metric(runs, "cost"), _get_metric(baseline, "cost")
    lower_count, higher_count = int((costs < baseline_costs).sum()), int((costs > baseline_costs).sum())
    with np.errstate(all="ignore"):
        ratios = np.sort(np.where(costs == baseline_costs, 1.0, costs / baseline_costs))
    row: dict[str, float] = {"runs": len(runs), "cheaper": lower_count, "dearer": higher_count}
    row["cost_p_value"] = compute_sign_test(lower_count, higher_count)
    row["cost_ratio"] = compute_quantile(ratios, 0.5)
    row["cost_ratio_low"], row["cost_ratio_high"] = compute_median_interval(ratios)
    cell_only_count = int((is_converged(runs) & ~is_converged(baseline)).sum())
    baseline_only_count = int((~is_converged(runs) & is_converged(baseline)).sum())
    row["converged_alone"], row["baseline_converged_alone"] = cell_only_count, baseline_only_count
    row["converged_p_value"] = compute_sign_test(cell_only_count, baseline_only_count)
    return row


def _get_metric(runs: RunMetrics, metric: str) -> Array:
    return np.where(runs["diverged"], np.inf, runs[metric])
