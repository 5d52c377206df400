"""The entry point of `python -m plant_node`."""

from node_core.context import RunContext
from node_core.runtime.command_line import run_node_command
from node_core.transport.broker import Broker
from plant_node.nodes.base import PlantNode
from plant_node.nodes.device_monitor import DeviceMonitor
from plant_node.nodes.lockstep import LockstepPlant
from plant_node.nodes.realtime import RealTimePlant


def create_node(context: RunContext, broker: Broker, run_id: str) -> PlantNode:
    """Create the plant node for the clock mode of `context`."""
    if context.is_external("plant"):
        return DeviceMonitor(context, broker, run_id)
    node_class = RealTimePlant if context.realtime else LockstepPlant
    return node_class(context, broker, run_id)


if __name__ == "__main__":
    run_node_command(create_node, "plant")
