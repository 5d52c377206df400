"""A user's controller class: its context, lost observations, silence, sequences and trace columns."""

import control
import numpy as np
import pytest
from support import read_trace_bytes, step_batch

import lossyloop

SOURCE = """
import numpy as np

class Recorder:
    def __init__(self, acts_on_loss=False, uses_target=True, u=0.0):
        self.acts_on_loss, self.uses_target, self.u, self.calls = acts_on_loss, uses_target, u, {}
    def act(self, k, x, context):
        self.calls[k] = x, context
        return self.u + 0.01 * k

class Designer:
    def act(self, k, x, context):
        import control
        model = context.model
        return -control.dlqr(model.A, model.B, model.Q, model.R)[0] @ x

class ModelModifier:
    def act(self, k, x, context):
        context.model.A[:] *= 0.9
        context.input_limits.upper[:] *= 0.5
        return context.model.A[0] @ x

class Intermittent:
    acts_on_loss = True
    trace_columns = ("sent_count", "last_x")
    sent_count = 0
    def act(self, k, x):
        if x is None or k % 3 == 1:
            return None
        self.sent_count, self.last_x = self.sent_count + 1, x[0]
        return -0.1 * x[0]

class Returns:
    def __init__(self, value, columns=()):
        self.value, self.trace_columns = value, columns
    def act(self, k, x):
        return self.value
    @property
    def ratio(self):
        return 1 / 0
"""
SCALAR = {"steps": 8, "plant": {"A": 0.5, "B": 1, "x0": 1}}
SENSOR_OUTAGE = {"channel.sensor.outages": [{"start": 0, "steps": 1}, {"start": 3, "steps": 2}]}


@pytest.fixture(autouse=True)
def plugin_module(tmp_path, monkeypatch):
    (tmp_path / "laws.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)


def load_scenario(name, overrides=None, **arguments):
    return lossyloop.Scenario.load(SCALAR | {"controller": {"kind": f"laws:{name}", **arguments}}, overrides)


def record_calls(overrides, **arguments):
    """Return the steps of a run, and the arguments of `act` by step."""
    loop = lossyloop.Loop(load_scenario("Recorder", overrides, **arguments))
    return [loop.step() for _ in range(8)], loop.controller.law._instances[0].calls


def test_context_model_gives_lqr_of_python_control():
    result = lossyloop.simulate(load_scenario("Designer", {"plant.A": 2}))
    assert result.x[:, 0] == pytest.approx((2 - control.dlqr(2, 1, 1, 1)[0].item()) ** np.arange(8))


def test_context_is_physical_and_state_is_deviation_from_target():
    overrides = {
        "clock.period": 0.5,
        "operating_point.x": 4,
        "reference": {"kind": "step", "step": 3, "value": 6},
        "plant.input_limit": {"min": -1, "max": 9},
        "channel.actuator.outages": [{"start": 1, "steps": 1}],
    }
    steps, calls = record_calls(overrides)
    x, context = calls[2]
    assert (context.period, context.packet_length, context.observation_age) == (0.5, 1, 0)
    assert (context.input_limits.lower, context.input_limits.upper) == ([-1], [9])
    assert context.preview_reference(3)[:, 0] == pytest.approx([4, 6, 6])
    assert context.estimate is None
    assert [*context.measurement, *(x + 4)] == pytest.approx([steps[2].x.item()] * 2)
    assert calls[3][0] == pytest.approx(steps[3].x[0] - 6)
    acks = [ack for k in (1, 2, 4) for ack in calls[k][1].acks]
    assert [(ack.k, ack.delivered, ack.command_index) for ack in acks] == [
        (0, True, 0),
        (1, False, -1),
        (3, True, 3),
    ]
    assert [ack.applied.item() for ack in acks] == pytest.approx([2, 2, 3.03])


def test_uses_target_false_leaves_reference_to_class():
    steps, calls = record_calls({"reference.value": 6}, uses_target=False)
    assert calls[0][0] == [1]
    assert calls[0][1].reference == [6]
    assert steps[0].receipt.applied.item() == 0


def test_lost_observation_calls_act_only_with_acts_on_loss():
    assert list(record_calls(SENSOR_OUTAGE)[1]) == [1, 2, 5, 6, 7]
    steps, calls = record_calls(SENSOR_OUTAGE, acts_on_loss=True)
    assert [k for k, (x, _) in calls.items() if x is None] == [0, 3, 4]
    assert calls[0][1].measurement is None
    assert (calls[4][1].observation_age, calls[4][1].measurement) == (2, steps[2].x[0])
    assert steps[4].receipt.applied.item() == 0.04


def test_acknowledgements_during_lost_observations_reach_class_that_acts_on_loss():
    _, calls = record_calls(SENSOR_OUTAGE, acts_on_loss=True)
    assert [ack.k for _, context in calls.values() for ack in context.acks] == list(range(7))


def test_estimator_gives_prediction_for_lost_observation():
    steps, calls = record_calls(SENSOR_OUTAGE | {"plant.C": 2})
    x, context = calls[4]
    assert [*x, *context.estimate] == pytest.approx([steps[4].x.item()] * 2, abs=1e-5)
    assert context.measurement == 2 * steps[2].x[0]


def test_modified_context_affects_neither_plant_nor_other_runs():
    scenario = load_scenario("ModelModifier", {"plant.input_limit": 1})
    expected = [1.0]
    for k in range(7):
        expected.append((0.5 + 0.5 * 0.9 ** (k + 1)) * expected[-1])
    _, steps = step_batch(scenario, range(2), 8)
    np.testing.assert_allclose([step.x[:, 0] for step in steps], np.transpose([expected] * 2))


def test_none_sends_nothing_and_trace_has_declared_columns():
    lossyloop.simulate(load_scenario("Intermittent", SENSOR_OUTAGE), out="run")
    trace = np.genfromtxt("run/trace.csv", delimiter=",", names=True, dtype=None)
    assert trace["delivered"].tolist() == [0, 0, 1, 0, 0, 1, 1, 0]
    assert set(trace["cause"]) == {"none", "idle"}
    assert trace["sent_count"].tolist() == [0, 0, 1, 1, 1, 2, 3, 3]
    np.testing.assert_array_equal(trace["last_x"][:4], [np.nan, np.nan, 0.25, 0.25])


def test_silent_controller_gives_same_trace_in_batch_and_over_mqtt():
    overrides = {"steps": 30, "channel.sensor.loss": 0.3, "plant.noise": 0.1, "run": 2, "clock.timeout": 30}
    scenario = load_scenario("Intermittent", overrides)
    result = lossyloop.simulate(scenario, out="simulated")
    np.testing.assert_array_equal(result.x, [step.x[2] for step in step_batch(scenario, range(4), 30)[1]])
    lossyloop.run(scenario, out="lockstep")
    assert read_trace_bytes("lockstep") == read_trace_bytes("simulated")


def test_sequence_is_played_while_commands_are_lost():
    outage = {"channel.actuator.outages": [{"start": 2, "steps": 4}]}
    result = lossyloop.simulate(load_scenario("Returns", outage, value=[1, 2, 3], packet_length=3))
    assert result.applied[:, 0].tolist() == [1, 1, 2, 3, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"value": [1, 2], "packet_length": 3}, "controller.packet_length=3 rows of 1 number"),
        ({"value": "fast"}, "must return None or 1 number"),
        ({"value": [1], "columns": ["ratio"]}, "raised ZeroDivisionError"),
        ({"value": [1], "columns": ["act"]}, "must be one number"),
    ],
)
def test_invalid_result_aborts_with_cause(arguments, reason):
    result = lossyloop.simulate(load_scenario("Returns", **arguments))
    assert result.status == "aborted"
    assert reason in result.summary["reason"]


@pytest.mark.parametrize("columns", [["x1"], ["a", "a"], ["a,b"], 3])
def test_invalid_trace_columns_are_rejected(columns):
    with pytest.raises(lossyloop.BadInput, match="trace_columns"):
        lossyloop.Loop(load_scenario("Returns", value=0, columns=columns))
