"""Vectors and matrices as NumPy and MATLAB print them."""

import re
from typing import Any

from node_core.errors import BadInput

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf)"
_ROW = re.compile(rf"\s*+(?:(?>{_NUMBER})(?:\s*+,\s*+|\s++|$))++", re.IGNORECASE)
_ARRAY_CALL = re.compile(r"(?:np\.|numpy\.)?(?:array|matrix)\((.*\])(?:,\s*(?:dtype|shape)=[^\]]*)?\)", re.S)
_INNER_ROW = re.compile(r"\[([^\[\]]*)\]")
_COMMON_FACTOR = re.compile(r"1\.0e([-+]\d{1,3}) \*")
_WRAPPED_LINE_LENGTHS = range(50, 76)
_DECIMAL_COMMA = re.compile(r"\d,\d")


def parse_matrix_text(text: str) -> list[Any] | None:
    """Parse text such as `[0 1; -1.5 0.5]`, `[[0. 1.] [2. 3.]]` or `array([1., 2.])`.

    Returns
    -------
    list or None
        A list of numbers, or of rows. None if `text` is not a vector or a matrix.

    Raises
    ------
    BadInput
        If a comma could be a decimal mark or a separator.
    """
    text = text.strip().removesuffix(";").replace("−", "-")
    if call := _ARRAY_CALL.fullmatch(text):
        text = call[1]
    exponent = 0
    if factor := _COMMON_FACTOR.match(text):  # MATLAB prints it above the rows
        exponent, text = int(factor[1]), text[factor.end() :].strip()
    has_brackets = text.startswith("[") and text.endswith("]")
    body = text[1:-1] if has_brackets else text
    is_nested = "[" in body
    if is_nested:
        if _INNER_ROW.sub("", body).strip(",; \t\r\n"):
            return None
        row_texts = _INNER_ROW.findall(body)
    else:
        row_texts = [row for row in re.split(r"[;\n]", re.sub(r"\.\.\.\s*\n", " ", body)) if row.strip()]
    if not row_texts or not all(map(_ROW.fullmatch, row_texts)):
        return None
    for row_text in row_texts:
        if _DECIMAL_COMMA.search(row_text) and (not has_brackets or re.search(r"\d\s+[-+.\d]", row_text)):
            raise BadInput(
                f"in {text[:60]!r} a comma could mark decimals or separate numbers; "
                "use decimal points, and brackets as in [0 1; -1.5 0.5]"
            )
    rows = [[_parse_number(word, exponent) for word in row.replace(",", " ").split()] for row in row_texts]
    if is_nested or ";" in body:
        return rows
    # NumPy wraps a long vector, and indents the further lines by one space.
    is_wrapped = (
        has_brackets
        and len(row_texts[0].rstrip()) in _WRAPPED_LINE_LENGTHS
        and all(row.startswith(" ") for row in row_texts[1:])
    )
    return [number for row in rows for number in row] if len(rows) == 1 or is_wrapped else rows


def _parse_number(word: str, exponent: int) -> float | int:
    if exponent and "e" not in word.lower() and "inf" not in word.lower():
        return float(f"{word}e{exponent}")
    return int(word) if re.fullmatch(r"[-+]?\d{1,15}", word) else float(word)
