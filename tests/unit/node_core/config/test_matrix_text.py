import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import lossyloop
from node_core.config.documents import parse_toml
from node_core.config.matrix_text import parse_matrix_text
from node_core.config.overrides import parse_overrides, parse_value

EXPECTED_MATRIX = [[0, 1], [-1.5, 0.5]]
# These have at most six digits, so NumPy prints them exactly.
ENTRIES = st.builds(
    lambda digits, power: float(f"{digits}e{power}"), st.integers(-999, 999), st.integers(-6, 3)
)


def get_state_matrix(overrides):
    return lossyloop.Loop(lossyloop.Scenario.load("aqc", overrides)).plant.model.A.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "[[0., 1.], [-1.5, 0.5]]",
        "[[ 0.   1. ]\n [-1.5  0.5]]",
        "array([[ 0. ,  1. ],\n       [-1.5,  0.5]], dtype=float32)",
        "[0 1; -1.5 0.5]",
        "[0,1;-1.5,.5];",
        "[0 1\n −1.5 0.5]",
        "0 1; -1.5 0.5",
        "         0    1.0000\n   -1.5000    0.5000",
        "1.0e+03 *\n\n 0 0.0010\n -0.0015 0.0005",
    ],
)
def test_matrix_printed_form_works_as_override_and_string(text):
    assert get_state_matrix(parse_overrides([f"plant.A={text}"])) == EXPECTED_MATRIX
    assert get_state_matrix({"plant.A": text}) == EXPECTED_MATRIX


@given(
    arrays(np.float64, array_shapes(max_dims=2, max_side=14), elements=ENTRIES), st.sampled_from([str, repr])
)
def test_parse_value_any_numpy_text_round_trips(array, format_array):
    assert parse_value(format_array(array)) == array.tolist()


@given(
    arrays(np.float64, array_shapes(min_dims=2, max_dims=2), elements=ENTRIES),
    st.sampled_from([" ", ", ", ","]),
)
def test_parse_value_any_matlab_text_round_trips(array, separator):
    text = "[" + "; ".join(separator.join(map(repr, row)) for row in array.tolist()) + "]"
    assert np.atleast_2d(parse_value(text)).tolist() == array.tolist()


@given(st.text("[]0123.,; \n-+e*", max_size=25))
def test_parse_matrix_text_any_text_returns_or_raises_bad_input(text):
    with contextlib.suppress(lossyloop.BadInput):
        matrix = parse_matrix_text(text)
        assert matrix is None or len(matrix) > 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[0 1; -1,5 0,5]", "decimals"),
        ("[0 1; 2]", "same length"),
        ("[0 1; 1 - 2 3]", "finite numbers"),
        ("[[0 ... 1]\n [2 ... 3]]", "finite numbers"),
        ("[0 1; 2 inf]", "finite numbers"),
    ],
)
def test_matrix_ambiguous_or_invalid_text_names_key(text, cause):
    with pytest.raises(lossyloop.BadInput, match=f"plant.A.*{cause}"):
        get_state_matrix({"plant.A": text})


def test_parse_toml_trailing_decimal_point_is_number_outside_strings():
    document = parse_toml('A = [[0., -1.e-3]]\nname = "version 1."', "test")
    assert document == {"A": [[0.0, -0.001]], "name": "version 1."}
