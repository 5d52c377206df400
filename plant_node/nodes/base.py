"""What the plant node does in every mode. It leads the handshake, and its steps are the run's clock."""

import math

import msgspec

from node_core.clock import read_clock
from node_core.config.changes import Change, Schedule, get_section, is_signal_key
from node_core.config.loader import dump_config
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.protocol.data_messages import StateMessage
from node_core.protocol.encoding import encode_message
from node_core.protocol.status import INTERRUPTED_OUTCOME, NominalModel, Outcome, Status
from node_core.protocol.telemetry import PlantStepRecord
from node_core.runtime.node import Node
from node_core.tracking import reject_missing_signal
from node_core.transport.broker import Broker
from plant_node.plant import Plant

_MAX_PUBLISHED_STATES = 20  # of a plant whose current A and B go in each heartbeat
_MAX_PUBLISHED_CHANGES = 20
_SIGNAL_LEAD_SECONDS = 0.1  # in real time, for a change of the setpoint to reach the other nodes first


class PlantNode(Node):
    """Runs a `Plant` over MQTT.

    Attributes
    ----------
    start_time
        The `read_clock` value of step 0, or None before it.
    unconfirmed_signal_changes
        The live changes of the reference or the disturbance that some node does not have yet.
    """

    role = "plant"

    def __init__(self, context: RunContext, broker: Broker, run_id: str) -> None:
        self.plant = plant = Plant(context)
        self.n, self.m = plant.model.p, plant.model.m
        self.signals = plant.objective.signals
        self.record_width = plant.model.n + self.m + len(plant.trace_columns)
        super().__init__(context, broker, run_id)
        self.k = 0
        self.start_time: float | None = None
        self.unconfirmed_signal_changes: list[Change] = []
        self._run_seconds = 0.0
        changes = [*plant.modes.scheduled_switches, *context.list_changes()][:_MAX_PUBLISHED_CHANGES]
        self._published_changes = [
            Change(change.step, change.key, change.value if isinstance(change.value, int | float) else None)
            for change in changes
        ]

    @property
    def is_finished(self) -> bool:
        """Whether the plant has made its last step."""
        return bool(self.plant.diverged) or self.plant.k == self.context.steps

    def encode_state(self) -> bytes:
        """Return the message for the current step, with the receipt for the last one."""
        plant = self.plant
        y = plant.measure_output().tolist()[0]
        if plant.receipt is None:
            message = StateMessage(0, y, plant.model.equilibrium.u.tolist(), token=self.token)
        else:
            message = StateMessage.from_receipt(plant.k, y, plant.receipt, self.token)
        if not plant.sends_measurement:
            message.x, message.silent = None, True
        elif plant.model.C is not None:
            message.x, message.y = None, y
        return encode_message(message)

    def record_step(self, record: PlantStepRecord) -> None:
        """Queue the record of the step just made, and end the run if that was its last."""
        self.k = self.plant.k
        self.outbox.add_record(record)
        if self.is_finished:
            self.end_run(self.get_final_outcome())

    def get_final_outcome(self) -> Outcome:
        """Return the outcome of a run that has made its last step."""
        return Outcome(self.plant.status)

    def on_start(self) -> None:
        """Start the run's clock."""
        self.start_time = read_clock()

    def on_end(self) -> None:
        """Stop the run's clock."""
        self._run_seconds = read_clock() - self.start_time if self.start_time else 0.0
        super().on_end()

    def get_stop_outcome(self) -> Outcome:
        """Return `completed` for an endless run, which can end in no other way."""
        is_endless = self.context.steps is None and self.plant.k > 0
        return Outcome("completed") if is_endless else INTERRUPTED_OUTCOME

    def get_change_schedule(self, key: str) -> tuple[Schedule, int]:
        """Return the plant's schedule, and its current step."""
        if get_section(key) != "plant":
            raise BadInput(f"{key[:60]} cannot be changed: the {get_section(key)} is a device")
        if not is_signal_key(key):
            return self.plant.schedule, self.plant.k
        if self.signals is None:
            reject_missing_signal(key)
        lead_steps = 1 + math.ceil(_SIGNAL_LEAD_SECONDS / self.context.period) if self.context.realtime else 0
        return self.signals.schedule, self.plant.k + 1 + lead_steps

    def on_live_change(self, change: Change) -> None:
        """Tell the other nodes of a change that they must apply at the same step."""
        if is_signal_key(change.key):
            self.unconfirmed_signal_changes.append(change)
            self.signal_change_count += 1
            self.publish_heartbeat()

    def on_peer_status(self, role: str, status: Status) -> None:
        """Stop announcing the changes that every node has."""
        if self.unconfirmed_signal_changes:
            nodes = [s for name, s in self.lifecycle.statuses.items() if name in ("channel", "controller")]
            missing_count = self.signal_change_count - min(node.signal_change_count for node in nodes)
            del self.unconfirmed_signal_changes[: len(self.unconfirmed_signal_changes) - missing_count]
        super().on_peer_status(role, status)

    def populate_status(self, status: Status) -> None:
        """Add the nominal model during the handshake, and the facts that the dashboard shows."""
        super().populate_status(status)
        if status.outcome:
            status.outcome = status.outcome.with_duration(self._run_seconds)
        plant, context, model = self.plant, self.context, self.plant.model
        if self.phase == "waiting":
            status.nominal = NominalModel.from_model(model)
        controller = self.lifecycle.statuses.get("controller")
        status.predicts = controller is not None and controller.predicts
        status.signal_changes = self.unconfirmed_signal_changes
        status.metadata = {
            "name": context.scenario.name,
            "description": context.config.description or "",
            "kind": plant.config.kind,
            "n": model.n,
            "p": model.p,
            "signals": dump_config(plant.signal_names),
            "reference": plant.objective.setpoint.tolist() if context.config.reference else None,
            "m": self.m,
            "period": context.period,
            "steps": context.steps,
            "realtime": context.realtime,
            "continuous": model.continuous,
            "mode": plant.modes.index,
            "mode_count": len(plant.modes.all_dynamics),
            "holds": plant.config.on_loss == "hold",
            "scheduled": self._published_changes,
            "columns": plant.trace_columns,
        }
        if self.membership:
            status.metadata["group"] = msgspec.structs.asdict(self.membership)
        if model.n <= _MAX_PUBLISHED_STATES:
            current = plant.dynamics.model
            status.metadata["present"] = {"A": current.A.tolist(), "B": current.B.tolist()}
