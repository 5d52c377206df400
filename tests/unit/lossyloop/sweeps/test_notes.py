import numpy as np
import pytest

import lossyloop
from lossyloop.sweeps.grid import Axis
from lossyloop.sweeps.manifest import Cell, Plan
from lossyloop.sweeps.notes import build_sweep_notes


def build_notes(cells):
    axis = Axis.from_values("seed", list(range(len(cells))))
    plan = Plan(1, "0.1.0", "test", "", [axis], 1, 1e-3, None, cells)
    columns = {name: np.zeros(len(cells)) for name in ("worst_run_share", "cost_p05", "cost_max")}
    return build_sweep_notes(plan, columns)


def test_notes_same_code_and_different_text_are_grouped():
    cells = [Cell(1, 1, {}, [text], ["code"]) for text in ("First.", "Second.")]
    assert build_notes(cells) == ["At seed=0: First. Likewise in 1 more cell."]


def test_notes_same_text_and_different_codes_stay_separate():
    cells = [Cell(1, 1, {}, ["Text."], [code]) for code in ("a", "b")]
    assert build_notes(cells) == ["At seed=0: Text.", "At seed=1: Text."]


def test_notes_without_codes_are_grouped_by_text_without_numbers():
    cells = [Cell(1, 1, {}, [text]) for text in ("Loss 0.3.", "Other.", "Loss 0.4.")]
    assert build_notes(cells) == ["At seed=0: Loss 0.3. Likewise in 1 more cell.", "At seed=1: Other."]


@pytest.mark.parametrize("delay", [2, {"kind": "normal", "mean": 5, "jitter": 0.1}])
def test_notes_every_command_discarded_is_reported_once(delay):
    sweep = lossyloop.sweep("aqc", set={"channel.actuator.delay": delay, "steps": 20}, runs=2)
    assert sum('plant.on_late="drop"' in note for note in sweep.notes) == 1


@pytest.mark.parametrize(("step", "expected"), [(0.01, True), (0.0001, False)])
def test_notes_sensor_resolution_above_tolerance_is_reported(step, expected):
    overrides = {"channel.sensor.quantizer": {"kind": "uniform", "step": step}, "steps": 5}
    notes = lossyloop.sweep("aqc", set=overrides, runs=2).notes
    assert any("quantizer step" in note for note in notes) is expected
