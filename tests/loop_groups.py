"""Scenarios with several loops, and running their nodes in the test's own process on a real broker."""

import asyncio

import numpy as np
from support import create_run_id, read_trace_bytes

import lossyloop
from channel.__main__ import create_node as create_channel
from controller_node.__main__ import create_node as create_controller
from lossyloop.launcher.group_recorder import GroupRecorder
from lossyloop.records.output_directory import create_output_directory
from lossyloop.records.simulator import open_simulation
from lossyloop.simulation.loop_group import LoopGroup
from node_core.runtime.event_loop import run_event_loop
from node_core.runtime.node_group import create_nodes
from node_core.transport.broker import Broker
from plant_node.__main__ import create_node as create_plant

_DELTA = {"kind": "send-on-delta", "threshold": 0.05}
_MOTOR = {"time": "continuous", "A": [[0, 1], [0, -2]], "B": [[0], [10]], "x0": [0.3, 0], "noise": 0.01}

MIXED_GROUP = {
    "steps": 40,
    "seed": 5,
    "clock": {"period": 0.02},
    "medium": {"slots": 4, "links": ["sensor", "actuator"]},
    "plant": _MOTOR | {"on_loss": "hold", "on_late": "apply"},
    "channel": {"sensor": {"loss": 0.2}, "actuator": {"loss": 0.1}},
    "controller": {"kind": "lqr"},
    "loop": [
        {"name": "delayed", "channel": {"sensor": {"delay": {"kind": "uniform", "high": 0.03}}}},
        {"name": "slow", "clock": {"period": 0.06}, "weight": 3},
        {"name": "triggered", "channel": {"sensor": {"trigger": _DELTA}, "actuator": {"trigger": _DELTA}}},
        {"name": "kalman", "plant": {"C": [[1, 0]]}, "controller": {"packet_length": 3}},
        {
            "name": "split",
            "channel": {"sensors": [[1], [2]]},
            "controller": {"kind": "gain", "K": [[1, 0.3]]},
        },
    ],
}


def run_group_in_process(scenario, broker_url, directory, act=None):
    """Run all participants on one event loop. `act(run_id, nodes)` runs beside them; `nodes` is by role."""
    scenario, broker, run_id = lossyloop.Scenario.load(scenario), Broker.parse(broker_url), create_run_id()
    factories = {"plant": create_plant, "channel": create_channel, "controller": create_controller}

    async def run_participants():
        recorder = GroupRecorder(
            LoopGroup(scenario),
            broker,
            run_id,
            create_output_directory=lambda: create_output_directory(directory),
        )
        nodes = {role: create_nodes(f, role, scenario, broker, run_id) for role, f in factories.items()}
        runs = [node.join_run(wait_for_recorder=True) for hosted in nodes.values() for node in hosted]
        runs += [participant.join_run() for participant in recorder.recorders.values()]
        await asyncio.wait_for(asyncio.gather(*runs, *([act(run_id, nodes)] if act else [])), 90)
        return recorder.finish_recording()

    with np.errstate(all="ignore"):
        return run_event_loop(run_participants())


def simulate_without_plot(scenario, out, overrides=None):
    with open_simulation(lossyloop.Scenario.load(scenario, overrides), out, None) as (record, _):
        return record(lambda *_: None)


async def wait_for_step(node, k):
    while node.k < k and not node.outcome:
        await asyncio.sleep(0.001)


def assert_same_loops(actual, expected):
    """Assert that two runs of a group have the same traces and grants, byte for byte."""
    assert list(actual.loops) == list(expected.loops)
    for name, loop in actual.loops.items():
        expected_directory = expected.loops[name].directory
        assert read_trace_bytes(loop.directory) == read_trace_bytes(expected_directory), name
        grants = [(path / "grants.csv").read_bytes() for path in (loop.directory, expected_directory)]
        assert grants[0] == grants[1], name
