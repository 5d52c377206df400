import pytest

from node_core.runtime.delivery_monitor import DeliveryMonitor


@pytest.mark.parametrize(
    ("published", "received", "interval", "expected"),
    [
        ([0, 5, 10, 15], [0, 0, 0, 0], 0.5, "command"),
        ([5, 10, 15, 20, 25], [5, 10, 10, 10, 10], 0.5, "command"),
        ([0, 5, 10, 15], [0, 0, 0, 0], 0.01, None),
        ([0, 5, 5, 5, 5, 5], [0, 0, 0, 0, 0, 0], 0.5, None),
        ([0, 5, 10, 15, 20, 25], [0, 0, 0, 1, 1, 1], 0.5, None),
    ],
    ids=["denied", "denied later", "overtaking heartbeats", "one outage", "heavy loss"],
)
def test_find_undelivered_topic_counts_give_expected_result(published, received, interval, expected):
    monitor = DeliveryMonitor()
    results = [
        monitor.find_undelivered_topic(
            "controller", {"command": sent}, {"command": arrived}, index * interval
        )
        for index, (sent, arrived) in enumerate(zip(published, received, strict=True))
    ]
    assert results == [None] * (len(results) - 1) + [expected]
