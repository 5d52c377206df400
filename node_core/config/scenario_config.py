"""The top-level table of a scenario."""

import math
from typing import Annotated, Any

from node_core.config.base import Config, FileHandler
from node_core.config.changes import get_section, is_medium_key
from node_core.config.channel_config import ChannelConfig
from node_core.config.controller_config import ControllerConfig
from node_core.config.estimator_config import EstimatorConfig
from node_core.config.fields import POSITIVE_DURATION, Choice, Integer, Number, Text
from node_core.config.location import Location
from node_core.config.medium_config import LoopConfig, MediumConfig
from node_core.config.plant_config import CostConfig, IntegrationConfig, OperatingPointConfig, PlantConfig
from node_core.config.quantities import SECONDS
from node_core.config.schema import build_document_schema
from node_core.config.signal_config import SignalConfig, SignalNamesConfig
from node_core.config.table_fields import AnyValue, KindTable, Table, TableList
from node_core.errors import BadInput
from node_core.limits import MAX_RATE
from node_core.model import Model

SCENARIO_FORMAT = 1

_MIN_WATCHDOG_SECONDS = 0.5
_MIN_WATCHDOG_PERIODS = 10
_TIMEOUT = Number(low=1, units=SECONDS)


class _FormatVersion(Integer):
    """It is parsed first, so that a newer scenario is not rejected for a key that is unknown here."""

    def parse_value(self, value: Any, location: Location) -> int:
        version = super().parse_value(value, location)
        if version > SCENARIO_FORMAT:
            location.raise_error(
                f"is newer than this lossyloop, which reads format {SCENARIO_FORMAT}; upgrade it"
            )
        return version


class ClockConfig(Config, frozen=True, kw_only=True):
    """The clock of the loop, and its timeouts.

    Attributes
    ----------
    mode
        "lockstep" for logical time, or "realtime" for the wall clock.
    period
        The sampling period.
    timeout
        A node that is silent for this long aborts the run.
    broker_timeout
        How long the nodes wait for a broker that is unreachable.
    start_timeout
        How long the nodes wait for each other and for devices.
    """

    mode: Annotated[str, Choice("lockstep", "realtime")] = "lockstep"
    period: Annotated[float, POSITIVE_DURATION] = 1.0
    timeout: Annotated[float, _TIMEOUT] = 5.0
    broker_timeout: Annotated[float, _TIMEOUT] = 30.0
    start_timeout: Annotated[float, _TIMEOUT] = 120.0

    def check_values(self, location: Location) -> None:
        """Limit the rate in real time."""
        if self.mode == "realtime" and self.period < 1 / MAX_RATE:
            location.join_key("period").raise_error(
                f"is too short: real time is limited to {MAX_RATE} steps a second"
            )


class RecordConfig(Config, frozen=True, kw_only=True):
    """What is stored of a run.

    Attributes
    ----------
    limit
        The steps to keep in the trace. Later ones count in the summary only.
    """

    limit: Annotated[int | None, Integer(low=1)] = None


class ChangeConfig(Config, frozen=True, kw_only=True):
    """A scheduled change.

    Attributes
    ----------
    step
        The step from which the change holds.
    key
        A dotted key that can change during a run.
    value
        Its new value.
    """

    step: Annotated[int, Integer()]
    key: Annotated[str, Text()]
    value: Annotated[Any, AnyValue()]

    def check_values(self, location: Location) -> None:
        """Require a key of one of the nodes, or of the medium."""
        if not is_medium_key(self.key):
            get_section(self.key)

    def finish_dump(self, table: dict[str, Any], handle_file: FileHandler) -> dict[str, Any]:
        """Keep a value that is an empty list or table."""
        return table if "value" in table else table | {"value": self.value}


class ScenarioConfig(Config, frozen=True, kw_only=True):
    """One experiment.

    Attributes
    ----------
    format
        The version of the scenario format.
    description
        One line of text for people.
    seed
        The seed of every random stream.
    run
        The index of the run, which selects one run of a sweep.
    steps
        The length of the run. A real-time scenario without it runs until it is stopped.
    clock
        The clock of the loop, and its timeouts.
    record
        What is stored of a run.
    plant
        The plant.
    operating_point
        The equilibrium around which the plant is controlled.
    integration
        The accuracy with which a continuous nonlinear plant is integrated.
    reference
        The setpoint of the outputs.
    disturbance
        A signal that is added to the plant's input.
    signals
        Names and units for plots and the page.
    estimator
        The state estimator. With outputs, the default is a Kalman filter.
    channel
        The three links.
    controller
        The controller.
    cost
        The running cost.
    change
        Changes that take effect at given steps.
    medium
        The medium that several loops share.
    loop
        The loops. The top-level tables are their defaults.
    """

    format: Annotated[int, _FormatVersion(low=1)] = SCENARIO_FORMAT
    description: Annotated[str | None, Text()] = None
    seed: Annotated[int, Integer(high=2**63 - 1)] = 0
    run: Annotated[int, Integer()] = 0
    steps: Annotated[int | None, Integer(low=1)] = None
    clock: Annotated[ClockConfig, Table(ClockConfig)] = ClockConfig()
    record: Annotated[RecordConfig, Table(RecordConfig)] = RecordConfig()
    plant: Annotated[PlantConfig, KindTable("plant", "linear")]
    operating_point: Annotated[OperatingPointConfig | None, Table(OperatingPointConfig)] = None
    integration: Annotated[IntegrationConfig | None, Table(IntegrationConfig)] = None
    reference: Annotated[SignalConfig | None, KindTable("signal", "constant")] = None
    disturbance: Annotated[SignalConfig | None, KindTable("signal", "constant")] = None
    signals: Annotated[SignalNamesConfig, Table(SignalNamesConfig)] = SignalNamesConfig()
    estimator: Annotated[EstimatorConfig | None, KindTable("estimator", "kalman", allows_name=True)] = None
    channel: Annotated[ChannelConfig, Table(ChannelConfig)] = ChannelConfig()
    controller: Annotated[ControllerConfig | None, KindTable("controller")] = None
    cost: Annotated[CostConfig, Table(CostConfig)] = CostConfig()
    change: Annotated[tuple[ChangeConfig, ...], TableList(ChangeConfig)] = ()
    medium: Annotated[MediumConfig | None, Table(MediumConfig)] = None
    loop: Annotated[tuple[LoopConfig, ...], TableList(LoopConfig)] = ()

    @property
    def on_loss(self) -> str:
        """plant.on_loss, or its default: "buffer" for longer commands, "hold" with a trigger, else "zero"."""
        if self.plant.on_loss:
            return self.plant.on_loss
        if self.controller and self.controller.packet_length > 1:
            return "buffer"
        return "hold" if self.channel.sensor.trigger or self.channel.actuator.trigger else "zero"

    @property
    def watchdog(self) -> float | None:
        """plant.watchdog in seconds, or its default, which is None in logical time."""
        if self.plant.watchdog is None and self.clock.mode == "realtime":
            return max(_MIN_WATCHDOG_SECONDS, _MIN_WATCHDOG_PERIODS * self.clock.period)
        return self.plant.watchdog

    @property
    def watchdog_timeout_steps(self) -> int | None:
        """The steps without a command after which the watchdog expires."""
        return None if self.watchdog is None else math.ceil(round(self.watchdog / self.clock.period, 6))

    def has_estimator(self, model: Model) -> bool:
        """Return whether the controller has an estimator: as [estimator] says, or by default for outputs."""
        if self.estimator or not self.controller:
            return self.estimator is not None and self.estimator.kind != "none"
        return self.controller.cancels_load or (model.C is not None and self.controller.feedback != "output")

    def compute_command_loss(self, model: Model, requirement: str) -> float:
        """Return the fraction of steps without a command, which includes sensor loss if nothing predicts.

        Raises
        ------
        BadInput
            If those losses are not independent. The message starts with `requirement`.
        """
        total = 0.0
        for name in ("actuator",) if self.has_estimator(model) else ("actuator", "sensor"):
            rate = getattr(self.channel, name).independent_loss_rate
            if rate is None:
                raise BadInput(f"{requirement}, but channel.{name}.loss is not a plain rate")
            total += (1 - total) * rate
        return total

    def check_values(self, location: Location) -> None:
        """Require `steps` in logical time."""
        if self.steps is None and self.clock.mode != "realtime":
            location.join_key("steps").raise_error(
                "is missing; only a real-time scenario can run without end"
            )


def build_scenario_schema() -> dict[str, Any]:
    """Return the JSON Schema of a scenario file."""
    return build_document_schema(ScenarioConfig, "lossyloop scenario")
