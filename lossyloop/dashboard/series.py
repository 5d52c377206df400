"""The selection of the history columns that each chart shows, with their labels and styles."""

import re
from dataclasses import dataclass

from lossyloop.dashboard.colours import RUN_PALETTES
from lossyloop.dashboard.formatting import format_percentage
from lossyloop.dashboard.signal_labels import SignalGroup, SignalLabels
from lossyloop.dashboard.timeline import Timeline, Track
from lossyloop.formatting.figures import COLOURS, format_subscript

# Each shows the column of its name, which is 0 while a component is inactive.
ACTIVITY_CHARTS = ("buffer_offset", "filtered")
_MAX_SERIES = 6
_MAX_INPUTS = _MAX_SERIES // 2  # each input has two series: commanded and applied
_GAIN_COLUMN = re.compile(r"K(\d+)_(\d+)")


@dataclass(frozen=True)
class Series:
    """One line of a chart. A `stepped` line holds each value until the next.

    One without a `label` has no legend entry.
    """

    track: Track
    column: str
    label: str
    colour: str
    stepped: bool = False
    dashed: bool = False


def select_series(chart: str, timeline: Timeline, *, overlaid: bool) -> list[Series]:
    """Return the series of `chart` for all runs. If `overlaid`, each run uses its own palette."""
    return [
        series
        for track in timeline.tracks
        for series in _select_track_series(chart, track, RUN_PALETTES[track.index] if overlaid else COLOURS)
    ]


def format_chart_hint(chart: str, all_series: list[Series], timeline: Timeline) -> str:
    """Return a caption such as "the first 6 of 10" or "12% of steps", or "" if `chart` needs none."""
    if chart in ACTIVITY_CHARTS:
        percentages = [format_percentage(_compute_active_fraction(series)) for series in all_series]
        return f"{' | '.join(dict.fromkeys(percentages))} of steps"
    total = 0
    for track in timeline.tracks:
        layout = track.history.layout
        counts = {"state": layout.n, "input": layout.m, "gain": layout.n * layout.m}
        total = max(total, track.history.count_components("y") if chart == "output" else counts.get(chart, 0))
    limit = _MAX_INPUTS if chart == "input" else _MAX_SERIES
    return f"the first {limit} of {total}" if total > limit else ""


def _compute_active_fraction(series: Series) -> float | None:
    values = series.track.get_column(series.column)
    known_count = int((values >= 0).sum())
    return int((values > 0).sum()) / known_count if known_count else None


def _has_activity_chart(chart: str, track: Track) -> bool:
    if not track.history.has_column(chart):
        return False
    if chart == "filtered":
        return True
    controller = track.run.controller
    return bool((controller and controller.packet_length > 1) or (track.get_column(chart) > 0).any())


def _select_track_series(chart: str, track: Track, colours: tuple[str, ...]) -> list[Series]:
    if chart == "output":
        return _select_output_series(track, colours)
    if chart == "state":
        return _select_state_series(track, colours)
    if chart == "input":
        return _select_input_series(track, colours)
    if chart == "gain":
        return _select_gain_series(track, colours)
    if chart in ACTIVITY_CHARTS:
        return (
            [Series(track, chart, "", colours[0], stepped=True)] if _has_activity_chart(chart, track) else []
        )
    if chart == "sector" and not (track.get_column("sector") > 0).any():
        return []
    if chart == "round_trip" and not track.reader.realtime:
        return []
    return [Series(track, chart, "", colours[0])]


def _get_labels(track: Track) -> SignalLabels:
    return track.run.plant.signals if track.run.plant else SignalLabels()


def _select_vector_series(
    track: Track, name: str, group: SignalGroup, colours: tuple[str, ...]
) -> list[Series]:
    labels, count = _get_labels(track), min(track.history.count_components(name), _MAX_SERIES)
    return [Series(track, f"{name}{i + 1}", labels.format_label(group, i), colours[i]) for i in range(count)]


def _select_dashed_series(track: Track, name: str, label: str, colours: tuple[str, ...]) -> list[Series]:
    """Return a dashed line in the colour of each component. They share one legend entry."""
    count = min(track.history.count_components(name), _MAX_SERIES)
    return [
        Series(track, f"{name}{i + 1}", label if i == 0 else "", colours[i], stepped=name == "r", dashed=True)
        for i in range(count)
    ]


def _select_output_series(track: Track, colours: tuple[str, ...]) -> list[Series]:
    outputs = _select_vector_series(track, "y", "output", colours)
    return outputs + _select_dashed_series(track, "r", "reference", colours)


def _select_state_series(track: Track, colours: tuple[str, ...]) -> list[Series]:
    states = _select_vector_series(track, "x", "state", colours)
    return states + _select_dashed_series(track, "xhat", "estimate", colours)


def _select_input_series(track: Track, colours: tuple[str, ...]) -> list[Series]:
    input_count, labels = track.history.layout.m, _get_labels(track)
    has_prefix = bool(input_count > 1 or labels.inputs or labels.input_units)
    all_series = []
    for i in range(min(input_count, _MAX_INPUTS)):
        prefix = labels.format_label("input", i) + " " if has_prefix else ""
        all_series += [
            Series(track, f"u{i + 1}", f"{prefix}commanded", colours[i], stepped=True, dashed=True),
            Series(track, f"applied{i + 1}", f"{prefix}applied", colours[i], stepped=True),
        ]
    return all_series


def _select_gain_series(track: Track, colours: tuple[str, ...]) -> list[Series]:
    matches = filter(None, map(_GAIN_COLUMN.fullmatch, track.history.column_names))
    return [
        Series(
            track, match[0], format_subscript("K", int(match[1]) - 1, int(match[2]) - 1), colour, stepped=True
        )
        for match, colour in zip(matches, colours[:_MAX_SERIES], strict=False)
    ]
