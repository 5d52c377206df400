"""Train with Stable-Baselines3, and export the policy as a file for the `ddpg` controller.

python examples/sb3_export.py sb3.onnx [STEPS]
lossyloop run ddpg --set controller.policy=sb3.onnx
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import DDPG
from stable_baselines3.common.noise import NormalActionNoise

import lossyloop
from lossyloop.training.environment import LoopEnv


class UnscaledActor(torch.nn.Module):
    """The actor from x to u: the environment's scaling is inverted, and μ(0) is subtracted."""

    def __init__(self, model: DDPG, env: LoopEnv) -> None:
        super().__init__()
        self.actor = model.actor
        self.state_scale = torch.tensor(env.state_scale, dtype=torch.float32)
        self.input_bound = torch.tensor(env.input_bound, dtype=torch.float32)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Map states of shape (batch, n) to inputs of shape (batch, m)."""
        action = self.actor(x / self.state_scale) - self.actor(0 * x)
        return action.clamp(-1, 1) * self.input_bound


def create_model(env: LoopEnv, seed: int) -> DDPG:
    """Create an untrained agent."""
    m = len(env.input_bound)
    return DDPG(
        "MlpPolicy",
        env,
        gamma=0.9,
        tau=0.01,
        batch_size=128,
        action_noise=NormalActionNoise(np.zeros(m), np.full(m, 0.1)),
        policy_kwargs={"net_arch": [64, 64]},
        seed=seed,
        device="cpu",
    )


def export_policy(model: DDPG, env: LoopEnv, path: Path) -> None:
    """Write a self-contained ONNX file whose input and output have a dynamic batch axis."""
    with path.open("xb") as file, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            UnscaledActor(model, env),
            (torch.zeros(1, len(env.state_scale)),),
            file,
            input_names=["x"],
            output_names=["u"],
            dynamic_axes={"x": {0: "batch"}, "u": {0: "batch"}},
            dynamo=False,  # this exporter needs no package beyond onnx
        )


if __name__ == "__main__":
    policy_path = Path(sys.argv[1] if len(sys.argv) > 1 else "sb3.onnx")
    if policy_path.exists():
        sys.exit(f"{policy_path} already exists")
    torch.set_num_threads(1)
    environment = lossyloop.make_env("ddpg", nominal=True, length=10)
    trained_model = create_model(environment, seed=0).learn(int(sys.argv[2]) if len(sys.argv) > 2 else 6000)
    export_policy(trained_model, environment, policy_path)
    print(lossyloop.simulate("ddpg", set={"controller.policy": policy_path}))
