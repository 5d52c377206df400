"""The medium that several loops share. It does no I/O and reads no clock."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from channel.grants import COLLIDED, DENIED, GRANTED, NO_PACKET
from channel.medium_access import MediumAccess, Sender
from channel.schedulers import Contender, Requests, Scheduler
from node_core.batch_math import IntArray, simplify_per_run
from node_core.config.base import Trait, list_fields_with
from node_core.config.changes import FieldChange, Schedule
from node_core.config.loader import replace_fields, validate_config
from node_core.config.location import Location
from node_core.config.loop_set import LoopSet
from node_core.config.medium_config import CONTENDING_LINKS, MediumConfig
from node_core.config.registry import get_implementation
from node_core.errors import BadInput
from node_core.random_streams import RandomStream


class Medium:
    """Resolves each step in two phases: the observations, and then the commands.

    If both links contend, observations may use half of the budget, and commands get what is left.

    Parameters
    ----------
    accesses
        Each loop's access, by name.
    packet_bits
        By link: the largest packet of any loop, against which a budget of bits is checked.

    Attributes
    ----------
    config
        The validated [medium] table, as it is after the changes so far.
    k
        The clock's step that was resolved last.
    used, capacity
        What each run has carried so far, of shape (batch,), and the sum of the budgets of all steps.
    """

    def __init__(
        self,
        loop_set: LoopSet,
        accesses: Mapping[str, MediumAccess],
        packet_bits: Mapping[str, int],
        runs: Sequence[int],
    ) -> None:
        self._seed, self._runs, self._accesses, self._packet_bits = loop_set.seed, runs, accesses, packet_bits
        location = Location("medium", loop_set.scenario.directory)
        self.config = self.initial_config = validate_config(loop_set.medium, location, {})
        self._check_budget(self.config, location)
        self._senders: dict[str, list[tuple[str, Sender]]] = {link: [] for link in CONTENDING_LINKS}
        self._contenders: dict[str, list[Contender]] = {link: [] for link in CONTENDING_LINKS}
        for member in loop_set.members:
            for link, senders in accesses[member.name].senders.items():
                for group, sender in enumerate(senders):
                    self._senders[link].append((member.name, sender))
                    self._contenders[link].append(Contender(member.name, link, group, member.weight))
        self._build_schedulers()
        self.schedule = Schedule(self, loop_set.medium_changes, loop_set.scenario.directory)
        self.k, self.capacity = -1, 0
        self.used: IntArray = np.zeros(len(runs), dtype=np.int64)
        self._remaining = self._sensor_remaining = self.used

    def resolve_observations(self, k: int, names: Collection[str]) -> None:
        """Start the clock's step k, and decide the observations that the loops with these `names` offer."""
        self.schedule.apply_due_changes(k)
        budget = self.config.budget
        self.k, self.capacity = k, self.capacity + (k - self.k) * budget
        self._remaining = np.full(len(self._runs), budget)
        for access in self._accesses.values():
            access.capacity = self.capacity
        self._sensor_remaining = np.full(len(self._runs), _compute_share(self.config, "sensor"))
        self._resolve_link("sensor", names)

    def resolve_commands(self, names: Collection[str]) -> None:
        """Decide the commands that these loops offer, within what is left of the step's budget."""
        self._resolve_link("actuator", names)

    def has_room(self, link: str, name: str) -> bool:
        """Return whether a single run's step can still carry all that a loop offers late on `link`."""
        senders = [sender for sender in self._accesses[name].senders[link] if sender.pending]
        if link not in self._schedulers or not senders:
            return True
        size = sum(sender.bits for sender in senders) if self.config.bits else len(senders)
        return not self._schedulers[link].has_collisions and size <= self._get_remaining_budget(link).item()

    def resolve_late_requests(self, link: str, names: Collection[str]) -> None:
        """Decide the packets that these loops offer on `link` after the others of the step were decided."""
        self._resolve_link(link, names)

    def validate_change(self, change: FieldChange) -> FieldChange:
        """Return the change with its standard name and parsed value, or raise `BadInput`."""
        name = change.match_name("medium", list_fields_with(MediumConfig, Trait.LIVE))
        if name == ("slots" if self.config.bits else "bits"):
            change.location.raise_error("cannot change during a run: the budget keeps its unit")
        config = replace_fields(self.config, {name: change.value}, change.table, {})
        self._check_budget(config, change.table)
        return replace(change, name=name, value=getattr(config, name))

    def apply_change(self, change: FieldChange) -> None:
        """Apply a validated change."""
        self.config = msgspec.structs.replace(self.config, **{change.name: change.value})
        if change.name == "scheduler":
            self._build_schedulers()

    def _check_budget(self, config: MediumConfig, location: Location) -> None:
        for link in config.links:
            size = self._packet_bits[link] if config.bits else 1
            if _compute_share(config, link) < size:
                key, unit = ("bits", "bits") if config.bits else ("slots", "slot")
                raise BadInput(
                    f"{location.join_key(key).path}={config.budget} is too small: it leaves the {link} link "
                    f"{_compute_share(config, link)}, but a packet takes {size} {unit}"
                )

    def _build_schedulers(self) -> None:
        self._schedulers = {link: self._build_scheduler(link) for link in self.config.links}

    def _build_scheduler(self, link: str) -> Scheduler:
        config = self.config.scheduler
        return get_implementation("scheduler", config.kind)(
            config,
            self._contenders[link],
            lambda width: RandomStream(self._seed, self._runs, f"medium.{link}", width),
        )

    def _get_remaining_budget(self, link: str) -> IntArray:
        return np.minimum(self._remaining, self._sensor_remaining) if link == "sensor" else self._remaining

    def _resolve_link(self, link: str, names: Collection[str]) -> None:
        if link not in self._schedulers:
            return
        offered = [(index, name, s) for index, (name, s) in enumerate(self._senders[link]) if name in names]
        if not offered:
            return
        requests = self._collect_requests(link, offered, self._get_remaining_budget(link))
        if self.config.replay:
            granted = np.zeros_like(requests.pending)
            for index, _, sender in offered:
                granted[:, index] = sender.result == GRANTED
        else:
            granted, collided = self._schedulers[link].decide_grants(requests)
            results: IntArray = np.where(granted, GRANTED, np.where(requests.pending, DENIED, NO_PACKET))
            if collided is not None:
                results[collided] = COLLIDED
            for index, _, sender in offered:
                sender.result = simplify_per_run(results[:, index])
        sizes = granted * requests.size
        for index, name, _ in offered:
            access = self._accesses[name]
            access.carried = access.carried + simplify_per_run(sizes[:, index])
        carried = sizes.sum(axis=1)
        self.used, self._remaining = self.used + carried, self._remaining - carried
        if link == "sensor":
            self._sensor_remaining = self._sensor_remaining - carried

    def _collect_requests(
        self, link: str, offered: list[tuple[int, str, Sender]], budget: IntArray
    ) -> Requests:
        shape = (len(self._runs), len(self._senders[link]))
        size = np.ones(shape[1], dtype=np.int64)
        requests = Requests(
            self.k, np.zeros(shape, dtype=bool), size, np.zeros(shape), np.zeros(shape), budget
        )
        uses_error = self._schedulers[link].uses_error
        for index, name, sender in offered:
            access = self._accesses[name]
            requests.pending[:, index] = sender.pending
            requests.age[:, index] = (access.k - sender.last_step) * access.period
            if self.config.bits:
                size[index] = sender.bits
            if uses_error:
                requests.error[:, index] = sender.compute_error()
        return requests


def _compute_share(config: MediumConfig, link: str) -> int:
    """Return the part of the budget that a link is sure to have."""
    if len(set(config.links)) == 1:
        return config.budget
    return config.budget // 2 if link == "actuator" else config.budget - config.budget // 2
