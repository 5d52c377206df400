"""Run every benchmark in turn. Use an idle machine; it takes about 40 minutes, and --quick a few."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from harness import parse_quick_flag

BENCHMARK_NAMES = (
    "interfaces",
    "lockstep",
    "realtime",
    "loops",
    "sweep",
    "features",
    "learning",
    "training_speed",
    "dashboard",
    "compose",
    "release",
)


def main() -> None:
    flags = ["--quick"] if parse_quick_flag(__doc__) else []
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    failed = []
    for name in BENCHMARK_NAMES:
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *flags]).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
