import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lossyloop.records.metrics import DurationHistogram


@given(st.lists(st.floats(1e-6, 100), min_size=1, max_size=200))
def test_histogram_any_samples_match_numpy_percentiles(samples):
    histogram = DurationHistogram()
    for seconds in samples:
        histogram.add_sample(seconds)
    expected = np.quantile(samples, [0.5, 0.9, 0.99, 1], method="inverted_cdf")
    # Half a bin is 0.25%, and rounding to four digits adds 0.05%.
    assert list(histogram.compute_percentiles().values()) == pytest.approx(expected, rel=0.0031)


def test_histogram_only_unknown_samples_has_no_percentiles():
    histogram = DurationHistogram()
    histogram.add_sample(None)
    assert histogram.compute_percentiles() is None
