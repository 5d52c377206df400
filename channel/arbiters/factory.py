"""Choosing the arbiter for a scenario's clock mode."""

from collections.abc import Sequence

from channel.arbiters.base import HostedLoop, MediumArbiter
from channel.arbiters.lockstep import LockstepArbiter
from channel.arbiters.realtime import RealTimeArbiter
from channel.network import Network
from node_core.config.loop_set import LoopSet
from node_core.errors import BadInput
from node_core.runtime.node import Node


def create_arbiter(loop_set: LoopSet, channels: Sequence[tuple[Node, Network]]) -> MediumArbiter:
    """Create the arbiter for the channel node and the network of each member of `loop_set`.

    Raises
    ------
    BadInput
        If some loops replay a recording and others follow the wall clock.
    """
    loops = {
        member.name: HostedLoop(node, network, member.period_multiple)
        for member, (node, network) in zip(loop_set.members, channels, strict=True)
    }
    realtime_names = [name for name, loop in loops.items() if loop.node.context.realtime]
    if not realtime_names:
        return LockstepArbiter(loop_set, loops)
    if len(realtime_names) < len(loops):
        raise BadInput(
            f"medium.replay=true, but loop {realtime_names[0]} has no recorded step; "
            "use `lossyloop simulate`, or add --set medium.replay=false"
        )
    return RealTimeArbiter(loop_set, loops)
