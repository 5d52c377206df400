"""A run's card: its status, the block diagram of its loop, its metrics and, for some plants, an animation."""

from typing import NamedTuple

from nicegui import ui

from lossyloop.dashboard.canvas import Frame
from lossyloop.dashboard.formatting import (
    MISSING_VALUE,
    PACKET_NAMES,
    format_number,
    format_percentage,
    truncate_text,
)
from lossyloop.dashboard.metrics import METRIC_LABELS, compute_metrics
from lossyloop.dashboard.monitored_run import MonitoredRun
from lossyloop.dashboard.pendulum import PENDULUM_COLUMNS, draw_pendulum
from lossyloop.dashboard.timeline import Track
from lossyloop.dashboard.widgets import create_canvas, create_container, create_label, set_data_attribute

_MAX_TEXT_LENGTH = 300
_MAX_DETAIL_LENGTH = 40
_ARROW_CLASSES = {"sensor": "right", "actuator": "left", "ack": "right dashed"}
_STATUS_MESSAGES = {
    "dead": "The plant has stopped sending heartbeats.",
    "diverged": "The state exceeded its bound.",
    "unknown": "No heartbeat has been received yet.",
    "starting": "The nodes have not completed their handshake.",
}


class _NodeBlock(NamedTuple):
    container: ui.element
    detail: ui.label
    health: ui.label


class RunCard:
    """The card of the displayed run at `index`, with `colour` as its accent."""

    def __init__(self, index: int, colour: str) -> None:
        self._canvas_name, self._colour = f"pendulum{index}", colour
        self._node_blocks: dict[str, _NodeBlock] = {}
        self._link_arrows: dict[str, ui.label] = {}
        self._metric_values: dict[str, ui.element] = {}
        self._metric_labels: dict[str, ui.label] = {}
        with create_container("run card", "section").style(f"--run: {colour}") as self.container:
            with create_container("heading"):
                self._id_label = create_label("", "id")
                self._status_label = create_label("", "state")
                self._description_label = create_label("", "description")
                self._step_counter = create_container("step")
            self._notice_label = create_label("", "notice")
            self._create_diagram()
            create_canvas(self._canvas_name, "The pendulum").classes("pendulum")
            with create_container("metrics"):
                for name, label in METRIC_LABELS.items():
                    with create_container("metric"):
                        self._metric_values[name] = create_container("value").props(f"data-metric={name}")
                        self._metric_labels[name] = create_label(label, "label")

    def update_labels(self, run: MonitoredRun) -> None:
        """Update the elements that depend only on heartbeats."""
        plant, status = run.plant, run.status
        set_data_attribute(self.container, "run", run.id)
        self._id_label.text, self._status_label.text = run.id, status
        set_data_attribute(self._status_label, "state", status)
        description = " · ".join(filter(None, [plant.description, plant.name])) if plant else ""
        self._description_label.text = truncate_text(description, _MAX_TEXT_LENGTH)
        reason = run.outcome.reason if run.outcome else ""
        notice = f"{reason[:1].upper()}{reason[1:]}." if reason else _STATUS_MESSAGES.get(status, "")
        has_notice = run.broker_connected or run.outcome
        self._notice_label.text = truncate_text(notice, _MAX_TEXT_LENGTH) if has_notice else ""
        if plant:
            set_data_attribute(self.container, "kind", plant.kind if plant.kind in PENDULUM_COLUMNS else "")
            self._metric_labels["peak"].text = "peak ‖x − x*‖" if plant.reference else METRIC_LABELS["peak"]
        self._update_node_blocks(run)
        self._update_link_arrows(run)

    def draw_metrics(self, frame: Frame, run: MonitoredRun, track: Track | None) -> None:
        """Write the step counter and the metrics into `frame`."""
        counter = f"step {run.latest_step:,}"
        if run.plant and run.plant.steps:
            counter += f" of {run.plant.steps:,}"
        frame.set_text(self._step_counter, counter)
        metrics = compute_metrics(track) if track else dict.fromkeys(METRIC_LABELS, MISSING_VALUE)
        for name, value in metrics.items():
            frame.set_text(self._metric_values[name], value)

    def draw_animation(self, frame: Frame, run: MonitoredRun, track: Track | None) -> None:
        """Draw the plant into `frame`, if it is a pendulum or a cart-pole."""
        if run.plant and run.plant.kind in PENDULUM_COLUMNS:
            canvas = frame.clear_canvas(self._canvas_name)
            if canvas and track:
                draw_pendulum(canvas, run.plant.kind, track.history, self._colour)

    def _create_diagram(self) -> None:
        with create_container("diagram"):
            self._create_node_block("plant")
            with create_container("arrows"):
                create_label("state", "arrow right")
                create_label("input", "arrow left")
            self._create_node_block("channel")
            with create_container("arrows"):
                for link, classes in _ARROW_CLASSES.items():
                    self._link_arrows[link] = create_label("", f"arrow {classes}")
            self._create_node_block("controller")

    def _create_node_block(self, role: str) -> None:
        with create_container(f"node {role}") as container:
            create_label(role.capitalize(), "role")
            detail, health = create_label("", "detail"), create_label("", "health")
        self._node_blocks[role] = _NodeBlock(container, detail, health)

    def _update_node_blocks(self, run: MonitoredRun) -> None:
        details = {"controller": run.controller.kind if run.controller else ""}
        if plant := run.plant:
            details["plant"] = f"{plant.kind}, mode {plant.mode}" if plant.mode_count > 1 else plant.kind
            details["channel"] = f"{format_number(1 / plant.period)} Hz" if plant.realtime else "lockstep"
        for role, block in self._node_blocks.items():
            block.detail.text = truncate_text(details.get(role, ""), _MAX_DETAIL_LENGTH)
            block.health.text = run.get_node_health(role)
            set_data_attribute(block.container, "health", block.health.text)

    def _update_link_arrows(self, run: MonitoredRun) -> None:
        for link, arrow in self._link_arrows.items():
            loss_rate = getattr(run.channel, link).rate if run.channel else None
            if link == "ack" and run.controller and not run.controller.acks_enabled:
                text, style = "no acks", "unused"
            elif loss_rate:
                text, style = f"{PACKET_NAMES[link]}: {format_percentage(loss_rate)} lost", "lossy"
            else:
                text, style = PACKET_NAMES[link], ""
            arrow.text = text
            set_data_attribute(arrow, "link", style)
