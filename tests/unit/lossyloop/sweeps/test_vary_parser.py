"""Parsing the values of --vary."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lossyloop import BadInput
from lossyloop.sweeps.grid import Axis, validate_vary
from lossyloop.sweeps.vary_parser import parse_vary


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0, 0.15,30%", [0, 0.15, "30%"]),
        ("0:0.3:0.1", [0, 0.1, 0.2, 0.3]),
        ("0%:20%:10%,0.5", [0, 0.1, 0.2, 0.5]),
        ("1ms:3ms:1ms", [0.001, 0.002, 0.003]),
        ("-1:-3", [-1, -2, -3]),
        ("aqc,my.module:Law,none,True", ["aqc", "my.module:Law", None, True]),
        ("[1,-1],[[0,1],[2,3]]", [[1, -1], [[0, 1], [2, 3]]]),
        ('{kind="log",rho=0.5},"a,b"', [{"kind": "log", "rho": 0.5}, "a,b"]),
    ],
)
def test_parse_vary_valid_text_returns_values(text, values):
    assert parse_vary([f" key = {text}"]) == {"key": values}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("key", "KEY=V1,V2"),
        ("key=1,,2", "KEY=V1,V2"),
        ("key=0:0.5", "FIRST:LAST:STEP"),
        ("key=0:0.1:0.6", "larger than its span"),
        ("key=0:1:0", "FIRST:LAST:STEP"),
        ("key=0:1e90:1e-90", "limited to"),
        ("key=[1,2", "not valid TOML"),
    ],
)
def test_parse_vary_invalid_text_names_cause(text, message):
    with pytest.raises(BadInput, match=message):
        parse_vary([text])


@given(st.text("0123456789:,.-e%[]{}\"'=ms \\", max_size=25) | st.text(max_size=10))
def test_parse_vary_arbitrary_text_returns_values_or_raises_bad_input(text):
    with contextlib.suppress(BadInput):
        values = validate_vary(parse_vary([f"key={text}"]))["key"]
        assert len(Axis.from_values("key", values).labels) == len(values) > 0


@given(
    st.lists(
        st.recursive(
            st.integers(-99, 99) | st.floats(-9, 9) | st.text("ab,:[ ", min_size=1), st.lists, max_leaves=5
        ),
        min_size=1,
    )
)
def test_parse_vary_json_values_round_trip(values):
    assert parse_vary(["key=" + ",".join(map(json.dumps, values))]) == {"key": values}
