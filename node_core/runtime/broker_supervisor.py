"""A participant's evidence that the broker discards messages without disconnecting. It does no I/O."""

from collections.abc import Mapping

from node_core.protocol.status import ReasonCode, Status
from node_core.protocol.topics import Topics
from node_core.runtime.delivery_monitor import DeliveryMonitor, find_silent_topic
from node_core.transport.broker import Broker
from node_core.transport.faults import BrokerError

# A broker that freezes, or a network that fails, explains one such session, but accepts no second one.
_MAX_SESSIONS_WITHOUT_ECHO = 2


class BrokerSupervisor:
    """Checks that the participant in `role` receives its own heartbeats and its peers' messages.

    Attributes
    ----------
    received_counts
        The number of messages on each subscribed topic. The participant updates it.
    """

    def __init__(self, broker: Broker, topics: Topics, role: str) -> None:
        self.received_counts: dict[str, int] = {}
        self._broker, self._topics, self._role = broker, topics, role
        self._delivery_monitor = DeliveryMonitor()
        self._session_count = 0
        self._has_echo = False
        self._has_retained_echo = False
        self._missing_echo_count = 0

    def handle_connect(self) -> None:
        """Process a new connection. The messages that were missed before it prove nothing."""
        self._session_count += 1
        self._delivery_monitor.reset()

    def handle_echo(self, status: Status) -> None:
        """Process this participant's own heartbeat, as the broker delivered it."""
        self._has_echo = True
        self._has_retained_echo |= status.phase != "asking"

    def handle_missing_echo(self) -> BrokerError | None:
        """Process an open session without heartbeats, and return the error if none ever worked."""
        if self._has_retained_echo:
            return None
        self._missing_echo_count += 1
        if self._missing_echo_count < _MAX_SESSIONS_WITHOUT_ECHO:
            return None
        topic = self._topics.get_status_topic(self._role)
        if not self._has_echo:
            return BrokerError.from_undelivered_topic(self._broker, topic, self._role, "participants")
        reason = (
            f"the broker at {self._broker} discards retained messages on {topic}; "
            "enable retained messages, and check its message size limit"
        )
        return BrokerError(ReasonCode.RETAIN_UNSUPPORTED, reason, topic)

    def populate_status(self, status: Status, published_counts: Mapping[str, int]) -> None:
        """Add the traffic of this participant to its heartbeat. `published_counts` is by topic."""
        status.published_counts = self._index_by_name(published_counts)
        if status.outcome and self._session_count == 1:
            received_counts = self._index_by_name(self.received_counts)
            status.silent_topics = [name for name, count in received_counts.items() if not count]

    def check_peer_status(self, role: str, status: Status, now: float) -> BrokerError | None:
        """Process a peer's heartbeat at `now` seconds, and return the error if its messages are missing."""
        received_counts = self._index_by_name(self.received_counts)
        name = self._delivery_monitor.find_undelivered_topic(
            role, status.published_counts, received_counts, now
        )
        return None if name is None else self._create_error(name, role, self._role)

    def check_final_statuses(self, statuses: Mapping[str, Status]) -> BrokerError | None:
        """Return the error if, by the statuses of the ended nodes, a topic has delivered nothing."""
        silent = find_silent_topic({role: status for role, status in statuses.items() if status.outcome})
        return None if silent is None else self._create_error(*silent)

    def _create_error(self, name: str, publisher: str, subscriber: str) -> BrokerError:
        topic = self._topics.prefix + name
        return BrokerError.from_undelivered_topic(self._broker, topic, publisher, subscriber)

    def _index_by_name(self, counts: Mapping[str, int]) -> dict[str, int]:
        """Keep the topics directly under the run's prefix, which excludes the heartbeats."""
        names = {topic.removeprefix(self._topics.prefix): count for topic, count in counts.items()}
        return {name: count for name, count in names.items() if "/" not in name}
