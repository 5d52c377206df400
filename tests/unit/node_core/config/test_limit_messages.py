import pytest

import lossyloop


@pytest.mark.parametrize(
    ("key", "value", "limit"),
    [
        ("plant.bound", 1e200, r"1e\+100"),
        ("clock.period", 1e200, r"1e\+100"),
        ("steps", 1e17, str(2**53)),
        (".".join("a" * 13), 1, "12 levels"),
    ],
)
def test_scenario_value_beyond_limit_names_limit(key, value, limit):
    with pytest.raises(lossyloop.BadInput, match=limit):
        lossyloop.Loop(lossyloop.Scenario.load("aqc", {key: value}))
