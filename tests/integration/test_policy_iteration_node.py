"""Online policy iteration over MQTT."""

import numpy as np
import pytest

import lossyloop


@pytest.mark.parametrize("overrides", [{}, {"channel.actuator.delay": {"kind": "uniform", "high": "3ms"}}])
def test_pi_online_lockstep_trace_equals_simulation(broker, tmp_path, overrides):
    overrides = overrides | {"steps": 300, "channel.ack.loss": 0.1}
    live = lossyloop.run("pendulum-lossy", set=overrides, broker=broker.url, out=tmp_path / "live")
    simulated = lossyloop.simulate("pendulum-lossy", set=overrides, out=tmp_path / "simulated")
    assert (live.directory / "trace.csv").read_bytes() == (simulated.directory / "trace.csv").read_bytes()
    assert live.summary["learning"] == simulated.summary["learning"]
    assert live.summary["gain"][0] == pytest.approx([26.8074, 10.0364], rel=0.02)


def test_pi_online_realtime_run_converges_and_replays(broker, tmp_path):
    """At 500 Hz. The plant's time constants far exceed any scheduling delay."""
    plant = {"A": [[0, 1], [-1, -0.5]], "B": [0, 1], "time": "continuous", "x0": [1, 0]}
    clock = {"mode": "realtime", "period": "2ms"}
    scenario = {"steps": 1500, "clock": clock, "plant": plant, "controller": {"kind": "pi-online"}}
    live = lossyloop.run(scenario, broker=broker.url, out=tmp_path / "live")
    assert live.summary["gain"][0] == pytest.approx([2**0.5 - 1, (2 * 2**0.5 - 0.75) ** 0.5 - 0.5], rel=0.02)
    assert np.array_equal(lossyloop.simulate(live.directory).gain, live.gain)
