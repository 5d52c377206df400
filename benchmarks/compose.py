"""The compose stack: its start-up time, and its loop compared with the same loop in plain processes.

It builds on LOSSYLOOP_TEST_BASE, such as debian:bookworm-slim, or else as the tests do.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from harness import parse_quick_flag, print_result, start_mosquitto

import lossyloop

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from compose.engine import build_images, get_skip_reason, run_docker
from compose.stack import LOOP_SERVICES, Stack
from support import read_summary, wait_until

for name in [name for name in os.environ if name.startswith("LOSSYLOOP_") and "_TEST_" not in name]:
    del os.environ[name]


def run_in_containers(images: str, scenario: str, overrides: dict) -> dict:
    settings = " ".join(f"{key}={value}" for key, value in overrides.items())
    with (
        tempfile.TemporaryDirectory() as directory,
        Stack(images, directory, scenario=scenario, set=settings) as stack,
    ):
        stack.run_compose("up", "-d", "plant")
        assert stack.wait_for_exit_codes(*LOOP_SERVICES) == [0] * len(LOOP_SERVICES)
        return read_summary(stack.list_run_directories()[0])


def compare_deployments(
    images: str, scenario: str, overrides: dict, round_count: int
) -> dict[str, list[dict]]:
    summaries: dict[str, list[dict]] = {"containers": [], "processes": []}
    with start_mosquitto() as url:
        for _ in range(round_count):
            summaries["containers"].append(run_in_containers(images, scenario, overrides))
            summaries["processes"].append(lossyloop.run(scenario, set=overrides, broker=url).summary)
    for deployment, deployment_summaries in summaries.items():
        assert all(summary["status"] == "completed" for summary in deployment_summaries), (
            deployment,
            deployment_summaries,
        )
    return summaries


def measure_demo(images: str) -> None:
    with tempfile.TemporaryDirectory() as directory, Stack(images, directory) as stack:
        start_time = time.monotonic()
        stack.run_compose("up", "-d")
        wait_until(stack.list_run_directories)
        print_result("the demo, from `up` to its first step", f"{time.monotonic() - start_time:.1f} s")
        stack.run_compose("up", "--wait")
        for line in run_docker("stats", "--no-stream", "--format", "{{.Name}} {{.MemUsage}}").splitlines():
            if line.startswith(stack.name):
                name, memory = line.split()[:2]
                print_result(f"  memory of the {name.split('-')[-2]} container", memory)
        start_time = time.monotonic()
        stack.run_compose("down")
        print_result("  `down`, with the plot", f"{time.monotonic() - start_time:.1f} s")


def main() -> None:
    quick = parse_quick_flag(__doc__)
    if reason := get_skip_reason():
        sys.exit(reason)
    with build_images() as images:
        measure_demo(images)
        steps, seconds, round_count = (2000, 2, 1) if quick else (10_000, 10, 2)
        for deployment, runs in compare_deployments(images, "aqc", {"steps": steps}, round_count).items():
            speed = median(summary["steps_per_second"] for summary in runs)
            print_result(f"lockstep AQC, {steps:,} steps, in {deployment}", f"{speed:,.0f} steps/s")
        # The large bound keeps the run from diverging during a scheduling stall.
        realtime_overrides = {"steps": 1000 * seconds, "clock.period": 0.001, "plant.bound": 1e100}
        for deployment, (run,) in compare_deployments(images, "demo", realtime_overrides, 1).items():
            round_trip = run["round_trip"]
            text = f"{run['deadline_miss_rate']:.2%} missed; round trip p50 {round_trip['p50'] * 1e3:.2f} ms"
            print_result(
                f"real time at 1 kHz for {seconds} s, in {deployment}",
                f"{text}, p99 {round_trip['p99'] * 1e3:.2f} ms",
            )


if __name__ == "__main__":
    main()
