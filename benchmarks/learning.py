"""Policy iteration: the speed of its plants and learner, and with --quality what it learns.

Run `python benchmarks/learning.py [--quick] [--quality]` on an idle machine.
"""

import argparse
import time
from typing import Any

import numpy as np

import lossyloop
from lossyloop import Loop, Scenario, design

LQR = {"controller": {"kind": "lqr"}}


def measure_step_rate(scenario: str, overrides: dict[str, Any], runs: int, steps: int) -> float:
    """Return the best rate of three, including learning and excluding construction."""
    best_rate = 0.0
    for _ in range(3):
        loop = Loop(Scenario.load(scenario, overrides), range(runs))
        start_time = time.perf_counter()
        for _ in range(steps):
            loop.step()
        best_rate = max(best_rate, runs * steps / (time.perf_counter() - start_time))
    return best_rate


def build_large_scenario(n: int) -> Scenario:
    rng, m = np.random.default_rng(n), max(1, n // 5)
    A, B = rng.normal(size=(n, n)) / np.sqrt(n) - 1.2 * np.eye(n), rng.normal(size=(n, m))
    plant = design.system(A, B, time="continuous", period=0.01)
    return Scenario.load(plant, {"controller.kind": "pi-online"})


def measure_deferred_work(scenario: Scenario, step_count: int) -> tuple[float, int | None]:
    """Return the longest deferred work after a command, and the step at which learning converges.

    The run is repeated, and each step counts with its minimum time, which excludes preemption.
    """
    times = np.full(step_count, np.inf)
    for _ in range(3):
        loop = Loop(scenario)
        run_deferred_work = loop.controller.run_deferred_work
        loop.controller.run_deferred_work = lambda: None  # so that Loop.step leaves it to be timed here
        for k in range(step_count):
            loop.step()
            start_time = time.perf_counter()
            run_deferred_work()
            times[k] = min(times[k], time.perf_counter() - start_time)
    return times.max(), loop.controller.build_report()["learning"]["converged_at"]


def report_speed(quick: bool) -> None:
    steps, runs = (300, 200) if quick else (3000, 2000)
    print(f"{'steps/s':<34}{'1 run':>12}{f'{runs} runs':>14}")
    for scenario in ("pendulum-lossy", "cart-pole", "reactor"):
        for name, overrides in (("lqr", LQR), ("pi-online", {})):
            single_rate, batch_rate = (
                measure_step_rate(scenario, overrides, count, steps // 3) for count in (1, runs)
            )
            print(f"{f'{scenario}, {name}':<34}{single_rate:>12,.0f}{batch_rate:>14,.0f}")
    print(f"\n{'work after one command':<34}{'period':>12}{'longest':>14}{'converged at':>14}")
    cases = {name: Scenario.load(name) for name in ("pendulum-lossy", "pendulum-realtime", "cart-pole")}
    cases |= {f"{n} states": build_large_scenario(n) for n in ((10,) if quick else (10, 50))}
    for name, scenario in cases.items():
        seconds, step = measure_deferred_work(scenario, steps)
        period = scenario.data["clock"]["period"]
        print(f"{name:<34}{period * 1e3:>9g} ms{seconds * 1e3:>11.2f} ms{step or 'never':>14}")


def report_quality(quick: bool) -> None:
    on_policy = {"controller.method": "on-policy"}
    cases = [
        ("pendulum", {"steps": 3000} if quick else {}),
        ("pendulum", on_policy | ({"steps": 3000} if quick else {})),
        ("pendulum-lossy", {"channel.actuator.loss": 0}),
        ("pendulum-lossy", {}),
        ("pendulum-lossy", on_policy),
        ("pendulum-lossy", {"channel.sensor.loss": 0.2, "channel.ack.loss": 0.2}),
        *(("pendulum-lossy", {"plant.measurement_noise": s, "steps": 6000}) for s in (1e-5, 1e-4, 1e-3)),
        ("reactor", {}),
        ("reactor", {"plant.measurement_noise": 1e-3}),
        ("cart-pole", {}),
    ]
    print("converged    time   error   worst      cost  exploit       K0  (medians; worst converged error)")
    for scenario, overrides in cases[:4] if quick else cases:
        forecast = lossyloop.forecast(scenario, runs=20 if quick else 200, set=overrides)
        seconds, error, cost, exploitation_cost, K0 = np.median(
            [
                forecast.time,
                forecast.gain_error,
                forecast.cost,
                forecast.exploitation,
                forecast.without_learning,
            ],
            axis=1,
        )
        worst = forecast.gain_error[forecast.converged].max(initial=0)
        print(
            f"{forecast.converged.mean():>9.1%}{seconds:>8.3g}{error:>8.2%}{worst:>8.2%}"
            f"{cost:>10.4g}{exploitation_cost:>9.4g}{K0:>9.4g}  {scenario} {overrides or ''}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small version, in a few seconds")
    parser.add_argument("--quality", action="store_true", help="gains and costs instead of speed")
    arguments = parser.parse_args()
    with np.errstate(all="ignore"):
        (report_quality if arguments.quality else report_speed)(arguments.quick)
