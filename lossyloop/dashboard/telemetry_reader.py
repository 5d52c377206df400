"""The conversion of telemetry to a history, for a subscriber that can join late or miss batches."""

from lossyloop.dashboard.history import History
from lossyloop.dashboard.node_metadata import ControllerMetadata, PlantMetadata
from lossyloop.launcher.telemetry_merger import TelemetryMerger
from lossyloop.simulation.trace import TraceLayout
from node_core.clock import read_clock
from node_core.limits import MAX_PACKET_LENGTH
from node_core.packets import CAUSES
from node_core.protocol.telemetry import (
    CommandLinkRecord,
    ControllerStepRecord,
    PlantStepRecord,
    SensorLinkRecord,
    TelemetryBatch,
    TelemetryRecord,
)

MAX_EXACT_STEP = 2**53  # steps are stored as floats
_MERGE_TIMEOUT_SECONDS = 1.0
_BUFFER_COLUMN = "buffer_offset"
# A node produces these in step order, so the first in a batch is the step at which the batch starts.
_ORDERED_RECORD_TYPES = (PlantStepRecord, SensorLinkRecord, ControllerStepRecord)


class TelemetryReader:
    """Validates one run's telemetry batches and merges them into its history.

    Parameters
    ----------
    plant : PlantMetadata
    controller : ControllerMetadata or None
        None if the controller is an external device.
    plant_step : int
        The step in the plant's last heartbeat.

    Attributes
    ----------
    history : History
    epoch : float or None
        The `read_clock()` of step 0 of a real-time run; None in lockstep and before the first row.
    """

    def __init__(self, plant: PlantMetadata, controller: ControllerMetadata | None, plant_step: int) -> None:
        columns = controller.columns if controller else ()
        # The packet length can rise during a run whose trace has no column for the buffer.
        self._plant_column_count = len(plant.columns)
        self._adds_buffer_column = _BUFFER_COLUMN not in plant.columns
        layout = TraceLayout(
            plant.n,
            plant.m,
            plant.period,
            has_sector=True,
            controller_columns=columns,
            plant_columns=(*plant.columns, _BUFFER_COLUMN) if self._adds_buffer_column else plant.columns,
            measurement_columns=controller.measurement_columns if controller else (),
        )
        self.history = History(layout)
        self.realtime = plant.realtime
        self.epoch: float | None = None
        self._merger = TelemetryMerger(
            realtime=plant.realtime,
            period=plant.period,
            start_step=controller.start_step if controller else 0,
            initial_values=[None] * len(columns) if controller else None,
            timeout=_MERGE_TIMEOUT_SECONDS,
        )
        self._next_batch_numbers: dict[str, int] = {}
        self._plant_step = 0
        self.set_plant_step(plant_step)

    def set_plant_step(self, step: int) -> None:
        """Keep only records within the history's capacity of `step`, which bounds the memory."""
        self._plant_step = step
        if self._merger.next_step < step - self.history.capacity:
            self._merger.skip_to(step)

    def add_batch(self, batch: TelemetryBatch) -> None:
        """Merge a batch, unless it has an invalid record. A missed batch leaves a gap in the history."""
        if not all(map(self._is_valid_record, batch.records)):
            return
        expected_number = self._next_batch_numbers.get(batch.role, 0)
        if batch.number > expected_number:
            steps = [record.k for record in batch.records if isinstance(record, _ORDERED_RECORD_TYPES)]
            if not steps:
                return
            self._merger.skip_to(steps[0])
        self._next_batch_numbers[batch.role] = max(expected_number, batch.number + 1)
        if self._adds_buffer_column:
            for record in batch.records:
                if isinstance(record, PlantStepRecord):
                    record.values = [*record.values, record.buffer_offset]
        self._merger.add_batch(batch)
        self._flush_rows()

    def close_role(self, role: str) -> None:
        """Stop waiting for records from `role`."""
        self._merger.finished_roles.add(role)
        self._flush_rows()

    def _flush_rows(self) -> None:
        history = self.history
        history.append_rows(self._merger.pop_rows())
        if self.realtime and history.end_step:
            # Telemetry latency is positive, so the earliest estimate is the most accurate.
            epoch = read_clock() - history.end_step * history.layout.period
            self.epoch = min(epoch, self.epoch or epoch)

    def _is_valid_record(self, record: TelemetryRecord) -> bool:
        layout = self.history.layout
        if not 0 <= record.k <= self._plant_step + self.history.capacity:
            return False
        if isinstance(record, PlantStepRecord):
            actual_sizes = len(record.x), len(record.applied), len(record.values)
            expected_sizes = layout.n, layout.m, self._plant_column_count
            return actual_sizes == expected_sizes and 0 <= record.buffer_offset < MAX_PACKET_LENGTH
        if isinstance(record, CommandLinkRecord):
            sizes = {None if part is None else len(part) for part in (record.u, record.v)}
            return sizes in ({None}, {layout.m}) and abs(record.channel_step) < MAX_EXACT_STEP
        if isinstance(record, ControllerStepRecord):
            if len(record.measurement) not in (0, len(layout.measurement_columns)):
                return False
            return len(record.values) == len(layout.controller_columns) or (
                self.realtime and not record.observation_received and not record.values
            )
        return not isinstance(record, SensorLinkRecord) or 0 <= record.cause < len(CAUSES)
