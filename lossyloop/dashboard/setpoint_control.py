"""The control that changes `reference.value`."""

from nicegui import ui

from lossyloop.dashboard.change_sender import SendChange
from lossyloop.dashboard.monitored_run import MonitoredRun
from lossyloop.dashboard.signal_labels import SignalLabels
from lossyloop.dashboard.widgets import create_button, create_container, create_label

_MAX_FIELDS = 12  # further outputs keep their setpoints
_SIGNIFICANT_DIGITS = 6


class SetpointControl:
    """A number field for each output. All are sent together, as only some combinations may be reachable."""

    def __init__(self, send_change: SendChange) -> None:
        self._send_change = send_change
        self._runs: list[MonitoredRun] = []
        self._fields: list[ui.number] = []
        self._fields_key: tuple[str, int, SignalLabels] | None = None  # the run and outputs that they are for
        self._is_editing = False  # while true, heartbeats do not overwrite the fields
        with create_container("group").props("data-control=setpoint") as self._container:
            with create_container("line"):
                create_label("Setpoint", "title")
                create_button("Apply", "flag").on_click(self._on_submit)
            self._field_container = create_container("fields")
        self._container.visible = False

    def update_targets(self, live_runs: list[MonitoredRun]) -> None:
        """Target the first run that has a reference, and the others with as many outputs."""
        runs = [run for run in live_runs if _get_reference(run)]
        self._runs = [run for run in runs if len(_get_reference(run)) == len(_get_reference(runs[0]))]
        self._container.visible = bool(runs)
        if runs and (plant := runs[0].plant):
            output_count = len(_get_reference(runs[0]))
            if self._fields_key != (runs[0].token, output_count, plant.signals):
                self._fields_key = runs[0].token, output_count, plant.signals
                self._create_fields(plant.signals, min(output_count, _MAX_FIELDS))
                self.update_values()

    def update_values(self) -> None:
        """Show the first run's current setpoint, unless the user is entering one."""
        if self._runs and not self._is_editing:
            for field, value in zip(self._fields, _get_reference(self._runs[0]), strict=False):
                field.value = _round_setpoint(value)

    def _create_fields(self, labels: SignalLabels, count: int) -> None:
        self._fields, self._is_editing = [], False
        with self._field_container.clear():
            for index in range(count):
                with create_container("line"):
                    create_label(labels.format_label("output", index), "field-name")
                    field = ui.number(step=0.1).props(f'dense outlined aria-label="Setpoint {index + 1}"')
                field.on("focus", self._on_edit, []).on("keydown", self._on_edit, [])
                field.on("keyup.enter", self._on_submit, [])
                self._fields.append(field)

    def _on_edit(self) -> None:
        self._is_editing = True

    async def _on_submit(self) -> None:
        self._is_editing = False
        if self._runs:
            values = list(_get_reference(self._runs[0]))
            for index, field in enumerate(self._fields):
                if field.value != _round_setpoint(values[index]):  # an unedited one keeps all its digits
                    values[index] = field.value
            await self._send_change("reference.value", values, self._runs)


def _get_reference(run: MonitoredRun) -> tuple[float | None, ...]:
    return (run.plant.reference or ()) if run.plant else ()


def _round_setpoint(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
