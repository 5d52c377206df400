"""A whole `lossyloop sweep` command against python-control, then every controller and link in a sweep.

python benchmarks/sweep.py [--quick] [--only command|components]
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import control
import numpy as np
import psutil

import lossyloop

STEPS = 400
LOSSES = "0,0.15,0.3,0.45,0.55"
RANDOM_STATE = {"plant.x0": {"uniform": 1}, "steps": STEPS}


def build_python_control_loop():
    """Return the loop of the bundled `aqc` scenario as one system. Its state is (x, K), and its input η."""
    b = 0.4  # B = (0, b), P = diag(1, 2) and A_s = [[0, 1], [0, 0]]

    def update_state(k, state, inputs, params):
        x1, x2, K1, K2 = state.tolist()  # plain floats are this peer's fastest form
        eta, feedback = inputs.item(), K1 * x1 + K2 * x2
        delta = math.sqrt(0.25 / (2 * b * b * (K1 * K1 + K2 * K2) + 1e-300))
        sector = 10.0
        if delta < 1:
            sector = min(sector, 1 + 3 * 1.3 ** math.floor(math.log(2 * delta / (1 - delta) / 3, 1.3)))
        u = 2 * feedback / (1 + sector)
        v = math.copysign(sector ** math.ceil(math.log(abs(u), sector)), u) if u else 0.0
        next_x2 = -(2.0 if k >= 20 else 1.5) * x1 + 0.5 * x2 + eta * v * b
        correction = eta * (next_x2 / b - (v - feedback)) / (1 + x1 * x1 + 2 * x2 * x2)
        return [x2, next_x2, K1 - correction * x1, K2 - correction * x2]

    return control.nlsys(update_state, None, inputs=1, states=4, dt=1)


def measure_python_control(runs):
    """Return the steps/s of `input_output_response`, after checking that it is the same loop."""
    system, expected = build_python_control_loop(), lossyloop.simulate("aqc", set={"steps": 30})
    response = control.input_output_response(system, expected.k, expected.delivered * 1.0, [1, -1, 0, 0])
    np.testing.assert_allclose(response.states[:2].T, expected.x, rtol=1e-6, atol=1e-12)
    rng, times = np.random.default_rng(0), np.arange(STEPS)
    start_time = time.perf_counter()
    for _ in range(runs):
        eta = (rng.random(STEPS) >= 0.15) & (times >= 1)
        control.input_output_response(system, times, eta * 1.0, [*rng.uniform(-1, 1, 2), 0, 0])
    return runs * STEPS / (time.perf_counter() - start_time)


def measure_sweep_command(runs):
    """Return the command's steps/s from start to exit, and the peak total RSS of its processes."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        arguments = ["sweep", "aqc", f"--vary=channel.actuator.loss={LOSSES}", f"--runs={runs}"]
        arguments += [
            "--set=plant.x0={uniform=1}",
            f"--set=steps={STEPS}",
            "--workers=1",
            f"--out={temporary_directory}/sweep",
        ]
        start_time, memory = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, "-m", "lossyloop", *arguments], stdout=subprocess.DEVNULL)
        while True:
            try:
                memory = max(memory, sum(p.memory_info().rss for p in (process, *process.children(True))))
                status = process.wait(0.1)
                break
            except (psutil.TimeoutExpired, psutil.NoSuchProcess):
                continue
        seconds = time.perf_counter() - start_time
        rows = lossyloop.load_sweep(f"{temporary_directory}/sweep").runs
        assert status == 0 and (rows["status"] == "completed").all()
        return len(rows["run"]) * STEPS / seconds, memory


def compare_with_python_control(quick):
    runs = 2_500 if quick else 25_000
    rounds = [
        (measure_python_control(20 if quick else 100), *measure_sweep_command(runs))
        for _ in range(1 if quick else 3)
    ]
    python_control_rates, lossyloop_rates, memory = zip(*rounds, strict=True)
    ratios = sorted(b / a for a, b in zip(python_control_rates, lossyloop_rates, strict=True))
    millions = runs * STEPS * len(LOSSES.split(",")) / 1e6
    print(f"AQC, {millions:g} M steps, one core each, median of {len(rounds)} interleaved rounds")
    print(f"  python-control             {statistics.median(python_control_rates):>12,.0f} steps/s")
    rate, peak_megabytes = statistics.median(lossyloop_rates), max(memory) / 1e6
    print(f"  lossyloop sweep, whole     {rate:>12,.0f} steps/s, {peak_megabytes:.0f} MB")
    spread = f"{ratios[0]:.0f} to {ratios[-1]:.0f}"
    print(f"  ratio                      {statistics.median(ratios):>12.0f} ({spread})")


def generate_cases(directory):
    rng = np.random.default_rng(0)
    recording = Path(directory, "recording.csv")
    recording.write_text("lost\n" + "".join(f"{int(lost)}\n" for lost in rng.random(5000) < 0.15))
    loss, quantizer, delay = (f"channel.actuator.{key}" for key in ("loss", "quantizer", "delay"))
    for kind in ("aqc", "aqc-rls", "ddpg", "lqr"):
        yield kind, "aqc", RANDOM_STATE | {"controller.kind": kind}
    yield "lqr, loss-aware", "aqc", RANDOM_STATE | {"controller.kind": "lqr", "controller.loss_aware": True}
    yield "gain", "aqc", RANDOM_STATE | {"controller.kind": "gain", "controller.K": [-4.4, 1.25]}
    yield "pi-offline, pendulum", "pendulum-offline", {"steps": STEPS, loss: 0.2}
    yield "pi-online, pendulum", "pendulum-lossy", {"steps": STEPS}
    yield "pi-online, on-policy", "pendulum", {"steps": STEPS, "controller.method": "on-policy", loss: 0.05}
    links = {
        "Gilbert-Elliott": {loss: {"kind": "gilbert-elliott", "rate": 0.15, "burst": 1.5}},
        "recording": {loss: {"kind": "trace", "file": recording, "start": "random"}},
        "outages": {"channel.actuator.outages": [{"start": 30, "steps": 2, "every": 50}]},
        "uniform delay": {delay: {"kind": "uniform", "high": 1.1}},
        "normal delay": {delay: {"kind": "normal", "mean": 0.5, "jitter": 0.3}},
        "exponential delay": {delay: {"kind": "exponential", "mean": 0.3}},
        "duplicates": {"channel.actuator.duplicate": 0.2},
        "lost sensor and ack": {"channel.sensor.loss": 0.05, "channel.ack.loss": 0.1},
        "late acks": {"channel.ack.delay": {"kind": "uniform", "high": 3}},
        "log quantizer": {quantizer: {"kind": "log", "rho": 0.8}},
        "uniform quantizer": {quantizer: {"kind": "uniform", "step": 0.01}},
        "noise": {"plant.noise": 0.01, "plant.measurement_noise": 0.01},
    }
    for name, settings in links.items():
        yield f"aqc, {name}", "aqc", RANDOM_STATE | settings
    for n, m in ((10, 2), (50, 5)):
        plant = {"A": rng.normal(size=(n, n)) * 0.95 / n**0.5, "B": rng.normal(size=(n, m)) / n**0.5}
        for kind in ("aqc", "aqc-rls"):
            settings = {"plant": plant, "cost": None, "controller.kind": kind, "steps": STEPS // 4}
            yield f"{kind}, {n} states", "aqc", settings


def measure_components(quick):
    """Print the rate with each controller and link. Without vectorization, the last column would be 1."""
    runs = 200 if quick else 2_000
    print(f"{f'lossyloop.sweep on one core, {runs:,} runs':<42}{'M steps/s':>10}{'times one run':>15}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, scenario, settings in generate_cases(temporary_directory):
            rates = []
            for count in (1, 1, runs):  # the first call imports modules
                start_time = time.perf_counter()
                lossyloop.sweep(scenario, set=settings, runs=count, workers=1, progress=False)
                rates.append(count * settings["steps"] / (time.perf_counter() - start_time))
            print(f"  {name:<40}{rates[2] / 1e6:>10.2f}{rates[2] / rates[1]:>15.0f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--quick", action="store_true", help="a tenth of the size; start-up then matters more"
    )
    parser.add_argument("--only", choices=("command", "components"))
    arguments = parser.parse_args()
    if arguments.only != "components":
        compare_with_python_control(arguments.quick)
    if arguments.only != "command":
        measure_components(arguments.quick)
