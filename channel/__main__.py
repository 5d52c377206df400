"""The entry point of `python -m channel`."""

from channel.nodes.base import ChannelNode
from channel.nodes.lockstep import LockstepChannel
from channel.nodes.plant_device import PlantDeviceChannel
from channel.nodes.realtime import RealTimeChannel
from node_core.context import RunContext
from node_core.runtime.command_line import run_node_command
from node_core.transport.broker import Broker


def create_node(context: RunContext, broker: Broker, run_id: str) -> ChannelNode:
    """Create the channel node for the clock mode of `context`."""
    if context.realtime and context.is_external("plant"):
        return PlantDeviceChannel(context, broker, run_id)
    node_class = RealTimeChannel if context.realtime else LockstepChannel
    return node_class(context, broker, run_id)


if __name__ == "__main__":
    run_node_command(create_node, "channel")
