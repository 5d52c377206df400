"""How a loop of a scenario with [[loop]] appears on the broker: as an ordinary run with the id RUN-NAME."""

import msgspec

from node_core.config.loop_set import LoopSet
from node_core.errors import BadInput
from node_core.protocol.topics import MAX_RUN_ID_LENGTH, Topics


class GroupMembership(msgspec.Struct, frozen=True):
    """A loop's identity in its group. The plant publishes it as `about.group`.

    Attributes
    ----------
    run_id, scenario
        The run id of the whole group, and the name of its scenario.
    loop, index
        The loop's name, and its index among the `count` loops.
    period_multiple
        The loop's step k is the clock's step k · period_multiple.
    """

    run_id: str
    scenario: str
    loop: str
    index: int
    count: int
    period_multiple: int

    @property
    def loop_run_id(self) -> str:
        """The run id of this loop."""
        return f"{self.run_id}-{self.loop}"


def list_memberships(loop_set: LoopSet, run_id: str) -> list[GroupMembership]:
    """Return the membership of each loop, in the order of `loop_set.members`.

    Raises
    ------
    BadInput
        If `run_id` is not valid, or is too long for a loop's run id.
    """
    Topics(run_id)
    members = loop_set.members
    if len(run_id) > (max_length := compute_max_run_id_length(loop_set)):
        raise BadInput(
            f"the run id {run_id!r} has {len(run_id)} characters; expected at most {max_length}, "
            f"so that each loop's run id RUN-NAME has at most {MAX_RUN_ID_LENGTH}"
        )
    return [
        GroupMembership(
            run_id, loop_set.scenario.name, member.name, index, len(members), member.period_multiple
        )
        for index, member in enumerate(members)
    ]


def compute_max_run_id_length(loop_set: LoopSet) -> int:
    """Return the length of the longest run id that leaves room for each loop's name."""
    return MAX_RUN_ID_LENGTH - 1 - max(len(member.name) for member in loop_set.members)
