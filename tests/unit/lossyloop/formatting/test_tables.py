"""Tables in each format, with cells that contain markup."""

import csv
import io
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from lossyloop import BadInput
from lossyloop.formatting.tables import Table, format_number

MARKUP = st.text("=+-@\\|*_`[]()<>&$%#{}~^\"',;!\t\r\n a1.", max_size=12)


def replace_whitespace(text):
    return re.sub(r"[\t\r\n]", " ", text)


@given(MARKUP)
def test_to_csv_markup_cell_is_not_formula(text):
    _, (cell, number) = csv.reader(io.StringIO(Table(["a", "b"], [[text, "-1.5"]]).to_csv()))
    assert cell in (replace_whitespace(text), f"'{replace_whitespace(text)}") and number == "-1.5"
    if cell.lstrip().startswith(tuple("=+-@")):
        assert float(cell) <= 0


@given(MARKUP)
def test_to_markdown_and_to_html_markup_cell_renders_literally(text):
    table = Table(["a", "b"], [[text, "end"]])
    for page in (
        MarkdownIt().enable(["table", "strikethrough"]).render(table.to_markdown()),
        table.to_html(),
    ):
        cell, end = ElementTree.fromstring(page).iter("td")
        assert (len(cell), (cell.text or "").strip(), end.text) == (
            0,
            replace_whitespace(text).strip(),
            "end",
        )


@given(MARKUP)
def test_to_latex_markup_cell_has_no_active_character(text):
    row = Table(["a"], [[text]]).to_latex().splitlines()[4].removesuffix(r"\\")
    escapes = r"\\[&%$#_{}]|\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{\}"
    escapes += r"|\{[\[*]\}|\\texttt\{\\char34\}"
    assert len(re.sub(escapes, "?", row).rstrip()) == len(replace_whitespace(text).rstrip())
    assert not set(re.sub(escapes, "", row)) & set("\\&%$#_{}~^[")


@pytest.mark.parametrize(
    ("file_name", "first_line"),
    [("table.csv", "a,b"), ("table.md", "| a | b |"), ("table.TEX", r"\begin{tabular}{ll}")],
)
def test_save_suffix_selects_format(tmp_path, file_name, first_line):
    Table(["a", "b"], [["1", "2"]]).save(tmp_path / file_name)
    assert (tmp_path / file_name).read_text().splitlines()[0] == first_line


def test_save_unknown_suffix_raises_bad_input(tmp_path):
    with pytest.raises(BadInput, match=r"table\.xlsx: expected the suffix"):
        Table(["a"], []).save(tmp_path / "table.xlsx")


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.12345, "0.123"), (999.6, "1000"), (-12345.6, "-12346"), (1e5, "1e5"), (2e-7, "2e-7")],
)
def test_format_number_any_magnitude_is_compact(value, expected):
    assert format_number(value) == expected
