"""What the arbiter of a shared medium does in both clock modes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from channel.medium import Medium
from channel.network import Network, find_largest_packets
from channel.outcomes import NetworkOutcome
from node_core.config.changes import Change
from node_core.config.loop_set import LoopSet
from node_core.config.medium_config import CONTENDING_LINKS
from node_core.errors import BadInput, LossyloopError
from node_core.protocol.status import ReasonCode, Status
from node_core.runtime.change_requests import schedule_live_change
from node_core.runtime.node import Node

_MAX_LISTED_LOOPS = 5


class HeldPacket(NamedTuple):
    """A state or a command that waits for the medium.

    Attributes
    ----------
    request
        Offers it to the loop's `MediumAccess`. It may be called more than once.
    forward
        Applies the medium's result, and publishes what remains.
    discard
        Records that a newer packet of the same sender has replaced it, which happens only in real time.
    """

    outcome: NetworkOutcome
    request: Callable[[], None]
    forward: Callable[[], None]
    discard: Callable[[], None] = lambda: None


@dataclass(frozen=True, slots=True)
class HostedLoop:
    """The channel node of one loop, and its network."""

    node: Node
    network: Network
    period_multiple: int


class MediumArbiter(ABC):
    """Holds back the packets of all loops' channel nodes, until the medium has decided on them.

    A subclass decides when a step's requests are complete.

    Parameters
    ----------
    loops
        Each loop of `loop_set`, by name.
    """

    _medium: Medium

    def __init__(self, loop_set: LoopSet, loops: dict[str, HostedLoop]) -> None:
        self._loop_set = loop_set
        self._loops = dict(loops)  # those that have not ended
        self._unready_names = dict.fromkeys(loops)  # an ordered set
        self._has_medium = False
        self._held_packets: dict[str, dict[str, HeldPacket]] = {link: {} for link in CONTENDING_LINKS}
        self._awaited_names: set[str] = set()  # of the loops whose request the current phase lacks
        self._is_advancing = self._must_advance = False

    def update_readiness(self, name: str, *, is_ready: bool) -> list[str]:
        """Note whether a loop has all its participants, and return the loops that delay the common start.

        Raises
        ------
        BadInput
            If the budget of the medium is too small for a packet.
        """
        if self._has_medium:
            return []
        if is_ready:
            self._unready_names.pop(name, None)
        else:
            self._unready_names[name] = None
        if not self._unready_names:
            self._build_medium()
        return [f"loop {unready}" for unready in islice(self._unready_names, _MAX_LISTED_LOOPS)]

    @abstractmethod
    def mark_started(self, name: str) -> None:
        """Note that all participants of a loop are running."""

    def remove_loop(self, name: str) -> None:
        """Continue without a loop that has ended. Before the common start, that fails all loops."""
        loop = self._loops.pop(name, None)
        if loop is None:
            return
        if not self._has_medium:
            outcome = loop.node.outcome
            if outcome and outcome.reason_code != ReasonCode.INTERRUPTED:
                self._fail_loops(LossyloopError(f"loop {name} could not start: {outcome.reason}"))
            return
        for packets in self._held_packets.values():
            packets.pop(name, None)
        self._awaited_names.discard(name)
        self.mark_started(name)
        self._advance()

    def add_state(self, name: str, packet: HeldPacket) -> None:
        """Hold a loop's state until the medium has decided on its observation."""
        self._hold_packet("sensor", name, packet)

    def add_command(self, name: str, packet: HeldPacket) -> None:
        """Hold a loop's command likewise, or forward it now if commands do not contend."""
        if self._commands_contend:
            self._hold_packet("actuator", name, packet)
        else:
            packet.request()
            packet.forward()

    def apply_live_change(self, requested: Change) -> int:
        """Schedule a change of the medium, and return the clock's step at which it takes effect.

        Every loop's telemetry carries it, so that it is recorded whichever loop ends first.
        """
        medium = self._medium
        if medium.config.replay:
            raise BadInput(f"{requested.key[:60]} cannot be changed: this run replays recorded grants")
        change = schedule_live_change(medium.schedule, requested, medium.k + 1, self._loop_set.steps)
        for loop in self._loops.values():
            loop.node.outbox.changes.append(change)
        return change.step

    def populate_status(self, status: Status) -> None:
        """Add the medium's current settings to a channel node's heartbeat."""
        if self._has_medium:
            config = self._medium.config
            settings: dict[str, Any] = {
                "scheduler": config.scheduler.kind,
                "bits" if config.bits else "slots": config.budget,
                "links": list(config.links),
                "replay": config.replay,
                "step": self._medium.k,
            }
            status.metadata["medium"] = settings

    @abstractmethod
    def _resolve_due_requests(self) -> None:
        """Resolve the requests that are complete or overdue."""

    @property
    def _commands_contend(self) -> bool:
        return "actuator" in self._medium.config.links

    def _build_medium(self) -> None:
        networks = {name: loop.network for name, loop in self._loops.items()}
        accesses = {name: network.access for name, network in networks.items() if network.access}
        packet_bits = find_largest_packets(networks.values())
        self._medium = Medium(self._loop_set, accesses, packet_bits, [self._loop_set.run])
        self._has_medium = True

    def _hold_packet(self, link: str, name: str, packet: HeldPacket) -> None:
        if name not in self._loops:
            return
        if superseded := self._held_packets[link].get(name):
            superseded.discard()
        self._held_packets[link][name] = packet
        self._advance()

    def _advance(self) -> None:
        """Call `_resolve_due_requests`, but not recursively: forwarding can add a command or end a loop."""
        self._must_advance = True
        if self._is_advancing:
            return
        self._is_advancing = True
        try:
            while self._must_advance:
                self._must_advance = False
                self._resolve_due_requests()
        except LossyloopError as error:  # from a user's scheduler
            self._fail_loops(error)
        finally:
            self._is_advancing = False

    def _resolve_packets(
        self, link: str, names: Sequence[str], decide: Callable[[Collection[str]], None]
    ) -> dict[str, HeldPacket]:
        """Offer the held packets of these loops, let `decide` set the results, and forward the packets."""
        packets = {name: self._held_packets[link].pop(name) for name in names}
        for name, packet in packets.items():
            self._call_in_loop(name, packet.request)
        decide(packets.keys() & self._loops.keys())
        for name, packet in packets.items():
            self._call_in_loop(name, packet.forward)
        return {name: packet for name, packet in packets.items() if name in self._loops}

    def _call_in_loop(self, name: str, function: Callable[[], None]) -> None:
        """Call `function` unless the loop has ended. An exception ends that loop alone."""
        if loop := self._loops.get(name):
            loop.node.call_guarded(function)

    def _fail_loops(self, error: LossyloopError) -> None:
        loops, self._loops = self._loops, {}
        for packets in self._held_packets.values():
            packets.clear()
        for loop in loops.values():
            loop.node.lifecycle.fail_run(error, ReasonCode.NODE_ERROR)
