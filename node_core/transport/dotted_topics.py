"""Run ids with a dot, on a broker that treats a dot as a level separator, as RabbitMQ 3.10 does.

Such a broker delivers `a.b/state` as `a/b/state`, which the filter `+/state` does not match. So a subscriber
restores the topics of its exact filters, and a plant announces its run under an alias that `+` matches.
"""

from paho.mqtt.client import topic_matches_sub

_ALIAS_CHARACTER = "~"  # which no run id contains


class TopicRestorer:
    """Maps delivered topics back to the spelling of the subscribed filters.

    Attributes
    ----------
    has_restored
        Whether the broker has replaced a dot in a delivered topic.
    """

    def __init__(self) -> None:
        self.has_restored = False
        self._prefixes: dict[str, str] = {}  # up to the last dot, by the filter with its dots replaced

    def add_filter(self, topic_filter: str) -> None:
        """Register a subscription. It must have no wildcard before a dot."""
        if "." in topic_filter:
            self._prefixes[topic_filter.replace(".", "/")] = topic_filter[: topic_filter.rindex(".") + 1]

    def restore_topic(self, topic: str) -> str:
        """Return the delivered `topic` as it was published."""
        for replaced_filter, prefix in self._prefixes.items():
            if topic.startswith(prefix.replace(".", "/")) and topic_matches_sub(replaced_filter, topic):
                self.has_restored = True
                return prefix + topic[len(prefix) :]
        return topic


def encode_alias(topic: str) -> str:
    """Return `topic` without dots."""
    return topic.replace(".", _ALIAS_CHARACTER)


def decode_alias(topic: str) -> str:
    """Invert `encode_alias`. A topic that is no alias is returned unchanged."""
    return topic.replace(_ALIAS_CHARACTER, ".")
