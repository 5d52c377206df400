"""Building one role's nodes for several loops of a scenario with [[loop]], which share a process."""

from collections.abc import Callable, Collection
from typing import TypeAlias

from node_core.config.loop_set import LoopSet, has_loops, prefix_loop_errors
from node_core.config.names import format_suggestion
from node_core.config.scenario import Scenario
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.protocol.group_membership import list_memberships
from node_core.runtime.file_limit import raise_open_file_limit
from node_core.runtime.node import Node
from node_core.transport.broker import Broker

NodeFactory: TypeAlias = Callable[[RunContext, Broker, str], Node]


def create_nodes(
    create_node: NodeFactory,
    role: str,
    scenario: Scenario,
    broker: Broker,
    run_id: str,
    loop_names: Collection[str] = (),
) -> list[Node]:
    """Create the node of `role` for each loop of `scenario`, or for its only loop.

    Parameters
    ----------
    loop_names
        The loops to create it for. The default is all, except those whose controller device replaces it.

    Raises
    ------
    BadInput
        If the scenario is not valid, or `loop_names` does not apply to it.
    """
    if not has_loops(scenario):
        if loop_names:
            raise BadInput(f"--loop requires a scenario with [[loop]], but {scenario.name} has none")
        return [create_node(RunContext(scenario), broker, run_id)]
    loop_set = LoopSet(scenario)
    _check_loop_names(loop_names, loop_set, role)
    raise_open_file_limit()
    nodes = []
    for member, membership in zip(loop_set.members, list_memberships(loop_set, run_id), strict=True):
        if loop_names and member.name not in loop_names:
            continue
        with prefix_loop_errors(member.name):
            context = RunContext(member.scenario, shares_medium=True)
            if loop_names or not (role == "controller" and context.is_external(role)):
                nodes.append(create_node(context, broker, membership.loop_run_id))
                nodes[-1].join_group(membership, scenario.fingerprint)
    if not nodes:
        raise BadInput('controller.kind is "external" in every loop: start the devices in place of this node')
    type(nodes[0]).connect_group(nodes, loop_set)
    return nodes


def _check_loop_names(loop_names: Collection[str], loop_set: LoopSet, role: str) -> None:
    if loop_names and role == "channel":
        raise BadInput("--loop does not apply to the channel: one process holds the medium of all loops")
    known_names = [member.name for member in loop_set.members]
    for name in loop_names:
        if name not in known_names:
            raise BadInput(f"--loop {name[:60]!r} names no loop; {format_suggestion(name, known_names)}")
