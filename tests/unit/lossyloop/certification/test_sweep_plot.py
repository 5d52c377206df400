"""The certified loss in a sweep's plot."""

import sys

import pytest

pytest.importorskip("cvxpy")

from certification_support import build_policy_scenario, write_policy

import lossyloop
from lossyloop.certification import search
from lossyloop.certification.api import find_certified_loss

LOSSES = {"channel.actuator.loss": [0, 0.25, 0.5]}


def list_legend_labels(figure):
    return [text.get_text() for legend in figure.legends for text in legend.get_texts()]


@pytest.fixture
def scenario(tmp_path):
    return build_policy_scenario(write_policy(tmp_path / "policy.onnx"))


@pytest.fixture
def searches(monkeypatch):
    problems, find_limit = [], search.find_worst_loss_limit

    def record_search(problem):
        problems.append(problem)
        return find_limit(problem)

    monkeypatch.setattr(search, "find_worst_loss_limit", record_search)
    return problems


def test_sweep_plot_over_loss_draws_certified_loss_from_one_search(scenario, searches, tmp_path, monkeypatch):
    lossyloop.sweep(scenario, vary=LOSSES | {"steps": [5, 10]}, runs=4, workers=1, out=tmp_path / "sweep")
    sweep = lossyloop.load_sweep(tmp_path / "sweep")
    figure = sweep.plot(kind="curves", metrics=["converged"])
    assert len(searches) == 1
    assert {"certified loss", "critical loss"} <= set(list_legend_labels(figure))
    expected = pytest.approx([find_certified_loss(scenario)] * 2)
    assert any(list(line.get_xdata()) == expected for line in figure.axes[0].lines)
    assert "certified loss" not in list_legend_labels(sweep.plot(metrics=["converged"], certify=False))
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    assert "certified loss" not in list_legend_labels(sweep.plot(metrics=["converged"]))


def test_sweep_plot_many_plants_searches_only_on_request(scenario, searches):
    sweep = lossyloop.sweep(scenario, vary=LOSSES | {"plant.A.1.0": [-1.4, -1.5, -1.6]}, runs=4, workers=1)
    assert "certified loss" not in list_legend_labels(sweep.plot(metrics=["converged"])) and not searches
    assert "certified loss" in list_legend_labels(sweep.plot(metrics=["converged"], certify=True))
    assert len(searches) == 3
