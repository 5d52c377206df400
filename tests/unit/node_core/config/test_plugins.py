import shutil
import subprocess
import sys

import numpy as np
import pytest
import tomli_w
from support import ROOT, is_within_binomial_bounds, read_trace_bytes, step_batch

import lossyloop
from lossyloop.simulation.loop import Loop
from node_core.errors import BadInput

EXAMPLE = ROOT / "examples/own_parts.toml"
PLUGIN_SOURCE = """
import numpy as np

class Paper:
    states, inputs = 2, 1
    def step(self, x, u):
        return [x[1], -1.5 * x[0] + 0.5 * x[1] + 0.4 * u[0]]

class TransitionChecker:
    def act(self, k, x):
        return 3.75 * x[0] - 1.25 * x[1]
    def learn(self, x, applied, x_next):
        assert np.allclose(Paper().step(x, applied), x_next), "wrong pairing"
        if not applied.any():
            raise KeyError("received a loss")

class WrongInputCount:
    def act(self, k, x):
        return x

class NanOutput:
    def act(self, k, x):
        return [np.nan if k % 2 else 1.0]

class Adaptive:
    def __init__(self, theta, gamma=0.01, a=None):
        self.theta, self.gamma = theta, gamma
    def act(self, k, x):
        self.theta[0] += self.gamma * x[0] ** 2
        return -self.theta[0] * x[0]

class Cart:
    states, inputs = 1, 1
    def __init__(self, M=1.0, m=0.1):
        self.out = np.zeros(1)
    def step(self, x, u):
        self.out[:] = 2 * x + u
        return self.out

class Noisy(Paper):
    def __init__(self, noise=0.1): ...

import math

class Exponential:
    states, inputs = 1, 1
    def step(self, x, u):
        return math.exp(x[0]) - 1 + u[0]

class Cubic:
    states, inputs = 1, 1
    def derivative(self, x, u):
        return x[0] ** 3 + math.sin(x[0]) + u[0]
"""


@pytest.fixture(autouse=True)
def plugin_module(tmp_path, monkeypatch):
    (tmp_path / "parts.py").write_text(PLUGIN_SOURCE)
    monkeypatch.chdir(tmp_path)


def test_example_plugins_converge_under_plugin_loss_model():
    result = lossyloop.simulate(EXAMPLE, set={"steps": 2000})
    assert result.summary["final_norm"] < 1e-6
    assert is_within_binomial_bounds((~result.delivered[result.k % 100 >= 50]).sum(), 1000, 0.6)


def test_plugins_single_run_equals_batch_row():
    _, steps = step_batch(EXAMPLE, range(3), 200)
    np.testing.assert_array_equal(
        lossyloop.simulate(EXAMPLE, set={"run": 2}).x, [step.x[2] for step in steps]
    )


def test_discrete_plugin_plant_is_linearized_for_controller():
    result = lossyloop.simulate(set={"plant": {"kind": "parts:Paper", "x0": [1, -1]}, "steps": 20})
    np.testing.assert_allclose(result.x, lossyloop.simulate().x[:20], atol=1e-7)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("parts:TransitionChecker", "raised KeyError: 'received a loss' (parts.py, line 15)"),
        ("parts:WrongInputCount", "1 number"),
    ],
)
def test_plugin_failure_aborts_with_cause(kind, reason):
    result = lossyloop.simulate(set={"controller": {"kind": kind}})
    assert result.status == "aborted"
    assert reason in result.summary["reason"]


def test_command_not_finite_never_reaches_plant():
    result = lossyloop.simulate(set={"controller": {"kind": "parts:NanOutput"}, "channel": None, "steps": 6})
    assert result.applied[:, 0].tolist() == [1, 0] * 3
    assert "no finite command to send at 3 steps" in result.summary["notes"][-1]


@pytest.mark.parametrize("table", ["plant", "controller", "channel"])
def test_run_directory_plugin_module_deleted_repeats_from_copy(tmp_path, table):
    scenario = {"steps": 20, "plant": {"A": 0.5, "B": 1}, "controller": {"kind": "lqr"}}
    scenario[table] = lossyloop.Scenario.load(EXAMPLE).data[table]
    (tmp_path / "mine").mkdir()
    shutil.copy(EXAMPLE.with_suffix(".py"), tmp_path / "mine")
    (tmp_path / "mine/mine.toml").write_text(tomli_w.dumps(scenario))
    lossyloop.simulate("mine/mine.toml", out="first")
    shutil.rmtree(tmp_path / "mine")
    script = "import lossyloop; lossyloop.simulate('first', out='second')"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert read_trace_bytes("first") == read_trace_bytes("second")


@pytest.mark.parametrize("extra_arguments", [{}, {"a": 2}])
def test_sweep_mutable_plugin_arguments_are_copied_per_run(extra_arguments):
    controller = {"kind": "parts:Adaptive", "theta": [0.1]} | extra_arguments
    scenario = {"steps": 10, "plant": {"A": 0.9, "B": 1, "x0": [1]}, "controller": controller}
    assert lossyloop.sweep(scenario, runs=2).runs["cost"].tolist() == [lossyloop.simulate(scenario).cost] * 2


def test_plugin_plant_reused_output_array_linearizes_correctly():
    plant = Loop({"steps": 1, "plant": {"kind": "parts:Cart"}, "controller": {"kind": "lqr"}}).plant
    assert (plant.model.A.item(), plant.model.B.item()) == (2, 1)


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        ({"kind": "parts:Cart", "m": 0.2}, "M cannot be told from m"),
        ({"kind": "parts:Noisy"}, "plant.noise"),
        ({"kind": "parts:Paper", "nois": 1}, "did you mean 'noise'"),
    ],
)
def test_plugin_argument_unknown_or_ambiguous_is_rejected(plant, message):
    with pytest.raises(BadInput, match=message):
        Loop({"steps": 1, "plant": plant, "controller": {"kind": "lqr"}})


def test_sweep_directory_contains_imported_and_scheduled_files(tmp_path):
    # The module is in the working directory, and has the name of one in the standard library.
    (tmp_path / "queue.py").write_text("from always_lost import Always")
    (tmp_path / "always_lost.py").write_text("class Always:\n    def lost(self, k, rng): return True")
    (tmp_path / "none.csv").write_text("lost\n0\n")
    losses = {2: {"kind": "queue:Always"}, 4: {"kind": "trace", "file": "none.csv"}}
    changes = [{"step": k, "key": "channel.actuator.loss", "value": loss} for k, loss in losses.items()]
    sweep = lossyloop.sweep(set={"change": changes, "channel.actuator.loss": 0, "steps": 9}, runs=2)
    assert sweep.runs["lost"].tolist() == [2, 2]
    files = {file.name for file in (sweep.directory / "cells/0").iterdir()}
    assert files >= {"queue.py", "always_lost.py", "none.csv"}


@pytest.mark.parametrize("kind", ["parts:Exponential", "parts:Cubic"])
def test_plugin_plant_math_overflow_diverges(kind):
    scenario = {"steps": 20, "plant": {"kind": kind}, "controller": {"kind": "gain", "K": 0}}
    assert lossyloop.sweep(scenario, set={"plant.x0": 3}, runs=2).cells["diverged"] == 1


def test_plugins_same_name_in_two_directories_import_separately(tmp_path):
    for gain in (1, 2):
        (directory := tmp_path / str(gain)).mkdir()
        (directory / "own_gain.py").write_text(f"K = {gain}")
        (directory / "law.py").write_text(
            "from own_gain import K\nclass Law:\n    def act(self, k, x): return K"
        )
        (directory / "scenario.toml").write_text('steps=1\nplant={A=1, B=1}\ncontroller.kind="law:Law"')
        assert lossyloop.simulate(directory).applied.item() == gain


@pytest.mark.parametrize("command", ["simulate", "run"])
@pytest.mark.parametrize("working_directory", [".", "project"])
def test_plugin_module_named_channel_loads_beside_scenario(tmp_path, command, working_directory):
    project = tmp_path / "project"
    project.mkdir()
    (project / "channel.py").write_text("class OddLoss:\n    def lost(self, k, rng): return k % 2 == 1")
    (project / "loop.toml").write_text(
        'steps = 6\nplant = { A = 0.5, B = 1 }\ncontroller.kind = "lqr"\n'
        'channel.actuator.loss.kind = "channel:OddLoss"'
    )
    # As the installed script does, and unlike plain `python -m`, -P keeps the working directory off sys.path.
    arguments = ["-P", "-m", "lossyloop", command, project / "loop.toml", "--out", tmp_path / "out"]
    completed = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path / working_directory, capture_output=True, text=True
    )
    assert completed.returncode == 0, completed.stderr
    assert lossyloop.load(tmp_path / "out").cause.tolist() == ["none", "injected"] * 3
    shutil.rmtree(project)
    assert lossyloop.simulate(tmp_path / "out").cause.tolist() == ["none", "injected"] * 3
