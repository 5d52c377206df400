"""Real time on Mosquitto: missed deadlines by rate, the CPU that it takes, and a broker's restart."""

import asyncio
import os
import time

import numpy as np
from harness import parse_quick_flag, print_result, run_peer, start_mosquitto

import lossyloop
from lossyloop.launcher.brokers import find_free_port
from node_core.transport.broker import Broker
from node_core.transport.connection import Connection

LOSSLESS = {"clock.mode": "realtime", "channel.actuator.loss": 0, "plant.noise": 0.01}
# Stable without control, so that no miss can end a run early.
STABLE = LOSSLESS | {"plant.A": [[0, 1], [-0.5, 0.5]], "plant.switch": None}


def measure_bare_miss_rate(rate: int, seconds: int) -> float:
    """Return the fraction of deadlines missed with bare sockets and no control computation."""
    with lossyloop.local_broker() as url:
        return run_peer("bare_sockets.py", url, rate * seconds, 1 / rate)[0]


def measure_miss_rate(rate: int, seconds: int, url: str | None = None) -> float:
    """Print and return lossyloop's miss rate. Bare sockets run for a quarter as long, before and after."""
    bare_miss_rate = measure_bare_miss_rate(rate, max(1, seconds // 4))
    start_cpu_seconds, start_time = sum(os.times()[:4]), time.monotonic()
    settings = STABLE | {"clock.period": 1 / rate, "steps": rate * seconds}
    summary = lossyloop.run(set=settings, broker=url).summary
    cores = (sum(os.times()[:4]) - start_cpu_seconds) / (time.monotonic() - start_time)
    bare_miss_rate = (bare_miss_rate + measure_bare_miss_rate(rate, max(1, seconds // 4))) / 2
    assert summary["status"] == "completed", summary["reason"]
    round_trip, jitter = summary["round_trip"], summary["jitter"]
    print_result(
        f"{rate} Hz for {seconds} s, on {'a given' if url else 'its own'} Mosquitto",
        f"{summary['deadline_miss_rate']:.3%} missed (bare sockets {bare_miss_rate:.3%}); round trip p50 "
        f"{round_trip['p50'] * 1e6:.0f} µs, p99 {round_trip['p99'] * 1e6:.0f} µs; "
        f"jitter p99 {jitter['p99'] * 1e6:.0f} µs; {cores:.2f} cores",
    )
    return summary["deadline_miss_rate"]


async def measure_recovery_times(restart_count: int) -> list[float]:
    """Return the seconds from each restart of a killed broker to the next command that reaches the plant."""
    port, delays, command_received = find_free_port(), [], asyncio.Event()
    run = None
    for _ in range(restart_count + 1):
        start_time = time.monotonic()
        with start_mosquitto(port=port) as url:
            endless = STABLE | {"clock.period": 0.01, "steps": None}
            run = run or asyncio.create_task(lossyloop.run_async(set=endless, broker=url, run_id="r"))
            observer = Connection(Broker.parse(url), on_message=lambda *_: command_received.set())
            observer.subscribe("lossyloop/v1/r/actuation")
            command_received.clear()
            async with observer:
                await asyncio.wait_for(command_received.wait(), 20)
            delays.append(time.monotonic() - start_time)
            await asyncio.sleep(0.5)
        await asyncio.sleep(0.77)
    run.cancel()
    await asyncio.wait([run])
    return delays[1:]


def main() -> None:
    quick = parse_quick_flag(__doc__)
    measure_miss_rate(1000, 5 if quick else 60)
    with start_mosquitto() as url:
        measure_miss_rate(1000, 3 if quick else 20, url)
    for rate in (250, 500, 750, 1250, 1500, 2000, 2500, 3000):
        if measure_miss_rate(rate, 3 if quick else 20) >= 0.01:
            break
    delays = asyncio.run(measure_recovery_times(2 if quick else 10))
    print_result(
        "from a broker's restart to the next command",
        f"median {np.median(delays):.2f} s, at most {max(delays):.2f} s",
    )


if __name__ == "__main__":
    main()
