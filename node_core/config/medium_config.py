"""The tables [medium] and [[loop]]."""

import re
from typing import Annotated, Any

from node_core.config.base import Config, Trait
from node_core.config.fields import POSITIVE, Flag, Integer, Text, TextList
from node_core.config.location import Location
from node_core.config.table_fields import KindTable

MAX_LOOPS = 200
CONTENDING_LINKS = ("sensor", "actuator")

_LOOP_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,23}")  # it names a directory and an MQTT topic level


class SchedulerConfig(Config, frozen=True, kw_only=True):
    """The rule that decides which packets the medium carries.

    Attributes
    ----------
    kind
        A built-in kind, or "module:Class".
    """

    kind: Annotated[str, Text()] = "round-robin"


class MediumConfig(Config, frozen=True, kw_only=True):
    """The medium that all loops share.

    Attributes
    ----------
    slots
        The packets that it carries in a step of the clock. The default is 1, unless `bits` is given.
    bits
        The bits that it carries in a step, in place of `slots`.
    scheduler
        The rule that decides which packets it carries.
    links
        The links that contend: "sensor", "actuator" or both.
    replay
        Whether each loop repeats the packets and the grants of a recorded real-time run.
    """

    slots: Annotated[int | None, Integer(low=1), Trait.LIVE] = None
    bits: Annotated[int | None, Integer(low=1), Trait.LIVE] = None
    scheduler: Annotated[
        SchedulerConfig, KindTable("scheduler", "round-robin", allows_name=True), Trait.LIVE
    ] = SchedulerConfig()
    links: Annotated[tuple[str, ...], TextList()] = ("sensor",)
    replay: Annotated[bool, Flag()] = False

    @property
    def budget(self) -> int:
        """What the medium carries in a step, in bits if `bits` is given, and otherwise in packets."""
        return self.bits or self.slots or 1

    def check_values(self, location: Location) -> None:
        """Require one budget, and known links."""
        if self.slots and self.bits:
            location.join_key("bits").raise_error("cannot be combined with slots; give one budget")
        if not self.links or not set(self.links) <= set(CONTENDING_LINKS):
            location.join_key("links").reject_value(list(self.links), 'a list of "sensor" and "actuator"')


class LoopConfig(Config, frozen=True, kw_only=True):
    """One of several loops. Its other keys are a scenario's, and override the top-level tables.

    Attributes
    ----------
    name
        Its name. The default is its number, from 1.
    count
        Repeats the entry, as NAME-1, NAME-2 and so on.
    scenario
        A file, run directory or bundled scenario to start from. The top-level tables override it.
    weight
        The factor of its error for try-once-discard, and of its age for max-age.
    """

    name: Annotated[str | None, Text()] = None
    count: Annotated[int | None, Integer(low=1, high=MAX_LOOPS)] = None
    scenario: Annotated[str | None, Text()] = None
    weight: Annotated[float, POSITIVE] = 1.0
    table: Annotated[dict[str, Any], Trait.WHOLE_TABLE]

    def check_values(self, location: Location) -> None:
        """Require a name that is safe as a directory and in a topic."""
        if self.name is not None and not _LOOP_NAME.fullmatch(self.name):
            location.join_key("name").reject_value(self.name, "up to 24 letters, digits, - and _")
