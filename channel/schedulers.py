"""Schedulers: the rules that decide which of a step's packets the shared medium carries.

A kind is constructed as `Kind(config, contenders, create_stream)`, once for each link that contends.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from node_core.batch_math import Array, BoolArray, IntArray
from node_core.config.base import FileHandler, Trait
from node_core.config.fields import Number
from node_core.config.location import Location
from node_core.config.medium_config import SchedulerConfig
from node_core.config.plugins import Plugin, load_plugin, wrap_plugin_errors
from node_core.config.quantities import PERCENT
from node_core.errors import LossyloopError
from node_core.random_streams import RandomStream


class Contender(NamedTuple):
    """A sender on the medium: a loop's controller, or its sensor group with this index."""

    loop: str
    link: str
    group: int
    weight: float


@dataclass(slots=True)
class Requests:
    """The packets that wait on one link in step k. Arrays have the shape (batch, contenders).

    Attributes
    ----------
    size
        Each contender's packet in the unit of `budget`, which is 1 for a budget of packets.
    age
        The seconds since the sender's last packet that the link did not drop.
    error
        The distance of the packet's value from that last one's. It is zero unless `uses_error`.
    budget
        What the medium can still carry, of shape (batch,).
    """

    k: int
    pending: BoolArray
    size: IntArray
    age: Array
    error: Array
    budget: IntArray


class Decision(NamedTuple):
    """The packets that the medium carries, and those that were sent but collided."""

    granted: BoolArray
    collided: BoolArray | None = None


StreamFactory = Callable[[int], RandomStream]  # takes the count of numbers for each run and step


class Scheduler(ABC):
    """Decides for a batch of runs."""

    config_type: ClassVar[type[SchedulerConfig]] = SchedulerConfig
    uses_error = False
    has_collisions = False  # if so, all packets of a step must be decided together

    def __init__(self, config: Any, contenders: Sequence[Contender], create_stream: StreamFactory) -> None:
        self._contenders = contenders
        self._weights = np.array([contender.weight for contender in contenders])

    @abstractmethod
    def decide_grants(self, requests: Requests) -> Decision:
        """Return the pending packets that are carried."""


def grant_by_priority(requests: Requests, priority: Array | IntArray, pending: BoolArray) -> BoolArray:
    """Grant packets by falling priority, until one does not fit. A tie goes to the earlier contender."""
    order = np.argsort(np.where(pending, -priority, np.inf), axis=1, kind="stable")
    rows = np.arange(len(order))[:, None]
    sizes = np.where(pending, requests.size, 0)[rows, order]
    fits = np.empty_like(pending)
    fits[rows, order] = sizes.cumsum(axis=1) <= requests.budget[:, None]
    return fits & pending


class RoundRobin(Scheduler):
    """Serves the contenders in a cycle, and skips those that have no packet."""

    _next_index: IntArray = np.zeros((1, 1), dtype=np.intp)

    def decide_grants(self, requests: Requests) -> Decision:
        """Continue after the contender that was served last."""
        count = len(self._contenders)
        distance = (np.arange(count) - self._next_index) % count
        granted = grant_by_priority(requests, -distance, requests.pending)
        served_distance = np.where(granted, distance + 1, 0).max(axis=1, keepdims=True)
        self._next_index = (self._next_index + served_distance) % count
        return Decision(granted)


class TryOnceDiscard(Scheduler):
    """Serves the largest weighted error (Walsh, Ye and Bushnell 2002)."""

    uses_error = True

    def decide_grants(self, requests: Requests) -> Decision:
        """Rank by the weighted error."""
        return Decision(grant_by_priority(requests, self._weights * requests.error, requests.pending))


class MaxAge(Scheduler):
    """Serves the largest weighted age. Unlike round robin, it repeats a turn that the link dropped."""

    def decide_grants(self, requests: Requests) -> Decision:
        """Rank by the weighted age."""
        return Decision(grant_by_priority(requests, self._weights * requests.age, requests.pending))


class SlottedAlohaConfig(SchedulerConfig, frozen=True, kw_only=True):
    """Random access with collisions.

    Attributes
    ----------
    probability
        The probability q that a sender with a packet transmits. The default is slots divided by senders.
    """

    probability: Annotated[float | None, Number(low=0, high=1, units=PERCENT)] = None

    def check_values(self, location: Location) -> None:
        """Require a probability with which something is sent."""
        if self.probability == 0:
            location.join_key("probability").reject_value(0, "above 0")


class SlottedAloha(Scheduler):
    """Each sender picks a slot at random. A slot with two or more packets carries none."""

    config_type = SlottedAlohaConfig
    has_collisions = True

    def __init__(
        self, config: SlottedAlohaConfig, contenders: Sequence[Contender], create_stream: StreamFactory
    ) -> None:
        super().__init__(config, contenders, create_stream)
        self._probability, self._stream = config.probability, create_stream(2 * len(contenders))

    def decide_grants(self, requests: Requests) -> Decision:
        """Draw who transmits, and in which slot. A budget of bits has slots of the largest packet."""
        draws = self._stream.draw_vector(requests.k)
        slot_size = np.where(requests.pending, requests.size, 1).max(axis=1)
        slot_count = (requests.budget // slot_size)[:, None]
        probability = self._probability or slot_count / len(self._contenders)
        transmits = requests.pending & (draws[:, ::2] < probability) & (slot_count > 0)
        slots = (draws[:, 1::2] * slot_count).astype(np.int64)
        slots += np.arange(len(slots))[:, None] * slot_count.max()  # distinct between runs
        _, inverse, counts = np.unique(slots[transmits], return_inverse=True, return_counts=True)
        collided = np.zeros_like(transmits)
        collided[transmits] = counts[inverse] > 1
        return Decision(transmits & ~collided, collided)


class Request(NamedTuple):
    """A waiting packet, as a user's scheduler sees it. See `Contender` and `Requests`."""

    loop: str
    link: str
    group: int
    weight: float
    size: int
    age: float
    error: float


class UserSchedulerConfig(SchedulerConfig, frozen=True, kw_only=True):
    """A user's scheduler class. The table's other keys are its keyword arguments."""

    table: Annotated[dict[str, Any], Trait.WHOLE_TABLE]
    plugin: Plugin | None = None

    def finish_validation(self, location: Location) -> Self:
        """Import the class."""
        plugin = self.plugin or load_plugin(self.table, location, methods=("schedule",))
        return msgspec.structs.replace(self, plugin=plugin)

    def finish_dump(self, table: dict[str, Any], handle_file: FileHandler) -> dict[str, Any]:
        """Add the class's arguments."""
        assert self.plugin is not None
        return self.plugin.add_to_dump(table, handle_file)


class UserScheduler(Scheduler):
    """Adapts a class whose `schedule(k, requests)` returns the requests to carry, the most urgent first."""

    config_type = UserSchedulerConfig
    uses_error = True

    def __init__(
        self, config: UserSchedulerConfig, contenders: Sequence[Contender], create_stream: StreamFactory
    ) -> None:
        super().__init__(config, contenders, create_stream)
        assert config.plugin is not None
        self._kind = config.kind
        self._instances = config.plugin.create_instances(len(create_stream(1).draw_vector(0)))

    def decide_grants(self, requests: Requests) -> Decision:
        """Call each run's `schedule`, and grant what it returns as far as the budget reaches."""
        priority = np.zeros(requests.pending.shape)
        for run, instance in enumerate(self._instances):
            indices = {
                self._build_request(requests, run, index): index
                for index in np.flatnonzero(requests.pending[run]).tolist()
            }
            if not indices:
                continue
            with wrap_plugin_errors(self._kind):
                chosen = instance.schedule(requests.k, list(indices))
            if not isinstance(chosen, list) or not all(
                isinstance(r, Request) and r in indices for r in chosen
            ):
                raise LossyloopError(
                    f"{self._kind}.schedule returned {chosen!r:.80}; expected a list of the requests"
                )
            priority[run, [indices[request] for request in chosen]] = np.arange(len(chosen), 0, -1)
        return Decision(grant_by_priority(requests, priority, priority > 0))

    def _build_request(self, requests: Requests, run: int, index: int) -> Request:
        age, error = requests.age.item(run, index), requests.error.item(run, index)
        return Request(*self._contenders[index], requests.size.item(index), age, error)
