"""The cause of each missing command, for any interleaving of the three nodes' batches."""

from hypothesis import given
from hypothesis import strategies as st

from lossyloop.launcher.telemetry_merger import TelemetryMerger
from node_core.packets import CAUSES, INJECTED, LATE
from node_core.protocol.telemetry import (
    CommandArrivalRecord,
    CommandLinkRecord,
    ControllerStepRecord,
    PlantStepRecord,
    SensorLinkRecord,
    TelemetryBatch,
)

# For each case: the number of the four hops that the step completes, and the expected cause.
STEP_CASES = {
    "delivered": (4, "none"),
    "arrived late": (4, "late"),
    "state lost": (0, "transport"),
    "plant overran": (0, "late"),
    "sensor link dropped": (1, "injected"),
    "observation lost": (1, "transport"),
    "observation superseded": (1, "late"),
    "no command": (2, "idle"),
    "command lost": (2, "transport"),
    "actuator link dropped": (3, "injected"),
    "actuation lost": (3, "transport"),
}


def build_telemetry(cases):
    records = {"plant": [], "channel": [], "controller": []}
    for k, case in enumerate(cases):
        hop_count, delivered = STEP_CASES[case][0], case == "delivered"
        used, overrun = k if delivered else -1, case == "plant overran"
        records["plant"].append(
            PlantStepRecord(k, [0.0], [0.0], delivered, 0.0, 0.0, 0.0, used, 0.0, 0.0, overrun)
        )
        if hop_count >= 1:
            cause = INJECTED if "dropped" in case else LATE
            records["channel"].append(SensorLinkRecord(k, case != "sensor link dropped", cause))
        if hop_count >= 2 or case == "observation superseded":
            records["controller"].append(
                ControllerStepRecord(k, hop_count >= 2, hop_count >= 2 and case != "no command", [k])
            )
        if hop_count >= 3:
            records["channel"].append(CommandLinkRecord(k, k, True, [k + 1.0], [k + 1.0]))
        if hop_count >= 4:
            records["plant"].insert(len(records["plant"]) - delivered, CommandArrivalRecord(k, 0.001))
    return records


@given(st.lists(st.sampled_from(list(STEP_CASES)), max_size=25), st.randoms(use_true_random=False))
def test_merger_any_batch_order_gives_same_causes(cases, rng):
    cases = [*cases, *["delivered"] * 5]
    merger = TelemetryMerger(realtime=True, period=0.1, start_step=0, initial_values=[-1], timeout=30)
    records, rows = build_telemetry(cases), []
    while roles := [role for role in records if records[role]]:
        role, size = rng.choice(roles), rng.choice([1, 2, 50])
        merger.add_batch(TelemetryBatch(role, "", 0, records[role][:size]))
        del records[role][:size]
        rows += merger.pop_rows()
    assert [CAUSES[row.cause] for row in rows] == [STEP_CASES[case][1] for case in cases]
    assert [row.timing.seen for row in rows] == [STEP_CASES[case][0] >= 2 for case in cases]
    assert [row.u[0] > 0 for row in rows] == [STEP_CASES[case][0] >= 3 for case in cases]
    assert merger.first_uncertain_step is None
