"""Parse the arguments of --vary."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from lossyloop.sweeps.grid import parse_number, validate_cell_count
from node_core.config.overrides import parse_value
from node_core.errors import BadInput

_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|[\s\S]""")  # a quoted string, or one character


def parse_vary(arguments: Iterable[str]) -> dict[str, list[Any]]:
    """Parse arguments of the form KEY=V1,V2,... into the values of each key.

    A value has the syntax of --set, or is an inclusive range FIRST:LAST:STEP.

    Raises
    ------
    BadInput
        If an argument is malformed, repeats a key, or has too many values.
    """
    vary: dict[str, list[Any]] = {}
    for argument in arguments:
        key, separator, value_list = (part.strip() for part in argument.partition("="))
        items = _split_items(value_list)
        if not (separator and key and all(items)):
            raise BadInput(
                f"expected KEY=V1,V2, such as channel.actuator.loss=0,0.15,0.3; got {argument[:60]!r}"
            )
        if key in vary:
            raise BadInput(f"{key} is varied twice")
        vary[key] = []
        for item in items:
            vary[key] += _parse_range(key, item) or [parse_value(item)]
            validate_cell_count(len(vary[key]), key)
    return vary


def _split_items(value_list: str) -> list[str]:
    """Split at the commas outside quotes and brackets."""
    items: list[list[str]] = [[]]
    depth = 0
    for token in _TOKEN.findall(value_list):
        if token in ("[", "{"):
            depth += 1
        elif token in ("]", "}"):
            depth -= 1
        if token == "," and depth <= 0:
            items.append([])
        else:
            items[-1].append(token)
    return ["".join(tokens).strip() for tokens in items]


def _parse_range(key: str, text: str) -> list[Any] | None:
    """Expand a range, or return None if `text` is not one."""
    numbers = [parse_number(part) for part in text.split(":")]
    if len(numbers) < 2 or None in numbers:
        return None
    # Decimal arithmetic makes 0:0.3:0.1 end at exactly 0.3.
    first, last, step = (Decimal(repr(number)) for number in [*numbers, 1.0][:3])
    lacks_step = len(numbers) == 2 and (first != int(first) or last != int(last))
    if len(numbers) > 3 or not step or lacks_step:
        raise BadInput(f"a range of {key} must be FIRST:LAST:STEP, such as 0:0.6:0.05; got {text[:60]}")
    step = abs(step) if last >= first else -abs(step)
    value_count = int((last - first) / step) + 1
    if value_count == 1 and first != last:
        raise BadInput(f"the step of {key}={text[:60]} is larger than its span; expected FIRST:LAST:STEP")
    validate_cell_count(value_count, key)
    values = [first + i * step for i in range(value_count)]
    if all(value == int(value) for value in values):
        return [int(value) for value in values]
    return [float(value) + 0.0 for value in values]  # adding 0.0 converts -0.0 to 0.0
