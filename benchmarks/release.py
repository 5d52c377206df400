"""Compare this tree's speed with a release's, interleaved in one run and through public interfaces only.

All rows take about 3 minutes on an idle machine. A speedup below 1 means that this tree is slower.
"""

import argparse
import compileall
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from harness import start_mosquitto

RELEASE_COMMIT = "2399730"
REPOSITORY = Path(__file__).resolve().parents[1]
PROBE = Path(__file__).resolve().parent / "peers" / "release_probe.py"
PACKAGES = ("lossyloop", "plant_node", "channel", "controller_node", "node_core")
QUICK_DIVISOR = 20

NOISE = {"plant.noise": 0.01}
RANDOM_STATE = {"plant.x0": {"uniform": 1}}
# The plant is open-loop stable, so that missed deadlines cannot end the run.
REALTIME = NOISE | {
    "clock.mode": "realtime",
    "clock.period": 0.002,
    "channel.actuator.loss": 0,
    "plant.A": [[0, 1], [-0.5, 0.5]],
    "plant.switch": None,
}


@dataclass(frozen=True)
class CallBenchmark:
    """A Python call that `peers/release_probe.py` measures in a new process, without its imports."""

    measurement: str
    scenario: str
    steps: int
    overrides: dict = field(default_factory=dict)
    arguments: dict = field(default_factory=dict)
    unit: str = "steps/s"
    round_count: int = 5

    def measure_once(self, tree: Path, broker_url: str, quick: bool) -> float:
        steps = self.steps // QUICK_DIVISOR if quick else self.steps
        overrides = self.overrides | {"steps": steps}
        job = [self.measurement, self.scenario, overrides, self.arguments, broker_url]
        return float(run_python(tree, [str(PROBE), json.dumps(job)])[0])


@dataclass(frozen=True)
class CommandBenchmark:
    """A `lossyloop` command, timed from start to exit."""

    arguments: Sequence[str]
    unit: str = "ms"
    round_count: int = 3
    new_arguments: Sequence[str] = ()  # for this tree only, to omit work that the release does not do

    def measure_once(self, tree: Path, broker_url: str, quick: bool) -> float:
        arguments = [*self.arguments, *self.new_arguments] if tree == REPOSITORY else self.arguments
        return 1e3 * run_python(tree, ["-m", "lossyloop", *arguments])[1]


BENCHMARKS = {
    "lockstep": CallBenchmark("lockstep", "aqc", 2500, NOISE),
    "round-trip": CallBenchmark("round_trip", "aqc", 750, REALTIME, unit="µs", round_count=3),
    "simulate-aqc": CallBenchmark("simulate", "aqc", 4000, NOISE),
    "simulate-pendulum-lossy": CallBenchmark("simulate", "pendulum-lossy", 3000),
    "simulate-ddpg": CallBenchmark("simulate", "ddpg", 3000, NOISE),
    "sweep-aqc": CallBenchmark("sweep", "aqc", 400, RANDOM_STATE, {"runs": 5000, "workers": 1}),
    "sweep-lqr": CallBenchmark(
        "sweep", "aqc", 400, RANDOM_STATE | {"controller.kind": "lqr"}, {"runs": 5000, "workers": 1}
    ),
    "sweep-pendulum": CallBenchmark("sweep", "pendulum", 500, {}, {"runs": 1000, "workers": 1}),
    "sweep-cart-pole": CallBenchmark("sweep", "cart-pole", 300, {}, {"runs": 1000, "workers": 1}),
    "sweep-workers": CallBenchmark(
        "sweep",
        "aqc",
        400,
        RANDOM_STATE,
        {"runs": 8000, "vary": {"channel.actuator.loss": [0, 0.15, 0.3, 0.45]}},
        round_count=3,
    ),
    "help": CommandBenchmark(["--help"], round_count=15),
    "run": CommandBenchmark(["run"]),
    "train": CommandBenchmark(["train", "ddpg", "--option", "rounds=10"], new_arguments=["--no-certify"]),
}


def run_python(tree: Path, arguments: Sequence[str]) -> tuple[str, float]:
    """Run Python on the packages of `tree`, in an empty directory. Return its stdout and its seconds."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LOSSYLOOP_")}
    environment["PYTHONPATH"] = str(tree)
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        process = subprocess.run(
            [sys.executable, "-P", *arguments], cwd=directory, env=environment, capture_output=True, text=True
        )
        elapsed_seconds = time.perf_counter() - start_time
    if process.returncode:
        sys.exit(
            f"{' '.join(arguments)} exited with status {process.returncode} in {tree}:\n{process.stderr}"
        )
    return process.stdout, elapsed_seconds


def extract_commit(commit: str, directory: Path) -> None:
    """Write the packages of `commit` into `directory`."""
    archive = subprocess.run(["git", "archive", commit, *PACKAGES], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        sys.exit(f"cannot extract commit {commit}: {archive.stderr.decode().strip()}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as file:
        file.extractall(directory, filter="data")


def prepare_tree(tree: Path) -> None:
    """Compile the tree's bytecode, and verify that an installed lossyloop does not take precedence."""
    for package in PACKAGES:
        compileall.compile_dir(tree / package, quiet=1)
    imported_path = run_python(tree, ["-c", "import lossyloop; print(lossyloop.__file__)"])[0].strip()
    if not Path(imported_path).is_relative_to(tree):
        sys.exit(f"lossyloop was imported from {imported_path}; expected a path in {tree}")


def compare_trees(name: str, release_tree: Path, broker_url: str, round_count: int, quick: bool) -> None:
    """Measure one row in both trees, alternating which goes first, and print it."""
    benchmark = BENCHMARKS[name]
    values: dict[Path, list[float]] = {release_tree: [], REPOSITORY: []}
    for round_index in range(round_count):
        for tree in reversed(values) if round_index % 2 else values:
            values[tree].append(benchmark.measure_once(tree, broker_url, quick))
    speedups = [
        current / release if benchmark.unit == "steps/s" else release / current
        for release, current in zip(values[release_tree], values[REPOSITORY], strict=True)
    ]
    print(
        f"{name:<25}{benchmark.unit:<9}{median(values[release_tree]):>12,.0f}"
        f"{median(values[REPOSITORY]):>12,.0f}{median(speedups):>9.2f}"
        f"  {min(speedups):.2f} to {max(speedups):.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(BENCHMARKS)}; the default is all")
    parser.add_argument("--commit", default=RELEASE_COMMIT, help="the release; the default is %(default)s")
    parser.add_argument(
        "--rounds", type=int, help="measurements of each tree; the default depends on the row"
    )
    parser.add_argument("--quick", action="store_true", help="one short round, to check that the rows work")
    options = parser.parse_args()
    if unknown_rows := [name for name in options.rows if name not in BENCHMARKS]:
        parser.error(f"unknown row {unknown_rows[0]!r}; expected one of {', '.join(BENCHMARKS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {options.rounds}")
    with tempfile.TemporaryDirectory() as directory, start_mosquitto() as broker_url:
        release_tree = Path(directory).resolve()
        extract_commit(options.commit, release_tree)
        prepare_tree(release_tree)
        prepare_tree(REPOSITORY)
        print(f"{'medians':<25}{'unit':<9}{options.commit[:11]:>12}{'this tree':>12}{'speedup':>9}  range")
        for name in options.rows or BENCHMARKS:
            default_round_count = 1 if options.quick else BENCHMARKS[name].round_count
            compare_trees(
                name, release_tree, broker_url, options.rounds or default_round_count, options.quick
            )


if __name__ == "__main__":
    main()
