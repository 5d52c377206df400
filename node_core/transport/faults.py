"""The error for an operation that a reachable broker refuses."""

from typing import Self

from node_core.errors import LossyloopError
from node_core.protocol.status import Outcome, ReasonCode
from node_core.transport.broker import Broker


class BrokerError(LossyloopError):
    """The broker accepts connections, but not an operation that lossyloop needs. See docs/brokers.md.

    Attributes
    ----------
    reason_code
        The cause, as in `summary.json`.
    reason
        The cause as text for display.
    topic
        The topic or filter concerned, or "".
    """

    def __init__(self, reason_code: ReasonCode, reason: str, topic: str = "") -> None:
        super().__init__(reason_code, reason, topic)
        self.reason_code, self.reason, self.topic = reason_code, reason, topic

    def __str__(self) -> str:
        """Return the reason and its code."""
        return f"{self.reason} (reason_code={self.reason_code.value})"

    def to_outcome(self, role: str) -> Outcome:
        """Return the outcome of a run in which the participant in `role` got this error."""
        return Outcome.from_reason(self.reason_code, self.reason, role=role)

    @classmethod
    def from_refused_subscription(cls, broker: Broker, topic_filter: str) -> Self:
        """Create the error for a subscription that the broker refused."""
        reason = f"the broker at {broker} refused the subscription to {topic_filter}; allow it in its ACL"
        return cls(ReasonCode.SUBSCRIPTION_REFUSED, reason, topic_filter)

    @classmethod
    def from_undelivered_topic(cls, broker: Broker, topic: str, publisher: str, subscriber: str) -> Self:
        """Create the error for a topic whose messages the broker discards."""
        reason = (
            f"the broker at {broker} does not deliver {topic} from the {publisher} to the {subscriber}; "
            "allow writing and reading it in the broker's ACL, and check its message size limit"
        )
        return cls(ReasonCode.TOPIC_DENIED, reason, topic)
