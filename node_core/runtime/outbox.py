"""A node's telemetry, collected into numbered batches and retransmitted until it is confirmed."""

from collections import deque
from collections.abc import Callable

from node_core.clock import read_clock
from node_core.config.changes import Change
from node_core.protocol.encoding import encode_message
from node_core.protocol.telemetry import TelemetryBatch, TelemetryRecord
from node_core.transport.broker import MAX_PAYLOAD_BYTES

_MAX_NUMBER_BYTES = 25  # of a float in JSON, with its comma
_MAX_BATCH_NUMBERS = MAX_PAYLOAD_BYTES // _MAX_NUMBER_BYTES
_FIXED_RECORD_NUMBERS = 8
_MAX_BURST_BYTES = 4 << 20
_MAX_UNCONFIRMED_BYTES = 24 << 20
_RETRANSMIT_SECONDS = 1.5


class Outbox:
    """Collects a node's records, and publishes them off the loop's critical path.

    Parameters
    ----------
    role, token
        The sender, and the run's token.
    record_width
        The approximate count of numbers in a record.
    publish
        Sends one encoded batch.

    Attributes
    ----------
    retransmits
        Whether each batch is kept and sent again until the recorder confirms it.
    batch_count
        The number of batches made so far.
    is_full
        Whether the unconfirmed batches exceed their size limit.
    changes
        The live changes for the next batch.
    """

    def __init__(self, role: str, token: str, record_width: int, publish: Callable[[bytes], None]) -> None:
        self.retransmits = False
        self.batch_count = 0
        self.is_full = False
        self.changes: list[Change] = []
        self._role, self._token, self._publish = role, token, publish
        self._records: list[TelemetryRecord] = []
        self._max_records = max(1, _MAX_BATCH_NUMBERS // (record_width + _FIXED_RECORD_NUMBERS))
        self._unconfirmed: deque[bytes] = deque()  # the last one has the number batch_count − 1
        self._unconfirmed_bytes = 0
        self._next_number = 0  # of the batch to publish next
        self._progress_time = read_clock()

    def add_record(self, record: TelemetryRecord) -> None:
        """Add a record, and publish the batch if that fills it."""
        self._records.append(record)
        if len(self._records) >= self._max_records:
            self.publish_batches()

    def publish_batches(self) -> None:
        """Close the current batch, and publish all that are due."""
        now = read_clock()
        if not self._unconfirmed:
            self._progress_time = now
        elif now - self._progress_time > _RETRANSMIT_SECONDS:
            self.restart_transmission()
        if self._records or self.changes:
            self._add_batches(self._records, self.changes)
            self._records, self.changes = [], []
        burst_bytes = 0
        while self._next_number < self.batch_count and burst_bytes < _MAX_BURST_BYTES:
            payload = self._unconfirmed[self._next_number - self.batch_count]
            self._publish(payload)
            self._next_number += 1
            burst_bytes += len(payload)
        self.confirm_batches(0 if self.retransmits else self._next_number)

    def confirm_batches(self, received_count: int) -> None:
        """Release the first `received_count` batches."""
        while self._unconfirmed and self._oldest_number < received_count:
            self._unconfirmed_bytes -= len(self._unconfirmed.popleft())
            self._progress_time = read_clock()
        self._next_number = max(self._next_number, self._oldest_number)
        self.is_full = self._unconfirmed_bytes > _MAX_UNCONFIRMED_BYTES

    def restart_transmission(self) -> None:
        """Publish again from the oldest unconfirmed batch."""
        self._next_number = self._oldest_number
        self._progress_time = read_clock()

    @property
    def _oldest_number(self) -> int:
        return self.batch_count - len(self._unconfirmed)

    def _add_batches(self, records: list[TelemetryRecord], changes: list[Change]) -> None:
        """Queue one batch, or several if one would exceed `MAX_PAYLOAD_BYTES`."""
        payload = encode_message(TelemetryBatch(self._role, self._token, self.batch_count, records, changes))
        item_count = len(changes) + len(records)
        if len(payload) > MAX_PAYLOAD_BYTES and item_count > 1:
            # Changes go first, so that the recorder has each before the steps that it affects.
            change_count = min(len(changes), item_count // 2)
            record_count = item_count // 2 - change_count
            self._add_batches(records[:record_count], changes[:change_count])
            self._add_batches(records[record_count:], changes[change_count:])
            return
        # Padding to one of a few sizes lets the codec reuse its cached packet headers.
        if len(payload) < MAX_PAYLOAD_BYTES:
            payload = payload.ljust(len(payload) | (1 << len(payload).bit_length() - 4) - 1)
        self._unconfirmed.append(payload)
        self._unconfirmed_bytes += len(payload)
        self.batch_count += 1
