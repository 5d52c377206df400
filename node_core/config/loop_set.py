"""Expanding a scenario with [[loop]] or [medium] into one ordinary scenario for each loop."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from node_core.config.base import get_fields
from node_core.config.changes import Change, is_medium_key
from node_core.config.documents import OverrideText
from node_core.config.loader import load_config, match_keys
from node_core.config.location import Location
from node_core.config.medium_config import MAX_LOOPS, LoopConfig, MediumConfig
from node_core.config.names import find_name, normalize_key
from node_core.config.scenario import Scenario
from node_core.config.scenario_config import ChangeConfig, ClockConfig, ScenarioConfig
from node_core.config.table_fields import TableList
from node_core.errors import BadInput

_GROUP_KEYS = ("loop", "medium")
_COMMON_KEYS = ("format", "description", "seed", "run", "steps", "clock")
_ENTRY_KEYS = tuple(get_fields(LoopConfig))
_PERIOD_TOLERANCE = 1e-9


@dataclass(frozen=True)
class LoopMember:
    """One loop of a `LoopSet`.

    Attributes
    ----------
    scenario
        An ordinary scenario, with a seed of its own.
    period_multiple
        Its step j is the clock's step j · period_multiple.
    weight
        Its weight for the scheduler.
    has_own_seed
        Whether its entry gives the seed. Otherwise that follows from the top-level seed and the name.
    """

    name: str
    scenario: Scenario
    period_multiple: int
    weight: float
    has_own_seed: bool


def has_loops(scenario: Scenario) -> bool:
    """Return whether the scenario has [[loop]] or [medium], and so is a `LoopSet`."""
    return any(find_name(key, scenario.data) for key in _GROUP_KEYS)


@contextmanager
def prefix_loop_errors(name: str) -> Iterator[None]:
    """Start the message of a `BadInput` with the loop's name."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"loop {name}: {error}") from None


class LoopSet:
    """The loops of a scenario, and what they share. A [medium] without [[loop]] has one loop.

    Attributes
    ----------
    members
        The loops, in the order of their entries.
    medium
        The [medium] table. Without one, the medium has a slot for every packet.
    medium_changes
        The [[change]] entries of the medium, in steps of the clock. Other entries go to every loop.
    seed, run, steps, clock
        The top-level values.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self._location = location = Location("", scenario.directory)
        tables, defaults = match_keys(scenario.data, _GROUP_KEYS, location)
        written, self._defaults = match_keys(defaults, (*_COMMON_KEYS, "change"), location)
        common = {key: written[key] for key in _COMMON_KEYS if key in written}
        config = load_config(ScenarioConfig, common | {"plant": {"kind": "pendulum"}}, location)
        self.seed, self.run, self.steps, self.clock = config.seed, config.run, config.steps, config.clock
        self._defaults["clock"] = written.get("clock", {})
        self._split_changes(written.get("change", []))

        fields = get_fields(ScenarioConfig)
        medium = tables.get("medium", {"slots": 2**31})
        self.medium: MediumConfig = fields["medium"].field_type.parse_value(
            medium, location.join_key("medium")
        )
        entries = fields["loop"].field_type.parse_value(tables.get("loop") or {}, location.join_key("loop"))
        loop_count = sum(entry.count or 1 for entry in entries)
        if loop_count > MAX_LOOPS:
            raise BadInput(f"the scenario has {loop_count} loops; the limit is {MAX_LOOPS}")
        self.members: list[LoopMember] = []
        for index, entry in enumerate(entries):
            self._add_entry(entry, location.join_key("loop").join_key(index))

    def _split_changes(self, written: Any) -> None:
        tables = written if isinstance(written, list) else [written]
        entries: Any = TableList(ChangeConfig).parse_value(tables, self._location.join_key("change"))
        self.medium_changes, loop_changes = [], []
        for entry, table in zip(entries, tables, strict=True):
            if is_medium_key(entry.key):
                self.medium_changes.append(Change(entry.step, entry.key, entry.value))
            else:
                loop_changes.append(table)
        if loop_changes:
            self._defaults["change"] = loop_changes

    def _add_entry(self, entry: LoopConfig, location: Location) -> None:
        own_values, overrides = match_keys(entry.table, (*_ENTRY_KEYS, "seed"), location)
        for key in ("format", "run", "steps", *_GROUP_KEYS):
            if find_name(key, overrides):
                location.join_key(key).raise_error("is the same for all loops; give it at the top level")
        base = self._load_base_scenario(entry, location)
        base_values, data = match_keys(base.data, ("seed", "run", "steps"), location)
        data = _merge_tables(_merge_tables(data, self._defaults), overrides)
        if not self.medium.replay:
            data = _merge_tables(data, {"channel": {"replay": None, "grants": None}})
        period = self._resolve_clock(data, location)
        period_multiple = round(period / self.clock.period)
        if abs(period_multiple * self.clock.period - period) > _PERIOD_TOLERANCE * period:
            location.join_key("clock.period").reject_value(
                period, f"a whole multiple of clock.period={self.clock.period:g}"
            )
        data["run"] = self.run
        if self.steps:
            data["steps"] = math.ceil(self.steps / period_multiple)
        if self.medium.replay and "steps" in base_values:  # a recorded loop may have ended early
            data["steps"] = min(data.get("steps", math.inf), base_values["steps"])

        for index in range(entry.count or 1):
            name = entry.name or str(len(self.members) + 1)
            if entry.name and entry.count:
                name += f"-{index + 1}"
            if any(member.name.lower() == name.lower() for member in self.members):
                location.join_key("name").raise_error(f"gives the name {name!r} to two loops")
            seed = _derive_seed(self.seed, name)
            if "seed" in own_values:
                seed_field = get_fields(ScenarioConfig)["seed"].field_type
                seed = seed_field.parse_value(own_values["seed"], location.join_key("seed")) + index
            scenario = Scenario(name, data | {"seed": seed}, base.directory)
            self.members.append(
                LoopMember(name, scenario, period_multiple, entry.weight, "seed" in own_values)
            )

    def _load_base_scenario(self, entry: LoopConfig, location: Location) -> Scenario:
        if entry.scenario is None:
            return Scenario("", {}, self.scenario.directory)
        path = self.scenario.directory / entry.scenario
        is_relative = not isinstance(entry.scenario, OverrideText) and path.exists()
        base = Scenario.load(path if is_relative else entry.scenario)
        if has_loops(base):
            location.join_key("scenario").raise_error("has loops of its own; loops cannot be nested")
        return base

    def _resolve_clock(self, data: dict[str, Any], location: Location) -> float:
        """Give the loop the common mode, and return its period."""
        key = find_name("clock", data) or "clock"
        table = data.get(key, {})
        if not isinstance(table, dict):
            location.join_key("clock").reject_value(table, "a table")
        data[key] = _merge_tables(
            _merge_tables({"period": self.clock.period}, table), {"mode": self.clock.mode}
        )
        return load_config(ClockConfig, data[key], location.join_key("clock")).period


def _merge_tables(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge tables key by key. None removes a key, and a table of another `kind` replaces the old one."""
    merged = dict(base)
    for key, value in overrides.items():
        old = merged.pop(find_name(key, merged) or key, None)
        if isinstance(value, dict):
            keeps_old = isinstance(old, dict) and not _has_other_kind(old, value)
            merged[key] = _merge_tables(old if keeps_old and old else {}, value)
        elif value is not None:
            merged[key] = value
    return merged


def _has_other_kind(old: dict[str, Any], new: dict[str, Any]) -> bool:
    old_kind, new_kind = (table.get(find_name("kind", table) or "kind") for table in (old, new))
    if old_kind is None or new_kind is None:
        return False
    return normalize_key(str(old_kind)) != normalize_key(str(new_kind))


def _derive_seed(seed: int, name: str) -> int:
    """Return a loop's seed. Stored runs depend on this function, so it must never change."""
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:6], "big")
