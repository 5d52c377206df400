"""The scenario files in the repository."""

from support import ROOT

import lossyloop
from node_core.config.loop_set import LoopSet, has_loops

_PATTERNS = (
    "node_core/scenarios/*.toml",
    "examples/**/*.toml",
    "tests/integration/compatibility/scenarios/*.toml",
    "tests/stored/runs/*/scenario.toml",
)
SCENARIO_FILES = [path for pattern in _PATTERNS for path in sorted(ROOT.glob(pattern))]


def list_loop_scenarios(source):
    """Return the scenario of each loop, or the scenario itself if it has neither [[loop]] nor [medium]."""
    scenario = lossyloop.Scenario.load(source)
    return [member.scenario for member in LoopSet(scenario).members] if has_loops(scenario) else [scenario]


def format_test_id(path):
    return "/".join(path.parts[-2:])
