"""The certified loss of a sweep's cells, for its plot."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from lossyloop.certification.certificate import Problem
from lossyloop.certification.dependencies import is_solver_installed
from lossyloop.certification.extraction import extract_problem
from lossyloop.records.files import write_atomically
from lossyloop.simulation.loop import Loop
from lossyloop.sweeps.csv_files import Columns
from lossyloop.sweeps.manifest import Plan, get_cell_directory
from node_core.batch_math import Array
from node_core.config.names import normalize_key
from node_core.config.scenario import Scenario
from node_core.errors import BadInput

logger = logging.getLogger(__name__)

CERTIFIED_LOSS_FILE = "certified-loss.json"
# The distinct loops that a plot certifies unasked. A policy takes seconds, and a gain a tenth of one.
_MAX_POLICY_LOOP_COUNT = 2
_MAX_LOOP_COUNT = 24
_CERTIFIABLE_KINDS = ("ddpg", "gain", "lqr", "pi-offline")
_LOSS_KEY_PREFIXES = ("channel.actuator.loss", "channel.sensor.loss")


class CertifiedLosses:
    """Certifies each distinct policy, plant and quantizer of a sweep once, and stores the results."""

    def __init__(self, directory: Path, plan: Plan, cells: Columns) -> None:
        self._directory, self._plan, self._cells = directory, plan, cells
        self._losses_by_digest: dict[str, float | None] = {}
        self._is_modified = False
        with suppress(OSError, msgspec.MsgspecError):  # the losses are then computed again
            content = (directory / CERTIFIED_LOSS_FILE).read_bytes()
            self._losses_by_digest = msgspec.json.decode(content, type=dict[str, float | None])

    def compute_column(self, *, is_unlimited: bool) -> Array:
        """Return each cell's certified loss, or NaN. Unless `is_unlimited`, skip a long search."""
        column = np.full(len(self._plan.cells), np.nan)
        if not is_solver_installed():
            return column
        groups = self._list_cell_groups()
        problems = [self._extract_cell_problem(int(group[0])) for group in groups]
        digests = [problem.compute_loop_digest() if problem else "" for problem in problems]
        missing = {
            digest: problem
            for digest, problem in zip(digests, problems, strict=True)
            if problem and digest not in self._losses_by_digest
        }
        policy_count = sum(problem.policy_sha256 is not None for problem in missing.values())
        if not is_unlimited and (policy_count > _MAX_POLICY_LOOP_COUNT or len(missing) > _MAX_LOOP_COUNT):
            logger.info(
                "The plot omits the certified loss of %d distinct loops; Sweep.plot(certify=True) adds it.",
                len(missing),
            )
            return column
        for digest, problem in missing.items():
            from lossyloop.certification.search import find_worst_loss_limit

            self._losses_by_digest[digest] = find_worst_loss_limit(problem)
            self._is_modified = True
        for group, digest in zip(groups, digests, strict=True):
            if (loss := self._losses_by_digest.get(digest)) is not None:
                column[group] = loss
        return column

    def save_results(self) -> None:
        """Store new results in the sweep's directory, for later plots and reports."""
        if self._is_modified:
            write_atomically(
                self._directory / CERTIFIED_LOSS_FILE, json.dumps(self._losses_by_digest).encode()
            )

    def _list_cell_groups(self) -> list[np.ndarray]:
        """Group the cells that differ in their loss only, and keep the groups that can cross the limit."""
        plan, cells = self._plan, self._cells
        loss_axes = [
            i for i, key in enumerate(plan.keys) if normalize_key(key).startswith(_LOSS_KEY_PREFIXES)
        ]
        if not loss_axes:
            return []
        indices = np.arange(len(plan.cells)).reshape(plan.shape)
        indices = np.moveaxis(indices, loss_axes, range(len(loss_axes)))
        loss_count = int(np.prod(indices.shape[: len(loss_axes)]))
        groups = []
        for all_cells in indices.reshape(loss_count, -1).T:
            # Where the exact `gain_limit` applies, the certified loss would repeat its line.
            group = all_cells[
                np.isfinite(cells["loss"][all_cells]) & np.isnan(cells["gain_limit"][all_cells])
            ]
            losses = cells["loss"][group]
            if len(np.unique(losses)) > 1 and not (losses >= cells["critical_loss"][group]).all():
                groups.append(group)
        return groups

    def _extract_cell_problem(self, cell_index: int) -> Problem | None:
        try:
            scenario = Scenario.load(get_cell_directory(self._directory, cell_index))
            kind = scenario.data.get("controller", {}).get("kind")
            if kind not in _CERTIFIABLE_KINDS or _names_code(scenario.data):
                return None
            return extract_problem(Loop(scenario, needs_model=True))
        except BadInput:
            logger.debug("cell %d cannot be certified", cell_index, exc_info=True)
            return None


def _names_code(value: Any, key: str = "") -> bool:
    """Return whether a scenario names a user's class or an FMU, which plotting a sweep must not load."""
    if isinstance(value, dict):
        return any(_names_code(item, name) for name, item in value.items())
    if isinstance(value, list):
        return any(_names_code(item, key) for item in value)
    return isinstance(value, str) and normalize_key(key) != "description" and (":" in value or value == "fmu")
