"""A table's column, and the conversion of its cells to times, flags and sequence numbers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from channel.recordings.headings import Heading, Role
from channel.recordings.sequence_numbers import SequenceNumbers
from node_core.batch_math import Array
from node_core.config.quantities import SECONDS, parse_quantity
from node_core.errors import BadInput
from node_core.limits import MAX_MAGNITUDE

_FLAGS = dict.fromkeys(
    ("1", "true", "yes", "y", "t", "wahr", "vrai", "ja", "100", "100%", "true_up", "true_down"), True
) | dict.fromkeys(("0", "false", "no", "n", "f", "falsch", "faux", "nein", "0%"), False)
_MISSING_WORDS = frozenset(
    (
        "",
        "nan",
        "na",
        "n/a",
        "n.a.",
        "#n/a",
        "#na",
        "#nv",
        "<na>",
        "null",
        "none",
        "nil",
        "nat",
        "inf",
        "infinity",
    )
) | frozenset(("-", "--", "–", "—", "*", "?", "\\n"))
_LOST_TEXT = re.compile(
    r"lost|loss|drop|time[d _-]*out|unreach|fail|error|miss|expired|^(?:down|nack|not?[ _])"
)
_DELIVERED_WORDS = frozenset(
    ("ok", "success", "successful", "succeeded", "delivered", "received", "reply", "replied", "ack", "acked")
) | frozenset(("up", "alive", "reachable", "pass", "passed", "good", "no error"))
_NO_REPLY_SENTINELS = (-1, -999, -9999)
_GROUPED_NUMBER = re.compile(r"\d{1,3}(?:([.,])\d{3}(?!\1)[.,]\d+|([\s'’])\d{3}(?:[.,]\d+)?)")
_GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}(?:[,.\s'’]\d{3})+")
_INTEGER = re.compile(r"(\d{1,18})(?:[.,]0*)?")


def normalize_cell(cell: str) -> str:
    """Return a cell in lower case, without surrounding spaces and quotes."""
    return cell.strip().strip("'").lower()


def is_outcome_word(cell: str) -> bool:
    """Return whether a cell states a packet's outcome, or a missing value, in words."""
    word = normalize_cell(cell)
    return word in _MISSING_WORDS or word in _DELIVERED_WORDS or word in ("lost", "timeout", "dropped")


@dataclass(frozen=True, eq=False)
class Column:
    """The cells of one column, as text.

    Attributes
    ----------
    line_numbers
        The line of the file that each cell is in, or its entry in a JSON list.
    may_group_digits
        Whether the file separates cells by commas, so that a comma in a number may mark thousands.
    """

    heading: Heading
    cells: list[str]
    line_numbers: Sequence[int]
    may_group_digits: bool = False

    def reject_cell(self, index: int, problem: str) -> NoReturn:
        """Raise `BadInput` for a cell, naming its line, its text and the column."""
        raise BadInput(
            f"line {self.line_numbers[index]}: {problem}; got {self.cells[index][:40]!r} "
            f"in the column {self.heading.text!r}"
        )

    def parse_losses(self) -> NDArray[np.bool_]:
        """Return whether each packet was lost, from flags or from words such as `ok` and `timeout`."""
        lost_by_cell = {cell: self._parse_loss(cell) for cell in dict.fromkeys(self.cells)}
        for cell, is_lost in lost_by_cell.items():
            if is_lost is None:
                is_status = self.heading.role not in (Role.LOST, Role.DELIVERED, Role.ERROR)
                expected = "a word such as ok or timeout" if is_status else "0 or 1"
                self.reject_cell(self.cells.index(cell), f"expected {expected} for whether a packet was lost")
        return np.array([lost_by_cell[cell] for cell in self.cells], np.bool_)

    def parse_sequence_numbers(self) -> SequenceNumbers:
        """Return the cells as integers of 0 or more."""
        if "".join(self.cells).isdecimal() and all(self.cells) and max(map(len, self.cells)) <= 18:
            return np.array(list(map(int, self.cells)), np.int64)
        numbers = []
        for index, cell in enumerate(map(normalize_cell, self.cells)):
            is_grouped = _GROUPED_INTEGER.fullmatch(cell) and not cell.endswith(".000")
            match = _INTEGER.fullmatch(re.sub(r"\D", "", cell) if is_grouped else cell)
            if match is None:
                self.reject_cell(index, "expected a sequence number")
            numbers.append(int(match[1]))
        return np.array(numbers, np.int64)

    def parse_seconds(self, unit: str, skipped: NDArray[np.bool_] | None = None) -> tuple[Array, bool]:
        """Convert times or ISO 8601 dates to seconds. A cell that marks a missing value gives NaN.

        Parameters
        ----------
        unit
            That of the numbers which have none, unless the heading has one.
        skipped
            The rows whose cells give NaN whatever they hold.

        Returns
        -------
        seconds : ndarray
            Of shape (rows,).
        assumes_seconds : bool
            Whether a number other than 0 had no unit at all.
        """
        unit = self.heading.unit or unit
        cells = self.cells
        if skipped is not None and skipped.any():
            cells = [
                "" if is_skipped else cell for cell, is_skipped in zip(cells, skipped.tolist(), strict=True)
            ]
        cells = self._normalize_decimal_marks(cells)
        exponent = f"e{SECONDS[unit]}"  # decimal scaling makes 12 ms exactly the float 0.012
        values: list[float] = []
        unit_cell_indices = []
        for cell in cells:
            try:
                values.append(float(cell + exponent))
            except ValueError:
                text = normalize_cell(cell)
                if text[-1:].isalpha() or ":" in text:
                    unit_cell_indices.append(len(values))
                values.append(self._parse_time_text(text, unit, len(values)))
        seconds = np.array(values, np.float64)
        seconds[np.isin(seconds, [float(f"{value}{exponent}") for value in _NO_REPLY_SENTINELS])] = np.nan
        is_invalid = (seconds < 0) | (seconds > MAX_MAGNITUDE)
        if is_invalid.any():
            self.reject_time(int(is_invalid.argmax()))
        return seconds, not unit and bool((np.delete(seconds, unit_cell_indices) > 0).any())

    def reject_time(self, index: int) -> NoReturn:
        """Raise `BadInput` for a cell that is not a time."""
        self.reject_cell(index, "expected a time of 0 or more, or the word lost")

    def _parse_loss(self, cell: str) -> bool | None:
        text, role = re.sub(r"(?<=\d)[.,]0*(?=%?$)", "", normalize_cell(cell)), self.heading.role
        if text in _FLAGS:
            if role in (Role.LOST, Role.ERROR):
                return _FLAGS[text]
            # In a status column, 0 is success as an exit code, and failure as a flag.
            return None if role is not Role.DELIVERED and text[0].isdigit() else not _FLAGS[text]
        if text in _DELIVERED_WORDS or (role is Role.ERROR and text in _MISSING_WORDS):
            return False
        return True if _LOST_TEXT.search(text) else None

    def _parse_time_text(self, text: str, unit: str, index: int) -> float:
        if text in _MISSING_WORDS or _LOST_TEXT.search(text):
            return math.nan
        number = text.removeprefix("<")
        seconds = parse_quantity(number if number[-1:].isalpha() else number + unit, SECONDS)
        if seconds is not None:
            return seconds
        if self.heading.role is Role.DELAY or ":" not in text:
            self.reject_time(index)
        try:
            moment = datetime.fromisoformat(text.upper())
        except ValueError:
            self.reject_cell(index, "expected a number or an ISO 8601 time")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def _normalize_decimal_marks(self, cells: list[str]) -> list[str]:
        """Return the cells with decimal points and without thousands separators, unless that is ambiguous."""
        joined = "".join(cells)
        if joined.isascii() and not any(mark in joined for mark in ", '"):
            return cells
        normalized_cells: dict[str, str] = {}
        marks: set[str] = set()
        for cell in dict.fromkeys(cells):
            text = normalize_cell(cell)
            if grouped := _GROUPED_NUMBER.fullmatch(text):
                text = text.replace(grouped[1] or grouped[2], "")
            if text not in _MISSING_WORDS and not _LOST_TEXT.search(text):
                marks.update(mark for mark in ".," if mark in text)
                if len(marks) > 1 or (
                    self.may_group_digits and "," in text and _GROUPED_INTEGER.fullmatch(text)
                ):
                    self.reject_cell(cells.index(cell), "a comma or point could mark decimals or thousands")
            normalized_cells[cell] = text.replace(",", ".")
        return [normalized_cells[cell] for cell in cells]
