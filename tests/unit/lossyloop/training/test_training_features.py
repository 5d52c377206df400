"""Training at an operating point, with outputs, setpoints and buffers, and copies of the environment."""

import copy
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
from feature_scenarios import load_feature_scenario
from support import wait_until

import lossyloop
from controller_node.policy import Policy
from lossyloop import BadInput
from lossyloop.training.output_files import find_unused_policy_path, reserve_output_files
from lossyloop.training.settings import load_settings
from lossyloop.training.task import create_task

pytestmark = pytest.mark.xdist_group("torch")

# x⁺ = 1.2x − u rests at x = 50 under u = 10.
OFFSET_PLANT = {
    "steps": 40,
    "plant": {"A": 1.2, "B": -1, "x0": [51], "input_limit": {"min": 9.5, "max": 13}},
    "operating_point": {"x": [50]},
}


@pytest.fixture(autouse=True)
def torch():
    return pytest.importorskip("torch")


def simulate_policy(scenario, training, directory):
    path = directory / "trained.onnx"
    path.write_bytes(training.policy)
    table = lossyloop.Scenario.load(scenario).get_table("controller") | {"kind": "ddpg", "policy": str(path)}
    return lossyloop.simulate(scenario, set={"controller": table})


@pytest.mark.parametrize("overrides", [{}, {"controller": {"kind": "lqr", "A": 1.21}}])
def test_train_operating_point_and_asymmetric_limits_approaches_lqr_cost(overrides, tmp_path):
    scenario = lossyloop.Scenario.load(OFFSET_PLANT, overrides)
    training = lossyloop.train(scenario, rounds=5)
    result = simulate_policy(scenario, training, tmp_path)
    assert training.stabilizes and training.evaluation.tolerance == pytest.approx(0.05)
    assert (result.x[-1, 0], result.applied[-1, 0]) == pytest.approx((50, 10), abs=1e-3)
    riccati_solution = (1.44 + np.sqrt(1.44**2 + 4)) / 2
    assert 0.999 < result.cost / riccati_solution < 1.1


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("lowest_input", [9.5, 10])
def test_exported_policy_asymmetric_limits_equals_actor_within_limits(preset, lowest_input, torch, tmp_path):
    from lossyloop.training.ddpg import DDPGAgent
    from lossyloop.training.export import compute_inputs, export_policy

    overrides = {"plant.input_limit.min": lowest_input, "plant.A": 1.25, "operating_point.x": [40]}
    task = create_task(lossyloop.Scenario.load(OFFSET_PLANT, overrides))
    actor = DDPGAgent([task], load_settings(preset, {}), 0).actor
    with torch.no_grad():
        for weights in actor.parameters():
            weights *= 30
    (tmp_path / "p.onnx").write_bytes(export_policy(actor, task, {}))
    x = np.linspace(-1000, 1000, 201)[:, None]
    u = Policy(tmp_path / "p.onnx")(x)
    assert u == pytest.approx(compute_inputs(actor, task, x), abs=1e-3)
    assert lowest_input - 10 - 1e-4 < u.min() and u.max() < 3 + 1e-4 and np.ptp(u) > 0.4 * (10 - lowest_input)


@pytest.mark.parametrize(("name", "loss"), [("encoder", 0), ("actuator-trigger", "scenario")])
def test_train_outputs_and_reference_gives_policy_that_tracks(name, loss, tmp_path):
    scenario = load_feature_scenario(name, {"steps": 200})
    training = lossyloop.train(scenario, loss=loss, rounds=6)
    assert training.stabilizes
    assert simulate_policy(scenario, training, tmp_path).x[-1, 0] == pytest.approx(1, abs=0.05)


def test_train_packet_length_stabilizes_at_loss_that_fails_without_buffer():
    assert lossyloop.train("ddpg", set={"controller.packet_length": 6}, loss=0.7, rounds=6).stabilizes
    assert not lossyloop.train("ddpg", loss=0.7, rounds=6).stabilizes


def test_train_without_state_or_with_rest_input_outside_limits_is_refused():
    with pytest.raises(BadInput, match=r'needs the state, but estimator\.kind="none"'):
        lossyloop.train(load_feature_scenario("pid-without-estimator"))
    with pytest.raises(BadInput, match=r"plant\.input_limit"):
        lossyloop.train(OFFSET_PLANT, set={"operating_point": None, "plant.A": 0.5})


def test_train_terminated_before_first_round_leaves_no_file(spawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    process = spawn("train", "--option=updates=100000")
    wait_until(lambda: find_unused_policy_path().name == "policy-2.onnx")
    with pytest.raises(BadInput, match="another training"), reserve_output_files(tmp_path / "policy.onnx"):
        pass
    assert not list(tmp_path.glob("policy*"))  # so that SIGKILL leaves no empty policy either
    process.send_signal(signal.SIGTERM)
    assert "Traceback" not in process.communicate()[1] and process.returncode > 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("nominal", [False, True])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_environment_copy_continues_episode_with_its_own_actions(clone, nominal):
    env = lossyloop.make_env(set={"plant.noise": 0.1, "channel.actuator.loss": 0}, nominal=nominal)
    env = clone(env)
    env.reset()
    env.reset()
    env.step(np.array([0.1]))
    same, other = clone(env), clone(env)
    other_state = other.step(np.array([-0.5]))[4]["x"]
    np.testing.assert_equal(same.step(np.array([0.5])), step := env.step(np.array([0.5])))
    assert not np.allclose(other_state, step[4]["x"])
    np.testing.assert_equal(same.reset(), env.reset())


def test_environment_unseeded_episodes_differ():
    environments = [lossyloop.make_env(nominal=True) for _ in range(2)]
    assert len({tuple(env.reset()[1]["x"]) for env in environments * 2}) == 4


@pytest.mark.parametrize("imports", ["gymnasium, lossyloop", "lossyloop, gymnasium"])
def test_gymnasium_make_finds_id_in_either_import_order(imports):
    script = (
        f"import {imports}\nprint(gymnasium.make('lossyloop/Loop-v0', scenario='reactor').reset()[0].shape)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("(4,)\n", "")


def test_environment_operating_point_and_reference_are_subtracted():
    env = lossyloop.make_env(OFFSET_PLANT, set={"reference": {"value": [52]}}, input_bound=1)
    assert env.reset()[0] * env.state_scale == pytest.approx(51 - 52)
    assert env.step(np.array([-0.5]))[4]["x"] == pytest.approx(1.2 * 51 - (0.2 * 52 - 0.5))


@pytest.mark.parametrize(("name", "key"), [("kalman", "plant.C"), ("buffer", "controller.packet_length")])
def test_make_env_estimator_or_buffer_needs_nominal(name, key):
    with pytest.raises(BadInput, match=key):
        lossyloop.make_env(load_feature_scenario(name))
    assert lossyloop.make_env(load_feature_scenario(name), nominal=True).reset()[0].shape == (2,)
