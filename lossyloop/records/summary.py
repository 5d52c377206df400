"""Building the content of summary.json. This module writes no file."""

from collections.abc import Sequence
from typing import Any

import msgspec

from channel.recordings.trace_loss import TraceLossConfig
from lossyloop import __version__
from lossyloop.analysis.cost_split import split_learning_cost
from lossyloop.analysis.notes import NoteCode, build_limit_notes
from lossyloop.records.files import FORMAT_VERSION
from lossyloop.records.metrics import (
    LateCommandCounter,
    PlantColumnAccumulator,
    SummaryAccumulator,
    has_grown,
)
from lossyloop.simulation.loop import Loop
from lossyloop.simulation.trace import Row
from node_core.config.changes import Change
from node_core.config.channel_config import LINK_NAMES
from node_core.protocol.status import Outcome
from node_core.protocol.telemetry import Values


class SummaryBuilder:
    """Builds the summary of a run from its rows.

    Parameters
    ----------
    loop : Loop
        Describes the run, and is never stepped here. It must not have been stepped yet.
    realtime : bool
        Whether the rows carry timing.

    Attributes
    ----------
    controller_report : dict
        The controller's entries. The caller replaces it when the controller reports.
    channel_report : dict
        Likewise the channel's.
    extra_entries : dict
        Further entries, such as `run_id`.
    """

    def __init__(self, loop: Loop, *, realtime: bool) -> None:
        self.controller_report = loop.controller.build_report()
        self.channel_report = loop.network.build_report()
        self.extra_entries: dict[str, Any] = {}
        self._loop = loop
        self._realtime = realtime
        self._accumulator = SummaryAccumulator(shares_medium=loop.context.shares_medium)
        self._last_controller_values: Values = ()
        self._limit_notes = build_limit_notes(loop)
        self._scheduled_changes = loop.list_scheduled_changes()
        model = loop.plant.model
        self._bits_per_step = {
            name: link.quantizer.count_bits(model.p if name == "sensor" else model.m)
            for name, link in loop.network.links.items()
        }
        # A device decides for itself whether it applies a late command.
        self._is_device = loop.context.is_external("plant")
        applies_late = self._is_device or loop.plant.config.on_late == "apply"
        self._late_commands = LateCommandCounter(applies_late=applies_late)
        self._plant_columns = PlantColumnAccumulator(loop.plant.trace_columns, model.p, loop.context.period)
        self._initial_norm: float | None = None if self._is_device else loop.plant.norm.item()
        self._description = _describe_loop(loop)

    @property
    def step_count(self) -> int:
        """The number of rows added."""
        return self._accumulator.step_count

    def add_rows(self, rows: list[Row]) -> None:
        """Accumulate the next rows."""
        self._accumulator.add_rows(rows)
        self._late_commands.add_rows(rows)
        self._plant_columns.add_rows(rows)
        if self._initial_norm is None and rows:
            self._initial_norm = rows[0].peak
        for row in reversed(rows):
            if None not in row.controller_values:
                self._last_controller_values = row.controller_values
                break

    def build_summary(
        self, outcome: Outcome, elapsed_seconds: float, live_changes: Sequence[Change], notes: Sequence[str]
    ) -> dict[str, Any]:
        """Return the summary of the rows added so far.

        Parameters
        ----------
        outcome : Outcome
            Gives `status`, `reason`, `reason_code` and `reason_role`.
        elapsed_seconds : float
            The wall-clock duration of those steps.
        live_changes : sequence of Change
            The changes that were injected while the run was in progress.
        notes : sequence of str
            Appended to the notes about the loop.
        """
        loop, step_count = self._loop, self.step_count
        metrics = self._accumulator.compute_metrics()
        report = self._complete_report(metrics["cost"], live_changes)
        loop_notes = [*(note.text for note in self._limit_notes), *report.pop("notes", [])]
        has_drop_note = any(note.code == NoteCode.DISCARDED_COMMANDS for note in self._limit_notes)
        if loop.plant.config.on_late == "drop" and not (self._is_device or has_drop_note):
            loop_notes += _build_drop_notes(metrics)
        changes = [*self._scheduled_changes, *live_changes]
        applied_changes = [change for change in changes if change.step < step_count]
        return {
            "format": FORMAT_VERSION,
            "status": outcome.status,
            "reason": outcome.reason or None,
            "reason_code": outcome.reason_code,
            "reason_role": outcome.role,
            "scenario": loop.context.scenario.name,
            "controller": loop.controller.config.kind,
            "mode": "realtime" if self._realtime else "lockstep",
            **metrics,
            "initial_norm": self._initial_norm,
            "grew": self._has_grown(metrics["final_norm"]),
            "late_commands": self._late_commands.compute_counts(),
            "on_late": None if self._is_device else loop.plant.config.on_late,
            **self._plant_columns.compute_metrics(diverged=outcome.status == "diverged"),
            **report,
            "steps_per_second": step_count / elapsed_seconds if elapsed_seconds else None,
            **(self._accumulator.compute_timing_metrics() if self._realtime else {}),
            "bits_per_step": self._bits_per_step,
            "packets": self._get_packet_counts(),
            **({"medium": self.channel_report["medium"]} if "medium" in self.channel_report else {}),
            **self._description,
            "changes": sorted(applied_changes, key=lambda change: change.step),
            "notes": [*loop_notes, *notes],
            **self.extra_entries,
            "version": __version__,
        }

    def _has_grown(self, final_norm: float | None) -> bool:
        if self._initial_norm is None or final_norm is None:
            return False
        return bool(has_grown(self._initial_norm, final_norm))

    def _get_packet_counts(self) -> dict[str, Any]:
        """Return each link's traffic. The channel node sends acknowledgements even if nobody takes them."""
        packets, loop = self.channel_report["packets"], self._loop
        if loop.controller.subscribes_acks or loop.context.is_external("controller"):
            return packets
        return packets | {"ack": dict.fromkeys(packets["ack"], 0)}

    def _complete_report(self, cost: float | None, live_changes: Sequence[Change]) -> dict[str, Any]:
        """Return the controller's report, with the last recorded gain and the exploitation cost."""
        report = dict(self.controller_report)
        values, model = self._last_controller_values, self._loop.plant.model
        if self._loop.controller.law.adapts and values:
            report["gain"] = [values[i * model.n : (i + 1) * model.n] for i in range(model.m)]
        if "learning" in report:
            report["learning"] = split_learning_cost(
                report["learning"], cost, self._loop, self.step_count, live_changes
            )
        return report


def _build_drop_notes(metrics: dict[str, Any]) -> list[str]:
    if metrics["delivered"] or not metrics["lost"]["late"]:
        return []
    return [
        'No command arrived within its step, and plant.on_late="drop" discarded all the late ones, so the '
        'plant ran open loop. plant.on_late="apply" uses them.'
    ]


def _describe_loop(loop: Loop) -> dict[str, Any]:
    """Return `operating_point`, `signals`, `triggers` and `recordings`, without the empty ones."""
    links = {name: getattr(loop.config.channel, name) for name in LINK_NAMES}
    losses = [(f"channel.{name}.loss", link.loss) for name, link in links.items()]
    losses += [(change.key, change.value) for change in loop.config.change]
    recordings = {
        (key, loss.file): {
            "key": key,
            "file": loss.file.name.encode(errors="replace").decode(),
            **loss.read_packets().build_report(),
        }
        for key, loss in losses
        if isinstance(loss, TraceLossConfig)
    }
    signal_names = msgspec.structs.asdict(loop.plant.signal_names)
    point = loop.plant.model.operating_point
    description = {
        "operating_point": {key: getattr(point, key).tolist() for key in ("x", "u", "y")} if point else None,
        "signals": {key: list(map(str, names)) for key, names in signal_names.items() if names},
        "triggers": {name: link.trigger.kind for name, link in links.items() if link.trigger},
        "recordings": list(recordings.values()),
    }
    return {key: value for key, value in description.items() if value}
