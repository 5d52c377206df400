"""The cost of learning: in a run's summary and plot, and forecast before it."""

import json

import numpy as np
import pytest
from support import run_cli

import lossyloop
from lossyloop import BadInput, design

SHORT = {"steps": 400}


def test_forecast_single_run_equals_simulation():
    forecast = lossyloop.forecast("reactor", runs=5, set=SHORT)

    def simulate_cost(controller):
        return lossyloop.simulate("reactor", set=SHORT | {"run": 3} | controller).cost

    K0 = lossyloop.Scenario.load("reactor").data["controller"]["K0"]
    assert forecast.cost[3] == simulate_cost({})
    assert forecast.without_learning[3] == pytest.approx(
        simulate_cost({"controller": {"kind": "gain", "K": K0}}), 1e-12
    )
    optimal = {"controller": {"kind": "gain", "K": design.lqr("reactor").K}}
    assert forecast.exploitation[3] == pytest.approx(simulate_cost(optimal), 1e-12)


def test_forecast_quantiles_cover_other_seeds():
    forecast = lossyloop.forecast("pendulum-lossy", runs=200, set=SHORT).summary["cost"]
    other_seed_costs = lossyloop.forecast("pendulum-lossy", runs=200, set=SHORT | {"seed": 99}).cost
    assert 0.8 < np.mean((forecast["p5"] <= other_seed_costs) & (other_seed_costs <= forecast["p95"])) < 0.98


@pytest.mark.parametrize(("scenario", "steps"), [("pendulum-lossy", 3000), ("cart-pole", 1000)])
def test_summary_cost_split_matches_paired_simulation(scenario, steps):
    overrides = {"steps": steps, "channel.actuator.loss": 0}
    result = lossyloop.simulate(scenario, set=overrides)
    optimal = lossyloop.simulate(scenario, set=overrides | {"controller.kind": "pi-offline"})
    learning = result.summary["learning"]
    assert learning["exploration"] == pytest.approx(result.cost - optimal.cost, rel=0.1)
    assert learning["exploration"] + learning["exploitation"] == pytest.approx(result.cost)
    labels = [text.get_text() for text in result.plot().axes[-1].get_legend().get_texts()]
    assert labels == [f"{part}: {learning[part]:.3g}" for part in ("exploration", "exploitation")]


@pytest.mark.parametrize("steps", [1, 5])
def test_summary_incomplete_episode_has_no_cost_split(steps, tmp_path):
    result = lossyloop.simulate("pendulum-lossy", set={"steps": steps}, out=tmp_path)
    assert result.summary["learning"]["exploration"] is None
    assert (tmp_path / "plot.png").exists()


def test_forecast_invalid_controller_or_runs_raises_bad_input():
    with pytest.raises(BadInput, match="pi-online"):
        lossyloop.forecast("aqc")
    with pytest.raises(BadInput, match="runs"):
        lossyloop.forecast(runs=0)


def test_commands_simulate_and_forecast_report_learning(tmp_path):
    assert "exploration" in run_cli("simulate", "reactor", cwd=tmp_path).stdout
    long_period = ["--set=clock.period=10ms", "--set=channel.actuator.loss=0", "--set=steps=100", "--runs=10"]
    assert "in 10 runs: clock.period is too long" in run_cli("forecast", *long_period).stdout
    summary = json.loads(run_cli("forecast", *long_period, "--json").stdout)
    assert (summary["converged"], summary["time"]["median"]) == (0, None)
