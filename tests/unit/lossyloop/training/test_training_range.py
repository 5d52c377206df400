"""Training over a range of plants and losses."""

import json

import numpy as np
import pytest
from support import run_cli

from controller_node.policy import Policy
from lossyloop import BadInput, Scenario
from lossyloop.training.cases import create_cases
from lossyloop.training.evaluation import Evaluation, combine_evaluations
from lossyloop.training.settings import load_settings

ALPHA_INTERVAL = {"plant.A.1.0": (-3, -1.5)}


def test_create_cases_intervals_give_vertices_and_center_at_each_loss():
    cases = create_cases(Scenario.load("ddpg"), (0, 0.1), intervals=ALPHA_INTERVAL | {"plant.B.1.0": "1:2"})
    points = [(-3, 1), (-3, 2), (-2.25, 1.5), (-1.5, 1), (-1.5, 2)]
    actual = [
        (case.task.model.A[1, 0], case.task.model.B[1, 0], case.task.scenario.data["channel"]["actuator"])
        for case in cases
    ]
    links = [{"quantizer": "adaptive-log"}, {"quantizer": "adaptive-log", "loss": 0.1}]
    assert actual == [(a, b, link) for a, b in points for link in links]
    assert (
        len({(*case.task.state_scale, *case.task.input_scale, case.task.cost_scale) for case in cases}) == 1
    )


def test_create_cases_modes_accumulate_switches_and_skip_repeated_plants():
    switches = [{"step": 5, "A": [[3]]}, {"B": [[2]]}, {"A": [[2]], "B": [[1]]}]
    scenario = Scenario.load({"steps": 9, "plant": {"A": [[2]], "B": [[1]], "switch": switches}})
    actual = [
        (case.plant, case.task.model.A.item(), case.task.model.B.item(), case.is_nominal)
        for case in create_cases(scenario, 0.0, modes=True)
    ]
    assert actual == [("mode 0", 2, 1, True), ("mode 1", 3, 1, False), ("mode 2", 3, 2, False)]


@pytest.mark.parametrize(
    ("overrides", "arguments", "message"),
    [
        ({"plant.switch": None}, {"modes": True}, r"needs a \[\[plant.switch\]\] entry"),
        ({"controller.A": [[0, 1], [-1, 0]]}, {"modes": True}, "all give the same training plant"),
        ({}, {"intervals": {"plant.A.1.0": (-1.5, -3)}}, "low end is below its high end"),
        ({}, {"intervals": {"plant.A.1.0": 2}}, "LOW:HIGH"),
        ({}, {"intervals": {"plant.A.2.0": (1, 2)}}, "must be an index from 0 into a list of 2"),
        ({}, {"intervals": {"plant.noise": (0, 1)}}, "changes neither A nor B"),
        ({}, {"intervals": {"clock.period": (1, 2)}}, "must name a number such as plant.A.1.0"),
        ({}, {"intervals": {f"plant.A.0.{i}": (0, 1) for i in range(6)}}, "65 cases.*at most 64"),
    ],
)
def test_create_cases_invalid_range_raises_bad_input(overrides, arguments, message):
    with pytest.raises(BadInput, match=message):
        create_cases(Scenario.load("ddpg", overrides), 0.0, **arguments)


def test_load_settings_loss_interval_is_parsed_and_bounded():
    for interval in ("0:3%", (0, 0.03), ["0", "3%"]):
        assert load_settings("default", {"loss": interval}).loss == (0, 0.03)
    with pytest.raises(BadInput, match="must be below 1"):
        load_settings("default", {"loss": "0:1"})


def test_combine_evaluations_returns_lowest_fraction_and_highest_cost():
    worst = combine_evaluations([Evaluation(1.0, 9.0, 200, 40, 0.05), Evaluation(0.5, 2.0, 200, 40, 0.05)])
    assert (worst.settled, worst.cost, worst.stabilizes) == (0.5, 9.0, False)


def test_train_command_alpha_interval_is_certified_at_both_ends(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("cvxpy")
    options = ["--set=channel.actuator.quantizer=none", "--interval=plant.A.1.0=-3:-1.5", "--loss=3%"]
    process = run_cli("train", *options, "--option=rounds=8", "--json", cwd=tmp_path, timeout=600)
    assert process.returncode == 0, process.stderr
    summary = json.loads(process.stdout)
    certified_losses = {entry["plant"]: entry["loss"] for entry in summary["certified_losses"]}
    assert list(certified_losses) == ["plant.A.1.0=-3", "plant.A.1.0=-2.25", "plant.A.1.0=-1.5"]
    assert summary["certified_loss"] == min(certified_losses.values()) >= 0.03

    # An independent check of the file: the second moment decays in a simulation without lossyloop's loop.
    policy, generator = Policy(tmp_path / "policy.onnx"), np.random.default_rng(0)
    assert policy.metadata["A"] == [[0, 1], [-1.5, 0.5]]
    for alpha in (1.5, 3):
        x = generator.uniform(-0.01, 0.01, (500, 2))
        initial_moment = np.mean(x**2)
        for _ in range(80):
            u = policy(x) * (generator.random((len(x), 1)) >= 0.03)
            x = x @ np.array([[0, 1], [-alpha, 0.5]]).T + u * [0, 0.4]
        assert np.mean(x**2) < 0.1 * initial_moment
