"""Replays of real-time runs: with another controller, and after a kill."""

import tracemalloc

import numpy as np
import pytest
from support import read_trace_bytes, wait_until

import lossyloop

REALTIME = {"clock.mode": "realtime", "clock.period": "10ms", "clock.timeout": 30, "steps": 100}


@pytest.fixture(scope="module")
def ddpg_run(tmp_path_factory):
    overrides = REALTIME | {"controller.start": 15, "channel.ack.loss": 0.3, "channel.actuator.loss": 0.1}
    result = lossyloop.run("ddpg", set=overrides, out=tmp_path_factory.mktemp("ddpg"))
    assert result.status == "completed"
    assert not result.timing["acks"].any()
    return result


def step_loop(directory, overrides):
    loop = lossyloop.Loop(lossyloop.Scenario.load(directory, overrides))
    return [loop.step() for _ in range(REALTIME["steps"])]


@pytest.mark.xdist_group("replay")
def test_replay_controller_with_acks_draws_them_from_link(ddpg_run):
    overrides = {"controller": {"kind": "aqc", "start": 15}}
    replayed, drawn = (
        [step.outcome.ack_delay_steps for step in step_loop(ddpg_run.directory, overrides | extra)]
        for extra in ({}, {"channel.replay": None})
    )
    assert replayed == drawn
    assert 50 < replayed.count(0) < 90
    result = lossyloop.simulate(ddpg_run.directory, set=overrides)
    np.testing.assert_array_equal(result.cause, ddpg_run.cause)
    assert np.ptp(result.gain, axis=0).any()


@pytest.mark.xdist_group("replay")
@pytest.mark.parametrize("start", [0, 30])
def test_replay_other_start_step_takes_effect(ddpg_run, start):
    overrides = {"controller.start": start}
    replayed = lossyloop.simulate(ddpg_run.directory, set=overrides)
    drawn = lossyloop.simulate(ddpg_run.directory, set=overrides | {"channel.replay": None})
    boundary = max(start, 15)
    # Under load the recorded controller may have missed an observation before its start.
    was_seen = ddpg_run.timing["seen"][:boundary] > 0
    np.testing.assert_array_equal(replayed.cause[:boundary][was_seen], drawn.cause[:boundary][was_seen])
    np.testing.assert_array_equal(replayed.cause[boundary:], ddpg_run.cause[boundary:])
    assert replayed.summary["idle"] == start


def test_replay_run_killed_at_first_rows_repeats_them(spawn, tmp_path):
    trace = tmp_path / "run/trace.csv"
    delay = '--set=channel.actuator.delay={kind="uniform",high=0.02}'
    process = spawn("run", "demo", "--set=clock.period=10ms", delay, "--out=run")
    wait_until(lambda: trace.exists() and trace.read_bytes().count(b"\n") > 1)
    process.kill()
    process.wait()
    assert lossyloop.load(tmp_path / "run").scenario.data["channel"]["replay"] == "timing.csv"
    lossyloop.simulate(tmp_path / "run", out=tmp_path / "replay")
    assert read_trace_bytes(tmp_path / "replay").startswith(trace.read_bytes())


@pytest.mark.parametrize(
    "delay", [{"kind": "exponential", "mean": 300}, {"kind": "normal", "mean": 300, "jitter": 1}, 300]
)
def test_loop_long_sensor_delay_has_bounded_memory(delay):
    overrides = {"channel.sensor.delay": delay, "clock.period": 0.05}
    loop = lossyloop.Loop(lossyloop.Scenario.load("aqc", overrides), range(1000))
    tracemalloc.start()
    try:
        with np.errstate(all="ignore"):
            for _ in range(5):
                loop.step()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # The outcomes of the 6,000 steps within the delay would take over 48 MB.
    assert peak_bytes < 12e6


@pytest.mark.parametrize("jitter", [0.5, 60])
def test_loop_long_sensor_delay_overtaking_matches_definition(jitter):
    changes = [
        {"step": 330, "key": "channel.sensor.delay", "value": {"kind": "uniform", "low": 140, "high": 143}},
        {"step": 330, "key": "channel.sensor.drop", "value": 7},
    ]
    loss = {"kind": "gilbert-elliott", "rate": 0.3, "burst": 4}
    link = {"loss": loss, "delay": {"kind": "normal", "mean": 300, "jitter": jitter}}
    scenario = lossyloop.Scenario.load("aqc", {"channel.sensor": link, "change": changes, "steps": 1000})
    network = lossyloop.Loop(scenario, range(6)).network
    outcomes = [network.resolve_step(k) for k in range(1000)]
    lost = np.array([np.broadcast_to(outcome.sensor.lost, 6) for outcome in outcomes])
    arrivals = np.where(lost, np.inf, [outcome.k + outcome.sensor.delay for outcome in outcomes])
    expected = [~lost[k] & (arrivals[k] <= arrivals[k + 1 :].min(axis=0)) for k in range(500)]
    received = [np.broadcast_to(outcome.observation_received, 6) for outcome in outcomes[:500]]
    np.testing.assert_array_equal(received, expected)
    assert np.any(expected)
