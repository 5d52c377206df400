"""The life cycle of a run's participant, as a state machine that does no I/O and reads no clock.

Its inputs are statuses and elapsed time. Its outputs are calls to a `LifecycleListener`.

asking   The participant has published nothing retained, and checks whether the run id is in use.
waiting  It holds its role.
ready    It has built its components for the plant instance that its `peers` names.
running  The plant has named all participants. The loop starts when each of them reports `running`.
ended    It has an outcome, and stays connected until its peers have one too.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from node_core.config.source_digests import find_differing_source
from node_core.errors import BadInput, LossyloopError
from node_core.protocol.status import HEARTBEAT_INTERVAL, NominalModel, Outcome, Phase, ReasonCode, Status
from node_core.protocol.topics import ROLES

# All in seconds.
TICK_INTERVAL = 0.05
LIVENESS_TIMEOUT = 3 * HEARTBEAT_INTERVAL  # a live participant's heartbeat arrives within this time
CONNECTION_RESET_INTERVAL = 3.0  # while the broker does not echo this participant's heartbeats
# A longer gap between ticks is a pause of this process, and must not count against its peers.
MAX_TICK_DURATION = 4 * TICK_INTERVAL


@dataclass(frozen=True, kw_only=True)
class LifecycleSettings:
    """The identity and the timeouts of one participant.

    Attributes
    ----------
    instance
        An identifier that is unique to this participant in this run.
    fingerprint
        A hash of the scenario, which all participants must share.
    start_timeout, peer_timeout, broker_timeout
        The scenario's `clock.start_timeout`, `clock.timeout` and `clock.broker_timeout`, in seconds.
    source_digests
        A hash of each of the scenario's files and modules that this participant has.
    """

    run_id: str
    role: str
    instance: str
    fingerprint: str
    start_timeout: float
    peer_timeout: float
    broker_timeout: float
    source_digests: Mapping[str, str] = field(default_factory=dict)


class LifecycleListener(Protocol):
    """What a `Lifecycle` calls. A method may call back into it."""

    def publish_heartbeat(self) -> None:
        """Publish the result of `Lifecycle.create_heartbeat`."""

    def reset_connection(self) -> None:
        """Drop the connection to the broker and connect again."""

    def get_missing_devices(self) -> list[str]:
        """Return a description of each device that this participant waits for."""

    def on_plant_model(self, nominal: NominalModel) -> None:
        """Build this participant's components. Called once, and not for the plant."""

    def on_join(self) -> None:
        """Handle the transition to `running`: all peers and the token are known."""

    def on_start(self) -> None:
        """Start the loop: all peers report `running`."""

    def on_peer_status(self, role: str, status: Status) -> None:
        """Handle a status of the peer in `role`, which may carry an outcome."""

    def on_peer_timeout(self, role: str) -> None:
        """Handle a peer that has timed out. Repeated at each tick until the run ends or it is removed."""

    def on_tick(self, online_seconds: float) -> None:
        """Do periodic work. `online_seconds` is the time since the last call, or 0 without a broker."""

    def on_end(self) -> None:
        """Handle the transition to `ended`, before the heartbeat that announces it."""

    def should_wait_for_peers(self) -> bool:
        """Return whether to stay connected, after the end, until each peer has ended or timed out."""

    def on_exit(self) -> None:
        """Disconnect: the life cycle is complete."""


class Lifecycle:
    """The handshake, the liveness monitoring and the shutdown of one participant.

    Attributes
    ----------
    required_roles
        The roles without which the run cannot start.
    peers
        The instance in each role, this participant's included.
    statuses
        The latest status of each other role.
    outcome
        How the run ended, once it has.
    join_error
        The error that kept this participant from joining the run, if any.
    has_exited
        Whether `on_exit` was called.
    """

    def __init__(
        self, settings: LifecycleSettings, *, required_roles: list[str], listener: LifecycleListener
    ) -> None:
        self.settings = settings
        self.required_roles = required_roles
        self.phase: Phase = "asking"
        self.peers: dict[str, str] = {}
        self.statuses: dict[str, Status] = {}
        self.outcome: Outcome | None = None
        self.join_error: LossyloopError | None = None
        self.has_exited = False
        self._role = settings.role
        self._listener = listener
        self._status_ages: dict[str, float] = {}  # online seconds since each other role's last status
        self._unconfirmed_roles: set[str] = set()  # with a retained status, perhaps of a dead process
        self._uptime = 0.0
        self._heartbeat_age = 0.0  # seconds since this participant's last heartbeat
        self._echo_age = 0.0  # seconds since the broker last delivered one of them back
        self._has_echo = False
        self._has_model = False
        self._has_started = False
        self._is_stopping = False

    # Inputs

    def receive_status(self, role: str, status: Status, *, retained: bool) -> None:
        """Process a status from the topic of `role`. `retained` is the MQTT flag of its message."""
        if status.instance == self.settings.instance:
            self._has_echo, self._echo_age = True, 0.0
        elif status.phase == "asking":
            # Reply without waiting for the next heartbeat, but at most once a tick.
            if self.phase != "asking" and self._heartbeat_age > 0:
                self._listener.publish_heartbeat()
        elif self.phase not in ("running", "ended"):
            self._receive_handshake_status(role, status, retained)
        elif status.instance == self.peers.get(role):
            self.statuses[role] = status
            if not retained:
                self._status_ages[role] = 0.0
            self._listener.on_peer_status(role, status)
        self._advance_phase()

    def advance_time(self, elapsed_seconds: float, *, connected: bool) -> None:
        """Process one tick, `elapsed_seconds` after the last. `connected` is the transport's state."""
        self._heartbeat_age += elapsed_seconds
        seconds = min(elapsed_seconds, MAX_TICK_DURATION)
        self._uptime += seconds
        self._echo_age += seconds
        is_online = connected and self._echo_age < LIVENESS_TIMEOUT
        if is_online:
            for role in self._status_ages:
                self._status_ages[role] += seconds
        else:
            self._check_broker_timeout(seconds)

        if self.phase == "running":
            for role in [role for role in self.peers if self.has_timed_out(role)]:
                self._listener.on_peer_timeout(role)
        elif self.phase != "ended" and self._uptime > self.settings.start_timeout:
            message = (
                f"timed out after clock.start_timeout={self.settings.start_timeout:g} s; "
                f"missing: {self.format_missing_participants()}"
            )
            return self.fail_run(LossyloopError(message), ReasonCode.START_TIMEOUT)
        self._listener.on_tick(seconds if is_online else 0.0)
        if self._heartbeat_age >= HEARTBEAT_INTERVAL:
            self._listener.publish_heartbeat()
        self._advance_phase()

    def handle_connect(self) -> None:
        """Process a new connection to the broker. Peers get a full timeout to reconnect too."""
        self._reset_peer_ages()
        self._listener.publish_heartbeat()

    def request_stop(self) -> None:
        """Register a user's request to stop. The second one exits without waiting for the peers."""
        if self._is_stopping:
            self._signal_exit()
        self._is_stopping = True

    def end_run(self, outcome: Outcome) -> None:
        """End the run with `outcome`, unless it has ended already."""
        if self.outcome is not None:
            return
        self.outcome = outcome
        if self.phase != "running":
            self._signal_exit()
        if self.phase != "asking":
            self.phase = "ended"
            self._listener.on_end()
            self._listener.publish_heartbeat()

    def fail_run(self, error: LossyloopError, reason_code: ReasonCode) -> None:
        """Abort the run because of this participant's `error`. Before `running` it is the `join_error`."""
        if self.phase in ("asking", "waiting", "ready"):
            self.join_error = error
        self.end_run(Outcome.from_reason(reason_code, f"the {self._role} failed: {error}", role=self._role))

    def remove_peer(self, role: str) -> None:
        """Continue the run without the peer in `role`."""
        del self.peers[role]

    def expire_peer(self, role: str) -> None:
        """Time out the peer in `role` now, because its process is known to have exited."""
        self._status_ages[role] = math.inf

    def create_heartbeat(self) -> Status:
        """Return the status to publish now, and restart the heartbeat interval."""
        self._heartbeat_age = 0.0
        settings = self.settings
        status = Status(settings.instance, self.phase, settings.fingerprint, self.peers, outcome=self.outcome)
        if self.phase in ("waiting", "ready"):
            status.source_digests = dict(settings.source_digests)
        if self.phase == "waiting":
            status.missing = self._get_missing_roles() + self._listener.get_missing_devices()
        return status

    # Queries

    def is_live(self, role: str) -> bool:
        """Return whether the participant in `role` has sent a heartbeat within `LIVENESS_TIMEOUT`."""
        return role in self._status_ages and self._status_ages[role] < LIVENESS_TIMEOUT

    def has_timed_out(self, role: str) -> bool:
        """Return whether the peer in `role` has not ended, and sent no heartbeat for `peer_timeout`."""
        return not self._has_ended(role) and self._status_ages[role] > self.settings.peer_timeout

    def have_all_peers_ended(self) -> bool:
        """Return whether every peer has reported the phase `ended`."""
        return all(map(self._has_ended, self.peers))

    def create_timeout_outcome(self, role: str) -> Outcome:
        """Return the outcome of a run in which the peer in `role` has timed out."""
        reason = f"the {role} sent no heartbeat for clock.timeout={self.settings.peer_timeout:g} s"
        return Outcome.from_reason(ReasonCode.PEER_TIMEOUT, reason, role=role)

    def format_missing_participants(self) -> str:
        """List the roles and devices that block the start, including the devices that peers wait for."""
        devices = [name for status in self.statuses.values() for name in status.missing if name not in ROLES]
        missing = devices + self._get_missing_roles() + self._listener.get_missing_devices()
        return ", ".join(missing) or "handshake replies"

    # Transitions

    def _receive_handshake_status(self, role: str, status: Status, retained: bool) -> None:
        settings = self.settings
        self._unconfirmed_roles.discard(role)
        if status.phase == "ended":
            self._status_ages.pop(role, None)
        elif retained:
            self._unconfirmed_roles.add(role)
        elif self._is_excluded_by(role, status):
            error = BadInput(f"the run id {settings.run_id!r} is in use by a live run; choose another")
            self.fail_run(error, ReasonCode.RUN_ID_IN_USE)
        elif status.fingerprint != settings.fingerprint:
            error = BadInput(
                f"the {role} of run {settings.run_id!r} has a different scenario; "
                "start every node with the same file and the same --set options"
            )
            self.fail_run(error, ReasonCode.SCENARIO_MISMATCH)
        elif name := find_differing_source(settings.source_digests, status.source_digests):
            error = BadInput(
                f"the {role} of run {settings.run_id!r} has a different copy of {name}; "
                "give every node the same files"
            )
            self.fail_run(error, ReasonCode.SCENARIO_MISMATCH)
        elif role != self._role:
            self.statuses[role] = status
            self._status_ages[role] = 0.0

    def _is_excluded_by(self, role: str, status: Status) -> bool:
        """Return whether `status` shows that this participant's role belongs to another instance."""
        if status.phase == "running" and status.peers.get(self._role) != self.settings.instance:
            return True
        # Of two instances that claim a role concurrently, the one with the lower identifier keeps it.
        return role == self._role and (self.phase == "asking" or status.instance < self.settings.instance)

    def _advance_phase(self) -> None:
        if self.has_exited:
            return
        # The broker delivers retained statuses before the echo, so all of them have arrived by then.
        if (
            self.phase == "asking"
            and self._has_echo
            and (not self._unconfirmed_roles or self._uptime > LIVENESS_TIMEOUT)
        ):
            self.phase = "waiting"
            self._listener.publish_heartbeat()
        if self.phase in ("waiting", "ready"):
            if self._role == "plant":
                self._advance_leader_handshake()
            else:
                self._advance_follower_handshake()
        if self.phase == "running" and not self._has_started and all(map(self._is_running, self.peers)):
            self._has_started = True
            self._listener.on_start()
        if self.phase == "ended":
            has_active_peer = not all(
                self._has_ended(role) or self.has_timed_out(role) for role in self.peers
            )
            if not (has_active_peer and self._listener.should_wait_for_peers()):
                self._signal_exit()

    def _advance_leader_handshake(self) -> None:
        if self._get_missing_roles() or self._listener.get_missing_devices():
            return
        instance = self.settings.instance
        live = {role: status for role, status in self.statuses.items() if self.is_live(role)}
        if all(status.peers.get("plant") == instance for status in live.values()):
            self._join_run({role: status.instance for role, status in live.items()} | {"plant": instance})

    def _advance_follower_handshake(self) -> None:
        if not self.is_live("plant"):
            return
        plant = self.statuses["plant"]
        if plant.phase == "running" and plant.peers.get(self._role) == self.settings.instance:
            self._join_run(plant.peers)
        elif plant.phase == "waiting" and plant.nominal and self.peers.get("plant") != plant.instance:
            if not self._has_model:
                self._listener.on_plant_model(plant.nominal)
                self._has_model = True
            if not self._listener.get_missing_devices():
                self.phase, self.peers = "ready", {"plant": plant.instance}
                self._listener.publish_heartbeat()

    def _join_run(self, peers: dict[str, str]) -> None:
        self.phase = "running"
        self.peers = {role: instance for role, instance in peers.items() if role in ROLES}
        self._reset_peer_ages()
        self._listener.on_join()
        self._listener.publish_heartbeat()

    def _check_broker_timeout(self, seconds: float) -> None:
        timeout = LIVENESS_TIMEOUT if self._is_stopping else self.settings.broker_timeout
        if self._echo_age > timeout:
            self._signal_exit()
            message = (
                f"could not reach the broker for clock.broker_timeout={self.settings.broker_timeout:g} s"
            )
            self.fail_run(LossyloopError(message), ReasonCode.BROKER_TIMEOUT)
        elif (
            self._echo_age >= CONNECTION_RESET_INTERVAL
            and self._echo_age % CONNECTION_RESET_INTERVAL < seconds
        ):
            self._listener.reset_connection()  # once in each interval

    def _signal_exit(self) -> None:
        if not self.has_exited:
            self.has_exited = True
            self._listener.on_exit()

    def _reset_peer_ages(self) -> None:
        self._status_ages |= {role: 0.0 for role in self.peers if role != self._role}

    def _get_missing_roles(self) -> list[str]:
        return [role for role in self.required_roles if role != self._role and not self.is_live(role)]

    def _is_running(self, role: str) -> bool:
        return role == self._role or (role in self.statuses and self.statuses[role].phase == "running")

    def _has_ended(self, role: str) -> bool:
        return role == self._role or (role in self.statuses and self.statuses[role].phase == "ended")
