"""The dashboard's view of one run: its nodes' health, its status and its change log."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import msgspec

from lossyloop.dashboard.formatting import format_change
from lossyloop.dashboard.node_metadata import (
    METADATA_TYPES,
    ChannelMetadata,
    ControllerMetadata,
    GroupMetadata,
    PlantMetadata,
)
from lossyloop.dashboard.telemetry_reader import MAX_EXACT_STEP, TelemetryReader
from node_core.clock import read_clock
from node_core.config.changes import is_medium_key
from node_core.protocol.status import HEARTBEAT_INTERVAL, Outcome, Status
from node_core.protocol.telemetry import TelemetryBatch
from node_core.protocol.topics import NODE_MODULES, Topics

HEARTBEAT_TIMEOUT_SECONDS = 4 * HEARTBEAT_INTERVAL
MAX_SYNCHRONIZED_LAG_SECONDS = 4.0  # runs that started within this interval are aligned by step
_DISPLAY_TIMEOUT_SECONDS = 5.0
_MAX_LOG_ENTRIES = 200


@dataclass(frozen=True)
class LogEntry:
    """A change that took effect at `step` or, without a step, a notice such as a rejection.

    If `changes_medium`, `step` counts the steps of the common clock, and every loop has the entry.
    """

    text: str
    step: int | None = None
    changes_medium: bool = False
    timestamp: float = field(default_factory=read_clock, compare=False)


@dataclass
class Heartbeat:
    """A node's last status message. A retained one is not `is_fresh`, as its sender may have exited."""

    instance: str
    is_running: bool
    outcome: Outcome | None
    metadata: Any
    receive_time: float
    is_fresh: bool


class MonitoredRun:
    """The state of one run id. A restart under that id resets it, and logs how the previous run ended.

    Times are values of `read_clock()`.

    Attributes
    ----------
    token : str
        The plant's instance id, which identifies the session; empty before the handshake.
    plant_step : int
        The step in the plant's last heartbeat.
    reader : TelemetryReader or None
        None while no telemetry is stored.
    discovery_time : float
        When `token` was first received.
    last_display_time : float
        When a page last displayed the run.
    send_lock : asyncio.Lock
        Serializes the changes that are sent to the run.
    """

    def __init__(self, topics: Topics) -> None:
        self.topics = topics
        self.id = topics.run_id
        self.token = ""
        self.plant_step = 0
        self.reader: TelemetryReader | None = None
        self.log: deque[LogEntry] = deque(maxlen=_MAX_LOG_ENTRIES)
        self.heartbeats: dict[str, Heartbeat] = {}
        self.broker_connected = True
        self.discovery_time = 0.0
        self.last_display_time = 0.0
        self.send_lock = asyncio.Lock()
        self._instances: dict[str, str] = {}  # by role

    @property
    def plant(self) -> PlantMetadata | None:
        """The metadata in the plant's last heartbeat."""
        return self._get_metadata("plant")

    @property
    def channel(self) -> ChannelMetadata | None:
        """The metadata in the channel's last heartbeat."""
        return self._get_metadata("channel")

    @property
    def controller(self) -> ControllerMetadata | None:
        """The metadata in the controller's last heartbeat."""
        return self._get_metadata("controller")

    @property
    def group(self) -> GroupMetadata | None:
        """The run's identity among several loops, if it is one of them."""
        return self.plant.group if self.plant else None

    @property
    def scenario_run_id(self) -> str:
        """The id under which the run was started: its group's, or else its own."""
        return self.group.run_id if self.group else self.id

    @property
    def outcome(self) -> Outcome | None:
        """The outcome that a node of this session has published, if any."""
        heartbeats = [self.heartbeats[role] for role in NODE_MODULES if self._has_session_heartbeat(role)]
        return next((heartbeat.outcome for heartbeat in heartbeats if heartbeat.outcome), None)

    @property
    def status(self) -> str:
        """The outcome's status, or else `running`, `starting`, `dead` or `unknown`."""
        if outcome := self.outcome:
            return outcome.status
        if not self.token:
            health_states = {self.get_node_health(role) for role in self.heartbeats}
            return next((state for state in ("starting", "unknown") if state in health_states), "dead")
        health = self.get_node_health("plant")
        return "dead" if health == "silent" else health

    @property
    def epoch(self) -> float | None:
        """The time of step 0, if this is a real-time run with stored telemetry."""
        return self.reader.epoch if self.reader else None

    @property
    def latest_step(self) -> int:
        """The highest step that a heartbeat or the telemetry has reported."""
        return max(self.plant_step, self.reader.history.end_step if self.reader else 0)

    @property
    def last_heartbeat_time(self) -> float:
        """When the last heartbeat of any node was received."""
        return max((heartbeat.receive_time for heartbeat in self.heartbeats.values()), default=0.0)

    @property
    def is_live(self) -> bool:
        """Whether the status is `running`."""
        return self.status == "running"

    @property
    def is_displayed(self) -> bool:
        """Whether a page has displayed the run recently."""
        return read_clock() - self.last_display_time < _DISPLAY_TIMEOUT_SECONDS

    def get_node_health(self, role: str) -> str:
        """Return `running`, `starting`, `ended`, `silent`, `absent`, `device` or `unknown`."""
        heartbeat = self.heartbeats.get(role)
        if self.token and role not in self._instances:
            return "device"
        if heartbeat is None:
            return "absent"
        if heartbeat.outcome:
            return "ended"
        timed_out = read_clock() - heartbeat.receive_time > HEARTBEAT_TIMEOUT_SECONDS
        if not self.broker_connected or not (timed_out or heartbeat.is_fresh):
            return "silent" if self.outcome else "unknown"
        if timed_out:
            return "silent"
        return "running" if heartbeat.is_running else "starting"

    def handle_status(self, role: str, status: Status, retained: bool) -> None:
        """Store a heartbeat, unless it is invalid or from a node outside the session."""
        if status.phase == "asking" or not 0 <= status.step < MAX_EXACT_STEP:
            return
        metadata = None
        if status.metadata or role == "plant":
            try:
                metadata = msgspec.convert(status.metadata, METADATA_TYPES[role])
            except msgspec.ValidationError:
                return
        if role == "plant" and status.peers and status.instance != self.token:
            self._start_session(status)
        if self.token and status.instance != self._instances.get(role):
            return
        self.heartbeats[role] = Heartbeat(
            instance=status.instance,
            is_running=status.phase == "running",
            outcome=status.outcome,
            metadata=metadata,
            receive_time=read_clock(),
            is_fresh=not retained,
        )
        if role == "plant":
            self.plant_step = status.step
        if self.reader:
            self.reader.set_plant_step(self.plant_step)
            if status.outcome:
                self.reader.close_role(role)

    def handle_batch(self, batch: TelemetryBatch) -> None:
        """Store a telemetry batch of this session, and log its changes."""
        plant, controller = self.plant, self.controller
        if not plant or batch.token != self.token or batch.role not in self._instances:
            return
        if not self.reader and (controller or "controller" not in self._instances):
            self.reader = TelemetryReader(plant, controller, self.plant_step)
        if self.reader:
            self.reader.add_batch(batch)
        for change in batch.changes[-_MAX_LOG_ENTRIES:]:
            self.log_change(change.step, change.key, change.value)

    def handle_reconnect(self) -> None:
        """Restart the heartbeat timeouts, because nothing was received while the broker was unreachable."""
        self.broker_connected = True
        for heartbeat in self.heartbeats.values():
            heartbeat.receive_time, heartbeat.is_fresh = read_clock(), False

    def log_change(self, step: int, key: str, value: Any) -> None:
        """Log a change once, although both a reply and the telemetry report it."""
        entry = LogEntry(format_change(key, value), step, is_medium_key(key))
        if 0 <= step < MAX_EXACT_STEP and entry not in self.log:
            self.log.append(entry)

    def list_changes(self) -> list[LogEntry]:
        """Return the scheduled changes whose step has passed, followed by the live changes."""
        latest_step = self.latest_step
        scheduled_changes = self.plant.scheduled_changes[:_MAX_LOG_ENTRIES] if self.plant else []
        entries = [
            LogEntry(format_change(change.key, change.value), change.step)
            for change in scheduled_changes
            if 0 <= change.step < latest_step
        ]
        return entries + [entry for entry in self.log if entry.step is not None]

    def _start_session(self, status: Status) -> None:
        self.log.clear()
        if self.token:
            ending = self.outcome.status if self.outcome else "timed out"
            self.log.append(LogEntry(f"restarted; the previous run {ending} at step {self.plant_step:,}"))
        self.token, self.reader, self.discovery_time = status.instance, None, read_clock()
        self._instances = {role: status.peers[role] for role in NODE_MODULES if role in status.peers}
        self._instances["plant"] = status.instance
        self.heartbeats = {
            role: heartbeat
            for role, heartbeat in self.heartbeats.items()
            if self._has_session_heartbeat(role)
        }

    def _has_session_heartbeat(self, role: str) -> bool:
        return role in self.heartbeats and self.heartbeats[role].instance == self._instances.get(role)

    def _get_metadata(self, role: str) -> Any:
        return self.heartbeats[role].metadata if role in self.heartbeats else None


def compute_synchronized_lag(first: MonitoredRun, second: MonitoredRun) -> float | None:
    """Return the seconds between the starts of two runs, or None if they are not synchronized.

    Real-time runs are synchronized if their periods are equal and their lag is at most
    `MAX_SYNCHRONIZED_LAG_SECONDS`. A change can then be applied at the same step in both.
    """
    if first.epoch is None or second.epoch is None or not (first.plant and second.plant):
        return None
    lag = abs(first.epoch - second.epoch)
    return lag if lag <= MAX_SYNCHRONIZED_LAG_SECONDS and first.plant.period == second.plant.period else None
