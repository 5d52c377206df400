"""Reading a reference or a disturbance from a table, as a script or a spreadsheet saves it."""

import itertools
import re
from pathlib import Path

import numpy as np

from node_core.batch_math import Array
from node_core.data_files import read_data_file
from node_core.errors import BadInput
from node_core.limits import MAX_MAGNITUDE, MAX_RECORDING_BYTES

_NUMERIC_ROW = re.compile(r"\s*[-+]?[.,]?\d[-+\d\s.,;eE]*")


def read_signal_table(path: Path, column_count: int) -> Array:
    """Read a table with a row for each step, below an optional title and header.

    Cells are separated by commas, or by semicolons or tabs, in which case they may have decimal commas.
    """
    lines = read_data_file(path, MAX_RECORDING_BYTES).replace('"', "").splitlines()
    lines = [line for line in lines if line.strip(" \t,;") and not line.lstrip().startswith("#")]
    rows = list(itertools.dropwhile(lambda line: not _NUMERIC_ROW.fullmatch(line), lines))
    if not rows:
        raise BadInput(f"{path} has no row of numbers")
    text = "\n".join(rows)
    has_decimal_commas = ";" in text or "\t" in text
    if has_decimal_commas and "." in text and "," in text:
        raise BadInput(f"{path} has both commas and points in its numbers; use one decimal mark only")
    text = text.replace(",", "." if has_decimal_commas else " ").replace(";", " ")
    try:
        table = np.loadtxt(text.splitlines(), ndmin=2)
    except ValueError as error:
        raise BadInput(f"{path} is not a table of numbers: {error}") from None
    if table.shape[1] != column_count:
        raise BadInput(
            f"{path} has {table.shape[1]} column(s); expected {column_count}, one for each component and "
            "none for the time, with points as decimal marks"
        )
    if not (np.abs(table) <= MAX_MAGNITUDE).all():
        raise BadInput(f"{path} has a value that is not finite, or is above {MAX_MAGNITUDE:g}")
    return table
