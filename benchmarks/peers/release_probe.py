"""One measurement for release.py, of the lossyloop on PYTHONPATH. It uses only the documented API.

Usage: release_probe.py JOB, where JOB is the JSON of [measurement, scenario, overrides, arguments, broker].
"""

import json
import sys
import time

import lossyloop

WARM_UP = {"steps": 5}  # a first call imports modules and fills caches


def run_over_mqtt(scenario: str, overrides: dict, broker_url: str) -> dict:
    summary = lossyloop.run(scenario, set=overrides, broker=broker_url).summary
    assert summary["status"] == "completed", summary
    return summary


def measure_simulation_rate(scenario: str, overrides: dict) -> float:
    lossyloop.simulate(scenario, set=overrides | WARM_UP)
    start_time = time.perf_counter()
    summary = lossyloop.simulate(scenario, set=overrides).summary
    elapsed_seconds = time.perf_counter() - start_time
    assert summary["status"] == "completed", summary
    return summary["steps"] / elapsed_seconds


def measure_sweep_rate(scenario: str, overrides: dict, arguments: dict) -> float:
    lossyloop.sweep(scenario, set=overrides | WARM_UP, runs=10, workers=1)
    start_time = time.perf_counter()
    cells = lossyloop.sweep(scenario, set=overrides, **arguments).cells
    elapsed_seconds = time.perf_counter() - start_time
    assert (cells["diverged"] < 1).all(), "a batch stops early if all of its runs diverge"
    return cells["runs"].sum() * overrides["steps"] / elapsed_seconds


def main() -> None:
    measurement, scenario, overrides, arguments, broker_url = json.loads(sys.argv[1])
    measurements = {
        "lockstep": lambda: run_over_mqtt(scenario, overrides, broker_url)["steps_per_second"],
        "round_trip": lambda: 1e6 * run_over_mqtt(scenario, overrides, broker_url)["round_trip"]["p50"],
        "simulate": lambda: measure_simulation_rate(scenario, overrides),
        "sweep": lambda: measure_sweep_rate(scenario, overrides, arguments),
    }
    print(measurements[measurement]())


if __name__ == "__main__":
    main()
