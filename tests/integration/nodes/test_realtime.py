import json
import os
import signal

import numpy as np
import pytest
from support import (
    Sniffer,
    assert_as_simulated,
    get_burst_lengths,
    is_within_binomial_bounds,
    run_cli,
    wait_until,
)

import lossyloop

STABLE = {
    "clock": {"mode": "realtime", "period": 0.01},
    "plant": {"A": 0.5, "B": 1, "x0": 1, "noise": 0.1},
    "controller": {"kind": "gain", "K": 0.1},
}
FAST_DEMO = {"clock.period": 0.01, "plant.bound": None}


def test_realtime_loss_and_bursts_match_mosquitto_sub(broker):
    links = {
        "channel.sensor.loss": 0.2,
        "channel.ack.loss": 0.4,
        "channel.actuator.loss": {"kind": "gilbert-elliott", "rate": 0.3, "burst": 4},
    }
    with Sniffer(broker, "counted") as sniffer:
        overrides = links | {"steps": 2500, "clock.period": 0.003}
        result = lossyloop.run(STABLE, set=overrides, broker=broker.url, run_id="counted")
    seen = {
        name: {m["k"] for m in sniffer.get_messages(name)}
        for name in ("observation", "ack", "command", "actuation")
    }
    # Under load the channel skips states, so each link is checked only on steps known to be processed.
    assert is_within_binomial_bounds(
        sum(k - 1 not in seen["ack"] for k in seen["observation"]), len(seen["observation"]), 0.4
    )
    assert is_within_binomial_bounds(
        sum(k + 1 not in seen["observation"] for k in seen["ack"]), len(seen["ack"]), 0.2
    )
    dropped = {k: k not in seen["actuation"] for k in seen["command"]}
    assert np.mean(list(dropped.values())) == pytest.approx(0.3, abs=0.08)
    after_a_drop = [dropped[k + 1] for k in dropped if dropped[k] and k + 1 in dropped]
    assert is_within_binomial_bounds(sum(after_a_drop), len(after_a_drop), 1 - 1 / 4)
    assert max(get_burst_lengths(dropped[k] for k in sorted(dropped))) > 8
    assert all(result.cause[k] == "injected" for k in dropped if dropped[k] and k < 2400)
    summary = result.summary
    assert summary["delivered"] + sum(summary["lost"].values()) == 2500
    assert summary["deadline_misses"] == summary["lost"]["late"] + summary["lost"]["transport"]
    assert summary["round_trip"]["p50"] == pytest.approx(np.nanmedian(result.timing["round_trip"]), rel=0.05)


@pytest.mark.parametrize("portable", ["", "1"], ids=["timerfd and uvloop", "neither"])
def test_realtime_impaired_links_replay_is_byte_identical(tmp_path, broker, monkeypatch, portable):
    monkeypatch.setenv("LOSSYLOOP_PORTABLE", portable)
    impaired_link = {"loss": 0.1, "duplicate": 0.2, "delay": {"kind": "exponential", "mean": 0.003}}
    scenario = {
        "steps": 400,
        "clock": {"mode": "realtime", "period": 0.005},
        "plant": {
            "time": "continuous",
            "A": [[0, 1], [-3, -1]],
            "B": [0, 50],
            "noise": 0.01,
            "on_loss": "hold",
        },
        "channel": dict.fromkeys(("sensor", "actuator", "ack"), impaired_link),
        "controller": {"kind": "aqc", "Q": 0.01},
    }
    result = lossyloop.run(scenario, broker=broker.url, out=tmp_path / "run")
    assert result.status == "completed"
    assert result.summary["lost"]["late"] > 50
    assert result.summary["ignored"]["controller"]["duplicate"] > 0
    assert (result.timing["acks"] > 1).any()  # some arrived one step late
    assert ((result.timing["used"] >= 0) & (result.timing["used"] < result.k)).any()
    assert (result.timing["jitter"] >= 0).all()
    assert_as_simulated(tmp_path / "run")


def test_realtime_delayed_command_is_acknowledged_as_not_delivered(broker):
    with Sniffer(broker, "late") as sniffer:
        overrides = {"steps": 60, "channel.actuator.delay": "25ms"}
        result = lossyloop.run(STABLE, set=overrides, broker=broker.url, run_id="late")
    assert np.nanmin(result.timing["round_trip"]) >= 0.025
    assert result.summary["lost"]["late"] >= 55
    assert not result.applied.any()
    assert {ack["delivered"] for ack in sniffer.get_messages("ack")} == {False}


def test_realtime_slow_controller_acts_on_the_newest_observation(tmp_path, monkeypatch, broker):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slow.py").write_text(
        "import time\nclass C:\n  def act(self, k, x):\n    time.sleep(0.05)\n    return 0"
    )
    overrides = {"steps": 600, "clock.period": 0.005, "controller": {"kind": "slow:C"}}
    result = lossyloop.run(STABLE, set=overrides, broker=broker.url)
    acted_steps = np.flatnonzero(result.timing["seen"])
    assert result.status == "completed"
    assert len(acted_steps) < 70  # a queue would make it process every step in order
    assert acted_steps[-1] > 500
    assert result.summary["lost"]["late"] > 500


def test_inject_changes_take_effect_at_the_confirmed_step_and_replay(create_stack):
    run = (
        create_stack("demo", FAST_DEMO | {"channel.actuator.loss": 0, "plant.kicks": None})
        .start_processes()
        .wait_for_steps(150)
    )

    def inject_change(key, value):
        step = lossyloop.inject({key: value}, broker=run.broker.url, run_id=run.run_id)[key]
        run.wait_for_steps(20)
        return step

    kick = inject_change("plant.kick", [0, 1000])
    changes = "channel.actuator.drop=5", "plant.kick=0", "plant.kick=0"
    completed = run_cli("inject", "--broker", run.broker.url, *changes)  # the only run needs no id
    drop = int(completed.stdout.splitlines()[0].removeprefix("channel.actuator.drop took effect at step "))
    run.wait_for_steps(20)
    switch = inject_change("plant.switch", "next")
    inject_change("channel.actuator.quantizer", None)
    inject_change("controller.acks", False)
    inject_change("channel.ack.delay", "15ms")
    with Sniffer(run.broker, run.run_id) as sniffer:
        run.broker.publish(run.topic_prefix + "inject", "channel.sensor.loss = 100%\n")
        (reply,) = wait_until(lambda: sniffer.get_messages("changed"))
    run.wait_for_steps(30)
    run.processes["plant"].send_signal(signal.SIGINT)
    summary = run.wait_for_summary()

    result = lossyloop.load(run.output_directory)
    assert summary["status"] == "completed"
    assert len(summary["changes"]) == 9
    residual = result.x[1:, 1] - 0.5 * result.x[:-1, 1] - 0.4 * result.applied[:-1, 0]
    alpha = np.where(result.k[:-1] >= switch, 2, 1.5)
    expected = -alpha * result.x[:-1, 0] + 1000 * (result.k[:-1] == kick)
    assert (np.abs(residual - expected) <= 1e-9 * (1 + np.abs(result.x[:-1]).sum(axis=1))).all()
    injected = set(np.flatnonzero(result.cause == "injected").tolist())
    expected_lost = {*range(drop, drop + 5), *range(reply["step"], summary["steps"])}
    assert injected <= expected_lost
    assert not result.delivered[sorted(expected_lost)].any()
    assert_as_simulated(run.output_directory)


def test_inject_refused_change_leaves_the_run_unchanged(create_stack):
    run = create_stack("aqc", {"steps": 10**8, "plant.noise": 0.01}).start_processes().wait_for_steps(1)
    connection_options = {"broker": run.broker.url, "run_id": run.run_id}
    for key, value, reason in [
        ("channel.actuator.loss", 1.5, "from 0 to 1"),
        ("channel.actuator.los", 0.1, "did you mean 'loss'"),
        ("channel.actuator.loss", {"kind": "trace", "file": "x.csv"}, "names a file or code"),
        ("channel.actuator.loss", {"kind": "mine:Loss"}, "names a file or code"),
        ("plant.kind", "mine:Plant", "cannot change"),
        ("plant.A", [[1]], "plant"),
        ("plant.kick", [1, 2, 3], "list of 2"),
        ("controller.gamma", 0.1, "cannot change"),
        ("seed", 5, "cannot change"),
        ("channel.actuator.quantizer", float("nan"), "must be finite"),
    ]:
        with pytest.raises(lossyloop.BadInput, match=reason):
            lossyloop.inject({key: value}, **connection_options)
    with pytest.raises(lossyloop.BadInput, match=f"no run 'other' is live.*{run.run_id}"):
        lossyloop.inject({"plant.kick": 1}, broker=run.broker.url, run_id="other", timeout=0.5)
    step = lossyloop.inject({"channel.actuator.loss": 0.05}, **connection_options)["channel.actuator.loss"]
    with Sniffer(run.broker, run.run_id) as sniffer:
        distant_change = {"key": "plant.kick", "value": 1, "step": step + 10**7}
        run.broker.publish(run.topic_prefix + "inject", json.dumps(distant_change))
        assert "steps ahead" in wait_until(lambda: sniffer.get_messages("changed"))[0]["error"]
    wait_until(lambda: run.count_rows() > step + 200)
    run.processes["plant"].terminate()
    summary = run.wait_for_summary()
    assert [change["step"] for change in summary["changes"] if change["key"] != "plant.switch"] == [step]
    replayed = lossyloop.simulate(run.output_directory, set={"steps": summary["steps"]})
    np.testing.assert_array_equal(replayed.x, lossyloop.load(run.output_directory).x)


def test_run_endless_scenario_completes_on_sigint(tmp_path, spawn):
    process = spawn("run", "demo", "--out", tmp_path / "run", start_new_session=True)
    assert process.stderr.readline().startswith("broker: ")
    assert "lossyloop inject --broker mqtt://127.0.0.1:" in process.stderr.readline()
    wait_until(
        lambda: (tmp_path / "run/summary.json").exists() and lossyloop.load(tmp_path / "run").summary["steps"]
    )
    os.killpg(process.pid, signal.SIGINT)
    assert "completed after" in process.communicate(timeout=60)[0]
    assert process.returncode == 0
    assert_as_simulated(tmp_path / "run")
