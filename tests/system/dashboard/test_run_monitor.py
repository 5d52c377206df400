"""RunMonitor on the captured traffic of real runs: complete, with missing batches, and corrupted."""

import asyncio
import csv
import json
import random
import time

import numpy as np
import pytest
from support import MOSQUITTO

import lossyloop
from lossyloop.dashboard import monitored_run
from lossyloop.dashboard.canvas import DisplayList
from lossyloop.dashboard.charts import draw_line_chart
from lossyloop.dashboard.colours import PACKET_COLOURS
from lossyloop.dashboard.history import History
from lossyloop.dashboard.metrics import compute_metrics
from lossyloop.dashboard.pendulum import draw_pendulum
from lossyloop.dashboard.run_monitor import MAX_BUFFERED_RUNS, MAX_RUNS, RunMonitor
from lossyloop.dashboard.series import select_series
from lossyloop.dashboard.strips import draw_packet_strip
from lossyloop.dashboard.timeline import Timeline
from lossyloop.simulation.trace import Row, TraceLayout
from node_core.protocol.telemetry import PlantStepRecord
from node_core.transport.broker import Broker
from node_core.transport.connection import Connection

pytestmark = pytest.mark.skipif(not MOSQUITTO, reason="Mosquitto is not installed")
STABLE_PLANT = {"plant.A": [[0, 1], [-0.5, 0.5]], "clock.timeout": 60}


def capture_run(scenario, overrides):
    """Return a run's result, and its heartbeats and telemetry as (topic, payload) pairs."""
    messages = []

    async def main(url):
        listener = Connection(
            Broker.parse(url), on_message=lambda topic, payload, _: messages.append((topic, payload))
        )
        listener.subscribe("lossyloop/v1/one/status/+", "lossyloop/v1/one/telemetry")
        async with listener:
            return await lossyloop.run_async(scenario, set=overrides, broker=url, run_id="one")

    with lossyloop.local_broker() as url:
        return asyncio.run(main(url)), messages


@pytest.fixture(scope="module")
def lockstep():
    return capture_run("aqc", {"steps": 2000, "plant.noise": 0.01})


@pytest.fixture(scope="module")
def realtime():
    return capture_run("demo", STABLE_PLANT | {"steps": 200, "clock.period": 0.005})


def replay_messages(messages, monitor=None):
    """Pass messages to a monitor, which never connects, and return it."""
    monitor = monitor or RunMonitor(Broker("127.0.0.1"))
    for topic, payload in messages:
        monitor.handle_message(topic, payload, False)
    return monitor


def remove_outcomes(messages):
    return [(topic, payload) for topic, payload in messages if b'"outcome"' not in payload]


def replace_run_id(messages, run_id):
    return [(topic.replace("/one/", f"/{run_id}/"), payload) for topic, payload in messages]


def render_all_runs(monitor):
    for run in monitor.list_runs():
        timeline = Timeline([run], None)
        assert run.status
        assert not run.plant or 0 <= (run.plant.compute_critical_loss(1) or 0) < 1
        for chart in ("output", "state", "input", "norm", "buffer_offset", "gain", "sector", "round_trip"):
            all_series = select_series(chart, timeline, overlaid=False)
            draw_line_chart(DisplayList(800, 200, 14), chart, all_series, timeline, labels_markers=True)
        for track in timeline.tracks:
            draw_packet_strip(DisplayList(800, 20, 14), track, timeline)
            draw_pendulum(DisplayList(100, 100, 14), "cart-pole", track.history, "#000000")
            assert compute_metrics(track)
            assert track.history.encode_csv()


def test_history_with_duplicated_messages_equals_trace(lockstep):
    result, messages = lockstep
    run = replay_messages(message for message in messages for _ in range(2)).runs["one"]
    assert (run.status, run.reader.history.end_step) == ("completed", 2000)
    for name, column in result.trace.items():
        np.testing.assert_array_equal(run.reader.history.get_column(name, 0), column, name)
    assert Timeline([run], 10).list_markers() == [(20.0, "switch to mode 1")]


@pytest.mark.parametrize("role", ["plant", "channel", "controller"])
@pytest.mark.parametrize("batch_index", [0, 1])
def test_history_with_missed_batch_has_gap_and_no_wrong_step(lockstep, role, batch_index):
    result, messages = lockstep
    prefix = f'{{"role":"{role}"'.encode()
    dropped = [payload for _, payload in messages if payload.startswith(prefix)][batch_index]
    monitor = replay_messages((topic, payload) for topic, payload in messages if payload != dropped)
    history = monitor.runs["one"].reader.history
    k = history.get_column("k", history.start_step)
    is_present = ~np.isnan(k)
    assert history.end_step == 2000
    assert 0 < is_present.sum() < 2000
    for name in ("x1", "u1", "cause", "K1_1"):
        actual = history.get_column(name, history.start_step)[is_present]
        np.testing.assert_array_equal(actual, result.trace[name][k[is_present].astype(int)])


def declare_plant_column(messages, *, has_values):
    """Make the plant declare a column `half_step`, which no dashboard code names, and send k / 2 for it."""
    for topic, payload in messages:
        message = json.loads(payload or "{}")
        if topic.endswith("status/plant") and message.get("about"):
            message["about"]["columns"] = ["half_step"]
        for record in message.get("records", []):
            if record[0] == "p" and has_values:
                record[1 + PlantStepRecord.__struct_fields__.index("values")] = [record[1] / 2]
        yield topic, json.dumps(message).encode()


def test_history_with_declared_plant_column_stores_it_by_name(lockstep):
    result, messages = lockstep
    history = replay_messages(declare_plant_column(messages, has_values=True)).runs["one"].reader.history
    np.testing.assert_array_equal(history.get_column("half_step", 0), np.arange(2000) / 2)
    np.testing.assert_array_equal(history.get_column("K1_2", 0), result.trace["K1_2"])
    rows = list(csv.DictReader(history.encode_csv().decode().splitlines()))
    assert rows[7]["half_step"] == "3.5"


def test_history_without_values_for_declared_column_stays_empty(lockstep):
    monitor = replay_messages(declare_plant_column(lockstep[1], has_values=False))
    assert monitor.runs["one"].reader.history.end_step == 0


def test_metrics_of_realtime_run_match_recording(realtime):
    result, messages = realtime
    (track,) = Timeline(replay_messages(messages).list_runs(), None).tracks
    lost_count = sum(result.summary["lost"].values())
    metrics = compute_metrics(track)
    assert metrics["lost"] == f"{lost_count / (lost_count + result.summary['delivered']):.0%}"
    assert float(metrics["peak"]) == pytest.approx(track.history.get_column("norm", 0).max(), rel=0.01)
    np.testing.assert_array_equal(track.history.get_column("round_trip", 0), result.timing["round_trip"])


def test_status_after_retained_heartbeat_is_unknown(realtime, monkeypatch):
    monitor = RunMonitor(Broker("127.0.0.1"))
    messages = remove_outcomes(realtime[1])
    topic, payload = [(topic, payload) for topic, payload in messages if topic.endswith("plant") and payload][
        -1
    ]
    monkeypatch.setattr(monitored_run, "HEARTBEAT_TIMEOUT_SECONDS", 1e6)
    monitor.handle_message(topic, payload, True)
    assert monitor.runs["one"].status == "unknown"
    monitor.handle_message(topic, payload, False)
    assert monitor.runs["one"].status == "running"
    monkeypatch.setattr(monitored_run, "HEARTBEAT_TIMEOUT_SECONDS", -1)
    assert monitor.runs["one"].status == "dead"


def corrupt_value(value, rng):
    """Return `value` with one element replaced, deleted or duplicated."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.1:
            del value[key]
        else:
            value[key] = corrupt_value(value[key], rng)
        return value
    scalars = [None, True, -1, 0, 7, 2**63, 10**400, 1e308, -1e308, 1e-320, "", "<b>"]
    return rng.choice([*scalars, [], [[]], {}, {"kind": []}, [value, value]])


def corrupt_payload(payload, rng):
    return json.dumps(corrupt_value(json.loads(payload), rng)).encode()


def truncate_records(payload):
    message = json.loads(payload)
    return json.dumps(message | {"records": message.get("records", [])[:30]}).encode()


@pytest.mark.parametrize("mode", ["lockstep", "realtime"])
def test_rendering_with_corrupted_messages_never_raises(mode, request):
    _, messages = request.getfixturevalue(mode)
    messages = [(topic, truncate_records(payload)) for topic, payload in messages if payload][:60]
    reply = {"key": "channel.actuator.loss", "value": {"rate": 0.1, "burst": 2}, "step": 3}
    messages += [("lossyloop/v1/one/changed", json.dumps(reply).encode())] * 5
    rendered_count = 0
    for seed in range(120):
        rng = random.Random(seed)
        monitor = replay_messages(
            (topic, corrupt_payload(payload, rng) if rng.random() < 0.3 else payload)
            for topic, payload in messages
        )
        replay_messages([(topic, rng.randbytes(20)) for topic, _ in messages[::10]], monitor)
        render_all_runs(monitor)
        if Timeline(monitor.list_runs(), None).tracks:
            rendered_count += 1
    assert rendered_count > 20


def test_monitor_with_excess_runs_stays_bounded_and_keeps_displayed_run(realtime):
    messages = remove_outcomes(realtime[1])
    monitor = replay_messages(replace_run_id(messages, "displayed"))
    monitor.runs["displayed"].last_display_time = time.monotonic() + 1e6
    for run_id in ("<b>", "a b", *range(MAX_RUNS + 20)):
        replay_messages(replace_run_id(messages, run_id)[:40], monitor)
    assert len(monitor.runs) == MAX_RUNS
    assert not {"<b>", "a b"} & set(monitor.runs)
    assert sum(bool(run.reader) for run in monitor.runs.values()) <= MAX_BUFFERED_RUNS
    assert monitor.runs["displayed"].reader.history.end_step > 0

    unbuffered = next(run for run in monitor.runs.values() if not run.reader)
    unbuffered.last_display_time = time.monotonic() + 1e6
    replay_messages(replace_run_id(messages, unbuffered.id), monitor)
    assert monitor.runs[unbuffered.id].reader.history.end_step > 0


def test_downsampling_of_long_history_keeps_peaks_gaps_and_single_loss(realtime):
    run = replay_messages(realtime[1]).runs["one"]
    run.reader.history = history = History(TraceLayout(1, 1, 0.002, True, ()))
    x = np.sin(np.arange(70_000) / 50).tolist()
    x[45_678], x[45_679], x[60_001], x[60_002] = 40.0, None, -30.0, 25.0
    rows = [Row(k, [x[k]], [0], [0], [0], 2 if k == 51_234 else 0, 0, [], [], 0, 0, 0) for k in range(70_000)]
    for start in (*range(0, 65_000, 1000), *range(66_000, 70_000, 1000)):
        history.append_rows(rows[start : start + 1000])

    timeline = Timeline([run], None)
    times, values = timeline.tracks[0].downsample_column("x1", 300)
    assert history.start_step == 40_000
    assert len(times) < 610
    for k in (45_678, 60_001, 60_002):
        assert values[np.isclose(times, k * 0.002, rtol=0, atol=1e-9)].tolist() == [x[k]]
    assert times[np.isnan(values)].tolist() == [65_000 * 0.002]
    canvas = DisplayList(800, 20, 14)
    draw_packet_strip(canvas, timeline.tracks[0], timeline)
    (injected,) = (shape for shape in canvas.shapes if shape["fillStyle"] == PACKET_COLOURS["injected"])
    assert min(map(float, injected["path"][1:].split(",")[1::2])) == 16


def test_timeline_with_much_earlier_run_excludes_its_steps(realtime):
    monitor = replay_messages([*realtime[1], *replace_run_id(realtime[1], "two")])
    earlier, later = monitor.runs["one"], monitor.runs["two"]
    later.reader.epoch = earlier.reader.epoch + 1
    assert [track.time_offset for track in Timeline([earlier, later], 10).tracks] == [0, 0]
    later.reader.epoch = earlier.reader.epoch + 60
    first, second = Timeline([earlier, later], 10).tracks
    assert (second.time_offset, len(first.downsample_column("x1", 30)[0])) == (60, 0)


async def test_change_to_synchronized_runs_applies_at_same_step(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(monitored_run, "MAX_SYNCHRONIZED_LAG_SECONDS", 1e6)
    monitor, tasks = RunMonitor(Broker.parse(broker.url)), []
    runs = monitor.runs

    async def wait_for_step(run_id, step):
        while not (run_id in runs and runs[run_id].epoch and runs[run_id].plant_step >= step):
            await asyncio.sleep(0.02)

    async with monitor.connection:
        for run_id in ("first", "second"):
            coroutine = lossyloop.run_async(
                "demo", set=STABLE_PLANT, broker=broker.url, run_id=run_id, out=tmp_path / run_id
            )
            tasks.append(asyncio.create_task(coroutine))
            await wait_for_step(run_id, 10)
        await monitor.change_sender.send_change([runs["second"], runs["first"]], "channel.actuator.loss", 0.5)
        steps = [run.log[0].step for run in runs.values()]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    assert steps[0] == steps[1] >= 20
