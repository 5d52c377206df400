"""Merging the three nodes' telemetry into trace rows, and attributing each missing command to a cause."""

import math
from typing import Any

from channel.grants import DENIED, NO_PACKET
from lossyloop.simulation.trace import Row, Timing, build_row
from node_core.packets import IDLE, INJECTED, LATE, NOT_SCHEDULED, TRANSPORT, compute_cause
from node_core.protocol.telemetry import (
    CommandArrivalRecord,
    CommandLinkRecord,
    ControllerStepRecord,
    PlantStepRecord,
    SensorLinkRecord,
    TelemetryBatch,
    Values,
)

# A packet counts as lost if it has not arrived this long after its injected delay.
_GRACE_PERIOD_SECONDS = 0.25
# In the order of the parameters of the `_merge_*_records` methods.
_RECORD_TYPES = (
    PlantStepRecord,
    CommandArrivalRecord,
    SensorLinkRecord,
    CommandLinkRecord,
    ControllerStepRecord,
)


class TelemetryMerger:
    """Merges telemetry batches into rows. Each role's batches must be added in order.

    Parameters
    ----------
    realtime : bool
        Whether records can be missing, and rows carry timing.
    period : float
        The sampling period, in seconds.
    start_step : int
        The first step at which the controller sends a command.
    initial_values : sequence or None
        The controller's columns before its first step; None for a device, which sends no telemetry.
    timeout : float
        In real time, a row waits for a missing record until the plant is this many seconds ahead.

    Attributes
    ----------
    next_step : int
        The step of the next row.
    first_uncertain_step : int or None
        The first step that lacks a record which a replay needs.
    finished_roles : set of str
        The roles that will send no more batches. The caller sets it.
    run_completed : bool
        Whether the run has ended without an abort. The caller sets it.
    """

    def __init__(
        self,
        *,
        realtime: bool,
        period: float,
        start_step: int,
        initial_values: Values | None,
        timeout: float,
    ) -> None:
        self.next_step = 0
        self.first_uncertain_step: int | None = None
        self.finished_roles: set[str] = set()
        self.run_completed = False
        self._realtime = realtime
        self._start_step = start_step
        self._has_controller_telemetry = initial_values is not None
        self._controller_values: Values = initial_values or []
        self._no_sensor_grants: list[int] = []  # a NO_PACKET for each sensor group on a shared medium
        self._grace_steps = math.ceil(_GRACE_PERIOD_SECONDS / period)
        self._timeout_steps = math.ceil(timeout / period)
        self._pending_records: dict[type, dict[int, Any]] = {record_type: {} for record_type in _RECORD_TYPES}
        self._latest_steps = dict.fromkeys(self._pending_records, -1)

    def add_batch(self, batch: TelemetryBatch) -> None:
        """Store the records of a role's next batch."""
        pending_records, latest_steps = self._pending_records, self._latest_steps
        for record in batch.records:
            record_type, k = type(record), record.k
            if k > latest_steps[record_type]:
                latest_steps[record_type] = k
            if k >= self.next_step:
                pending_records[record_type].setdefault(k, record)
            elif isinstance(record, CommandLinkRecord) or (
                isinstance(record, ControllerStepRecord) and record.observation_received
            ):
                self.mark_uncertain(k)

    def skip_to(self, k: int) -> None:
        """Discard the steps before `k`. This is for a subscriber that joined late or missed a batch."""
        self.next_step = max(self.next_step, k)
        for record_type, records in self._pending_records.items():
            self._pending_records[record_type] = {
                step: record for step, record in records.items() if step >= k
            }

    def pop_rows(self) -> list[Row]:
        """Remove and return the next consecutive rows that no later record can change."""
        rows = []
        merge_records = self._merge_realtime_records if self._realtime else self._merge_lockstep_records
        plant_records, *other_records = self._pending_records.values()
        while self.next_step in plant_records:
            k = self.next_step
            row = merge_records(plant_records[k], *[records.get(k) for records in other_records])
            if row is None:
                break
            rows.append(row)
            for records in self._pending_records.values():
                records.pop(k, None)
            self.next_step += 1
        return rows

    def _merge_lockstep_records(
        self,
        plant: PlantStepRecord,
        _arrival: None,
        sensor_link: SensorLinkRecord | None,
        command_link: CommandLinkRecord | None,
        controller: ControllerStepRecord | None,
    ) -> Row | None:
        if not (sensor_link and command_link and (controller or not self._has_controller_telemetry)):
            return None
        self._controller_values = controller.values if controller else []
        idle = sensor_link.forwarded and not command_link.sent
        return self._build_row(plant, sensor_link, command_link, controller, idle, sensor_link.cause)

    def _merge_realtime_records(
        self,
        plant: PlantStepRecord,
        arrival: CommandArrivalRecord | None,
        sensor_link: SensorLinkRecord | None,
        command_link: CommandLinkRecord | None,
        controller: ControllerStepRecord | None,
    ) -> Row | None:
        if self._expects_more_records(plant, arrival, sensor_link, command_link, controller):
            return None
        if controller and controller.observation_received:
            self._controller_values = controller.values
            idle = not controller.sent
        else:
            idle = command_link is not None and not command_link.sent
            if self._has_controller_telemetry and (command_link or plant.delivered):
                self._controller_values = [None] * len(self._controller_values)
                self.mark_uncertain(plant.k)
        if plant.command_index > self._latest_steps[CommandLinkRecord]:
            self.mark_uncertain(plant.command_index)

        loss_cause = self._find_loss_cause(plant, arrival, sensor_link, controller)
        row = self._build_row(plant, sensor_link, command_link, controller, idle, loss_cause)
        row.timing = Timing(
            k=plant.k,
            jitter=plant.jitter,
            round_trip=arrival.round_trip if arrival else None,
            seen=int(controller.observation_received if controller else command_link is not None),
            relayed=int(command_link is not None),
            acks=controller.ack_bits if controller else 0,
            used=plant.command_index,
            lag=plant.lag,
            cause=row.cause,
            observations=controller.observation_bits if controller else 0,
        )
        return row

    def _find_loss_cause(
        self,
        plant: PlantStepRecord,
        arrival: CommandArrivalRecord | None,
        sensor_link: SensorLinkRecord | None,
        controller: ControllerStepRecord | None,
    ) -> int:
        """Return the cause that applies if the step's command was due and was not delivered."""
        if sensor_link and sensor_link.cause in (INJECTED, IDLE, NOT_SCHEDULED):
            return sensor_link.cause
        superseded = (sensor_link and not sensor_link.forwarded) or (
            controller and not controller.observation_received
        )
        # When a run completes, its last packets are still in flight.
        in_flight = (
            sensor_link
            and self.run_completed
            and self._latest_steps[PlantStepRecord] < plant.k + sensor_link.delay + self._grace_steps
        )
        return LATE if plant.overrun or superseded or arrival or in_flight else TRANSPORT

    def _expects_more_records(
        self,
        plant: PlantStepRecord,
        arrival: CommandArrivalRecord | None,
        sensor_link: SensorLinkRecord | None,
        command_link: CommandLinkRecord | None,
        controller: ControllerStepRecord | None,
    ) -> bool:
        """Return whether a missing record of this step can still arrive.

        Each node processes packets in ascending order, so a node that is past step k never reports step k.
        """
        k, latest_steps = plant.k, self._latest_steps
        delay = sensor_link.delay if sensor_link else 0
        if latest_steps[PlantStepRecord] - k > self._timeout_steps + delay:
            return False
        is_channel_active = "channel" not in self.finished_roles
        if not sensor_link:
            return is_channel_active and latest_steps[SensorLinkRecord] < k
        if not sensor_link.forwarded:
            return False
        if self._has_controller_telemetry and not controller:
            superseded = (
                latest_steps[ControllerStepRecord] > k
                and latest_steps[SensorLinkRecord] > k + delay + self._grace_steps
            )
            return "controller" not in self.finished_roles and not superseded
        if not command_link:
            return (
                is_channel_active
                and latest_steps[CommandLinkRecord] < k
                and (not controller or controller.sent)
            )
        is_dropped = sensor_link.cause == INJECTED or command_link.grant >= DENIED
        in_flight = command_link.sent and not (is_dropped or arrival or plant.delivered)
        return (
            in_flight
            and "plant" not in self.finished_roles
            and latest_steps[PlantStepRecord] <= command_link.channel_step + delay + self._grace_steps
        )

    def _build_row(
        self,
        plant: PlantStepRecord,
        sensor_link: SensorLinkRecord | None,
        command_link: CommandLinkRecord | None,
        controller: ControllerStepRecord | None,
        idle: bool,
        loss_cause: int,
    ) -> Row:
        command_grant = command_link.grant if command_link else NO_PACKET
        if command_grant >= DENIED:
            loss_cause = NOT_SCHEDULED
        cause = compute_cause(plant.delivered, idle or plant.k < self._start_step, loss_cause)
        row = build_row(
            plant,
            command_link,
            self._controller_values,
            int(cause),
            controller.measurement if controller else (),
        )
        if sensor_link and sensor_link.grants:
            self._no_sensor_grants = [NO_PACKET] * len(sensor_link.grants)
            row.grants = [*sensor_link.grants, command_grant]
        elif self._no_sensor_grants:
            row.grants = [*self._no_sensor_grants, command_grant]
        return row

    def mark_uncertain(self, k: int) -> None:
        """Note that a replay may differ from step `k` on."""
        if self.first_uncertain_step is None or k < self.first_uncertain_step:
            self.first_uncertain_step = k
