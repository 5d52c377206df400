"""Several loops on one medium: the simulator's time by the number of loops, and twenty loops in real time."""

import os
import time

import numpy as np
from harness import parse_quick_flag, print_result

import lossyloop
from lossyloop.simulation.loop_group import LoopGroup

REALTIME_LOOP_COUNT = 20
REALTIME_RATE = 20


def build_scenario(loop_count: int, steps: int, **tables: dict) -> dict:
    """Return stable plants under LQR, so that no loop ends early, with a slot for every second loop."""
    return {
        "steps": steps,
        "medium": {"slots": loop_count // 2, "scheduler": "try-once-discard"},
        "plant": {"A": [[0, 1], [-0.5, 0.5]], "B": [[0], [0.4]], "noise": 0.01},
        "controller": {"kind": "lqr"},
        "loop": [{"name": "loop", "count": loop_count}],
    } | tables


def measure_simulator(loop_count: int, steps: int) -> None:
    """Print the time of the steps alone, and that of `simulate` with its set-up and files."""
    scenario = build_scenario(loop_count, steps)
    group = LoopGroup(scenario)
    start_time = time.perf_counter()
    with np.errstate(all="ignore"):
        while not group.has_ended:
            group.step()
    step_seconds = time.perf_counter() - start_time
    start_time = time.perf_counter()
    result = lossyloop.simulate(scenario)
    total_seconds = time.perf_counter() - start_time
    assert result.status == "completed", result.summary["reason"]
    print_result(
        f"simulator, {loop_count} loops, {steps} steps",
        f"{step_seconds / steps / loop_count * 1e6:.0f} µs a loop and step; simulate {total_seconds:.2f} s, "
        f"{total_seconds / loop_count * 1e3:.0f} ms a loop",
    )


def measure_miss_rate(seconds: int, links: list[str]) -> None:
    """Print the fraction of deadlines missed over MQTT, in total and by the worst loop."""
    scenario = build_scenario(
        REALTIME_LOOP_COUNT, REALTIME_RATE * seconds, clock={"mode": "realtime", "period": 1 / REALTIME_RATE}
    )
    scenario["medium"] |= {"links": links, "slots": REALTIME_LOOP_COUNT // 2 * len(links)}
    start_cpu_seconds, start_time = sum(os.times()[:4]), time.monotonic()
    result = lossyloop.run(scenario)
    cores = (sum(os.times()[:4]) - start_cpu_seconds) / (time.monotonic() - start_time)
    assert result.status == "completed", result.summary["reason"]
    summaries = [loop.summary for loop in result.loops.values()]
    miss_count = sum(summary["deadline_misses"] for summary in summaries)
    deadline_count = miss_count + sum(summary["delivered"] for summary in summaries)
    worst_rate = max(summary["deadline_miss_rate"] for summary in summaries)
    round_trip = max(summary["round_trip"]["p99"] for summary in summaries)
    print_result(
        f"{REALTIME_LOOP_COUNT} loops at {REALTIME_RATE} Hz for {seconds} s, links {'+'.join(links)}",
        f"{miss_count / deadline_count:.3%} of {deadline_count} missed; in the worst loop {worst_rate:.3%}, "
        f"round trip p99 {round_trip * 1e3:.1f} ms; {cores:.2f} cores",
    )


def main() -> None:
    quick = parse_quick_flag(__doc__)
    lossyloop.simulate(build_scenario(2, 1))  # the imports
    for loop_count in (2, 20, 200) if quick else (2, 5, 10, 20, 50, 100, 200):
        measure_simulator(loop_count, 200 if quick else 1000)
    for links in (["sensor"], ["sensor", "actuator"]):
        measure_miss_rate(5 if quick else 60, links)


if __name__ == "__main__":
    main()
