"""Seconds to the first stabilizing policy: `lossyloop.train` against Stable-Baselines3's DDPG.

Both get the same scaled environment, one thread, μ(x) − μ(0) as the policy, and the same test after
every 50 updates. Imports and a warm-up are left out for both. The peer's clock stops during the
tests; ours does not. The peer runs with the paper's reward and with the two settings that did best
in a trial on other seeds, and the ratio is taken to the fastest of them on each plant.
"""

import argparse
import math
import time
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DDPG
from stable_baselines3.common.noise import NormalActionNoise
from training_plants import PLANTS

import lossyloop
from lossyloop.training.evaluation import evaluate_policy
from lossyloop.training.result import TrainingRound

COMMON_SETTINGS = {"gamma": 0.9, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}, "device": "cpu"}
PEERS = {  # the environment's arguments, and the peer's
    "SB3, paper's reward": ({"reward": "paper", "length": 2}, {"tau": 0.01}),
    "SB3, cost": ({"reward": "cost", "length": 10}, {"tau": 0.01}),
    "SB3, cost, high rates": ({"reward": "cost", "length": 2}, {"tau": 0.05, "learning_rate": 5e-3}),
}


class Stabilized(Exception):
    pass


def time_lossyloop_training(plant: str, seed: int) -> tuple[float, float]:
    """Return the seconds to a stabilizing policy and the updates/s, including exploration and tests."""

    def stop_if_stabilized(record: TrainingRound) -> None:
        if record.stabilizes:
            raise Stabilized(record.updates)

    start_time = time.perf_counter()
    try:
        training = lossyloop.train(PLANTS[plant], seed=seed, progress=stop_if_stabilized)
    except Stabilized as stop:
        seconds = time.perf_counter() - start_time
        return seconds, stop.args[0] / seconds
    return math.inf, training.curve[-1].updates / training.seconds


def time_peer_training(name: str, plant: str, seed: int, timeout: float) -> tuple[float, float]:
    arguments, settings = PEERS[name]
    start_time = time.perf_counter()
    env = lossyloop.make_env(PLANTS[plant], nominal=True, **arguments)
    m = len(env.input_bound)
    noise = NormalActionNoise(np.zeros(m), np.full(m, 0.1))
    model = DDPG("MlpPolicy", env, action_noise=noise, seed=seed, **COMMON_SETTINGS, **settings)
    model.learn(model.learning_starts)
    seconds = time.perf_counter() - start_time

    def compute_input(x: Any) -> Any:
        action = model.predict(np.vstack([x / env.state_scale, 0 * x[:1]]), deterministic=True)[0]
        return np.clip(action[:-1] - action[-1], -1, 1) * env.input_bound

    while True:
        start_time = time.perf_counter()
        model.learn(50, reset_num_timesteps=False)
        seconds += time.perf_counter() - start_time
        update_rate = (model.num_timesteps - model.learning_starts) / seconds
        if evaluate_policy(env.task, compute_input, seed, 2**40).stabilizes:
            return seconds, update_rate
        if seconds > timeout:
            return math.inf, update_rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one seed")
    parser.add_argument("--seeds", type=int, default=11)
    parser.add_argument("--limit", type=float, default=5.0, help="seconds after which the peer is stopped")
    parser.add_argument("--plant", choices=PLANTS, action="append", help="repeatable; the default is paper")
    arguments = parser.parse_args()
    seeds, timeout = 1 if arguments.quick else arguments.seeds, arguments.limit
    torch.set_num_threads(1)
    time_lossyloop_training("paper", 999)  # warm-up
    time_peer_training("SB3, cost", "paper", 999, 0)
    for plant in arguments.plant or ["paper"]:
        rows = [
            [
                time_lossyloop_training(plant, seed),
                *(time_peer_training(name, plant, seed, timeout) for name in PEERS),
            ]
            for seed in range(seeds)
        ]
        seconds, rates = np.array(rows).T
        medians = np.median(seconds, axis=1)
        print(f"{plant:<24}{'stabilized':>11}{'median s':>10}{'updates/s':>11}")
        for name, times, median, rate in zip(["lossyloop", *PEERS], seconds, medians, rates, strict=True):
            median_text = f"{median:.3f}" if median < math.inf else f"> {timeout:g}"
            count_text = f"{np.isfinite(times).sum()} of {seeds}"
            print(f"{name:<24}{count_text:>11}{median_text:>10}{np.median(rate):>11.0f}")
        best = medians[1:].min()
        qualifier = "" if best < math.inf else "over "
        print(
            f"the fastest peer takes {qualifier}{min(best, timeout) / medians[0]:.1f} times as long\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
