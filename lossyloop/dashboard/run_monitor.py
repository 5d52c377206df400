"""The dashboard's MQTT client, which discovers the runs on a broker and routes messages to them."""

import contextlib

import msgspec

from lossyloop.dashboard.change_sender import ChangeSender
from lossyloop.dashboard.monitored_run import MonitoredRun
from lossyloop.launcher.change_client import ChangeClient
from node_core.clock import read_clock
from node_core.errors import BadInput
from node_core.protocol.change_messages import ChangeReply
from node_core.protocol.encoding import DECODE_ERRORS
from node_core.protocol.status import decode_status
from node_core.protocol.telemetry import TelemetryBatch
from node_core.protocol.topics import NODE_MODULES, TOPIC_ROOT, Topics
from node_core.runtime.lifecycle import LIVENESS_TIMEOUT
from node_core.transport.broker import Broker
from node_core.transport.connection import Connection
from node_core.transport.dotted_topics import decode_alias

MAX_RUNS = 100
MAX_BUFFERED_RUNS = 8  # runs whose telemetry is decoded and stored
MAX_DISPLAYED_LOOPS = 24  # of one medium; they are stored too, while a page displays them
_MAX_STATUS_BYTES = 1 << 20
_SUBTOPICS = (*(f"status/{role}" for role in NODE_MODULES), "telemetry", "changed")

_decode_batch = msgspec.json.Decoder(TelemetryBatch).decode
_decode_reply = msgspec.json.Decoder(ChangeReply).decode


class RunMonitor:
    """Tracks a bounded number of runs on `broker`.

    Attributes
    ----------
    connection : Connection
        The caller must enter it, as an asynchronous context manager.
    runs : dict of str to MonitoredRun
        The known runs, by id.
    change_sender : ChangeSender
        Sends changes over the same connection.
    """

    def __init__(self, broker: Broker) -> None:
        self.runs: dict[str, MonitoredRun] = {}
        self.connection = Connection(broker, on_message=self.handle_message, on_connect=self._on_connect)
        self._change_client = ChangeClient(self.connection.publish)
        self.change_sender = ChangeSender(self._change_client)
        self._discovery_deadline = 0.0
        self._aliased_run_ids: set[str] = set()
        self._subscribe_run("+")

    @property
    def is_discovering(self) -> bool:
        """Whether a run that was live at the last connection may not have sent a heartbeat since."""
        return read_clock() < self._discovery_deadline

    def list_runs(self) -> list[MonitoredRun]:
        """Return all runs: the live ones first, and the demo first among those."""
        for run in self.runs.values():
            run.broker_connected = self.connection.connected
        return sorted(self.runs.values(), key=lambda run: (not run.is_live, run.id != "demo", run.id))

    def handle_message(self, topic: str, payload: bytes, retained: bool) -> None:
        """Route an MQTT message to its run. A malformed message is ignored."""
        run_id, _, subtopic = topic.removeprefix(f"{TOPIC_ROOT}/").partition("/")
        role, run = subtopic.removeprefix("status/"), self.runs.get(run_id)
        with contextlib.suppress(*DECODE_ERRORS, BadInput):
            if run_id != decode_alias(run_id):
                self._subscribe_aliased_run(Topics(decode_alias(run_id)).run_id)
            elif role in NODE_MODULES and len(payload) <= _MAX_STATUS_BYTES:
                run = run or MonitoredRun(Topics(run_id))
                run.handle_status(role, decode_status(payload), retained)
                if run.heartbeats and run_id not in self.runs:
                    self._add_run(run)
            elif run and subtopic == "telemetry" and not retained and self._reserve_buffer(run):
                run.handle_batch(_decode_batch(payload))
            elif run and subtopic == "changed" and not retained:
                self._change_client.handle_reply(payload)
                reply = _decode_reply(payload)
                if reply.step is not None:
                    run.log_change(reply.step, reply.key, reply.value)

    def _subscribe_run(self, topic_level: str) -> None:
        self.connection.subscribe(*(f"{TOPIC_ROOT}/{topic_level}/{subtopic}" for subtopic in _SUBTOPICS))

    def _subscribe_aliased_run(self, run_id: str) -> None:
        """Subscribe to a run whose id the wildcard does not match on this broker."""
        if run_id not in self._aliased_run_ids and len(self._aliased_run_ids) < MAX_RUNS:
            self._aliased_run_ids.add(run_id)
            self._subscribe_run(run_id)

    def _add_run(self, run: MonitoredRun) -> None:
        if len(self.runs) >= MAX_RUNS:
            evicted = _choose_run_to_evict(list(self.runs.values()), include_live=False)
            if evicted is None:
                return
            del self.runs[evicted.id]
        self.runs[run.id] = run

    def _reserve_buffer(self, run: MonitoredRun) -> bool:
        """Return whether the run's telemetry can be stored. A displayed run evicts one that is not."""
        if run.reader:
            return True
        buffered_runs = [other for other in self.runs.values() if other.reader]
        limit = MAX_BUFFERED_RUNS
        if run.group and run.is_displayed:
            limit += MAX_DISPLAYED_LOOPS
        if len(buffered_runs) < limit:
            return True
        evicted = _choose_run_to_evict(buffered_runs, include_live=run.is_displayed)
        if evicted:
            evicted.reader = None
        return evicted is not None

    def _on_connect(self) -> None:
        self._discovery_deadline = read_clock() + LIVENESS_TIMEOUT
        for run in self.runs.values():
            run.handle_reconnect()


def _choose_run_to_evict(runs: list[MonitoredRun], *, include_live: bool) -> MonitoredRun | None:
    """Return the least recently displayed run, preferring ended ones. A displayed run is never chosen."""
    candidates = [run for run in runs if not run.is_displayed and (include_live or not run.is_live)]
    return min(candidates, key=lambda run: (run.is_live, run.last_display_time), default=None)
