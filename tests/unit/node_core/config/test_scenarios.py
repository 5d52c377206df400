import contextlib
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import LOSSYLOOP, read_trace_bytes, run_cli

import lossyloop
from node_core.config.documents import parse_toml
from node_core.config.overrides import parse_assignment, parse_overrides

CANONICAL_TEXT = """steps = 40
[clock]
period = 0.01
[plant]
kind = "linear"
A = [[0.0, 1.0], [-1.5, 0.5]]
B = [[0.0], [0.4]]
x0 = [1.0, -1.0]
[channel.actuator]
loss = 0.15
quantizer = "adaptive-log"
[controller]
kind = "aqc"
acks = true
"""


def simulate_text(directory, text):
    directory.mkdir()
    (directory / "in.toml").write_bytes(text.encode())
    return lossyloop.simulate(directory / "in.toml")


@pytest.mark.parametrize(
    "edits",
    [
        {"steps": "\ufeffsteps", "\n": "\r\n"},
        {
            "[plant]": "[Plant]",
            "A =": "a =",
            '"aqc"': '"AQC"',
            "adaptive-log": "Adaptive_Log",
            "true": "True",
        },
        {"0.0,": "0,", "1.0": "1", "40": "40.0", "0.5": ".5"},
        {"[[0.0], [0.4]]": "[0, 0.4]", "[1.0, -1.0]": "[[1], [-1]]"},
        {"0.15": "15%", "0.01": "10ms  # a 'comment'"},
        {"0.15": '"15 %"', "0.01": '"10 ms"'},
    ],
)
def test_scenario_alternative_spellings_give_canonical_result(tmp_path, edits):
    text = CANONICAL_TEXT
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new)
    variant, canonical = (
        simulate_text(tmp_path / "variant", text),
        simulate_text(tmp_path / "canonical", CANONICAL_TEXT),
    )
    assert {k: v.tolist() for k, v in variant.trace.items()} == {
        k: v.tolist() for k, v in canonical.trace.items()
    }


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("channel.actuator.los=0.1", "unknown key channel.actuator.los; did you mean 'loss'"),
        ("stpes=5", "did you mean 'steps'"),
        ("controller.kind=aqx", "did you mean 'aqc'"),
        ("plant.B=[[0],[1],[2]]", "plant.B must have 2 rows"),
        ("plant.A=[[0,1],[1]]", "same length"),
        ("plant.A=[[0,1,2],[1,2,3]]", "must be square"),
        ("plant.A=[[nan,1],[1,1]]", "finite"),
        ("plant.x0=[1,2,3]", "list of 2 numbers"),
        ("channel.actuator.loss=1.5", "from 0 to 1"),
        ("channel.actuator.loss=15", "such as 15%"),
        ("channel.actuator.loss=0,15", "decimals with a point"),
        ("channel.actuator.delay=-1", "at least 0"),
        ("channel.actuator.delay=1e9", "limit"),
        ("channel.sensor.quantizer=adaptive-log", "commands only"),
        ("plant.A=[[2,0],[0,0.5]]", "cannot be stabilized"),
        ("plant.switch.0.A=[[1]]", "plant.switch.0.A must"),
        ("steps=0", "whole number from 1"),
        ("steps=none", "steps is missing"),
        ("cost.Q=[[1,2],[0,1]]", "symmetric"),
        ("format=99", "newer"),
        ("plant.kind=nowhere:Thing", "cannot be loaded"),
        ("change=[{step=1,key='channel.actuator.loss',value=2}]", "from 0 to 1"),
    ],
)
def test_override_invalid_raises_with_cause(assignment, message):
    with pytest.raises(lossyloop.BadInput, match=message):
        lossyloop.simulate(set=dict([parse_assignment(assignment)]))


@pytest.mark.parametrize("command", ["run", "simulate"])
def test_cli_unknown_key_prints_one_line_and_creates_no_directory(tmp_path, command):
    completed = run_cli(command, "--set", "plant.nosie=1", cwd=tmp_path)
    assert (completed.returncode, completed.stdout) == (2, "")
    assert completed.stderr == "error: unknown key plant.nosie; did you mean 'noise'?\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
@pytest.mark.parametrize(
    "generate_text",
    [
        lambda: "#" * (5 << 20),
        lambda: "a = " + "[" * 200_000,
        lambda: "a." * 500_000 + "a = 1",
        lambda: "a = {" + "a." * 500_000 + "a = 1}",
        lambda: CANONICAL_TEXT.replace("[[0.0, 1.0], [-1.5, 0.5]]", str([[0] * 700] * 700)),
        lambda: CANONICAL_TEXT.replace("[[0.0], [0.4]]", str([[1] * 100_000] * 2)),
    ],
    ids=["size", "brackets", "dots", "inline dots", "states", "inputs"],
)
def test_scenario_beyond_limit_is_rejected_within_resource_limits(tmp_path, generate_text):
    (tmp_path / "big.toml").write_text(generate_text())
    limited_command = ["sh", "-c", 'ulimit -v 1000000; ulimit -t 10; exec "$@"', "sh", *LOSSYLOOP]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    completed = subprocess.run(
        [*limited_command, "simulate", "big.toml"], cwd=tmp_path, capture_output=True, env=env
    )
    assert completed.returncode == 2, completed.stderr
    assert b"limit" in completed.stderr


@pytest.mark.parametrize("name", lossyloop.scenarios())
def test_bundled_scenario_completes_and_run_directory_repeats_it(tmp_path, request, name):
    first = lossyloop.simulate(name, set={"steps": 60}, out=tmp_path / "a")
    assert first.status == "completed"
    request.getfixturevalue("without_plots")
    lossyloop.simulate(tmp_path / "a", out=tmp_path / "b")
    subdirectories = [f"loops/{loop}" for loop in first.summary.get("loops", ())] or ["."]
    for subdirectory in subdirectories:
        expected = read_trace_bytes(tmp_path / "a" / subdirectory)
        assert read_trace_bytes(tmp_path / "b" / subdirectory) == expected


def test_scenarios_command_prints_bundled_scenario(tmp_path):
    (tmp_path / "mine.toml").write_text(run_cli("scenarios", "aqc").stdout)
    assert (
        lossyloop.Scenario.load(tmp_path / "mine.toml").fingerprint == lossyloop.Scenario.load().fingerprint
    )


KEYS = """seed steps run clock clock.mode clock.period plant plant.kind plant.time plant.A plant.B plant.x0
plant.x0.uniform plant.noise plant.switch plant.switch.0.A plant.switch.0.step plant.kicks plant.bound
plant.watchdog plant.input_limit channel channel.actuator channel.actuator.loss channel.actuator.loss.kind
channel.sensor.delay channel.ack.delay channel.ack.quantizer channel.actuator.outages
channel.replay controller
controller.kind controller.A controller.B controller.Q controller.K0 controller.gamma controller.start
controller.sector cost cost.Q cost.R change record.limit description""".split()  # noqa: SIM905
WORDS = [
    "lqr",
    "log",
    "uniform",
    "trace",
    "gilbert-elliott",
    "continuous",
    "realtime",
    "external",
    "5%",
    "1ms",
]
NUMBERS = st.floats() | st.integers() | st.sampled_from([0, 1, 0.5, 2, 1e100, 1e-300])
VALUES = st.recursive(
    NUMBERS | st.booleans() | st.none() | st.sampled_from(WORDS) | st.text("ab/.\0é", max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["kind", "rate", "step", "key", "value", "file", "high"]), inner)
    ),
    max_leaves=5,
) | st.lists(st.lists(NUMBERS, min_size=2, max_size=2), min_size=2, max_size=2)


@pytest.mark.filterwarnings("error::scipy.linalg.LinAlgWarning")
@settings(max_examples=1500)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, min_size=1, max_size=2))
def test_simulate_any_override_runs_or_raises_bad_input(overrides):
    with contextlib.suppress(lossyloop.BadInput):
        result = lossyloop.simulate(set=overrides | {"steps": 4})
        assert result.status in ("completed", "diverged")


@given(
    st.lists(st.sampled_from([*"[]{}=,.\"'\n#\\ %a1", "ms", "True", '"""', "'''"]), max_size=25).map("".join)
)
def test_parse_toml_any_text_parses_or_raises_bad_input(text):
    with contextlib.suppress(lossyloop.BadInput):
        assert isinstance(parse_toml(text, "it"), dict)


@given(st.lists(st.sampled_from(["15%", " 10ms", "True", ",", "]", "\n", " it's ", "#", "x"])).map("".join))
def test_parse_toml_quoted_text_is_never_rewritten(text):
    for quotes in ('"""', "'''"):
        assert parse_toml(f"a = {quotes}x{text}x{quotes}\nb = 5%", "it") == {"a": f"x{text}x", "b": "5%"}


def test_overrides_apply_in_order():
    overrides = parse_overrides(["channel.ack.loss=0.1", "channel=none", "channel.ack.loss=0.3"])
    assert lossyloop.Scenario.load("aqc", overrides).data["channel"] == {"ack": {"loss": 0.3}}
