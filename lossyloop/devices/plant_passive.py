"""The checks of a plant device that publish nothing."""

from itertools import pairwise

import numpy as np

from lossyloop.devices.connection import DeviceConnection, ReceivedPacket
from lossyloop.devices.findings import DeviceReport
from lossyloop.devices.packet_checks import check_packets, require_valid_format
from node_core.protocol.data_messages import StateMessage

_RELATIVE_PERIOD_TOLERANCE = 0.1
_MIN_STATE_COUNT = 6  # to estimate the period
_JITTER_QUANTILE = 0.9


def get_max_watchdog_timeout(period: float) -> float:
    """Return the seconds within which the protocol requires a device to discard its last command."""
    return max(2.0, 20 * period)


async def run_passive_checks(
    connection: DeviceConnection[StateMessage], report: DeviceReport, timeout: float
) -> None:
    """Receive states for longer than the watchdog timeout, and check them.

    Parameters
    ----------
    connection : DeviceConnection
    report : DeviceReport
        Receives the findings.
    timeout : float
        The seconds to wait for the first state.

    Raises
    ------
    FatalCheckError
        If the device must not be driven.
    """
    model, period = connection.model, connection.model.period
    measurement = f'"{"x" if model.C is None else "y"}": a list of {model.p}'
    expected_format = (
        f'{{"k": an integer, {measurement}, "v": a list of {model.m}, "used": an integer or null}}'
    )
    if not await connection.wait_until(lambda: connection.has_traffic, timeout + period):
        raise report.add_fatal_failure(
            "presence",
            f"no state was received on {connection.topic} within {timeout:g} s"
            f"{connection.format_run_id_hint()}; check the device's broker, credentials and run id",
        )
    report.add_finding("presence", "ok", f"states are published on {connection.topic}")
    require_valid_format(connection, report, expected_format)
    await connection.receive_messages(get_max_watchdog_timeout(period) + 2 * period)
    await check_packets(connection, report, expected_format)

    received = connection.received[:]
    states = [entry.packet for entry in received]
    _check_numbering(states, period, report)
    _check_timing(received, period, report)
    _check_idle_acknowledgements(states, report)


def _check_numbering(states: list[StateMessage], period: float, report: DeviceReport) -> None:
    steps = [state.k for state in states]
    for previous_k, k in pairwise(steps):
        if k <= previous_k:
            raise report.add_fatal_failure(
                "numbering",
                f"k = {k} followed k = {previous_k}; increment k once per period, and run only one device",
            )
    if len(steps) < _MIN_STATE_COUNT:
        raise report.add_fatal_failure(
            "period", f"only {len(steps)} states were received; publish one every {period:g} s"
        )
    missing_count = steps[-1] - steps[0] + 1 - len(steps)
    report.add_result(
        "numbering",
        passed=missing_count == 0,
        success=f"k increased from {steps[0]} to {steps[-1]}",
        failure=f"{missing_count} values of k are missing among {len(steps)} states; "
        "each is a step without a command",
        severity="warning",
    )


def _check_timing(received: list[ReceivedPacket[StateMessage]], period: float, report: DeviceReport) -> None:
    k = np.array([entry.packet.k - received[0].packet.k for entry in received], float)
    t = np.array([entry.arrival_time - received[0].arrival_time for entry in received])
    # Latency is never negative, so fit the period to the least delayed packets of the first and last third.
    window, measured_period = len(k) // 3, t[-1] / k[-1]
    for _ in range(2):
        latency = t - k * measured_period
        first, last = latency[:window].argmin(), len(k) - window + latency[-window:].argmin()
        measured_period = (t[last] - t[first]) / (k[last] - k[first])
    if abs(measured_period / period - 1) > _RELATIVE_PERIOD_TOLERANCE:
        raise report.add_fatal_failure(
            "period",
            f"k increments every {measured_period * 1e3:.3g} ms, but clock.period is {period * 1e3:g} ms; "
            "make them equal",
        )
    report.add_finding("period", "ok", f"{measured_period * 1e3:.4g} ms per step")

    latency = t - k * measured_period
    jitter = float(np.quantile(latency - latency.min(), _JITTER_QUANTILE))
    measurement = f"{_JITTER_QUANTILE:.0%} of states arrive within {jitter * 1e3:.2g} ms of their tick"
    report.add_result(
        "jitter",
        passed=jitter <= period / 2,
        success=measurement,
        failure=f"{measurement}; enable TCP_NODELAY at the device and the broker, "
        "and disable Wi-Fi power saving",
        severity="warning",
    )


def _check_idle_acknowledgements(states: list[StateMessage], report: DeviceReport) -> None:
    for state in states[len(states) // 2 :]:
        if state.used is not None and state.used > 0:
            raise report.add_fatal_failure(
                "receipt",
                f'"used" is {state.used} although no command was sent; '
                "set it to null in a step that accepted no command",
            )
    report.add_finding("receipt", "ok", f"without commands, v is {states[-1].v} and no command is used")
