"""Format stability limits as a table and as terminal text."""

import shutil
import textwrap
from collections.abc import Collection, Mapping, Sequence

from lossyloop.analysis.limit_values import LimitValues
from lossyloop.formatting.tables import Table

_MIN_COLUMNS = 60
_DEFAULT_COLUMNS = 100
_NOTE_PREFIX = "note: "
_BOUND_PREFIXES = {"lower": "at least ", "upper": "at most "}

# The limit's name, its label and its meaning.
_ROWS = (
    ("critical_loss", "critical loss", "of commands: the mean-square limit at this packet length"),
    ("estimation_critical_loss", "estimation critical loss", "of observations: the limit of a Kalman filter"),
    ("estimation_error_bound", "estimation error bound", "on the trace of the mean predicted covariance"),
    ("burst_growth", "burst growth", "at or above 1, long bursts make the mean square diverge"),
    ("widest_sector", "widest sector", "of a logarithmic quantizer, at this loss"),
    ("mismatch", "matching condition", "A - A_s in the range of B, as AQC requires"),
    ("paper_bound", "bound (2.12)", "below this loss AQC is proved stable, as gamma tends to 1"),
    ("paper_bound_at_gamma", "  at this gamma", "the same, for controller.gamma"),
    ("deadbeat_limit", "deadbeat limit", "the loss limit of AQC's target gain"),
    ("gain_limit", "gain limit", "the loss limit of this scenario's controller"),
    ("mean_square_radius", "mean square", "with its growth factor per step"),
    ("expected_cost", "expected cost", "per step, in the steady state"),
    ("expected_cost_bound", "expected cost bound", "an upper bound on that cost"),
)


def build_limits_table(
    modes: Sequence[LimitValues], not_applicable: Mapping[str, str], names: Collection[str]
) -> Table:
    """Build a table with a row for each limit in `names` and a column for each plant mode.

    The last column has the limit's meaning, or its reason from `not_applicable`.
    """
    rows = []
    for name, label, meaning in _ROWS:
        if name not in names:
            continue
        if name in not_applicable:
            applies_to_any_mode = any(getattr(mode, name) is not None for mode in modes)
            scope = " to every mode" if applies_to_any_mode else ""
            meaning = f"not applicable{scope}: {not_applicable[name]}"
        rows.append([label, *(_format_cell(mode, name) for mode in modes), meaning])
    switch_labels = [f"switch {number}" for number in range(1, len(modes))]
    return Table(["limit", "initial" if switch_labels else "value", *switch_labels, "meaning"], rows)


def format_analysis(
    scenario_name: str, loss: float | None, sensor_loss: float | None, table: Table, notes: Sequence[str]
) -> str:
    """Return a heading, the limits `table` and the `notes`, wrapped to the terminal width."""
    loss_text = "an unknown loss rate" if loss is None else f"a loss of {loss:.4g}"
    if sensor_loss:
        loss_text += f" for commands and {sensor_loss:.4g} for observations"
    parts = [f"{scenario_name}, with {loss_text}", str(table)]
    if notes:
        width = max(_MIN_COLUMNS, shutil.get_terminal_size((_DEFAULT_COLUMNS, 0)).columns)
        indent = " " * len(_NOTE_PREFIX)
        lines = (textwrap.fill(_NOTE_PREFIX + note, width, subsequent_indent=indent) for note in notes)
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def _format_cell(mode: LimitValues, name: str) -> str:
    value, prefix = getattr(mode, name), _BOUND_PREFIXES.get(mode.bounds.get(name, ""), "")
    if value is None:
        return "-"
    if name == "mismatch":
        return "holds" if mode.matching else "fails"
    if name == "mean_square_radius":
        return f"{'stable' if mode.mean_square_stable else 'unstable'} ({prefix}{value:.5g})"
    return f"{prefix}{value:.4g}"
