"""The texts of changes and run summaries."""

import pytest

from lossyloop.dashboard.formatting import format_change, format_run_summary


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("channel.actuator.loss", 0.3, "command loss 30%"),
        ("channel.ack.loss", {"rate": 0.025, "burst": 4}, "ack loss 2.5%, bursts of 4"),
        ("channel.sensor.delay", 0.02, "observation delay 20 ms"),
        ("channel.sensor.drop", 10, "observation outage of 10"),
        ("channel.actuator.quantizer", {"kind": "log", "rho": 0.5}, "command quantizer log, rho 0.5"),
        ("controller.acks", False, "acks off"),
        ("plant.switch", 1, "switch to mode 1"),
        ("plant.A", [[1]], "A"),
        ("plant.kick", 10**400, "kick 1" + "0" * 41 + "…"),
    ],
    ids=lambda parameter: str(parameter)[:30],
)
def test_format_change_for_each_key_names_link_and_value(key, value, expected):
    assert format_change(key, value) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"reason_code": "unfinished", "reason": "any text"}, "still running, or killed"),
        ({"reason_code": "interrupted", "reason": "the recording has not been closed"}, "aborted"),
        ({"reason": "the recording has not been closed"}, "aborted: the recording has not been closed"),
        ({"status": "completed", "reason": None}, "completed"),
    ],
)
def test_format_run_summary_with_reason_branches_on_code_only(fields, expected):
    summary = {"controller": "aqc", "steps": 5, "status": "aborted"} | fields
    assert format_run_summary(summary) == f"aqc, 5 steps, {expected}"
