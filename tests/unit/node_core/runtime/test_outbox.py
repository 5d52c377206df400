import msgspec
from hypothesis import given
from hypothesis import strategies as st

from node_core.config.changes import Change
from node_core.protocol.telemetry import CommandArrivalRecord, ControllerStepRecord, TelemetryBatch
from node_core.runtime.outbox import Outbox


@given(st.lists(st.booleans(), max_size=40))
def test_outbox_any_loss_pattern_delivers_every_batch_in_order(losses):
    received, losses = [], iter(losses)

    def send_batch(payload):
        batch = msgspec.json.decode(payload, type=TelemetryBatch)
        if not next(losses, False) and batch.number == len(received):
            received.append(batch.records[0].k)

    outbox = Outbox("plant", "token", 0, send_batch)
    outbox.retransmits = True
    for k in range(200):
        if k < 15:
            outbox.add_record(CommandArrivalRecord(k, 0.0))
        outbox.publish_batches()
        if k % 3 == 0:
            outbox.confirm_batches(len(received))
            outbox.restart_transmission()
    assert received == list(range(15))


def test_outbox_underestimated_width_and_large_changes_stay_within_64_kib():
    payloads = []
    outbox = Outbox("controller", "token", 0, payloads.append)
    records = [ControllerStepRecord(k, True, values=[1 / 3] * 500) for k in range(100)]
    changes = [Change(k, "plant.kick", [1 / 3] * 2000) for k in range(5)]
    outbox.changes += changes
    for record in records:
        outbox.add_record(record)
    outbox.publish_batches()
    batches = [msgspec.json.decode(payload, type=TelemetryBatch) for payload in payloads]
    assert max(map(len, payloads)) <= 64 << 10
    assert [batch.number for batch in batches] == list(range(outbox.batch_count))
    assert [record.k for batch in batches for record in batch.records] == list(range(100))
    assert [change for batch in batches for change in batch.changes] == changes
