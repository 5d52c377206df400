"""Detecting a topic whose messages the broker discards without notice, as an ACL makes it do.

Each heartbeat counts the messages that its sender has published. A subscriber that receives the heartbeats,
but none of those messages, has found such a topic. This module does no I/O and reads no clock.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from node_core.protocol.status import Status

# An outage loses messages too, but is followed by only one heartbeat that reports them.
_MIN_MISSED_REPORTS = 3
_MIN_MISSED_SECONDS = 1.0  # MQTT keeps no order between topics, so a heartbeat may overtake a message
_MIN_FINAL_MESSAGE_COUNT = 3  # fewer may be in flight when a run ends


@dataclass
class _Stream:
    """The messages of one publisher on one topic, as of its last heartbeat."""

    published_count: int
    received_count: int
    missed_reports: int = 0
    first_miss_time: float = 0.0


class DeliveryMonitor:
    """Compares the peers' counts of published messages with one participant's counts of received ones."""

    def __init__(self) -> None:
        self._streams: dict[tuple[str, str], _Stream] = {}

    def reset(self) -> None:
        """Discard the evidence, because this participant was disconnected."""
        self._streams.clear()

    def find_undelivered_topic(
        self, role: str, published_counts: Mapping[str, int], received_counts: Mapping[str, int], now: float
    ) -> str | None:
        """Process a heartbeat, and return the name of a topic whose messages do not arrive, if any.

        Parameters
        ----------
        role, published_counts
            The heartbeat's sender, and its counts by topic name.
        received_counts
            This participant's counts, for each topic name that it subscribes to.
        now
            The time in seconds.
        """
        for name in sorted(published_counts.keys() & received_counts.keys()):
            stream = self._streams.get((role, name))
            if stream is None or received_counts[name] > stream.received_count:
                self._streams[role, name] = _Stream(published_counts[name], received_counts[name])
            elif published_counts[name] > stream.published_count:
                if not stream.missed_reports:
                    stream.first_miss_time = now
                stream.published_count = published_counts[name]
                stream.missed_reports += 1
                if (
                    stream.missed_reports >= _MIN_MISSED_REPORTS
                    and now - stream.first_miss_time >= _MIN_MISSED_SECONDS
                ):
                    return name
        return None


def find_silent_topic(final_statuses: Mapping[str, Status]) -> tuple[str, str, str] | None:
    """Return the name, publisher and subscriber of a topic that delivered nothing in a whole run, if any.

    This covers a run that ends before `DeliveryMonitor` has enough heartbeats.
    """
    for subscriber, status in final_statuses.items():
        for name in status.silent_topics:
            for publisher, other in final_statuses.items():
                if other.published_counts.get(name, 0) >= _MIN_FINAL_MESSAGE_COUNT:
                    return name, publisher, subscriber
    return None
