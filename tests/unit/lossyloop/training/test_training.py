"""Training, and the Gymnasium environment."""

from unittest import mock

import control
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support import run_cli

import lossyloop
from controller_node.policy import Policy
from lossyloop.training.settings import load_settings
from lossyloop.training.task import create_task

pytestmark = pytest.mark.xdist_group("torch")  # so that only one worker imports torch


@pytest.fixture(autouse=True)
def torch():
    return pytest.importorskip("torch")


def create_agent(preset="default", overrides=None, **settings):
    from lossyloop.training import ddpg

    task = create_task(lossyloop.Scenario.load("ddpg", overrides))
    return ddpg.DDPGAgent([task], load_settings(preset, settings), 0)


def load_policy(content, directory):
    (directory / "p.onnx").write_bytes(content)
    return Policy(directory / "p.onnx")


@pytest.mark.parametrize(("n", "m"), [(1, 1), (3, 2), (6, 2)])
def test_train_random_plant_approaches_lqr_cost(tmp_path, n, m):
    generator = np.random.default_rng(n)
    A, B = generator.normal(size=(n, n)), generator.normal(size=(n, m))
    A *= 1.3 / np.abs(np.linalg.eigvals(A)).max()
    training = lossyloop.train({"steps": 1, "plant": {"A": A, "B": B}})
    policy, x = load_policy(training.policy, tmp_path), generator.uniform(-1, 1, (100, n))
    optimum, cost = np.sum(x @ control.dlqr(A, B, np.eye(n), np.eye(m))[1] * x), 0.0
    for _ in range(100):
        u = policy(x)
        x, cost = x @ A.T + u @ B.T, cost + np.sum(x**2) + np.sum(u**2)
    assert training.stabilizes and 0.999 < cost / optimum < 1.1


def test_train_stabilizes_pendulum_and_moderate_loss_but_not_extreme_loss():
    pendulum = {"steps": 1, "clock": {"period": 0.01}, "plant": {"kind": "pendulum", "x0": [0.1, 0]}}
    assert lossyloop.train(pendulum, rounds=6).stabilizes
    assert lossyloop.train("ddpg", loss="15%", rounds=6).stabilizes
    assert not lossyloop.train("ddpg", loss=0.9, rounds=3).stabilizes


def test_train_same_seed_gives_identical_policy():
    first, repeated, other = (lossyloop.train("ddpg", seed=seed, rounds=1) for seed in (1, 1, 2))
    assert first.policy == repeated.policy and first.evaluation != other.evaluation


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_exported_policy_equals_actor_and_target_actions_respect_bound(tmp_path, torch, preset):
    from lossyloop.training.export import compute_inputs, export_policy

    agent = create_agent(preset, {"plant.input_limit": 2})
    with torch.no_grad():
        for weights in (*agent.actor.parameters(), *agent.target_actor.parameters()):
            weights *= 30
    policy = load_policy(export_policy(agent.actor, agent.tasks[0], {}), tmp_path)
    x = np.random.default_rng(0).normal(0, 20, (200, 2))
    assert policy(x) == pytest.approx(compute_inputs(agent.actor, agent.tasks[0], x), abs=1e-3)
    assert not policy(np.zeros((1, 2))).any()
    target_actions = []
    agent.target_critics[0].register_forward_pre_hook(lambda _, inputs: target_actions.append(inputs[1]))
    agent.compute_td_targets(torch.zeros(200, 1), torch.tensor(x).float(), torch.ones(200, 1))
    assert 1.5 < target_actions[0].abs().max().item() * agent.tasks[0].input_scale[0] <= 2 + 1e-6


def test_td_target_bootstraps_after_truncation_but_not_after_termination(torch):
    agent = create_agent("paper", episode_length=1, episodes=200)
    agent.collect_episodes()
    _, _, reward, x_next, nonterminal, _ = agent.replay_buffers[0].sample_minibatch(
        1000, torch.Generator().manual_seed(0)
    )
    terminal = (x_next.norm(dim=1) > 10)[:, None]
    assert terminal.sum() < 500 and torch.equal(
        agent.compute_td_targets(reward, x_next, nonterminal) == reward, terminal
    )
    agent = create_agent("paper", episodes=200)
    agent.collect_episodes()
    _, _, reward, x_next, nonterminal, _ = agent.replay_buffers[0].sample_minibatch(
        1000, torch.Generator().manual_seed(0)
    )
    terminal = x_next.norm(dim=1) > 10
    assert terminal.any() and (agent.compute_td_targets(reward, x_next, nonterminal)[terminal] == -100).all()


def test_train_interrupted_keeps_best_policy_and_refuses_overwrite(tmp_path):
    policy_path = tmp_path / "p.onnx"

    def interrupt_at_third_round(latest_round):
        assert Policy(policy_path).metadata["updates"] <= latest_round.updates
        if latest_round.updates == 150:
            raise KeyboardInterrupt

    training = lossyloop.train("ddpg", out=policy_path, progress=interrupt_at_third_round)
    assert (
        training.stopped == "interrupted" and Policy(policy_path).metadata["updates"] == training.best.updates
    )
    assert (
        len(policy_path.with_suffix(".csv").read_text().splitlines()) == 4
        and policy_path.with_suffix(".png").exists()
    )
    with pytest.raises(lossyloop.BadInput, match="already exists"):
        lossyloop.train("ddpg", out=policy_path)
    assert policy_path.read_bytes() == training.policy


def test_train_interrupted_in_final_evaluation_writes_all_files(tmp_path):
    callback = mock.Mock(side_effect=[KeyboardInterrupt, None])
    training = lossyloop.train("ddpg", out=tmp_path / "p.onnx", rounds=1, on_final_evaluation=callback)
    assert (training.stopped, callback.call_count) == ("last round", 2)
    assert {file.name for file in tmp_path.iterdir()} == {"p.onnx", "p.csv", "p.png"}


def test_train_command_reports_unstable_policy_and_unknown_option(tmp_path):
    process = run_cli("train", "--loss=90%", "--option=rounds=1", cwd=tmp_path)
    assert "DOES NOT STABILIZE" in process.stdout and "does not stabilize" in process.stderr
    assert process.returncode == 1 and Policy(tmp_path / "policy.onnx").metadata["stabilizes"] is False
    process = run_cli("train", "--option=round=1", cwd=tmp_path)
    assert process.returncode == 2 and "did you mean 'rounds'" in process.stderr


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("nominal", [False, True])
@pytest.mark.parametrize("scenario", ["aqc", "reactor", "pendulum-lossy", "cart-pole"])
def test_make_env_passes_gymnasium_checker(scenario, nominal):
    check_env(lossyloop.make_env(scenario, nominal=nominal))


def test_environment_episode_equals_simulation():
    scenario = lossyloop.Scenario.load("aqc", {"controller": {"kind": "gain", "K": [0, 0], "start": 1}})
    overrides = {"plant.A": [[0, 1], [-0.5, 0.5]], "plant.noise": 0.01, "steps": 23}
    expected, env = lossyloop.simulate(scenario, set=overrides).x, lossyloop.make_env(scenario, set=overrides)
    states = [env.reset(seed=1)[1]["x"]]
    steps = [env.step(np.zeros(1, np.float32)) for _ in range(23)]
    assert np.array_equal(states + [step[4]["x"] for step in steps[:-1]], expected)
    assert [step[2:4] for step in steps] == [(False, False)] * 22 + [(False, True)]
