"""Measure MPC against do-mpc, an LQG sweep against AQC's, and what a buffer gains at equal bits."""

import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
from harness import parse_quick_flag, print_result

import lossyloop

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from mpc_reference import INPUT_LIMIT, REACTOR, build_do_mpc

PAPER_PLANT = {"plant.noise": 0.01, "plant.x0": {"uniform": 1}, "steps": 400}
LQG = {
    "plant.C": [[1, 0]],
    "plant.measurement_noise": 0.01,
    "plant.switch": None,
    "channel": {"sensor": {"loss": 0.15}, "actuator": {"loss": 0.15}},
    "controller": {"kind": "lqr"},
}


def step_loop(scenario: object, overrides: dict, run_count: int) -> tuple[lossyloop.Loop, float]:
    """Return the finished loop, and the seconds that its steps took."""
    loop = lossyloop.Loop(lossyloop.Scenario.load(scenario, overrides), range(run_count))
    start = time.perf_counter()
    with np.errstate(all="ignore"):
        for _ in range(loop.context.steps):
            loop.step()
    return loop, time.perf_counter() - start


def measure_mpc(round_count: int) -> None:
    steps = 300
    result, peer = lossyloop.simulate(REACTOR, set={"steps": steps}), build_do_mpc()
    ours, theirs = [], []
    for _ in range(round_count):
        ours.append(step_loop(REACTOR, {"steps": steps}, 1)[1] / steps)
        start = time.perf_counter()
        for x in result.x[:steps]:
            peer.make_step(x[:, None])
        theirs.append((time.perf_counter() - start) / steps)
        peer.reset_history()
    active_fraction = np.isclose(np.abs(result.u), INPUT_LIMIT).any(axis=1).mean()
    print_result(
        "MPC, a whole simulated step", f"{median(ours) * 1e6:.0f} µs, {active_fraction:.0%} at a limit"
    )
    print_result("do-mpc, the controller alone", f"{median(theirs) * 1e6:.0f} µs")
    print_result("ratio", f"{median(np.divide(theirs, ours)):.1f}")
    realtime = {"clock": {"mode": "realtime", "period": 0.002}, "steps": 1000 * round_count}
    summary = lossyloop.run(REACTOR, set=realtime).summary
    print_result("MPC in real time at 500 Hz, deadlines missed", f"{summary['deadline_miss_rate']:.2%}")


def measure_lqg_sweep(round_count: int) -> None:
    rates: dict[str, list[float]] = {"aqc": [], "lqg": []}
    for _ in range(round_count):
        for name, overrides in (("aqc", {}), ("lqg", LQG)):
            start = time.perf_counter()
            lossyloop.sweep("aqc", set=PAPER_PLANT | overrides, runs=8000, workers=1)
            rates[name].append(8000 * 400 / (time.perf_counter() - start))
    print_result("sweep of LQG on one core", f"{median(rates['lqg']):,.0f} steps/s")
    print_result("as a fraction of aqc's", f"{median(np.divide(rates['lqg'], rates['aqc'])):.2f}")


def measure_filter_sweep(round_count: int) -> None:
    nominal = PAPER_PLANT | {"plant.switch": None, "channel.actuator.loss": 0.3, "steps": 200}
    ratios = []
    for _ in range(round_count):
        seconds = []
        for overrides in ({}, {"controller.safety_filter": True}):
            start = time.perf_counter()
            lossyloop.sweep("ddpg", set=nominal | overrides, runs=8000, workers=1)
            seconds.append(time.perf_counter() - start)
        ratios.append(seconds[0] / seconds[1])
    print_result("sweep of ddpg with the safety filter, as a fraction", f"{median(ratios):.2f}")


def print_cost(label: str, kind: str, length: int, overrides: dict) -> None:
    loop, _ = step_loop(kind, PAPER_PLANT | overrides | {"controller.packet_length": length}, 2000)
    cost = np.quantile(loop.plant.cost, [0.5, 0.95], method="nearest")
    print_result(f"{label}, {length} in a packet", f"{cost[0]:.3g}, {cost[1]:.3g}")


def measure_buffer() -> None:
    print("median cost and its 95% quantile, in 2,000 runs")
    bursts = {"channel.actuator.loss": {"kind": "gilbert-elliott", "rate": 0.3, "burst": 8}}
    fixed_gain = {"controller": {"kind": "lqr"}, "channel.actuator": {"loss": 0.3}, "plant.switch": None}
    wrong_model = {"controller": {"kind": "gain", "K": [-3.75, 1.25], "A": [[0, 1], [-4, 0.5]]}}
    for length in (1, 4):
        for kind in ("aqc", "aqc-rls"):
            for loss in (0.3, 0.55):
                print_cost(f"{kind}, {loss:.0%} loss", kind, length, {"channel.actuator.loss": loss})
        print_cost("aqc-rls, 30% loss in bursts of 8", "aqc-rls", length, bursts)
        print_cost("lqr, 30% loss", "aqc", length, fixed_gain)
        print_cost("lqr's gain, predicting with α = 4, 30% loss", "aqc", length, fixed_gain | wrong_model)
    for bits in (16, 32):
        for length in (1, 2, 4):
            quantizer = {"kind": "uniform", "bits": bits // length, "max": 20}
            overrides = fixed_gain | {"channel.actuator": {"loss": 0.3, "quantizer": quantizer}}
            print_cost(f"lqr, 30% loss, {bits} bits a step", "aqc", length, overrides)


def main() -> None:
    round_count = 2 if parse_quick_flag(__doc__) else 5
    measure_mpc(round_count)
    measure_lqg_sweep(round_count)
    measure_filter_sweep(round_count)
    measure_buffer()


if __name__ == "__main__":
    main()
