"""Whole commands and Python calls, on small and large inputs; then memory, and many loops on one broker."""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import tomli_w
from harness import LOSSYLOOP, build_random_scenario, parse_quick_flag, print_result, start_mosquitto

import lossyloop


def format_median_time(action: Callable[[], object], repeat_count: int) -> str:
    times = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        action()
        times.append(time.perf_counter() - start_time)
    return f"{median(times):6.2f} s"


def build_command_action(directory: Path, *arguments: object, **options: object) -> Callable[[], object]:
    command_line = [*LOSSYLOOP, *map(str, arguments)]
    return lambda: subprocess.run(command_line, cwd=directory, capture_output=True, check=True, **options)


def measure_commands(directory: Path, repeat_count: int, sizes: tuple[int, ...]) -> None:
    for arguments in (["--help"], ["scenarios"], ["simulate"], ["run"], ["run", "ddpg"], ["analyze"]):
        print_result(
            f"lossyloop {' '.join(arguments)}",
            format_median_time(build_command_action(directory, *arguments), repeat_count),
        )
    print_result(
        "lossyloop run, on amqtt",
        format_median_time(
            build_command_action(directory, "run", env={"PATH": "", "HOME": Path.home()}), repeat_count
        ),
    )
    print_result("lossyloop.simulate()", format_median_time(lossyloop.simulate, repeat_count + 1))
    print_result("lossyloop.run()", format_median_time(lossyloop.run, repeat_count))
    for n in sizes:
        scenario = lossyloop.Scenario.load(build_random_scenario(n, 1000))
        (directory / "large.toml").write_text(tomli_w.dumps(scenario.data))
        for name in ("simulate", "run", "analyze"):
            print_result(
                f"lossyloop {name}, {n} states, 1,000 steps",
                format_median_time(build_command_action(directory, name, "large.toml"), 1),
            )
    long_run = {"steps": 100_000, "plant.noise": 0.01}
    print_result(
        "lossyloop.simulate, 100,000 steps, saved",
        format_median_time(lambda: lossyloop.simulate(set=long_run, out=directory / "long"), 1),
    )
    print_result(
        "lossyloop.load(...).x of that",
        format_median_time(lambda: lossyloop.load(directory / "long").x, repeat_count),
    )
    delays = np.random.default_rng(0).exponential(20, 500_000)
    (directory / "log.csv").write_text(
        "lost,delay_ms\n" + "".join(f"{int(d > 60)},{d:.2f}\n" for d in delays)
    )
    trace = {"channel.actuator.loss": {"kind": "trace", "file": directory / "log.csv"}}
    print_result(
        "lossyloop.simulate, reading a recording of 500,000 packets",
        format_median_time(lambda: lossyloop.simulate(set=trace), 1),
    )


def measure_injection(directory: Path, url: str, repeat_count: int) -> None:
    with subprocess.Popen(
        [*LOSSYLOOP, "run", "demo", "--broker", url, "--run-id=a"],
        cwd=directory,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as run:

        def inject_kick() -> None:
            lossyloop.inject({"plant.kick": 0.1}, broker=url, run_id="a", timeout=30)

        inject_kick()
        print_result("lossyloop.inject(...)", format_median_time(inject_kick, repeat_count))
        print_result(
            "lossyloop inject",
            format_median_time(
                build_command_action(directory, "inject", "--broker", url, "--run-id=a", "plant.kick=0.1"),
                repeat_count,
            ),
        )
        run.terminate()


def measure_memory(directory: Path, url: str, steps: int) -> None:
    arguments = ["run", "--broker", url, f"--set=steps={steps}", "--set=plant.noise=0.01", "--out=memory"]
    samples: dict[str, list[float]] = {}
    with psutil.Popen([*LOSSYLOOP, *arguments], cwd=directory, stdout=subprocess.DEVNULL) as run:
        time.sleep(3)
        processes = {child.cmdline()[3]: child for child in run.children()} | {"recorder": run}
        try:
            while True:
                sizes = {name: process.memory_info().rss / 1e6 for name, process in processes.items()}
                for name, size in sizes.items():
                    samples.setdefault(name, []).append(size)
                time.sleep(0.5)
        except psutil.NoSuchProcess:
            pass
    assert lossyloop.load(directory / "memory").summary["steps"] == steps
    for name, sizes in samples.items():
        early, late = sizes[len(sizes) // 10], sizes[len(sizes) * 9 // 10 - 1]
        print_result(
            f"memory of the {name} over {steps:,} steps",
            f"{early:.1f} MB after a tenth, {late:.1f} MB near the end",
        )


async def measure_concurrent_loops(url: str, loop_count: int, steps: int) -> None:
    settings = [{"seed": seed, "steps": steps, "plant.noise": 0.01} for seed in range(loop_count)]
    start_time = time.perf_counter()
    results = await asyncio.gather(*(lossyloop.run_async(set=s, broker=url) for s in settings))
    elapsed_seconds = time.perf_counter() - start_time
    match_count = sum(
        r.cost == lossyloop.simulate(set=s).cost for r, s in zip(results, settings, strict=True)
    )
    print_result(
        f"{loop_count} loops of {steps:,} steps at once on one broker",
        f"{elapsed_seconds:6.2f} s; {match_count} equal the simulator",
    )
    if match_count < loop_count:
        sys.exit({result.summary["reason"] for result in results})


def main() -> None:
    quick = parse_quick_flag(__doc__)
    with tempfile.TemporaryDirectory() as name, start_mosquitto() as url:
        directory = Path(name)
        measure_commands(directory, 1 if quick else 5, (50,) if quick else (2, 10, 50))
        measure_injection(directory, url, 3)
        measure_memory(directory, url, 20_000 if quick else 1_000_000)
        asyncio.run(measure_concurrent_loops(url, 5 if quick else 50, 1000))


if __name__ == "__main__":
    main()
