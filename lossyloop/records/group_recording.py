"""Writing the run directory of several loops. Each loop has an ordinary run directory in loops/NAME."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from lossyloop import __version__
from lossyloop.records.files import (
    FORMAT_VERSION,
    LOOPS_DIRECTORY,
    SCENARIO_FILE,
    SUMMARY_FILE,
    wrap_write_errors,
    write_atomically,
)
from lossyloop.records.interrupts import defer_interrupts
from lossyloop.records.output_directory import reserve_directory
from lossyloop.records.recording import UNFINISHED_OUTCOME
from lossyloop.records.scenario_file import copy_file
from lossyloop.simulation.loop_group import LoopGroup
from node_core.config.changes import Change
from node_core.config.documents import convert_to_builtins
from node_core.config.loader import dump_config
from node_core.config.loop_set import LoopMember
from node_core.config.scenario_config import SCENARIO_FORMAT

_STATUSES_BY_SEVERITY = ("completed", "diverged", "aborted")
_LOOP_KEYS = (
    "status",
    "reason",
    "reason_code",
    "steps",
    "cost",
    "peak",
    "final_norm",
    "grew",
    "delivered",
    "lost",
)
_OPTIONAL_LOOP_KEYS = ("tracking", "deadline_misses", "deadline_miss_rate")


@contextmanager
def open_group_directory(
    group: LoopGroup, output_directory: str | os.PathLike[str] | None, parent_directory: Path | None = None
) -> Iterator[Path]:
    """Reserve a run directory, as `open_run_directory` does. The caller opens each loop's directory in it.

    If the `with` block fails before any loop has a directory, the earlier state is restored.
    """
    with ExitStack() as cleanup:
        existed = output_directory is not None and os.path.isdir(output_directory)
        directory = None
        try:
            with defer_interrupts():
                name = group.loop_set.scenario.name
                directory = reserve_directory(name, output_directory, parent_directory, cleanup)
                write_group_files(group, directory, {})
            yield directory
        except BaseException:
            if directory and not any(directory.glob(f"{LOOPS_DIRECTORY}/*")):
                with defer_interrupts():
                    shutil.rmtree(directory)  # it was new or empty
                    if existed:
                        directory.mkdir()
            raise


def get_loop_directory(directory: Path, name: str) -> Path:
    """Return the run directory of the loop `name`."""
    return directory / LOOPS_DIRECTORY / name


def write_group_files(
    group: LoopGroup,
    directory: Path,
    loop_summaries: Mapping[str, dict[str, Any]],
    live_changes: Sequence[Change] = (),
    extra_entries: Mapping[str, Any] | None = None,
    *,
    realtime: bool = False,
    replays_grants: bool = False,
) -> None:
    """Write the top-level scenario and summary. They refer to the loops' directories for the rest.

    Parameters
    ----------
    loop_summaries
        The summary of each loop that has ended. The others count as unfinished.
    live_changes
        The injected changes of the medium, in steps of the clock.
    extra_entries
        Further entries of the summary, such as `run_id`.
    realtime
        Whether the run follows the wall clock, so that its scenario is a replay unless it has a device.
    replays_grants
        Whether its scenario is a replay although it ran in lockstep.
    """
    changes = _list_changes(group, live_changes)
    summary = _build_summary(group, loop_summaries, changes, realtime=realtime) | dict(extra_entries or {})
    with defer_interrupts(), wrap_write_errors(directory):
        replays = (realtime or replays_grants) and not _has_device(group)
        write_group_scenario(group, directory, live_changes, summary["steps"], replays=replays)
        content = msgspec.json.format(msgspec.json.encode(summary), indent=2) + b"\n"
        write_atomically(directory / SUMMARY_FILE, content)


def write_group_scenario(
    group: LoopGroup,
    directory: Path,
    live_changes: Sequence[Change] = (),
    step_count: int = 0,
    *,
    replays: bool = False,
) -> None:
    """Write the top-level scenario alone. An endless one gets `step_count` steps."""
    document = _build_scenario(
        group, directory, step_count, _list_changes(group, live_changes), replays=replays
    )
    write_atomically(directory / SCENARIO_FILE, tomli_w.dumps(document).encode())


def _has_device(group: LoopGroup) -> bool:
    contexts = [loop.context for loop in group.loops.values()]
    return any(context.is_external("plant") or context.is_external("controller") for context in contexts)


def _list_changes(group: LoopGroup, live_changes: Sequence[Change]) -> list[Change]:
    changes = [*group.loop_set.medium_changes, *live_changes]
    return [Change(c.step, c.key, convert_to_builtins(c.value, c.key, str)) for c in changes]


def _build_scenario(
    group: LoopGroup, directory: Path, step_count: int, changes: list[Change], *, replays: bool
) -> dict[str, Any]:
    loop_set, copy_names = group.loop_set, dict[Path, str]()
    for change in group.medium.schedule.initial_changes:
        if change.name == "scheduler":
            dump_config(change.value, lambda path: copy_file(path, directory, copy_names))
    medium = dump_config(group.medium.initial_config, lambda path: copy_file(path, directory, copy_names))
    document: dict[str, Any] = {"format": SCENARIO_FORMAT, "seed": loop_set.seed, "run": loop_set.run}
    if steps := loop_set.steps or step_count:
        document["steps"] = steps
    document["clock"] = dump_config(loop_set.clock)
    document["medium"] = medium | {"replay": replays or loop_set.medium.replay}
    document["loop"] = [
        _build_entry(member, group.loops[member.name].context.period) for member in loop_set.members
    ]
    if changes:
        document["change"] = [msgspec.structs.asdict(change) for change in changes]
    return document


def _build_entry(member: LoopMember, period: float) -> dict[str, Any]:
    """Return a [[loop]] entry. It leaves the seed and the period to the top level where it can."""
    entry: dict[str, Any] = {
        "name": member.name,
        "scenario": f"{LOOPS_DIRECTORY}/{member.name}",
        "weight": member.weight,
    }
    if member.has_own_seed:
        entry["seed"] = member.scenario.data["seed"]
    if member.period_multiple > 1:
        entry["clock"] = {"period": period}
    return entry


def _build_summary(
    group: LoopGroup, loop_summaries: Mapping[str, dict[str, Any]], changes: list[Change], *, realtime: bool
) -> dict[str, Any]:
    members = [member for member in group.loop_set.members if member.name in loop_summaries]
    capacity = max((s.get("medium", {}).get("capacity", 0) for s in loop_summaries.values()), default=0)
    loops = {member.name: _summarize_loop(loop_summaries[member.name], capacity) for member in members}
    step_count = max((loops[m.name]["steps"] * m.period_multiple for m in members), default=0)
    costs, config = [loop["cost"] for loop in loops.values()], group.medium.initial_config
    return {
        "format": FORMAT_VERSION,
        **_summarize_status(loops, is_finished=len(loops) == len(group.loops)),
        "scenario": group.loop_set.scenario.name,
        "mode": "realtime" if realtime else "lockstep",
        "steps": min(step_count, group.loop_set.steps or step_count),
        "cost": None if None in costs else sum(costs),
        "medium": {
            "scheduler": config.scheduler.kind,
            "bits" if config.bits else "slots": config.budget,
            "links": list(config.links),
            "use": sum(loop["use"] for loop in loops.values()),
            "collisions": sum(loop["collisions"] for loop in loops.values()),
            "mean_age": sum(loop["mean_age"] for loop in loops.values()) / max(1, len(loops)),
        },
        "loops": loops,
        "changes": sorted((c for c in changes if c.step < step_count), key=lambda change: change.step),
        "notes": [],
        "version": __version__,
    }


def _summarize_loop(summary: dict[str, Any], capacity: int) -> dict[str, Any]:
    access = summary["medium"]
    return {
        **{key: summary[key] for key in _LOOP_KEYS},
        **{key: summary[key] for key in _OPTIONAL_LOOP_KEYS if key in summary},
        "mean_age": access["mean_age"],
        "use": access["carried"] / max(1, capacity),
        "collisions": access["sensor"]["collided"] + access["actuator"]["collided"],
    }


def _summarize_status(loops: dict[str, dict[str, Any]], *, is_finished: bool) -> dict[str, Any]:
    """Return the most severe status of any loop, with the first such loop's reason."""
    if not is_finished:
        outcome = UNFINISHED_OUTCOME
        return {"status": outcome.status, "reason": outcome.reason, "reason_code": outcome.reason_code}
    name, loop = max(loops.items(), key=lambda item: _STATUSES_BY_SEVERITY.index(item[1]["status"]))
    reason = loop["reason"] and f"loop {name}: {loop['reason']}"
    return {"status": loop["status"], "reason": reason, "reason_code": loop["reason_code"]}
