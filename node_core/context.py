"""`RunContext`: a loaded scenario together with the batch of runs that is made from it."""

from collections.abc import Sequence
from functools import cached_property

from node_core.config.changes import Change, get_section, is_signal_key
from node_core.config.loader import load_config
from node_core.config.location import Location
from node_core.config.loop_set import has_loops
from node_core.config.names import normalize_key
from node_core.config.scenario import Scenario
from node_core.config.scenario_config import ScenarioConfig
from node_core.config.source_digests import compute_source_digests
from node_core.errors import BadInput
from node_core.random_streams import RandomStream


class RunContext:
    """What every component of the loop is constructed with.

    Parameters
    ----------
    scenario
        The scenario as written.
    runs
        The run index of each row of the batch. The default is the scenario's own `run`.
    needs_model
        Whether the caller uses the plant's linear model, whatever the controller needs.
    shares_medium
        Whether the scenario is one loop of a `LoopSet`.

    Attributes
    ----------
    config
        The configuration as loaded. Each component validates its own table against the plant's
        dimensions, so a node needs no file or class that only another node uses.
    replays
        Whether packet outcomes come from a recorded real-time run.
    realtime
        Whether the loop follows the wall clock. A replay does not.
    """

    def __init__(
        self,
        scenario: Scenario,
        runs: Sequence[int] | None = None,
        *,
        needs_model: bool = False,
        shares_medium: bool = False,
    ) -> None:
        if has_loops(scenario):
            raise BadInput(
                f"{scenario.name} has [[loop]] or [medium], but this needs a single loop; give one loop's "
                "scenario, such as loops/NAME in a run directory"
            )
        self.scenario = scenario
        self.config = config = load_config(ScenarioConfig, scenario.data, Location("", scenario.directory))
        self._caller_needs_model = needs_model
        self.shares_medium = shares_medium or config.channel.grants is not None
        self._is_batch = runs is not None
        self.runs = [config.run] if runs is None else runs
        self.batch_size = len(self.runs)
        self.steps = config.steps
        self.period = config.clock.period
        self.replays = config.channel.replay is not None
        self.realtime = config.clock.mode == "realtime" and not self.replays

    @cached_property
    def needs_model(self) -> bool:
        """Whether anything may use the plant's linear model. If not, a user's plant is not linearized."""
        config = self.config
        if self._caller_needs_model or config.controller is None:
            return True
        may_adapt = config.channel.actuator.quantizer.kind == "adaptive-log" or any(
            normalize_key(change.key) == "channel.actuator.quantizer" for change in config.change
        )
        has_estimator = config.estimator is not None and config.estimator.kind != "none"
        predicts = config.controller.packet_length > 1 or bool(config.controller.compensate_delay)
        may_predict = any(normalize_key(change.key) == "controller.packet_length" for change in config.change)
        triggers = (config.channel.sensor.trigger, config.channel.actuator.trigger)
        has_model_trigger = any(trigger and trigger.kind == "model-based" for trigger in triggers)
        if may_adapt or has_estimator or predicts or may_predict or has_model_trigger or config.reference:
            return True
        if config.controller.cancels_load or config.controller.safety_filter:
            return True
        return config.controller.needs_model(self.get_location("controller"))

    @cached_property
    def may_delay_packets(self) -> bool:
        """Whether packets may arrive after their step. A single run can get a delay by a live change."""
        channel = self.config.channel
        links = (channel.sensor, channel.actuator, channel.ack)
        has_delay = any(link.delay or getattr(link.loss, "kind", None) == "trace" for link in links)
        return has_delay or self.replays or bool(self.config.change) or not self._is_batch

    def compute_source_digests(self) -> dict[str, str]:
        """Hash the scenario's files and modules that this machine has, by dotted key or "module NAME"."""
        return compute_source_digests(self.config, self.scenario.directory)

    def get_location(self, key_path: str) -> Location:
        """Return the location of a dotted key in this scenario, for error messages and relative paths."""
        return Location(key_path, self.scenario.directory)

    def is_external(self, section: str) -> bool:
        """Return whether a user's device is the "plant" or the "controller"."""
        table = {"plant": self.config.plant, "controller": self.config.controller}.get(section)
        return table is not None and table.kind == "external"

    def create_stream(self, name: str, width: int = 1, *, normal: bool = False) -> RandomStream:
        """Create the random stream with this name for the batch. See `RandomStream`."""
        return RandomStream(self.config.seed, self.runs, name, width, normal=normal)

    def list_changes(self, section: str | None = None) -> list[Change]:
        """Return the scenario's [[change]] entries as written: all, or those of one node's own table."""
        changes = [Change(entry.step, entry.key, entry.value) for entry in self.config.change]
        if section is None:
            return changes
        return [c for c in changes if get_section(c.key) == section and not is_signal_key(c.key)]
