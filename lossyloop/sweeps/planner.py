"""Plan a sweep: validate each cell, and write its self-contained scenario and sweep.json."""

import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from lossyloop import __version__
from lossyloop.records.files import SCENARIO_FILE, write_atomically
from lossyloop.records.group_recording import get_loop_directory, write_group_scenario
from lossyloop.records.scenario_file import write_scenario
from lossyloop.simulation.loop import Loop, build_simulation_loop
from lossyloop.simulation.loop_group import LoopGroup, build_simulation_group
from lossyloop.sweeps.batch_size import compute_max_batch_size
from lossyloop.sweeps.cell_analysis import analyze_cell
from lossyloop.sweeps.csv_files import check_metric_name
from lossyloop.sweeps.grid import Axis, format_assignments
from lossyloop.sweeps.manifest import FORMAT, MANIFEST_FILE, Cell, Plan, get_cell_directory
from lossyloop.sweeps.metrics import MEDIUM_METRICS, PACKET_METRICS, list_tracking_metrics
from lossyloop.sweeps.object_digest import compute_object_digest
from lossyloop.sweeps.provenance import compute_file_digests, get_module_digests, list_loops, list_plugins
from lossyloop.sweeps.request import SweepRequest
from lossyloop.sweeps.user_metrics import copy_metric_files
from node_core.config.files import compute_digest
from node_core.config.loop_set import has_loops
from node_core.config.names import format_suggestion, normalize_key
from node_core.config.scenario import Scenario
from node_core.errors import BadInput

_TABLE_HINT = (
    """. To give each kind its own keys, vary whole tables: 'controller={kind="aqc"},{kind="lqr"}'"""
)
_SCENARIO_HEADER = "# The sweep's scenario before its keys were varied. Each cell's own is in cells/.\n"


def write_plan(request: SweepRequest, directory: Path, update_progress: Callable[[int], None]) -> Plan:
    """Validate every cell and write its scenario into `directory`. sweep.json is written last.

    `update_progress` receives the number of cells written.

    Raises
    ------
    BadInput
        If a cell's scenario is invalid, `request.compare` is not a varied key, or a metric's name is in use.
    """
    axes = [Axis.from_values(key, values) for key, values in request.vary.items()]
    compare = _select_compared_key(axes, request.compare)
    stored_metrics = [metric.stored for metric in request.user_metrics]
    cells, tracked_output_count, has_medium = [], 0, False
    class_digests: dict[type, str] = {}
    paths_by_digest: dict[str, Path] = {}
    cell_values = itertools.product(*request.vary.values())
    cell_labels = itertools.product(*(axis.labels for axis in axes))
    for index, (values, labels) in enumerate(zip(cell_values, cell_labels, strict=True)):
        system = _build_cell_system(request, values, format_assignments(axes, labels, max_length=60))
        cell_directory = get_cell_directory(directory, index)
        cell_directory.mkdir(parents=True)
        _write_cell_scenario(system, cell_directory)
        file_digests = compute_file_digests(cell_directory)
        for name in file_digests.keys() - {SCENARIO_FILE}:
            path = cell_directory / name
            _deduplicate_file(path, paths_by_digest.setdefault(file_digests[name], path))
        loops = list_loops(system)
        has_medium |= isinstance(system, LoopGroup)
        tracked_output_count = max(
            tracked_output_count, *(loop.plant.model.p if loop.config.reference else 0 for loop in loops)
        )
        batch_sizes = [compute_max_batch_size(loop, records_traces=bool(stored_metrics)) for loop in loops]
        cell = msgspec.structs.replace(
            analyze_cell(system, request.tolerance) if isinstance(system, Loop) else _describe_group(system),
            max_batch_size=max(1, min(batch_sizes) // len(loops)),
            file_digests=file_digests,
            code_digests=_compute_code_digests(system, class_digests),
        )
        cells.append(cell)
        update_progress(index + 1)

    extra_metrics = [*PACKET_METRICS, *list_tracking_metrics(tracked_output_count)]
    if has_medium:
        extra_metrics += MEDIUM_METRICS
    for metric in stored_metrics:
        check_metric_name(metric.name, [*request.vary], extra_metrics)
        extra_metrics.append(metric.name)
    copy_metric_files(request.user_metrics, directory)
    digests = [(cell.file_digests, cell.code_digests) for cell in cells]
    settings = (axes, request.run_count, request.tolerance, compare, stored_metrics)
    write_atomically(
        directory / SCENARIO_FILE, (_SCENARIO_HEADER + tomli_w.dumps(request.scenario.data)).encode()
    )
    plan = Plan(
        format=FORMAT,
        version=__version__,
        name=request.scenario.name,
        fingerprint=compute_digest([msgspec.json.encode((settings, digests))]),
        axes=axes,
        run_count=request.run_count,
        tolerance=request.tolerance,
        compare=compare,
        cells=cells,
        uses_main_module=bool(class_digests),
        extra_metrics=extra_metrics,
        user_metrics=stored_metrics,
    )
    write_atomically(
        directory / MANIFEST_FILE, msgspec.json.format(msgspec.json.encode(plan), indent=1) + b"\n"
    )
    return plan


def _write_cell_scenario(system: Loop | LoopGroup, directory: Path) -> None:
    if isinstance(system, Loop):
        write_scenario(system, directory)
        return
    write_group_scenario(system, directory)
    for name, loop in system.loops.items():
        get_loop_directory(directory, name).mkdir(parents=True)
        write_scenario(loop, get_loop_directory(directory, name))


def _describe_group(group: LoopGroup) -> Cell:
    """Return the cell of several loops. It has no limits, as those of one loop ignore the medium."""
    return Cell(steps=group.loop_set.steps or 0, max_batch_size=1, limits={}, notes=[])


def _build_cell_system(request: SweepRequest, values: Sequence[Any], assignments: str) -> Loop | LoopGroup:
    overrides = dict(zip(request.vary, values, strict=True))
    try:
        scenario = Scenario.load(request.scenario, overrides)
        return build_simulation_group(scenario) if has_loops(scenario) else build_simulation_loop(scenario)
    except BadInput as error:
        if not assignments:
            raise
        hint = _TABLE_HINT if _is_valid_without_controller_keys(request.scenario, overrides) else ""
        raise BadInput(f"with {assignments}: {error}{hint}") from None


def _is_valid_without_controller_keys(scenario: Scenario, overrides: dict[str, Any]) -> bool:
    """Return whether controller.kind is varied, and the cell is valid without the table's other keys."""
    if "controller.kind" not in overrides:
        return False
    try:
        cell_scenario = Scenario.load(scenario, overrides)
        build_simulation_loop(
            Scenario.load(cell_scenario, {"controller": {"kind": overrides["controller.kind"]}})
        )
    except BadInput:
        return False
    return True


def _select_compared_key(axes: list[Axis], requested_key: str | None) -> str | None:
    """Return the key whose values are compared run by run; by default, the one that selects a controller."""
    candidates = {normalize_key(axis.key): axis for axis in axes if len(axis.labels) > 1}
    if requested_key is None:
        for key, axis in candidates.items():
            if key.split(".")[0] == "controller" and not axis.numbers:
                return axis.key
        return None
    if normalize_key(requested_key) not in candidates:
        varied_keys = [axis.key for axis in candidates.values()]
        hint = f"; {format_suggestion(requested_key, varied_keys)}" if varied_keys else ""
        raise BadInput(f"compare={requested_key[:60]} is not a varied key{hint}")
    return candidates[normalize_key(requested_key)].key


def _compute_code_digests(system: Loop | LoopGroup, class_digests: dict[type, str]) -> dict[str, str]:
    """Hash the cell's modules, and its classes that have no file, which are cached in `class_digests`."""
    digests = get_module_digests(system)
    for plugin in list_plugins(system):
        if not plugin.digests:
            if plugin.user_class not in class_digests:
                class_digests[plugin.user_class] = compute_object_digest(plugin.user_class)
            digests[f"class {plugin.name}"] = class_digests[plugin.user_class]
    return digests


def _deduplicate_file(path: Path, first_copy: Path) -> None:
    """Replace a policy or recording with a hard link to an earlier cell's copy, where links are supported."""
    if path != first_copy:
        link = path.with_name(".link")
        with contextlib.suppress(OSError):
            os.link(first_copy, link)
            link.replace(path)
