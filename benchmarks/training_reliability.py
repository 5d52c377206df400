"""How many seeds of the default training stabilize each plant.

The `ddpg` controller evaluates the saved file on initial states not used in training:
95% of 200 states in [−1, 1]ⁿ must have a norm under 0.05 after 40 steps.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from training_plants import PLANTS

import lossyloop

UNDISTURBED = {"seed": 2024, "plant.x0": {"uniform": 1}, "plant.switch": None, "channel.actuator.loss": 0}


def evaluate_controller(plant: str, controller: dict[str, object]) -> tuple[float, float]:
    """Return the fraction of runs that settle, and their median cost."""
    scenario = lossyloop.Scenario.load(PLANTS[plant], UNDISTURBED | {"controller": controller})
    loop = lossyloop.Loop(scenario, range(200))
    with np.errstate(all="ignore"):
        for _ in range(40):
            loop.step()
    return float(np.mean(loop.plant.norm < 0.05)), float(np.median(loop.plant.cost))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one seed")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--plant", choices=PLANTS, action="append", help="repeatable; the default is all")
    arguments = parser.parse_args()
    seeds = 1 if arguments.quick else arguments.seeds
    print(f"{'plant':<20}{'stabilize':>10}{'worst fraction':>16}{'cost / LQR':>12}{'worst':>7}{'updates':>9}")
    for plant in arguments.plant or PLANTS:
        reference, rows = evaluate_controller(plant, {"kind": "lqr"})[1], []
        for seed in range(seeds):
            training = lossyloop.train(PLANTS[plant], seed=seed, preset=arguments.preset)
            with tempfile.TemporaryDirectory() as directory:
                (policy := Path(directory, "policy.onnx")).write_bytes(training.policy)
                fraction, cost = evaluate_controller(plant, {"kind": "ddpg", "policy": policy})
            rows.append((fraction, cost / reference, training.curve[-1].updates))
        fractions, costs, updates = np.array(rows).T
        print(
            f"{plant:<20}{f'{(fractions >= 0.95).sum()} of {seeds}':>10}{fractions.min():>16.1%}"
            f"{np.median(costs):>12.2f}{costs.max():>7.2f}{np.median(updates):>9.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
