"""`Scenario`: the document that describes an experiment, as written."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from node_core.config.documents import convert_to_builtins, parse_toml
from node_core.config.files import read_text
from node_core.config.names import find_name, format_suggestion, normalize_key
from node_core.config.overrides import apply_override
from node_core.errors import BadInput
from node_core.limits import MAX_SCENARIO_BYTES

DEFAULT_SCENARIO = "aqc"
BUNDLED_DIRECTORY = Path(__file__).parent.parent / "scenarios"

ScenarioSource: TypeAlias = "Scenario | Mapping[str, Any] | str | os.PathLike[str]"


def list_bundled_scenarios() -> dict[str, Path]:
    """Return the file of each bundled scenario, by name."""
    return {path.stem: path for path in sorted(BUNDLED_DIRECTORY.glob("*.toml"), key=lambda path: path.stem)}


@dataclass(frozen=True)
class Scenario:
    """An experiment as written. `RunContext` loads it into typed configuration.

    Attributes
    ----------
    name
        The stem of its file, or the name of its run directory.
    data
        The document, as nested dictionaries.
    directory
        Where its relative paths start.
    """

    name: str
    data: dict[str, Any]
    directory: Path

    @staticmethod
    def load(source: ScenarioSource = DEFAULT_SCENARIO, set: Mapping[str, Any] | None = None) -> "Scenario":
        """Read a scenario, and override some of its keys.

        Parameters
        ----------
        source
            A TOML file, a run directory, a bundled scenario's name, a dictionary or a `Scenario`.
        set
            Values by dotted key, applied in order. None removes a key.

        Raises
        ------
        BadInput
            If the source cannot be read or parsed.
        """
        if isinstance(source, Scenario):
            scenario = source
        elif isinstance(source, Mapping):
            scenario = Scenario("scenario", convert_to_builtins(source, "the scenario"), Path.cwd())
        else:
            scenario = _read_scenario(_find_scenario_file(os.fspath(source)))
        if not set:
            return scenario
        data = convert_to_builtins(scenario.data, "the scenario")
        for key, value in set.items():
            apply_override(data, key, value)
        overridden = Scenario(scenario.name, data, scenario.directory)
        replays = find_name("replay", overridden.get_table("channel")) is not None
        for key in set if replays else ():
            # A recording has no arrival time for a command that the plant did not take.
            if normalize_key(key).startswith("channel.") or normalize_key(key) == "plant.on_late":
                raise BadInput(
                    f"this scenario replays the packets of a real-time run, so a change to {key[:60]} would "
                    "have no effect; add --set channel.replay=none to draw new ones"
                )
        medium = overridden.get_table("medium")
        for key in set if medium.get(find_name("replay", medium) or "replay") is True else ():
            if normalize_key(key).partition(".")[0] in ("medium", "channel") and key != "medium.replay":
                raise BadInput(
                    f"this scenario replays the packets of a real-time run, so a change to {key[:60]} would "
                    "have no effect; add --set medium.replay=false to draw new ones"
                )
        return overridden

    @property
    def fingerprint(self) -> str:
        """A hash of the content. Comments, layout, the order of keys and 1 against 1.0 do not change it."""
        text = json.dumps(_convert_to_canonical(self.data), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def get_table(self, name: str) -> dict[str, Any]:
        """Return a top-level table as written, or an empty one if there is no such table."""
        table = self.data.get(find_name(name, self.data) or name)
        return table if isinstance(table, dict) else {}


def _find_scenario_file(source: str) -> Path:
    for path in (source, os.path.join(source, "scenario.toml")):
        if os.path.isfile(path):
            return Path(path)
    bundled = list_bundled_scenarios()
    if name := find_name(source, bundled):
        return bundled[name]
    if source.lower().endswith(".toml") or os.sep in source:
        raise BadInput(f"there is no scenario file {source}")
    raise BadInput(
        f"{source!r} is neither a file nor a bundled scenario; {format_suggestion(source, bundled)}"
    )


def _read_scenario(path: Path) -> Scenario:
    data = parse_toml(read_text(path, MAX_SCENARIO_BYTES), str(path))
    if not data:
        raise BadInput(f"{path} is empty; `lossyloop scenarios aqc` prints a scenario to start from")
    path = path.absolute()
    name = path.parent.name if path.stem == "scenario" else path.stem
    return Scenario(name.encode(errors="replace").decode(), data, path.parent)  # JSON needs UTF-8


def _convert_to_canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {normalize_key(key): _convert_to_canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_convert_to_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
