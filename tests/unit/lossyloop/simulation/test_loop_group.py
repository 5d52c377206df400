import numpy as np
import pytest
from scipy.linalg import expm
from support import is_within_binomial_bounds, step_batch

import lossyloop
from channel.grants import COLLIDED, GRANTED
from lossyloop.simulation.loop_group import LoopGroup
from node_core.packets import NOT_SCHEDULED

SCALAR_LOOPS = {
    "steps": 120,
    "plant": {"A": 1.05, "B": 1, "noise": 0.1},
    "controller": {"kind": "gain", "K": 0.8},
    "loop": [{"count": 4}],
    "medium": {"slots": 1},
}
SCHEDULERS = ["round-robin", "try-once-discard", "max-age", "slotted-aloha"]
LOSSY = {
    "channel.sensor": {"loss": 0.2},
    "channel.actuator": {"loss": 0.1, "delay": {"kind": "uniform", "high": 2}},
}


def step_group(overrides, runs=(0,), scenario=SCALAR_LOOPS):
    """Step a group to its end, and return it with the steps of each loop."""
    group = LoopGroup(lossyloop.Scenario.load(scenario, overrides), runs)
    steps = {name: [] for name in group.loops}
    with np.errstate(all="ignore"):
        for _ in range(group.loop_set.steps):
            for name, step in group.step().items():
                steps[name].append(step)
    return group, steps


def get_states(steps, run=0):
    return np.array([step.x[run] for step in steps])


def count_results(group, result, link="sensor"):
    return [np.sum(loop.network.access.count_results(link, result)) for loop in group.loops.values()]


def list_served_steps(steps):
    return [step.k for step in steps if step.cause != NOT_SCHEDULED]


@pytest.mark.parametrize("scheduler", SCHEDULERS[:3])
def test_loop_with_enough_slots_equals_its_run_alone(scheduler):
    medium = {"slots": 8, "scheduler": scheduler, "links": ["sensor", "actuator"]}
    group, steps = step_group(LOSSY | {"medium": medium})
    for member in group.loop_set.members:
        alone = step_batch(member.scenario, [0], 120)[1]
        np.testing.assert_array_equal(get_states(steps[member.name]), get_states(alone))
    assert len({get_states(loop_steps).tobytes() for loop_steps in steps.values()}) == 4


def test_round_robin_equals_the_matching_periodic_outage():
    group, steps = step_group(LOSSY)
    for index, member in enumerate(group.loop_set.members):
        outages = [{"start": index + 1, "steps": 3, "every": 4}]
        if index:
            outages.append({"start": 0, "steps": index})
        alone = step_batch(member.scenario, [0], 120, {"channel.sensor.outages": outages})[1]
        np.testing.assert_array_equal(get_states(steps[member.name]), get_states(alone))
        assert list_served_steps(steps[member.name]) == list(range(index, 120, 4))


@pytest.mark.parametrize("loss", [0, 0.3])
def test_round_robin_mean_age_matches_its_closed_form(loss):
    group, _ = step_group({"steps": 1000, "channel.sensor.loss": loss, "clock.period": 0.5}, range(50))
    ages = [loop.network.access.compute_mean_age() for loop in group.loops.values()]
    assert np.mean(ages) == pytest.approx(0.5 * ((4 - 1) / 2 + 4 * loss / (1 - loss)), rel=0.02)


@pytest.mark.parametrize("q", [0.1, 0.25, 0.6])
def test_aloha_throughput_matches_its_closed_form(q):
    group, _ = step_group({"medium.scheduler": {"kind": "slotted-aloha", "probability": q}}, range(200))
    assert is_within_binomial_bounds(group.medium.used.sum(), 200 * 120, 4 * q * (1 - q) ** 3)
    transmission_count = sum(count_results(group, GRANTED)) + sum(count_results(group, COLLIDED))
    assert is_within_binomial_bounds(transmission_count, 4 * 200 * 120, q)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_group_batch_row_equals_single_run(scheduler):
    overrides = LOSSY | {
        "medium": {"slots": 3, "scheduler": scheduler, "links": ["sensor", "actuator"]},
        "channel.sensor.trigger": {"kind": "send-on-delta", "threshold": 0.05},
        "plant.bound": 4,
    }
    batch = step_group(overrides, range(4))[0]
    for run in range(4):
        single = step_group(overrides, [run])[0]
        for name, loop in single.loops.items():
            assert batch.loops[name].plant.cost[run] == loop.plant.cost[0]
        assert batch.medium.used[run] == single.medium.used[0]


def test_try_once_discard_serves_the_largest_weighted_error():
    loops = [{"plant": {"x0": 1}}, {"plant": {"x0": 2}}, {"plant": {"x0": 0.5}, "weight": 5}]
    _, steps = step_group({"loop": loops, "medium.scheduler": "try-once-discard", "plant.noise": 0})
    assert [list_served_steps(steps[name])[0] for name in "321"][:2] == [0, 1]


def test_max_age_repeats_a_dropped_turn():
    outage = {"channel": {"sensor": {"outages": [{"start": 0, "steps": 2}]}}}
    _, steps = step_group({"loop": [outage, {}], "medium.scheduler": "max-age"})
    assert list_served_steps(steps["1"])[:4] == [0, 1, 2, 4]


def test_bit_budget_carries_more_packets_behind_a_quantizer():
    plain = step_group({"medium": {"bits": 64}})[0]
    quantizer = {"kind": "uniform", "bits": 32, "max": 100}
    quantized = step_group({"medium": {"bits": 64}, "channel.sensor.quantizer": quantizer})[0]
    assert (count_results(plain, GRANTED), count_results(quantized, GRANTED)) == ([30] * 4, [60] * 4)


def test_slower_loop_steps_at_its_multiple_and_frees_the_medium():
    _, steps = step_group({"loop": [{"name": "fast"}, {"name": "slow", "clock": {"period": 3}}]})
    assert (len(steps["fast"]), len(steps["slow"])) == (120, 40)
    assert len(list_served_steps(steps["fast"])) + len(list_served_steps(steps["slow"])) == 120
    assert len(list_served_steps(steps["slow"])) >= 39


def test_diverged_loop_ends_alone_and_frees_its_slots():
    group, steps = step_group({"loop": [{"plant": {"A": 5, "x0": 1, "bound": 1000}}, {}]})
    assert len(steps["1"]) < 10
    assert list_served_steps(steps["2"])[-100:] == list(range(20, 120))
    assert [loop.plant.status for loop in group.loops.values()] == ["diverged", "completed"]


def test_scheduled_medium_changes_take_effect_at_their_steps():
    change = [{"step": 60, "key": "medium.slots", "value": 4}]
    assert count_results(step_group({"change": change})[0], GRANTED) == [15 + 60] * 4


def test_user_scheduler_chooses_among_the_requests(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fixed_priority.py").write_text(
        "class Last:\n    def schedule(self, k, requests):\n        return requests[::-1]\n"
        "class Wrong:\n    def schedule(self, k, requests):\n        return [0]\n"
    )
    group, _ = step_group({"medium": {"slots": 2, "scheduler": "fixed_priority:Last"}})
    assert count_results(group, GRANTED) == [0, 0, 120, 120]
    with pytest.raises(lossyloop.LossyloopError, match="expected a list of the requests"):
        step_group({"medium.scheduler": "fixed_priority:Wrong"})


def compute_round_robin_radius(period):
    """Return the spectral radius of two steps of the reactor, with the state (x, integral, held y)."""
    data = lossyloop.Scenario.load("shared-reactor").data
    A, B, C = (np.array(data["plant"][key], dtype=float) for key in "ABC")
    kp, ki = (np.array(data["controller"][key], dtype=float) for key in ("kp", "ki"))
    F = expm(period * np.block([[A, B], [np.zeros((2, 6))]]))[:4]
    cycle = np.eye(8)
    for sensor in range(2):
        x, integral, held = cycle[:4], cycle[4:6], cycle[6:].copy()
        held[sensor] = C[sensor] @ x
        cycle = np.vstack([F @ np.vstack([x, integral - kp @ held]), integral - period * ki @ held, held])
    return np.abs(np.linalg.eigvals(cycle)).max()


def test_reactor_round_robin_stability_limit_matches_the_periodic_spectral_radius():
    from scipy.optimize import brentq

    limit = brentq(lambda period: compute_round_robin_radius(period) - 1, 0.02, 0.2)

    def compute_final_norm(period):
        overrides = {"medium.scheduler": "round-robin", "clock.period": period, "steps": 2000}
        return step_group(overrides, scenario="shared-reactor")[0].loops["reactor"].plant.norm.item()

    assert compute_final_norm(0.99 * limit) < 1e-2
    assert compute_final_norm(1.01 * limit) > 1e2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"loop": [{"name": "a"}, {"name": "A"}]}, "loop.1.name gives the name 'A' to two loops"),
        ({"loop": [{"name": "../a"}]}, "loop.0.name"),
        ({"loop": [{"count": 150}, {"count": 51}]}, "201 loops; the limit is 200"),
        ({"loop": [{"clock": {"period": 1.5}}]}, "whole multiple"),
        ({"loop": [{"steps": 5}]}, "loop.0.steps"),
        ({"loop": [{"name": "a", "plnat": {}}]}, "loop a: unknown key plnat"),
        ({"medium.slots": 0}, "medium.slots"),
        ({"medium": {"bits": 63}}, "medium.bits=63 is too small"),
        ({"medium.links": ["sensor", "actuator"]}, "medium.slots=1 is too small"),
        ({"medium.links": ["ack"]}, "medium.links"),
        ({"channel.sensors": [[1], [2]]}, "channel.sensors"),
    ],
)
def test_group_bad_input_names_the_cause(overrides, message):
    with pytest.raises(lossyloop.BadInput, match=message):
        LoopGroup(lossyloop.Scenario.load(SCALAR_LOOPS, overrides))
