"""Splitting delimited text into columns, as a script or a spreadsheet saves it."""

import csv
import dataclasses
import io
import itertools
import re
from array import array
from collections.abc import Collection, Iterator
from typing import NamedTuple

from channel.recordings.columns import Column, is_outcome_word, normalize_cell
from channel.recordings.headings import Heading, parse_heading
from channel.recordings.sequence_numbers import check_packet_count
from node_core.config.quantities import SECONDS
from node_core.errors import BadInput

_MAX_TITLE_LINES = 50
_MAX_HEADER_LENGTH = 20_000
_DELIMITERS = ";\t,|"
_NO_DELIMITER = "\0"
_NUMBER_START = re.compile(r"[\s\"']*[-+]?[.,]?\d")
_FOOTER_WORDS = frozenset(("total", "totals", "sum", "mean", "average", "avg", "median", "min", "max"))


class _Header(NamedTuple):
    line_number: int
    delimiter: str
    headings: list[Heading]


def parse_csv_table(text: str, named_columns: Collection[str] = ()) -> list[Column]:
    """Return the columns below the header, without comments, empty rows and rows of totals.

    The header is the line near the top with the most known headings, or with one of `named_columns`.

    Raises
    ------
    BadInput
        If there is no header, or a row has more cells than the header.
    """
    header = _find_header(text, named_columns)
    headings, width = header.headings, len(header.headings)
    cells: list[str] = []
    line_numbers = array("q")
    for line_number, row in _iterate_rows(text, header):
        cells += row
        line_numbers.append(line_number)
    check_packet_count(len(line_numbers))
    units = [normalize_cell(cell).strip("()[]") for cell in cells[:width]]
    if any(unit and unit in SECONDS for unit in units) and not any(map(_NUMBER_START.match, units)):
        headings = [
            dataclasses.replace(heading, unit=unit) if unit and unit in SECONDS else heading
            for heading, unit in zip(headings, units, strict=True)
        ]
        del cells[:width], line_numbers[0]
    return [
        Column(heading, cells[index::width], line_numbers, header.delimiter == ",")
        for index, heading in enumerate(headings)
    ]


def _find_header(text: str, named_columns: Collection[str]) -> _Header:
    beginning = io.StringIO(text[: _MAX_TITLE_LINES * _MAX_HEADER_LENGTH], newline=None)
    lines = [line[:_MAX_HEADER_LENGTH].strip("\n") for line in itertools.islice(beginning, _MAX_TITLE_LINES)]
    best_score, best_header = None, None
    for index, line in enumerate(lines):
        if line in lines[:index]:
            continue
        next_line = next((later for later in lines[index + 1 :] if later.strip()), "")
        delimiter, cells = _split_header(line.lstrip("#% "), next_line)
        headings = list(map(parse_heading, cells))
        known = [heading for heading in headings if heading.role or heading.text.lower() in named_columns]
        if not known or any(map(_NUMBER_START.match, cells)):
            continue
        exact_roles = {heading.role for heading in known if heading.is_exact}
        could_be_row = all(is_outcome_word(heading.text) for heading in known)
        score = (len(exact_roles), len({heading.role for heading in known}), not could_be_row)
        if could_be_row and best_header and len(best_header.headings) == len(cells) > 1:
            continue
        if best_score is None or score >= best_score:
            best_score, best_header = score, _Header(index + 1, delimiter, headings)
    if best_header is None:
        raise BadInput(
            "no header names a column such as lost, delivered, status, seq, delay, rtt or latency, "
            "and it is not the output of ping, fping or irtt"
        )
    return best_header


def _split_header(line: str, next_line: str) -> tuple[str, list[str]]:
    delimiter = next((mark for mark in _DELIMITERS if mark in line), _NO_DELIMITER)
    if delimiter != _NO_DELIMITER:
        return delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    cells, values = re.split(r"\s+(?![\s(\[])", line.strip()), next_line.split()
    if len(cells) == len(values) > 1 and values[-1].lower() not in SECONDS and _NUMBER_START.match(next_line):
        return " ", cells
    return delimiter, [line]


def _iterate_rows(text: str, header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each packet's row, padded to the width of the header."""
    width, first_heading = len(header.headings), header.headings[0].text.lower()
    has_quoted_empty_cells = width == 1 and '""' in text
    lines = itertools.islice(io.StringIO(text, newline=None), header.line_number, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    try:
        for row in reader:
            line_number = header.line_number + reader.line_num
            if len(row) == width and row[0][:1].isdigit():
                yield line_number, row
                continue
            cells = list(map(normalize_cell, row))
            if not any(cells):
                # pandas writes NaN as "" in a table of one column, where skipping the row would hide a loss.
                if has_quoted_empty_cells and row == [""]:
                    yield line_number, row
                continue
            is_comment = cells[0].startswith("#") and not is_outcome_word(cells[0])
            is_repeated_header = (
                bool(first_heading) and cells[0] == first_heading and not is_outcome_word(cells[0])
            )
            if is_comment or is_repeated_header or cells[0].rstrip(":") in _FOOTER_WORDS:
                continue
            if any(cells[width:]):
                raise BadInput(
                    f"line {line_number}: it has more cells than the header's {width}; "
                    "with decimal commas, separate cells by ;"
                )
            yield line_number, row[:width] + [""] * (width - len(row))
    except csv.Error as error:
        raise BadInput(f"line {header.line_number + reader.line_num}: {error}") from None
