"""The dashboard in Chromium on a 500 Hz run, and the time that a report takes.

python benchmarks/dashboard.py [--seconds 600] [--quick]
"""

import argparse
import contextlib
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import LOSSYLOOP, print_result
from playwright.sync_api import sync_playwright

import lossyloop

RATE_HZ = 500

# Times each change from the click until a frame is painted with its mark, and with the state beyond it.
LATENCY_PROBE = """() => {
  const draw = drawFrame;
  let clicked = null, expectedLabel;
  Object.assign(window, {latencies: [], painted: 0, expect: label => expectedLabel = label});
  addEventListener('pointerdown', event => clicked = event.timeStamp, true);
  drawFrame = async json => {
    const result = await draw(json);
    painted += json.includes('"state"');
    const shapes = clicked === null ? [] : JSON.parse(json).shapes.state ?? [];
    if (shapes.find(shape => shape.text?.startsWith('command loss'))?.text === expectedLabel) {
      const mark = parseFloat(shapes.find(shape => shape.dash?.length).path.split('M').at(-1));
      const end = +shapes.findLast(shape => shape.strokeStyle).path.split(',').at(-2);
      if (end > mark) {
        const since = clicked;
        clicked = null;
        setTimeout(() => latencies.push(performance.now() - since));
      }
    }
    return result;
  };
}"""


@contextlib.contextmanager
def start_command(*arguments):
    process = subprocess.Popen([*LOSSYLOOP, *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate()


def count_recorded_steps(directory):
    """Return the number of steps recorded so far."""
    with contextlib.suppress(FileNotFoundError):
        return (directory / "timing.csv").read_bytes().count(b"\n") - 1
    return 0


def get_cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure_memory(server, browser, session):
    """Return the MB of the server's RSS, the page's heap after garbage collection, and the renderer's RSS."""
    session.send("HeapProfiler.collectGarbage")
    renderer = max(p.memory_info().rss for p in browser if "--type=renderer" in " ".join(p.cmdline()))
    return [
        size / 1e6
        for size in (server.memory_info().rss, session.send("Runtime.getHeapUsage")["usedSize"], renderer)
    ]


def measure_page(url, server, directory, seconds):
    """Keep the page open, and for half of the time move a slider about once a second."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 810})
        page.goto(url)
        page.locator(".run [data-state=running]").wait_for()
        page.evaluate(LATENCY_PROBE)
        slider = page.locator("[data-control=actuator-loss] .q-slider").bounding_box()
        chromium = [p for p in psutil.Process().children(recursive=True) if "chrom" in p.name()]
        session, rng = page.context.new_cdp_session(page), random.Random(1)

        def move_slider(duration):
            end = time.monotonic() + duration
            while time.monotonic() < end:
                for loss in (0.05, 0.15):
                    page.evaluate("label => expect(label)", f"command loss {loss:.0%}")
                    page.mouse.click(slider["x"] + loss * slider["width"], slider["y"] + slider["height"] / 2)
                    time.sleep(rng.uniform(0.8, 1.2))

        def measure_phase(name, activity, duration):
            first_step, start_frame_count = count_recorded_steps(directory), page.evaluate("painted")
            start_time, start_cpu_seconds = (
                time.monotonic(),
                (get_cpu_seconds([server]), get_cpu_seconds(chromium)),
            )
            activity(duration)
            elapsed_seconds = time.monotonic() - start_time
            loads = (
                (get_cpu_seconds([server]) - start_cpu_seconds[0]) / elapsed_seconds,
                (get_cpu_seconds(chromium) - start_cpu_seconds[1]) / elapsed_seconds,
            )
            rate = (page.evaluate("painted") - start_frame_count) / elapsed_seconds
            step_ranges[name] = slice(first_step, count_recorded_steps(directory))
            rows.append(
                (name, f"{rate:.1f} frames/s; of a core: server {loads[0]:.0%}, browser {loads[1]:.0%}")
            )

        step_ranges, rows = {}, []
        move_slider(seconds / 5)
        before = measure_memory(server, chromium, session)
        page.evaluate("latencies = []")
        measure_phase("page open", time.sleep, seconds / 2)
        measure_phase("a change each second", move_slider, seconds / 2)
        latencies = page.evaluate("latencies")
        after = measure_memory(server, chromium, session)
        browser.close()
    if not latencies:
        sys.exit(f"no change was painted within {seconds / 2:g} s; raise --seconds, or use an idle machine")
    spread = f"median {statistics.median(latencies):.0f} ms, worst {max(latencies):.0f} ms"
    rows.append(("click to painted change", f"{spread}, of {len(latencies)}"))
    for name, start, end in zip(("server", "page heap", "page process"), before, after, strict=True):
        rows.append((f"memory, {name}", f"{start:.1f} MB, and {end:.1f} MB after {seconds:g} s"))
    return step_ranges, rows


def measure_live_run(temporary_directory, seconds):
    directory = temporary_directory / "live"
    with (
        lossyloop.local_broker() as broker,
        start_command("dashboard", "--port=0", f"--broker={broker}") as dashboard,
        start_command(
            "run", "pendulum-realtime", "--set=steps=none", f"--broker={broker}", f"--out={directory}"
        ) as run,
    ):
        url = dashboard.stdout.readline().split()[1].decode()
        while count_recorded_steps(directory) < RATE_HZ and run.poll() is None:
            time.sleep(0.2)
        time.sleep(min(seconds / 4, 30))
        steps_without_page = slice(RATE_HZ, count_recorded_steps(directory))
        step_ranges, rows = measure_page(url, psutil.Process(dashboard.pid), directory, seconds)
    causes = lossyloop.load(directory).cause
    for name, steps in {"no page": steps_without_page, **step_ranges}.items():
        late, transport, delivered = (
            (causes[steps] == cause).sum() for cause in ("late", "transport", "none")
        )
        deadline_count = late + transport + delivered
        rows.append(
            (f"deadlines missed, {name}", f"{(late + transport) / deadline_count:.2%} of {deadline_count:,}")
        )
    return rows


def measure_reports(temporary_directory, sizes):
    rows = []
    for steps in sizes:
        directory, file = temporary_directory / str(steps), temporary_directory / f"{steps}.html"
        lossyloop.simulate("aqc", set={"steps": steps, "plant.noise": 0.01}, out=directory)
        start_time = time.perf_counter()
        subprocess.run(
            [*LOSSYLOOP, "report", directory, "--out", file], check=True, stdout=subprocess.DEVNULL
        )
        elapsed_seconds = time.perf_counter() - start_time
        rows.append(
            (f"report of {steps:,} steps", f"{elapsed_seconds:.2f} s, {file.stat().st_size / 1e3:.0f} kB")
        )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--seconds", type=float, help="the duration of the page measurement; the default is 40"
    )
    parser.add_argument("--quick", action="store_true", help="a short run, to see that it works")
    options = parser.parse_args()
    if not shutil.which("chromium"):
        sys.exit("this benchmark needs Chromium on PATH")
    with tempfile.TemporaryDirectory() as temporary_directory:
        rows = measure_live_run(Path(temporary_directory), options.seconds or (4 if options.quick else 40))
        rows += measure_reports(Path(temporary_directory), (100, 5_000 if options.quick else 100_000))
    for name, value in rows:
        print_result(name, value)


if __name__ == "__main__":
    main()
