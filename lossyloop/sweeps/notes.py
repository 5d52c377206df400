"""The notes of a finished sweep: its cells' notes, grouped, and warnings about its statistics."""

import itertools

import numpy as np

from lossyloop.analysis.notes import NoteCode
from lossyloop.sweeps.csv_files import Columns
from lossyloop.sweeps.grid import format_assignments
from lossyloop.sweeps.manifest import Plan

_DOMINANT_RUN_FRACTION = 0.25  # a mean is unreliable if one run contributes more than this
_MIN_RUNS_FOR_TAIL_NOTE = 30
_TEXT_KEY_LENGTH = 40


def build_sweep_notes(plan: Plan, cells: Columns) -> list[str]:
    """Return the sweep's notes. Notes of several cells that have the same code are reported once."""
    return [
        *_group_cell_notes(plan),
        *_build_late_command_notes(plan, cells),
        *_build_statistics_notes(plan, cells),
    ]


def format_cell_count(count: int, noun: str = "cell") -> str:
    """Return "1 cell" or "N cells"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _group_cell_notes(plan: Plan) -> list[str]:
    groups: dict[str, list[tuple[int, str]]] = {}
    for cell_index, cell in enumerate(plan.cells):
        for text, code in itertools.zip_longest(cell.notes, cell.note_codes[: len(cell.notes)]):
            groups.setdefault(code or _derive_text_key(text), []).append((cell_index, text))
    labels, notes = plan.list_cell_labels(), []
    for (cell_index, text), *others in groups.values():
        if plan.axes:
            text = f"At {format_assignments(plan.axes, labels[cell_index])}: {text}"
        if others:
            text += f" Likewise in {format_cell_count(len(others), 'more cell')}."
        notes.append(text)
    return notes


def _derive_text_key(text: str) -> str:
    """Return a grouping key for a note without a code, which ignores its numbers and its leading step."""
    return "".join(filter(str.isalpha, text))[-_TEXT_KEY_LENGTH:]


def _build_late_command_notes(plan: Plan, cells: Columns) -> list[str]:
    """Report the cells that applied no command, unless their configured delay has a note already."""
    if "late_applied_max" not in cells:
        return []
    has_note = np.array([NoteCode.DISCARDED_COMMANDS in cell.note_codes for cell in plan.cells])
    applied_none = (cells["delivered_max"] == 0) & (cells["late_applied_max"] == 0)
    count = int((applied_none & (cells["late_max"] > 0) & ~has_note).sum())
    if not count:
        return []
    return [
        f"In {format_cell_count(count)} every command was late and none was applied. "
        'plant.on_late="drop" discards late commands; set it to "apply" to use them.'
    ]


def _build_statistics_notes(plan: Plan, cells: Columns) -> list[str]:
    notes = []
    heavy_tailed_count = int((cells["worst_run_share"] > _DOMINANT_RUN_FRACTION).sum())
    if heavy_tailed_count and plan.run_count >= _MIN_RUNS_FOR_TAIL_NOTE:
        notes.append(
            f"In {format_cell_count(heavy_tailed_count)} one run contributes over "
            f"{_DOMINANT_RUN_FRACTION:.0%} of the mean cost, so use the quantiles, not cost_mean."
        )
    constant_count = int(((cells["cost_p05"] == cells["cost_max"]) & (cells["cost_max"] < np.inf)).sum())
    if constant_count and plan.run_count > 1:
        notes.append(
            f"In {format_cell_count(constant_count)} the runs have the same cost, so they may be "
            "identical. For random initial states, add --set 'plant.x0={uniform=1}'."
        )
    return notes
