import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lossyloop.formatting.figures import format_subscript, select_extreme_indices


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=100), st.integers(1, 10))
def test_select_extreme_indices_any_series_keeps_endpoints_and_peaks(values, bucket_count):
    values = np.array(values)
    indices = select_extreme_indices(values, bucket_count)
    assert len(indices) <= 2 * bucket_count + 2
    assert (indices[0], indices[-1]) == (0, len(values) - 1)
    assert (values[indices].min(), values[indices].max()) == (values.min(), values.max())


def test_format_subscript_two_digit_index_adds_separator():
    assert [format_subscript("K", 0, 8), format_subscript("K", 0, 9)] == ["K₁₉", "K₁,₁₀"]
