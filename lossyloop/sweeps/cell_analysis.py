"""Derive a cell's theoretical limits and notes from its loop, without simulating it."""

import numpy as np

from lossyloop.analysis.limits import compute_worst_limits
from lossyloop.analysis.notes import build_limit_notes
from lossyloop.simulation.loop import Loop
from lossyloop.sweeps.manifest import Cell
from node_core.config.plant_config import compute_largest_deviation
from node_core.errors import BadInput
from node_core.quantizers import UniformQuantizer

_MAX_MEAN_SQUARE_STATES = 12  # with more, a cell's mean-square analysis takes longer than its runs
_MAX_MEAN_SQUARE_LOOP_STATES = 50  # the same, with the estimator, the buffer and the packets in flight
_MIN_TOLERANCE_TO_NOISE_RATIO = 5
_NOISE_NOTE_CODE = "noise_above_tolerance"
_RESOLUTION_NOTE_CODE = "resolution_above_tolerance"


def analyze_cell(loop: Loop, tolerance: float) -> Cell:
    """Return the manifest entry of the cell whose scenario `loop` was built from."""
    linearized_loop = _linearize_loop(loop)
    notes = _collect_notes(linearized_loop, tolerance)
    return Cell(
        steps=loop.context.steps or 0,
        max_batch_size=1,  # the planner replaces it
        limits=_compute_limits(linearized_loop),
        notes=[text for _, text in notes],
        note_codes=[code for code, _ in notes],
    )


def _linearize_loop(loop: Loop) -> Loop:
    """Return a loop with the plant's linear model. A user's plant has none if its controller needs none."""
    if loop.context.needs_model or loop.plant.model.B.any():
        return loop
    try:
        return Loop(loop.context.scenario, needs_model=True)
    except BadInput:  # the runs need no model, so the cell only goes without limits
        return loop


def _compute_limits(loop: Loop) -> dict[str, float]:
    names = ["loss", "critical_loss", "sector_limit", "burst_growth"]
    if loop.controller.predicts:
        names += ["sensor_loss", "estimation_critical_loss"]
    if loop.controller.config.kind == "aqc" and loop.controller.uses_acks:
        names.append("paper_bound")
    if loop.plant.model.n <= _MAX_MEAN_SQUARE_STATES:
        names += ["gain_limit", "mean_square_radius"]
    return compute_worst_limits(loop, names, _MAX_MEAN_SQUARE_LOOP_STATES)


def _collect_notes(loop: Loop, tolerance: float) -> list[tuple[str | None, str]]:
    """Return the code and the text of each note."""
    notes: list[tuple[str | None, str]] = [(note.code, note.text) for note in build_limit_notes(loop)]
    notes += [(None, text) for text in loop.controller.build_report().get("notes", [])]
    noise = max(
        compute_largest_deviation(loop.config.plant.noise),
        compute_largest_deviation(loop.config.plant.measurement_noise),
    )
    if noise > tolerance / _MIN_TOLERANCE_TO_NOISE_RATIO:
        text = (
            f"Noise of {noise:g} keeps the error near or above the tolerance of {tolerance:g}, so "
            "few runs count as converged; raise --tolerance."
        )
        notes.append((_NOISE_NOTE_CODE, text))
    quantizer = loop.network.links["sensor"].quantizer
    if isinstance(quantizer, UniformQuantizer) and np.max(quantizer.step) > tolerance:
        text = (
            f"The sensor's quantizer step of {np.max(quantizer.step):g} is above the tolerance of "
            f"{tolerance:g}, so a run can settle without counting as converged; raise --tolerance."
        )
        notes.append((_RESOLUTION_NOTE_CODE, text))
    return notes
