"""The control panel. Each control sends one change to all displayed live runs, then shows their settings."""

import functools
import math
from typing import Any

from nicegui import events, ui

from lossyloop.dashboard.access import MISSING_TOKEN_MESSAGE
from lossyloop.dashboard.change_log import ChangeLog
from lossyloop.dashboard.change_sender import ChangeSender
from lossyloop.dashboard.formatting import (
    PACKET_NAMES,
    format_burst_length,
    format_duration,
    format_packet_length,
    format_percentage,
    format_quantizer,
)
from lossyloop.dashboard.link_settings import QUANTIZER_PRESETS, build_loss_setting, compute_loss_limits
from lossyloop.dashboard.medium_control import MediumControl
from lossyloop.dashboard.monitored_run import MonitoredRun, compute_synchronized_lag
from lossyloop.dashboard.node_metadata import LinkMetadata
from lossyloop.dashboard.setpoint_control import SetpointControl
from lossyloop.dashboard.slider import Slider
from lossyloop.dashboard.widgets import create_button, create_container, create_label, set_data_attribute
from node_core.clock import read_clock

_LINK_LABELS = {link: f"{name.capitalize()}s" for link, name in PACKET_NAMES.items()}
_KICK_SIZES = {"pendulum": 0.5, "cart-pole": 0.1}
_DEFAULT_KICK_SIZE = 3
_DEFAULT_OUTAGE_SECONDS = 0.2
_MIN_DEFAULT_OUTAGE_PACKETS = 10
_DELAY_TICKS_PER_PERIOD = 10
_MAX_DELAY_PERIODS = 4
_MAX_BURST_LENGTH = 20
_MAX_PACKET_LENGTH = 10
_INPUT_HOLD_SECONDS = 1.5  # a control keeps the user's value for this long, until heartbeats report it
_LIMIT_LABEL_FLIP_FRACTION = 0.7  # beyond this slider position, the label is left of the limit marker


class ViewOnlyPanel:
    """The sidebar of a client without the token: the change log, and no controls."""

    def __init__(self) -> None:
        with create_container("controls card", "aside"):
            with create_container("group"):
                create_label("View only", "title")
                create_label(MISSING_TOKEN_MESSAGE, "hint")
            self._change_log = ChangeLog()

    def update_controls(self, displayed_runs: list[MonitoredRun]) -> None:
        """Show the changes of `displayed_runs`."""
        self._change_log.update_entries(displayed_runs)


class ControlPanel:
    """The sidebar with the controls and the change log."""

    def __init__(self, sender: ChangeSender) -> None:
        self._sender = sender
        self._live_runs: list[MonitoredRun] = []
        self._last_input_time = -math.inf
        self._defaults_key: tuple[str, float] | None = None  # the plant kind and period that they are for
        self._loss_sliders: dict[str, Slider] = {}
        self._limit_markers: dict[str, ui.label] = {}
        with create_container("controls card", "aside"):
            with create_container("control-groups") as self._groups:
                self._medium_control = MediumControl(self._send_change)
                self._setpoint_control = SetpointControl(self._send_change)
                self._create_loss_group()
                self._create_link_group()
                self._create_loop_group()
            self._change_log = ChangeLog()

    def update_controls(self, displayed_runs: list[MonitoredRun]) -> None:
        """Target the live runs among `displayed_runs`, and show their current settings."""
        self._live_runs = runs = [run for run in displayed_runs if run.is_live and run.plant and run.channel]
        is_disabled = not runs
        if self._groups.props.get("inert") is not is_disabled:
            self._groups.props["inert"] = is_disabled
        run_ids = f"{len(runs)} loops" if len(runs) > 2 else " and ".join(run.id for run in runs)
        self._targets_label.text = f"on {run_ids}" if runs else "no live run is shown"
        self._change_log.update_entries(displayed_runs)
        self._medium_control.update_targets(runs)
        self._setpoint_control.update_targets(runs)
        if runs:
            self._update_limit_markers()
            self._update_loop_group()
            hold_seconds = _INPUT_HOLD_SECONDS + (compute_synchronized_lag(runs[0], runs[-1]) or 0)
            if read_clock() - self._last_input_time > hold_seconds:
                self._update_settings()

    def _create_loss_group(self) -> None:
        with create_container("group"):
            with create_container("line"):
                create_label("Packet loss", "title")
                self._targets_label = create_label("", "hint")
            for link, label in _LINK_LABELS.items():
                slider = Slider(f"{link}-loss", label, 0, 100, functools.partial(self._on_loss_change, link))
                self._loss_sliders[link] = slider
                if link != "ack":
                    with slider.track:
                        self._limit_markers[link] = create_label("", "limit")

    def _create_link_group(self) -> None:
        with create_container("group"):
            self._link_toggle = ui.toggle(_LINK_LABELS, value="actuator", on_change=self._on_link_change)
            self._link_toggle.props("no-caps dense unelevated spread :ripple=false")
            self._burst_slider = Slider("burst", "Bursts", 1, _MAX_BURST_LENGTH, self._on_burst_change)
            max_delay_ticks = _MAX_DELAY_PERIODS * _DELAY_TICKS_PER_PERIOD
            self._delay_slider = Slider("delay", "Delay", 0, max_delay_ticks, self._on_delay_change)
            with create_container("line").props("data-control=quantizer"):
                create_label("Quantizer")
                self._quantizer_select = ui.select(list(QUANTIZER_PRESETS), value="none")
                self._quantizer_select.props("dense outlined options-dense aria-label=Quantizer")
                self._quantizer_select.on("update:model-value", self._on_quantizer_change, [None])
            with create_container("line"):
                create_button("Outage", "link_off").on_click(self._on_outage_click)
                self._outage_input: ui.number = ui.number(suffix="packets", min=1, precision=0)
                self._outage_input.props('dense outlined aria-label="Packets to drop"')

    def _create_loop_group(self) -> None:
        with create_container("group"):
            create_label("Plant and controller", "title")
            with create_container("line"):
                create_button("Kick", "bolt").on_click(self._on_kick_click)
                self._kick_input: ui.number = ui.number(suffix="added to x", step=0.1)
                self._kick_input.props('dense outlined aria-label="Kick size"')
            with create_container("line"):
                self._mode_button = create_button("Switch dynamics", "swap_horiz")
                self._mode_button.on_click(self._on_mode_click)
                self._acks_switch = ui.switch("Acks").props("dense left-label")
                self._acks_switch.on("update:model-value", self._on_acks_change, [None])
            self._length_slider = Slider(
                "packet-length", "Packet length", 1, _MAX_PACKET_LENGTH, self._on_length_change
            )

    @property
    def _selected_link(self) -> str:
        return str(self._link_toggle.value)

    @property
    def _shortest_period(self) -> float:
        return min((run.plant.period for run in self._live_runs if run.plant), default=1.0)

    def _get_link_metadata(self, link: str) -> list[LinkMetadata]:
        return [getattr(run.channel, link) for run in self._live_runs]

    def _list_ack_capable_runs(self) -> list[MonitoredRun]:
        return [run for run in self._live_runs if run.controller and run.controller.supports_acks]

    def _list_switchable_runs(self) -> list[MonitoredRun]:
        return [run for run in self._live_runs if run.plant and run.plant.mode_count > 1]

    def _update_settings(self) -> None:
        for link, slider in self._loss_sliders.items():
            rates = [metadata.rate for metadata in self._get_link_metadata(link)]
            slider.set_value(100 * (rates[0] or 0), [format_percentage(rate) for rate in rates])
        links = self._get_link_metadata(self._selected_link)
        burst_lengths = [metadata.mean_burst_length for metadata in links]
        self._burst_slider.set_value(burst_lengths[0], list(map(format_burst_length, burst_lengths)))
        delays = [metadata.delay for metadata in links]
        first_delay = delays[0] if isinstance(delays[0], float) else 0.0
        self._delay_slider.set_value(
            _DELAY_TICKS_PER_PERIOD * first_delay / self._shortest_period,
            [format_duration(delay) if isinstance(delay, float) else "random" for delay in delays],
        )
        self._medium_control.update_values()
        self._setpoint_control.update_values()
        self._update_quantizer_select(format_quantizer(links[0].quantizer))
        controllers = [run.controller for run in self._live_runs if run.controller]
        self._acks_switch.value = any(controller.acks_enabled for controller in controllers)
        lengths = [controller.packet_length for controller in controllers] or [1]
        self._length_slider.set_value(lengths[0], list(map(format_packet_length, lengths)))

    def _update_quantizer_select(self, current: str) -> None:
        options = list(QUANTIZER_PRESETS)
        if self._selected_link != "actuator":
            options.remove("adaptive-log")
        if current not in options:
            options.append(current)
        if options != self._quantizer_select.options:
            self._quantizer_select.set_options(options)
        self._quantizer_select.value = current

    def _update_limit_markers(self) -> None:
        limits_by_run = [
            compute_loss_limits(run.plant, run.channel, run.controller)
            for run in self._live_runs
            if run.plant and run.channel
        ]
        for link, marker in self._limit_markers.items():
            link_limits = [limits[link] for limits in limits_by_run if link in limits]
            marker.visible = bool(link_limits)
            limit = min(link_limits, default=1.0)
            label = f"critical {format_percentage(limit)}"
            if marker.text != label:
                marker.text = label
                marker.style(f"left: {limit:.2%}")
                set_data_attribute(marker, "side", "left" if limit > _LIMIT_LABEL_FLIP_FRACTION else "right")
            is_exceeded = marker.visible and (self._get_link_metadata(link)[0].rate or 0) > limit
            set_data_attribute(self._loss_sliders[link].container, "exceeded", str(is_exceeded).lower())

    def _update_loop_group(self) -> None:
        self._mode_button.enabled = bool(self._list_switchable_runs())
        self._acks_switch.enabled = bool(self._list_ack_capable_runs())
        kind = next(run.plant.kind for run in self._live_runs if run.plant)
        if self._defaults_key != (kind, self._shortest_period):
            self._defaults_key = kind, self._shortest_period
            self._kick_input.value = _KICK_SIZES.get(kind, _DEFAULT_KICK_SIZE)
            outage_packets = round(_DEFAULT_OUTAGE_SECONDS / self._shortest_period)
            self._outage_input.value = max(_MIN_DEFAULT_OUTAGE_PACKETS, outage_packets)

    async def _send_change(self, key: str, value: Any, runs: list[MonitoredRun] | None = None) -> None:
        self._last_input_time = read_clock()
        await self._sender.send_change(self._live_runs if runs is None else runs, key, value)

    async def _send_loss(self, link: str, rate: float, burst_length: float) -> None:
        self._loss_sliders[link].readout.text = format_percentage(rate)
        if link == self._selected_link:
            self._burst_slider.readout.text = format_burst_length(burst_length)
        await self._send_change(f"channel.{link}.loss", build_loss_setting(rate, burst_length))

    def _on_link_change(self) -> None:
        if self._live_runs:
            self._update_settings()

    async def _on_loss_change(self, link: str, percentage: float) -> None:
        if not self._live_runs:
            return
        if link == self._selected_link:
            burst_length = self._burst_slider.value
        else:
            burst_length = self._get_link_metadata(link)[0].mean_burst_length
        await self._send_loss(link, percentage / 100, burst_length)

    async def _on_burst_change(self, burst_length: float) -> None:
        if self._live_runs:
            link = self._selected_link
            await self._send_loss(link, self._loss_sliders[link].value / 100, burst_length)

    async def _on_delay_change(self, ticks: float) -> None:
        seconds = round(ticks / _DELAY_TICKS_PER_PERIOD * self._shortest_period, 12)
        self._delay_slider.readout.text = format_duration(seconds)
        await self._send_change(f"channel.{self._selected_link}.delay", seconds)

    async def _on_quantizer_change(self) -> None:
        if settings := QUANTIZER_PRESETS.get(self._quantizer_select.value or ""):
            await self._send_change(f"channel.{self._selected_link}.quantizer", settings)

    async def _on_outage_click(self) -> None:
        await self._send_change(f"channel.{self._selected_link}.drop", self._outage_input.value)

    async def _on_kick_click(self) -> None:
        await self._send_change("plant.kick", self._kick_input.value)

    async def _on_acks_change(self, event: events.GenericEventArguments) -> None:
        await self._send_change("controller.acks", bool(event.args), self._list_ack_capable_runs())

    async def _on_length_change(self, length: float) -> None:
        self._length_slider.readout.text = format_packet_length(round(length))
        await self._send_change("controller.packet_length", round(length))

    async def _on_mode_click(self) -> None:
        """Switch all runs to the first run's next mode."""
        runs = self._list_switchable_runs()
        if runs and (plant := runs[0].plant):
            # Stored locally, because a second click can precede the heartbeat that reports the new mode.
            plant.mode = (plant.mode + 1) % plant.mode_count
            await self._send_change("plant.switch", plant.mode, runs)
