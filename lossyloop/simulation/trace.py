"""One step of one run, as it goes into trace.csv and timing.csv. None stands for an unknown value."""

from collections.abc import Sequence
from typing import Any

import msgspec

from node_core.packets import CAUSES, NO_COMMAND, NONE
from node_core.protocol.telemetry import CommandLinkRecord, PlantStepRecord, Values, number_columns


class Timing(msgspec.Struct, gc=False):
    """A row of timing.csv: what the wall clock decided. The field names are its column names.

    Attributes
    ----------
    jitter
        The seconds by which tick k was late.
    round_trip
        The seconds from state k leaving the plant to command k reaching it.
    seen, relayed, acks, used, lag, cause
        What a replay needs; see `channel.replay`.
    observations
        Likewise. It is a column only for a controller that predicts.
    """

    k: int
    jitter: float | None
    round_trip: float | None
    seen: int
    relayed: int
    acks: int
    used: int
    lag: float
    cause: int
    observations: int = 0


class Row(msgspec.Struct, gc=False):
    """A row of trace.csv.

    Attributes
    ----------
    sector
        M₂ of the adaptive quantizer, or 0 without a command.
    controller_values, plant_values
        The values of the columns that those components declare.
    measurement
        The measurement that reached the controller in this step, or nothing.
    cost, norm, peak
        As of the end of the step.
    command_index
        The command that the plant applied in this step, which may be a late one, or `NO_COMMAND`.
    grants
        The row of grants.csv without k, if the loop shares a medium.
    """

    k: int
    x: Values
    u: Values
    v: Values
    applied: Values
    cause: int
    sector: float
    controller_values: Values
    plant_values: Values
    cost: float | None
    norm: float | None
    peak: float | None
    timing: Timing | None = None
    measurement: Values = ()
    command_index: int = NO_COMMAND
    grants: Sequence[int] = ()


def build_row(
    plant: PlantStepRecord,
    command: CommandLinkRecord | None,
    controller_values: Values,
    cause: int,
    measurement: Values = (),
) -> Row:
    """Combine the components' records of one step. `command` is None if the channel has no record of one."""
    u: Values
    v: Values
    if command and command.u and command.v:
        u, v, sector = command.u, command.v, command.sector
    else:
        is_unknown = plant.delivered and command is None
        u = v = [None if is_unknown else 0.0] * len(plant.applied)
        sector = 0.0
    return Row(
        plant.k,
        plant.x,
        u,
        v,
        plant.applied,
        cause,
        sector,
        controller_values,
        plant.values,
        plant.cost,
        plant.norm,
        plant.peak,
        None,
        measurement,
        plant.command_index,
    )


class TraceLayout(msgspec.Struct, frozen=True):
    """The columns of one run's trace: those of every run, and then those that its components declare."""

    n: int
    m: int
    period: float
    has_sector: bool
    controller_columns: tuple[str, ...]
    plant_columns: tuple[str, ...] = ()
    measurement_columns: tuple[str, ...] = ()

    @property
    def header(self) -> list[str]:
        """The column names."""
        x, u, v, applied = (
            number_columns(name, size)
            for name, size in (("x", self.n), ("u", self.m), ("v", self.m), ("applied", self.m))
        )
        sector = ["sector"] if self.has_sector else []
        common = ["k", "t", *x, *u, *v, "delivered", *applied, "cause", "cost"]
        return [*common, *sector, *self.controller_columns, *self.plant_columns, *self.measurement_columns]

    def list_cells(self, row: Row) -> list[Any]:
        """Return a row's values in the order of `header`."""
        cells: list[Any] = [row.k, round(row.k * self.period, 12), *row.x, *row.u, *row.v]
        cells += (int(row.cause == NONE), *row.applied, CAUSES[row.cause], row.cost)
        if self.has_sector:
            cells.append(row.sector)
        cells += row.controller_values
        cells += row.plant_values
        cells += row.measurement or [None] * len(self.measurement_columns)
        return cells


def encode_csv_rows(rows: list[Any]) -> bytes:
    """Encode rows of numbers and plain words as CSV. Each float is the shortest text that reads back exactly.

    The JSON encoder makes that text ten times as fast as `repr` does.
    """
    if not rows:
        return b""
    text = msgspec.json.encode(rows)[2:-2]
    return text.replace(b"],[", b"\n").replace(b'"', b"").replace(b"null", b"nan") + b"\n"
