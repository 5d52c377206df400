"""Choosing the launcher for a scenario."""

from typing import Any

from lossyloop.launcher.run_launcher import RunLauncher
from node_core.config.loop_set import has_loops
from node_core.config.scenario import Scenario


def create_launcher(scenario: Scenario, **options: Any) -> RunLauncher:
    """Validate `scenario`, which may have several loops, and return its launcher. See `RunLauncher`."""
    if not has_loops(scenario):
        return RunLauncher(scenario, **options)
    from lossyloop.launcher.group_launcher import GroupLauncher

    return GroupLauncher(scenario, **options)
