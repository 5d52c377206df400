"""Loading the training settings."""

import pytest

from lossyloop import BadInput
from lossyloop.training.settings import PRESETS, load_settings


@pytest.mark.parametrize("preset", PRESETS)
def test_load_settings_without_overrides_returns_preset(preset):
    assert load_settings(preset, {}) == PRESETS[preset]


def test_load_settings_other_spellings_override_only_their_fields():
    settings = load_settings("Paper", {"Episode-Length": "7", "loss": "15%"})
    assert (settings.episode_length, settings.loss, settings.discount) == (7, 0.15, 0.9)
    assert load_settings("default", {"loss": "Scenario"}).loss == "scenario"


@pytest.mark.parametrize(
    ("preset", "overrides", "message"),
    [
        ("papr", {}, "preset cannot be 'papr'; did you mean 'paper'"),
        ("default", {"round": 1}, "unknown key training.round; did you mean 'rounds'"),
        ("default", {"loss": 1}, "training.loss must be below 1"),
        ("default", {"discount": 1}, "training.discount must be"),
        ("default", {"batch": 0}, "training.batch must be"),
        ("default", {"reward": "paper"}, 'training.reward can be "paper" only with networks="paper"'),
    ],
)
def test_load_settings_invalid_value_raises_bad_input(preset, overrides, message):
    with pytest.raises(BadInput, match=message):
        load_settings(preset, overrides)
