"""The commands that take one loop, given several loops or a loop that they cannot judge."""

import pytest

import lossyloop
from lossyloop.cli import app

STABLE_LOOP = {
    "steps": 20,
    "plant": {"A": 1.25, "B": 1},
    "channel": {"actuator": {"loss": 0.1}},
    "controller": {"kind": "lqr"},
}


@pytest.mark.parametrize("name", ["three-pendulums", "shared-reactor"])
@pytest.mark.parametrize("command", ["analyze", "design", "forecast", "train", "check-device"])
def test_command_with_several_loops_raises_and_writes_nothing(tmp_path, monkeypatch, request, command, name):
    options = ["--broker", request.getfixturevalue("broker").url] if command == "check-device" else []
    working_directory = tmp_path / "work"
    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    with pytest.raises(lossyloop.BadInput, match=rf"^{name} has \[\[loop\]\] .* needs a single loop"):
        app([command, name, *options], standalone_mode=False)
    assert not list(working_directory.iterdir())


def test_analyze_with_safety_filter_omits_stability_of_unfiltered_gain():
    unstable = {"controller": {"kind": "gain", "K": 0.1}}
    assert lossyloop.analyze(STABLE_LOOP, set=unstable).mean_square_stable is False
    analysis = lossyloop.analyze(STABLE_LOOP, set=unstable | {"controller.safety_filter": True})
    assert analysis.mean_square_stable is None
    for name in ("mean_square_radius", "gain_limit", "expected_cost", "deadbeat_limit", "paper_bound"):
        assert "controller.safety_filter" in analysis.not_applicable[name]
    assert analysis.critical_loss == pytest.approx(1 / 1.25**2)
    assert analysis.notes == []


@pytest.mark.usefixtures("without_plots")
def test_analyze_with_recorded_grants_gives_no_stability_result_on_unscheduled_loop(tmp_path):
    assert lossyloop.analyze(STABLE_LOOP).mean_square_stable is True
    group = STABLE_LOOP | {"medium": {"slots": 1}, "loop": [{"count": 2}]}
    analysis = lossyloop.analyze(lossyloop.simulate(group, out=tmp_path / "run").loops["1"].directory)
    assert (analysis.mean_square_stable, analysis.loss) == (None, None)
    for name in ("mean_square_radius", "gain_limit", "expected_cost", "burst_growth", "deadbeat_limit"):
        assert "channel.grants" in analysis.not_applicable[name]
    assert analysis.critical_loss == pytest.approx(1 / 1.25**2)
