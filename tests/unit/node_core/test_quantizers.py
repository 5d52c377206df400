import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_core.config.channel_config import QUANTIZER_FIELD
from node_core.config.location import Location
from node_core.quantizers import build_quantizer, round_up_to_power


@pytest.fixture(autouse=True)
def ignore_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


def create_quantizer(**settings):
    location = Location("channel.actuator.quantizer", None)
    return build_quantizer(QUANTIZER_FIELD.parse_value(settings, location))


@given(st.floats(allow_nan=False, allow_infinity=False), st.floats(1, 1e3))
def test_round_up_to_power_any_float_stays_in_sector(u, base):
    v = round_up_to_power(np.array([u]), base).item()
    assert abs(u) <= abs(v) <= base * abs(u)
    assert np.isfinite(v)
    assert np.sign(v) == np.sign(u)


@pytest.mark.parametrize("base", [2.0, 10.0, 1.3, 4.9])
def test_round_up_to_power_exact_power_is_unchanged(base):
    powers = np.float_power(base, np.arange(-200.0, 200))
    np.testing.assert_array_equal(round_up_to_power(powers, base), powers)
    np.testing.assert_allclose(round_up_to_power(powers * 1.000001, base), powers * base)


def test_log_quantizer_saturates_and_has_dead_zone():
    log = create_quantizer(kind="log", rho=0.5, min=0.25, max=5)
    assert log(np.array([0.1, -0.3, 1.0, 1.1, 4.5, -99])).tolist() == [0, -0.5, 1, 2, 4, -4]


def test_uniform_quantizer_rounds_and_saturates():
    uniform = create_quantizer(kind="uniform", step=0.5, max=2)
    assert uniform(np.array([0.2, -0.3, 1.3, 7, -7])).tolist() == [0, -0.5, 1.5, 2, -2]


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "log", "rho": 0.5, "min": 0.25, "max": 5},
        {"kind": "log", "rho": 0.8, "min": 0.01, "max": 10},
        {"kind": "uniform", "step": 0.1, "max": 3},
        {"kind": "uniform", "bits": 6, "max": 1},
    ],
)
def test_bit_count_matches_level_count(settings):
    quantizer = create_quantizer(**settings)
    level_count = len(np.unique(quantizer(np.linspace(-20, 20, 400_001))))
    assert quantizer.count_bits(3) == 3 * int(np.ceil(np.log2(level_count)))
