"""The validated arguments that determine a sweep's results."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lossyloop.sweeps.grid import validate_vary
from lossyloop.sweeps.user_metrics import MetricsArgument, UserMetric, load_user_metrics
from node_core.config.fields import POSITIVE, Integer, parse_argument
from node_core.config.scenario import Scenario
from node_core.errors import BadInput

DEFAULT_RUN_COUNT = 1000
DEFAULT_TOLERANCE = 1e-3
MAX_RUNS_PER_CELL = 2_000_000  # a cell's metrics must fit in memory
MAX_TOTAL_RUNS = 200_000_000


@dataclass(frozen=True)
class SweepRequest:
    """What to simulate. `lossyloop.sweep` describes the fields; `run_count` is its `runs`."""

    scenario: Scenario
    vary: dict[str, list[Any]]
    run_count: int
    tolerance: float
    compare: str | None
    user_metrics: list[UserMetric]

    @property
    def cell_count(self) -> int:
        """The number of combinations of the varied values."""
        return math.prod(map(len, self.vary.values()))


def build_request(
    scenario: Scenario,
    vary: Mapping[str, Iterable[Any]],
    runs: int = DEFAULT_RUN_COUNT,
    tolerance: float = DEFAULT_TOLERANCE,
    compare: str | None = None,
    metrics: MetricsArgument = None,
) -> SweepRequest:
    """Validate the arguments of `lossyloop.sweep`.

    Raises
    ------
    BadInput
        If `vary`, `runs`, `tolerance` or `metrics` is invalid, or the sweep exceeds a size limit.
    """
    values = validate_vary(vary)
    run_count = parse_argument("runs", runs, Integer(low=1, high=MAX_RUNS_PER_CELL))
    tolerance = parse_argument("tolerance", tolerance, POSITIVE)
    user_metrics = load_user_metrics(metrics, scenario.directory)
    request = SweepRequest(scenario, values, run_count, tolerance, compare, user_metrics)
    if request.run_count * request.cell_count > MAX_TOTAL_RUNS:
        raise BadInput(
            f"a sweep is limited to {MAX_TOTAL_RUNS:,} runs in total; got {request.cell_count:,} cells "
            f"with runs={request.run_count}"
        )
    return request
