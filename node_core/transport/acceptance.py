"""Finding the packet for which a broker closes the connection. This module does no I/O.

MQTT 3.1.1 has no reply to a QoS 0 publication, so a broker refuses one by disconnecting. A client therefore
sends a PINGREQ after each packet of a kind that the broker has not accepted yet: a new filter or topic, the
first retained message, or the largest one so far. The PINGRESP confirms it. If the connection closes first,
the oldest unconfirmed packet is the suspect.
"""

from collections import Counter, deque
from dataclasses import dataclass

from node_core.protocol.status import ReasonCode
from node_core.transport.broker import Broker
from node_core.transport.faults import BrokerError

_MAX_DISCONNECTS = 4  # after one kind of packet; a restart of the broker explains one
_MIN_PLAUSIBLE_LIMIT_BYTES = 1 << 10  # a smaller first message on a topic is refused for its topic


@dataclass(frozen=True)
class Trial:
    """A packet that may be refused: a SUBSCRIBE if `size` is None, and else a PUBLISH of `size` bytes."""

    topic: str
    size: int | None = None
    retain: bool = False


class AcceptanceTracker:
    """What one broker has accepted from one client, over all its sessions.

    Attributes
    ----------
    accepts_retained
        Whether the broker has confirmed a retained message.
    """

    def __init__(self, broker: Broker) -> None:
        self.accepts_retained = False
        self._broker = broker
        self._accepted_filters: set[str] = set()
        self._accepted_topics: set[str] = set()
        self._max_accepted_size = 0
        self._pending: deque[Trial | None] = deque()  # one for each PINGREQ; None for a keepalive
        self._disconnect_counts: Counter[tuple[ReasonCode, str]] = Counter()
        self._refused: list[tuple[ReasonCode, Trial]] = []

    def is_accepted(self, trial: Trial) -> bool:
        """Return whether the broker has confirmed packets that cover `trial`."""
        return self._get_suspected_cause(trial) is None

    def is_refused(self, trial: Trial) -> bool:
        """Return whether `trial` is of a kind for which `handle_disconnect` has returned an error."""
        for cause, refused in self._refused:
            if cause is ReasonCode.MESSAGE_TOO_LARGE:
                if (trial.size or 0) >= (refused.size or 0):
                    return True
            elif cause is ReasonCode.RETAIN_UNSUPPORTED:
                if trial.retain:
                    return True
            elif trial.topic == refused.topic and cause is self._get_suspected_cause(trial):
                return True
        return False

    @property
    def is_isolating(self) -> bool:
        """Whether another trial must wait: after a disconnect, one at a time identifies the refused one."""
        return bool(self._disconnect_counts) and any(self._pending)

    def add_ping(self, trial: Trial | None) -> None:
        """Register a PINGREQ that follows `trial`, or with None a keepalive."""
        self._pending.append(trial)

    def handle_pingresp(self) -> None:
        """Confirm the oldest pending trial."""
        trial = self._pending.popleft() if self._pending else None
        if trial is None:
            return
        if cause := self._get_suspected_cause(trial):
            self._disconnect_counts.pop((cause, trial.topic), None)
        if trial.size is None:
            self._accepted_filters.add(trial.topic)
        else:
            self._accepted_topics.add(trial.topic)
            self._max_accepted_size = max(self._max_accepted_size, trial.size)
            self.accepts_retained |= trial.retain

    def handle_disconnect(self, *, by_broker: bool) -> BrokerError | None:
        """End a session, and return the error if one kind of packet has ended too many."""
        trials = [trial for trial in self._pending if trial and not self.is_accepted(trial)]
        self._pending.clear()
        if not (by_broker and trials):
            return None
        suspect = trials[0]
        cause = self._get_suspected_cause(suspect)
        assert cause
        self._disconnect_counts[cause, suspect.topic] += 1
        if self._disconnect_counts[cause, suspect.topic] < _MAX_DISCONNECTS:
            return None
        self._disconnect_counts.clear()
        self._refused.append((cause, suspect))
        return self._create_error(cause, suspect)

    def _get_suspected_cause(self, trial: Trial) -> ReasonCode | None:
        if trial.size is None:
            return None if trial.topic in self._accepted_filters else ReasonCode.SUBSCRIPTION_REFUSED
        is_largest = trial.size > self._max_accepted_size
        if trial.topic not in self._accepted_topics:
            is_large = is_largest and trial.size > _MIN_PLAUSIBLE_LIMIT_BYTES
            return ReasonCode.MESSAGE_TOO_LARGE if is_large else ReasonCode.TOPIC_DENIED
        if trial.retain and not self.accepts_retained:
            return ReasonCode.RETAIN_UNSUPPORTED
        return ReasonCode.MESSAGE_TOO_LARGE if is_largest else None

    def _create_error(self, cause: ReasonCode, trial: Trial) -> BrokerError:
        if cause is ReasonCode.SUBSCRIPTION_REFUSED:
            return BrokerError.from_refused_subscription(self._broker, trial.topic)
        if cause is ReasonCode.RETAIN_UNSUPPORTED:
            packet = "a retained message"
            advice = "enable retained messages (`retain_available true` in Mosquitto)"
        else:
            packet = f"a message of {trial.size} bytes"
            advices = []
            if (trial.size or 0) > self._max_accepted_size:
                advices.append("raise its packet size limit (`max_packet_size` in Mosquitto)")
            if trial.topic not in self._accepted_topics:
                advices.append("allow writing that topic in its ACL")
            advice = ", or ".join(advices)
        reason = f"the broker at {self._broker} closes the connection at {packet} on {trial.topic}; {advice}"
        return BrokerError(cause, reason, trial.topic)
