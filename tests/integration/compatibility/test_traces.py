"""Traces, summaries and lockstep messages equal those of the release."""

from pathlib import Path

import pytest
from support import Sniffer, read_summary

import lossyloop

from .release import assert_files_identical, assert_json_extends, assert_summary_extends, assert_table_extends

pytestmark = pytest.mark.usefixtures("without_plots")

# The overrides make real-time scenarios finite and put them in logical time.
BUNDLED_SCENARIOS = {
    "aqc": {},
    "aqc-rls": {},
    "cart-pole": {},
    "ddpg": {},
    "demo": {"clock.mode": "lockstep", "steps": 400},
    "pendulum": {},
    "pendulum-lossy": {},
    "pendulum-offline": {},
    "pendulum-realtime": {"clock.mode": "lockstep"},
    "reactor": {},
}
SCENARIO_FILES = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))}
SCENARIO_NAMES = [*BUNDLED_SCENARIOS, *SCENARIO_FILES]
# Over MQTT, the longest scenarios stop early. The simulator runs them to the end.
MQTT_STEP_LIMITS = dict.fromkeys(
    ["pendulum", "pendulum-lossy", "pendulum-offline", "pendulum-realtime"], 1200
)
LOOP_TOPICS = ("state", "observation", "command", "actuation", "ack")


def get_scenario(name):
    """Return the source and the overrides of a test case."""
    if name == "ddpg":
        pytest.importorskip("onnxruntime", reason="the release needs onnxruntime to run a policy")
    return SCENARIO_FILES.get(name, name), BUNDLED_SCENARIOS.get(name, {})


def remove_token(message):
    fields = {key: value for key, value in message.items() if key != "s"}
    if "earlier" in fields:
        fields["earlier"] = [remove_token(ack) for ack in fields["earlier"]]
    return fields


def get_messages_by_step(sniffer, topic):
    """Return each step's message without the run token. A retransmission must equal the original."""
    messages = {}
    for message in map(remove_token, sniffer.get_messages(topic)):
        assert messages.setdefault(message["k"], message) == message
    return messages


def assert_runs_equal(actual_directory, expected_directory):
    assert_files_identical(actual_directory / "trace.csv", expected_directory / "trace.csv")
    assert_summary_extends(read_summary(actual_directory), read_summary(expected_directory))


def test_bundled_scenarios_of_release_are_all_compared(release_root):
    names = {path.stem for path in (release_root / "node_core" / "scenarios").glob("*.toml")}
    assert names == BUNDLED_SCENARIOS.keys()


@pytest.mark.parametrize("name", SCENARIO_NAMES)
def test_simulate_same_scenario_matches_release(release, tmp_path, name):
    scenario, overrides = get_scenario(name)
    release.call_api("simulate", scenario, set=overrides, out=tmp_path / "expected")
    result = lossyloop.simulate(scenario, set=overrides, out=tmp_path / "actual")
    assert result.status == ("diverged" if name == "divergence" else "completed"), result.summary["reason"]
    assert_runs_equal(tmp_path / "actual", tmp_path / "expected")


@pytest.mark.parametrize("name", SCENARIO_NAMES)
def test_run_over_mqtt_matches_release(release, start_mosquitto, tmp_path, name):
    scenario, overrides = get_scenario(name)
    overrides = overrides | {"clock.timeout": 30}
    if name in MQTT_STEP_LIMITS:
        overrides["steps"] = MQTT_STEP_LIMITS[name]
    # With a bounded queue, Mosquitto would drop messages for a slow mosquitto_sub.
    broker = start_mosquitto("allow_anonymous true\nset_tcp_nodelay true\nmax_queued_messages 0")
    options = {"set": overrides, "broker": broker.url, "run_id": "compatibility"}

    with Sniffer(broker, options["run_id"]) as expected_traffic:
        release.call_api("run", scenario, out=tmp_path / "expected", **options)
        expected_traffic.wait_until_drained()
    broker.kill()
    broker.start()
    with Sniffer(broker, options["run_id"]) as actual_traffic:
        lossyloop.run(scenario, out=tmp_path / "actual", **options)
        actual_traffic.wait_until_drained()

    assert_runs_equal(tmp_path / "actual", tmp_path / "expected")
    step_count = read_summary(tmp_path / "expected")["steps"]
    assert get_messages_by_step(expected_traffic, "actuation").keys() == set(range(step_count))
    for topic in LOOP_TOPICS:
        actual = get_messages_by_step(actual_traffic, topic)
        expected = get_messages_by_step(expected_traffic, topic)
        assert actual.keys() == expected.keys(), topic
        assert_json_extends(actual, expected, topic)
        for k, message in expected.items():
            # An absent vector marks an empty tick, so adding one changes the meaning of the message.
            assert actual[k].keys() & {"x", "u", "v"} == message.keys() & {"x", "u", "v"}, (topic, k)

    # The release wrote every default into scenario.toml, so this reads all keys in their stored form.
    lossyloop.simulate(tmp_path / "expected", out=tmp_path / "repeated")
    assert_files_identical(tmp_path / "repeated" / "trace.csv", tmp_path / "expected" / "trace.csv")


@pytest.mark.parametrize("name", ["bursts-and-changes", "continuous-delay", "discrete-hold", "user-classes"])
def test_sweep_same_scenario_matches_release(release, tmp_path, name):
    options = {"vary": {"seed": [1, 2]}, "runs": 8, "workers": 1}
    release.call_api("sweep", SCENARIO_FILES[name], out=tmp_path / "expected", **options)
    lossyloop.sweep(SCENARIO_FILES[name], out=tmp_path / "actual", **options)
    for table in ("runs.csv", "cells.csv"):
        assert_table_extends(tmp_path / "actual" / table, tmp_path / "expected" / table)
