"""Lockstep AQC over Mosquitto, interleaved with a plain aiomqtt baseline and with bare sockets."""

import os
import tempfile
from collections import defaultdict
from statistics import median
from unittest import mock

from harness import build_random_scenario, parse_quick_flag, print_result, run_peer, start_mosquitto

import lossyloop


def compare_variants(
    name: str, scenario: lossyloop.Scenario, url: str, round_count: int, *, include_bare_sockets: bool = False
) -> None:
    """Run every variant once in each round. A ratio is the median of the rounds' ratios."""
    speeds = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        simulated = lossyloop.simulate(scenario, out=directory)

        def run_lossyloop(broker: str | None) -> list[float]:
            result = lossyloop.run(scenario, broker=broker)
            return [result.summary["steps_per_second"], result.cost]

        variants = {
            "baseline": lambda: run_peer("plain_aiomqtt.py", url, directory),
            "lossyloop, same broker": lambda: run_lossyloop(url),
            "lossyloop, its own Mosquitto": lambda: run_lossyloop(None),
        }
        if include_bare_sockets:
            steps = simulated.summary["steps"]
            variants["bare sockets, same broker"] = lambda: run_peer("bare_sockets.py", url, steps)
        for _ in range(round_count):
            for variant, run_variant in variants.items():
                speed, *cost = run_variant()
                assert cost in ([], [simulated.cost]), f"{variant} has cost {cost}; expected {simulated.cost}"
                speeds[variant].append(speed)
    for variant, values in speeds.items():
        ratio = median(value / baseline for value, baseline in zip(values, speeds["baseline"], strict=True))
        print_result(f"{name}: {variant}", f"{median(values):7,.0f} steps/s  {ratio:.2f}×")
    print_speed(f"{name}: the simulator, no MQTT", simulated)


def print_speed(label: str, result: lossyloop.Result) -> None:
    print_result(label, f"{result.summary['steps_per_second']:7,.0f} steps/s")


def main() -> None:
    quick = parse_quick_flag(__doc__)
    steps, round_count = (1000, 1) if quick else (8000, 5)
    aqc = lossyloop.Scenario.load("aqc", {"steps": steps, "plant.noise": 0.01})
    with start_mosquitto() as url:
        compare_variants("2 states", aqc, url, round_count, include_bare_sockets=True)
        for n in () if quick else (10, 50):
            scenario = lossyloop.Scenario.load(build_random_scenario(n, steps // 2))
            compare_variants(f"{n} states", scenario, url, 3)
    with start_mosquitto(tcp_nodelay=False) as url:
        print_speed("a default Mosquitto, with Nagle's algorithm", lossyloop.run(aqc, broker=url))
    with mock.patch.dict(os.environ, PATH=""):
        print_speed("amqtt", lossyloop.run(aqc))


if __name__ == "__main__":
    main()
