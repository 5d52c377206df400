"""The entry point of `python -m controller_node`."""

from controller_node.nodes.base import ControllerNode
from controller_node.nodes.lockstep import LockstepController
from controller_node.nodes.realtime import RealTimeController
from node_core.context import RunContext
from node_core.runtime.command_line import run_node_command
from node_core.transport.broker import Broker


def create_node(context: RunContext, broker: Broker, run_id: str) -> ControllerNode:
    """Create the controller node for the clock mode of `context`."""
    node_class = RealTimeController if context.realtime else LockstepController
    return node_class(context, broker, run_id)


if __name__ == "__main__":
    run_node_command(create_node, "controller")
