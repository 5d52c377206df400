"""The stability limits, against closed forms and published values."""

import json

import numpy as np
import pytest
from analysis_support import DEADBEAT_OVERRIDES, LOSS_KEY, A, B, build_scenario
from scenario_files import list_loop_scenarios
from support import format_set_options, run_cli

import lossyloop
from lossyloop import BadInput, Loop, Scenario
from lossyloop.analysis.limits import compute_worst_limits
from lossyloop.analysis.notes import build_limit_notes
from lossyloop.analysis.packet_limits import compute_critical_loss
from node_core.model import Model


def test_analyze_switching_plant_matches_reference_values():
    report = json.loads(run_cli("analyze", "aqc", "--json", *format_set_options({LOSS_KEY: 0})).stdout)
    expected = {
        "critical_loss": (0.4444, 0.25),
        "widest_sector": (0.6667, 0.5),
        "paper_bound": (0.1886, 0.1156),
        "deadbeat_limit": (0.4343, 0.2448),
    }
    for name, values in expected.items():
        assert [mode[name] for mode in report["modes"]] == pytest.approx(values, abs=5e-5)
        assert report[name] == report["modes"][1][name]
    assert report["matching"] is True
    assert report["mean_square_stable"] is None
    assert "not a fixed gain" in report["not_applicable"]["mean_square_radius"]


def test_paper_bound_substituted_into_inequality_gives_equality():
    mode, P = lossyloop.analyze("aqc").modes[0], np.diag([1.0, 2.0])
    for bound, gamma in ((mode.paper_bound, 1), (mode.paper_bound_at_gamma, 0.5)):
        left = bound / (1 - bound) * (2 * np.linalg.norm(A, 2) ** 2 * np.eye(2) - P)
        assert np.linalg.eigvalsh(left)[-1] == pytest.approx(gamma)


def test_critical_loss_stable_plant_is_one():
    stable = build_scenario(np.diag([0.5, -0.9]), np.ones((2, 1)), loss=1)
    assert lossyloop.analyze(stable).critical_loss == 1
    assert build_limit_notes(Loop(stable)) == []


@pytest.mark.parametrize(
    ("name", "overrides", "limit_name", "message"),
    [
        ("aqc", {"plant.on_loss": "hold"}, "critical_loss", 'plant.on_loss is "hold"'),
        ("aqc", {LOSS_KEY: 0.3}, "widest_sector", "not below the critical loss"),
        ("aqc", {LOSS_KEY: {"kind": "gilbert-elliott", "rate": 0.1, "burst": 3}}, "widest_sector", "bursts"),
        ("aqc", {"plant.switch.A.0.0": 0.5}, "paper_bound", "matching condition fails"),
        ("aqc", {"controller.kind": "lqr"}, "mean_square_radius", "quantizer"),
        (
            "aqc",
            DEADBEAT_OVERRIDES | {"channel.sensor.delay": {"kind": "uniform", "high": 1.5}},
            "mean_square_radius",
            "delayed",
        ),
        ("aqc", DEADBEAT_OVERRIDES | {"plant.input_limit": 1}, "mean_square_radius", "input_limit"),
        (
            "aqc",
            DEADBEAT_OVERRIDES | {"channel.actuator.outages": {"start": 1, "steps": 2}},
            "burst_growth",
            "neither",
        ),
        (
            "reactor",
            {"channel.actuator.quantizer": {"kind": "log", "rho": 0.9}},
            "widest_sector",
            "has 2 inputs",
        ),
    ],
)
def test_analyze_violated_assumption_reports_reason(name, overrides, limit_name, message):
    analysis = lossyloop.analyze(name, set=overrides)
    assert getattr(analysis, limit_name) is None
    assert message in analysis.not_applicable[limit_name]
    assert message in str(analysis)


@pytest.mark.parametrize("name", lossyloop.scenarios())
def test_analyze_bundled_scenario_returns_finite_json(name):
    for scenario in list_loop_scenarios(name):
        analysis = lossyloop.analyze(scenario)
        json.dumps(analysis.as_dict(), allow_nan=False)
        limits = compute_worst_limits(Loop(scenario), ["critical_loss"])
        assert limits.get("critical_loss") == analysis.critical_loss


def test_compute_worst_limits_two_modes_selects_worst_and_omits_inapplicable():
    loop = Loop(Scenario.load("aqc", {LOSS_KEY: 0.3}))
    # The widest sector exists for the first mode only, and AQC has no fixed gain.
    limits = compute_worst_limits(
        loop, ["loss", "critical_loss", "burst_growth", "widest_sector", "gain_limit"]
    )
    assert limits == pytest.approx({"loss": 0.3, "critical_loss": 1 / 2**2, "burst_growth": 0.3 * 2})


@pytest.mark.parametrize(("b", "expected"), [(1.0, pytest.approx(np.exp(-2 * 3 * 0.1))), (0.0, None)])
def test_compute_critical_loss_continuous_scalar_model_matches_closed_form(b, expected):
    model = Model(np.array([[3.0]]), np.array([[b]]), np.eye(1), np.eye(1), True, 0.1)
    assert compute_critical_loss(model) == expected


@pytest.mark.parametrize(("packet_length", "expected"), [(1, 1 / 1.5**2), (2, 1 / 1.5), (5, 1 / 1.5)])
def test_critical_loss_packet_length_agrees_in_analysis_sweep_and_model(packet_length, expected):
    scenario = build_scenario(A, B, packet_length=packet_length)
    analysis = lossyloop.analyze(scenario)
    assert analysis.critical_loss == pytest.approx(expected)
    assert analysis.bounds == {}
    assert lossyloop.sweep(scenario, runs=1).cells["critical_loss"][0] == pytest.approx(expected)
    assert compute_critical_loss(Loop(scenario).plant.model, packet_length) == pytest.approx(expected)


def test_critical_loss_fewer_inputs_than_unstable_modes_is_upper_bound():
    scenario = build_scenario(np.diag([1.1, 1.2, -1.25]), np.ones((3, 1)), packet_length=2)
    analysis = lossyloop.analyze(scenario)
    assert analysis.bounds["critical_loss"] == "upper"
    assert "at most 0.64" in str(analysis)


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("aqc", ["widest sector", "matching condition", "bound (2.12)", "  at this gamma", "deadbeat limit"]),
        (build_scenario(A, B), ["gain limit", "mean square", "expected cost"]),
        (build_scenario(A, B, kind="mpc"), ["mean square"]),
    ],
)
def test_analyze_table_has_only_rows_for_controller(scenario, expected):
    labels = [row[0] for row in lossyloop.analyze(scenario).as_table().rows]
    assert labels == ["critical loss", "burst growth", *expected]


@pytest.fixture
def arm_scenario(tmp_path):
    (tmp_path / "gravity_arm.py").write_text(
        "import math\n\n"
        "class Arm:\n"
        "    states, inputs = 2, 1\n\n"
        "    def derivative(self, x, u):\n"
        "        return [x[1], u[0] - 4 * math.cos(x[0])]\n"
    )
    file = tmp_path / "arm.toml"
    file.write_text(
        'steps = 10\nclock.period = 0.1\nplant.kind = "gravity_arm:Arm"\n'
        'controller = { kind = "gain", K = [10, 4] }\n'
    )
    return file


def test_analyze_origin_is_no_equilibrium_raises_bad_input(arm_scenario):
    with pytest.raises(BadInput, match="equilibrium"):
        lossyloop.analyze(arm_scenario)


def test_analyze_operating_point_linearizes_there(arm_scenario):
    overrides = {"operating_point.x": [0.5, 0]}
    analysis = lossyloop.analyze(arm_scenario, set=overrides)
    expected = np.exp(-2 * 0.1 * np.sqrt(4 * np.sin(0.5)))
    assert analysis.critical_loss == pytest.approx(expected)
    assert "[operating_point]" in analysis.notes[0]
    assert lossyloop.sweep(arm_scenario, set=overrides, runs=1).cells["critical_loss"][0] == pytest.approx(
        expected
    )
