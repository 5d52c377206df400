"""The notes on exceeded limits."""

import re

import numpy as np
import pytest
from analysis_support import DEADBEAT_OVERRIDES, LOSS_KEY, A

import lossyloop
from lossyloop import Loop, Scenario
from lossyloop.analysis.notes import build_limit_notes


def test_limit_notes_scheduled_changes_reach_summary_without_altering_run():
    changes = [{"step": 5, "key": LOSS_KEY, "value": 0.5}, {"step": 9, "key": "plant.A", "value": 2 * A}]
    scenario = Scenario.load("aqc", {"change": changes, "steps": 15})
    run, reference_loop = lossyloop.simulate(scenario), Loop(scenario)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run.x, [reference_loop.step().x[0] for _ in range(15)])
    assert any("critical loss" in note for note in run.summary["notes"])


@pytest.mark.parametrize("overrides", [{LOSS_KEY: 0.1}, {LOSS_KEY: 0.18, "steps": 20}])
def test_limit_notes_within_limits_are_empty(overrides):
    assert build_limit_notes(Loop(Scenario.load("aqc", overrides))) == []


@pytest.mark.parametrize(
    ("overrides", "code", "pattern"),
    [
        ({LOSS_KEY: 0.15}, "paper_bound", r"^From step 20.*\(2\.12\)"),
        ({LOSS_KEY: 0.25}, "critical_loss", "critical loss 0.25"),
        ({LOSS_KEY: 0.15, "channel.sensor.loss": 0.15}, "combined_loss", "critical loss"),
        ({LOSS_KEY: {"kind": "gilbert-elliott", "rate": 0.01, "burst": 3}}, "burst_growth", "bursts"),
        ({LOSS_KEY: 0, "channel.actuator.quantizer": {"kind": "log", "rho": 0.3}}, "widest_sector", "widest"),
        ({LOSS_KEY: 0, "plant.switch.A.0.0": 0.5}, "matching", "matching"),
        (DEADBEAT_OVERRIDES | {LOSS_KEY: 0.44}, "mean_square_radius", "not mean-square stable"),
        (
            {LOSS_KEY: 0, "change": [{"step": 50, "key": LOSS_KEY, "value": 0.4}]},
            "critical_loss",
            "^From step 50",
        ),
    ],
)
def test_limit_notes_exceeded_limit_has_code_and_first_step(overrides, code, pattern):
    (note,) = build_limit_notes(Loop(Scenario.load("aqc", overrides)))
    assert note.code == code
    assert re.search(pattern, note.text)


@pytest.mark.parametrize(("loss", "expected"), [(0.45, []), (0.5, ["buffered_critical_loss"])])
def test_limit_notes_buffer_raises_critical_loss(loss, expected):
    notes = build_limit_notes(Loop(Scenario.load("aqc", {LOSS_KEY: loss, "controller.packet_length": 4})))
    assert [note.code for note in notes] == expected


def test_limit_notes_scheduled_packet_length_applies_from_its_step():
    change = {"step": 40, "key": "controller.packet_length", "value": 1}
    overrides = {LOSS_KEY: 0.3, "controller.packet_length": 4, "change": [change]}
    (note,) = build_limit_notes(Loop(Scenario.load("aqc", overrides)))
    assert re.search(r"^From step 40.*packet_length=1.*up to 0\.5", note.text)


@pytest.mark.parametrize(
    ("delay", "is_discarded"),
    [
        (1, True),
        ({"kind": "uniform", "low": 1.2, "high": 3}, True),
        (0.9, False),
        ({"kind": "uniform", "high": 3}, False),
    ],
)
def test_limit_notes_dropped_late_commands_agree_with_run(delay, is_discarded):
    scenario = Scenario.load("aqc", DEADBEAT_OVERRIDES | {"channel.actuator.delay": delay})
    codes = [note.code for note in build_limit_notes(Loop(scenario))]
    assert ("discarded_commands" in codes) is is_discarded
    loop = Loop(scenario)
    assert any(loop.step().receipt.delivered for _ in range(100)) is not is_discarded
