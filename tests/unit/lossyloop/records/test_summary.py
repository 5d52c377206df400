"""Late commands, growth, tracking and signals, in the summary, the terminal text, `Result` and the plot."""

import numpy as np
import pytest
from feature_scenarios import load_feature_scenario

import lossyloop
from lossyloop.formatting.run_summary import format_summary

DELAYED = {
    "steps": 40,
    "plant": {"A": 0.5, "B": 1, "x0": 1, "on_late": "apply"},
    "channel": {"actuator": {"delay": 3}},
    "controller": {"kind": "gain", "K": 0.1},
}


def list_legend_labels(result):
    return [label for axes in result.plot().axes for label in axes.get_legend_handles_labels()[1]]


def test_summary_late_commands_applied_are_not_lost(tmp_path):
    lossyloop.simulate(DELAYED, out=tmp_path)
    result = lossyloop.load(tmp_path)
    assert result.summary["lost"]["late"] == 40
    assert result.summary["late_commands"] == {"applied": 37, "discarded": 0, "in_flight": 3}
    assert result.applied_late.tolist() == [True] * 37 + [False] * 3
    lines = dict(format_summary(result.summary))
    assert lines["lost"] == "0 of 40 commands"
    assert lines["late"] == "40 of 40 commands: 37 applied, 3 in flight at the end"
    assert {"late, applied: 37", "late, not applied: 3"} <= set(list_legend_labels(result))


def test_summary_drop_discards_all_commands_says_so():
    result = lossyloop.simulate(DELAYED, set={"plant.on_late": "drop"})
    assert result.summary["late_commands"] == {"applied": 0, "discarded": 40, "in_flight": 0}
    assert not result.applied_late.any()
    assert sum("drop" in note for note in result.summary["notes"]) == 1
    assert dict(format_summary(result.summary))["late"].endswith('all discarded by plant.on_late="drop"')


def test_summary_drop_discards_all_recorded_commands_has_note(tmp_path):
    (tmp_path / "slow.csv").write_text("delay_ms\n1500\n2500\n")
    link = {"loss": {"kind": "trace", "file": tmp_path / "slow.csv"}}
    result = lossyloop.simulate(DELAYED, set={"plant.on_late": "drop", "channel.actuator": link})
    assert "open loop" in result.summary["notes"][-1]


def test_summary_reordered_commands_match_applied_inputs():
    overrides = {"channel.actuator": {"delay": {"kind": "uniform", "high": 5}, "loss": 0.2}}
    result = lossyloop.simulate(DELAYED, set=overrides | {"steps": 1200, "plant.noise": 1})
    # With noise every command is distinct, so its value shows whether it was applied.
    expected = np.isin(result.v[:, 0], result.applied[:, 0]) & ~result.delivered
    counts = result.summary["late_commands"]
    np.testing.assert_array_equal(result.applied_late, expected)
    assert counts["applied"] == expected.sum()
    assert counts["discarded"] > 100
    assert sum(counts.values()) == result.summary["lost"]["late"]


def test_summary_unbounded_growth_is_not_plain_success():
    result = lossyloop.simulate(DELAYED, set={"plant.A": 10, "controller.K": 0, "steps": 96})
    assert (result.status, result.summary["grew"]) == ("completed", True)
    for text in (dict(format_summary(result.summary))["status"], repr(result), result.plot().get_suptitle()):
        assert "but the state norm grew from 1 to 1e+96" in text


@pytest.mark.parametrize("overrides", [{"plant.x0": 0, "plant.noise": 1}, {"plant.x0": 1e9, "steps": 3}])
def test_summary_stable_loop_has_not_grown(overrides):
    assert lossyloop.simulate(DELAYED, set=overrides).summary["grew"] is False


def test_summary_first_order_step_matches_closed_form():
    # With the feedforward, the error halves in each step: it is below 2% after 6 steps, and sums to 2 · 3.
    scenario = {
        "steps": 600,
        "clock": {"period": 0.1},
        "plant": {"A": 0.9, "B": 1, "x0": 0},
        "reference": {"kind": "step", "step": 497, "value": [3]},
        "controller": {"kind": "gain", "K": 0.4},
        "signals": {"states": ["level"], "state_units": ["m"]},
    }
    summary = lossyloop.simulate(scenario).summary
    expected = {"iae": 0.6, "overshoot": 0, "settling_time": 0.6, "final_error": 0}
    assert {key: values[0] for key, values in summary["tracking"].items()} == pytest.approx(
        expected, abs=1e-9
    )
    assert dict(format_summary(summary))["tracking"].startswith("level: IAE 0.6, overshoot")


def test_result_outputs_and_estimator_give_arrays():
    result = lossyloop.simulate(load_feature_scenario("integral"))
    np.testing.assert_array_equal(result.y, result.x[:, :1])
    np.testing.assert_array_equal(result.r[:, 0], result.k >= 10)
    np.testing.assert_array_equal(result.d[:, 0], 0.3 * (result.k >= 50))
    assert result.xhat.shape == result.x.shape
    assert (~np.isnan(result.measured)).sum() == result.summary["packets"]["sensor"]["received"]
    assert np.nanmax(np.abs(result.measured - result.y)) < 0.01


def test_result_plain_state_feedback_has_no_extra_signals():
    result = lossyloop.simulate()
    np.testing.assert_array_equal(result.y, result.x)
    assert (result.measured, result.xhat, result.r, result.d) == (None,) * 4
    assert not {"packets", "tracking", "late", "buffer"} & dict(format_summary(result.summary)).keys()


def test_plot_named_signals_show_reference_estimate_and_buffer():
    names = {"outputs": ["angle"], "output_units": ["rad"], "states": ["$a", "speed"], "inputs": ["voltage"]}
    result = lossyloop.simulate(load_feature_scenario("buffer-kalman", {"signals": names}))
    buffered_count = np.count_nonzero(result.trace["buffer_offset"])
    assert result.summary["buffered_steps"] == buffered_count > 0
    assert result.plot().axes[0].get_ylabel() == "angle (rad)"
    expected = {
        "reference",
        "measured",
        "speed estimate",
        "voltage applied",
        f"from the buffer: {buffered_count}",
    }
    assert expected <= set(list_legend_labels(result))


def test_format_summary_trigger_shows_packets():
    summary = lossyloop.simulate(load_feature_scenario("sensor-trigger")).summary
    assert summary["triggers"] == {"sensor": "send-on-delta"}
    sensor_line = next(text for label, text in format_summary(summary) if label == "packets")
    assert sensor_line.startswith(f"sensor: {summary['packets']['sensor']['sent']} sent")


def test_plot_device_without_states_shows_known_outputs():
    result = lossyloop.simulate(load_feature_scenario("pid-without-estimator"))
    result.trace["x1"][:] = result.trace["x2"][:] = result.trace["y1"][::3] = np.nan
    output_axes, *other_axes = result.plot().axes
    assert len(output_axes.lines[0].get_xdata()) == 80
    assert "state" not in [axes.get_ylabel() for axes in other_axes]
