"""Tables as plain text, CSV, Markdown, LaTeX and HTML. Each format escapes the cells."""

import csv
import html
import io
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from node_core.errors import BadInput, LossyloopError

TABLE_SUFFIXES = {"csv": ".csv", "markdown": ".md", "latex": ".tex"}
_NUMBER_PATTERN = re.compile(r"-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII)
_FORMULA_PREFIXES = ("=", "+", "-", "@")
# An underscore inside a word is not markup, and dotted keys are more readable without the backslash.
_MARKDOWN_SYNTAX_PATTERN = re.compile(r"[\\`*\[\]<>|~&$]|\b_|_\b")
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "[": "{[}",  # after \\ it would start an argument, as would *
        "*": "{*}",
        "α": r"$\alpha$",
    }
)


def format_csv_line(cells: Iterable[object]) -> str:
    """Format one line of CSV. Text that a spreadsheet would evaluate as a formula is prefixed with '."""
    line = io.StringIO()
    csv.writer(line).writerow(_escape_csv_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue().removesuffix("\r\n") + "\n"


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or as an integer from 1000 to 99999."""
    if 999.5 <= abs(value) < 1e5:
        return f"{value:.0f}"
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.3g}")


@dataclass(frozen=True)
class Table:
    """A table of text. `str` gives aligned columns, and a notebook displays it as HTML.

    Attributes
    ----------
    header : list of str
        The column titles.
    rows : list of list of str
        The cells, unescaped. Each row has the length of `header`.
    """

    header: list[str]
    rows: list[list[str]]

    def __str__(self) -> str:
        """Return the table as aligned columns."""
        return "\n".join("  ".join(row).rstrip() for row in self._align_cells(str))

    def to_csv(self) -> str:
        """Return the table as CSV in which no cell is a spreadsheet formula."""
        return "".join(map(format_csv_line, (self.header, *self.rows)))

    def to_markdown(self) -> str:
        """Return the table as GitHub-flavoured Markdown."""
        header, *rows = self._align_cells(lambda text: _MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", text))
        delimiter_row = ["-" * max(len(cell), 1) for cell in header]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, delimiter_row, *rows))

    def to_latex(self) -> str:
        """Return the table as a LaTeX `tabular` that needs no package."""
        cells = self._align_cells(lambda text: text.translate(_LATEX_ESCAPES))
        header, *rows = (" & ".join(row) + r" \\" for row in cells)
        begin = rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"
        return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", "\\end{tabular}\n"])

    def to_html(self) -> str:
        """Return the table as an HTML `table` element."""
        body = "".join(_format_html_row("td", row) for row in self.rows)
        return f"<table><thead>{_format_html_row('th', self.header)}</thead><tbody>{body}</tbody></table>"

    _repr_html_ = to_html

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table to a file.

        Parameters
        ----------
        path : str or path-like
            Its suffix selects the format: .csv, .md or .tex.

        Raises
        ------
        BadInput
            If the suffix is none of those.
        LossyloopError
            If the file cannot be written.
        """
        formatters = {".csv": self.to_csv, ".md": self.to_markdown, ".tex": self.to_latex}
        formatter = formatters.get(Path(path).suffix.lower())
        if formatter is None:
            raise BadInput(f"unsupported table file {path}: expected the suffix .csv, .md or .tex")
        try:
            Path(path).write_text(formatter(), encoding="utf-8")
        except OSError as error:
            raise LossyloopError(f"cannot write {path}: {error.strerror}") from None

    def _align_cells(self, escape: Callable[[str], str]) -> list[list[str]]:
        rows = [[escape(_replace_unprintable(cell)) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _escape_csv_cell(text: str) -> str:
    if text.lstrip().startswith(_FORMULA_PREFIXES) and not _NUMBER_PATTERN.fullmatch(text):
        text = f"'{text}"
    return _replace_unprintable(text)


def _format_html_row(tag: str, row: list[str]) -> str:
    cells = "".join(f"<{tag}>{html.escape(_replace_unprintable(cell))}</{tag}>" for cell in row)
    return f"<tr>{cells}</tr>"
