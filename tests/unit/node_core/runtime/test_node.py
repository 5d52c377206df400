from importlib import import_module

import pytest

from node_core.config.scenario import Scenario
from node_core.context import RunContext
from node_core.protocol.topics import NODE_MODULES
from node_core.transport.broker import Broker

SCENARIO = {
    "clock": {"mode": "realtime", "period": 0.001},
    "plant": {"A": 0.5, "B": 1, "x0": 1},
    "controller": {"kind": "gain", "K": 0.1},
}


@pytest.mark.parametrize("k", [0, 7, 49, 1234])
def test_get_next_tick_time_fast_loop_uses_idle_time_at_distinct_step_offsets(k):
    step_offsets = set()
    for module in NODE_MODULES.values():
        create_node = import_module(f"{module}.__main__").create_node
        node = create_node(RunContext(Scenario.load(SCENARIO)), Broker.parse("localhost"), "r")
        node.k, node.idle_start_time = k, 10.0
        steps_ahead = (node.get_next_tick_time(now=10.0) - 10) / 0.001
        assert 25 <= round(steps_ahead) < 75
        assert steps_ahead == pytest.approx(round(steps_ahead))
        step_offsets.add((k + round(steps_ahead)) % 50)
        assert node.get_next_tick_time(now=11.0) == 11.05  # a stalled loop falls back to the fixed interval
    assert len(step_offsets) == 3
