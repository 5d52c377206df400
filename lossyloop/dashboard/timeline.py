"""The alignment of the displayed runs on one time axis, and the downsampling of their columns."""

import copy
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from lossyloop.dashboard.history import History
from lossyloop.dashboard.monitored_run import MAX_SYNCHRONIZED_LAG_SECONDS, LogEntry, MonitoredRun
from lossyloop.dashboard.telemetry_reader import TelemetryReader
from lossyloop.formatting.figures import select_extreme_indices
from node_core.batch_math import Array

_MIN_WINDOW_STEPS = 40  # a few seconds of a slow loop would show almost nothing


class Marker(NamedTuple):
    """A change at a time on the timeline, in seconds."""

    time: float
    text: str


@dataclass
class Track:
    """The visible part of one run.

    Attributes
    ----------
    index : int
        The run's index among the displayed runs.
    time_offset : float
        Seconds to add to the run's own time.
    start_step : int
        The first visible step.
    window_steps : int
        The number of steps that span the timeline.
    """

    run: MonitoredRun
    reader: TelemetryReader
    index: int
    time_offset: float = 0.0
    start_step: int = 0
    window_steps: int = 1

    @property
    def history(self) -> History:
        """All stored steps of the run."""
        return self.reader.history

    def get_column(self, name: str) -> Array:
        """Return a column's values at the visible steps."""
        return self.history.get_column(name, self.start_step)

    def convert_to_times(self, steps: ArrayLike) -> Array:
        """Convert steps to seconds on the timeline."""
        return np.asarray(steps) * self.history.layout.period + self.time_offset

    def compute_change_time(self, change: LogEntry) -> float:
        """Return the time on the timeline at which a change took effect."""
        step: float = change.step or 0
        if change.changes_medium and self.run.group:
            step /= self.run.group.period_multiple
        return float(self.convert_to_times(step))

    def align_buckets(self, bucket_count: int) -> tuple[int, int]:
        """Divide the window into about `bucket_count` buckets, and return the first step and their size.

        Buckets start at multiples of their size, so that the chart does not flicker as it scrolls.
        """
        bucket_size = math.ceil(self.window_steps / bucket_count)
        remainder = self.start_step % bucket_size if self.start_step < self.history.end_step else 0
        return max(self.start_step - remainder, self.history.start_step), bucket_size

    def downsample_column(self, name: str, bucket_count: int) -> tuple[Array, Array]:
        """Return the times and values of each bucket's minimum and maximum, with a NaN for each long gap."""
        start_step, bucket_size = self.align_buckets(bucket_count)
        values = self.history.get_column(name, start_step)
        valid_indices = np.flatnonzero(~np.isnan(values))
        if not len(valid_indices):
            return values[:0], values[:0]
        filled_bucket_count = math.ceil(len(values) / bucket_size)
        if len(valid_indices) == len(values):
            indices = select_extreme_indices(values, filled_bucket_count)
        else:
            # Each NaN is replaced with the next valid value, so that it cannot hide its bucket's peak.
            positions = np.searchsorted(valid_indices, np.arange(len(values)))
            source_indices = valid_indices[np.minimum(positions, len(valid_indices) - 1)]
            extreme_indices = source_indices[
                select_extreme_indices(values[source_indices], filled_bucket_count)
            ]
            gap_indices = valid_indices[:-1][np.diff(valid_indices) > bucket_size] + 1
            indices = np.union1d(extreme_indices, gap_indices)
        return self.convert_to_times(start_step + indices), values[indices]


class Timeline:
    """A common time axis. Runs that started together are aligned by step, and others by wall-clock time.

    Parameters
    ----------
    runs : list of MonitoredRun
    window_seconds : float or None
        The visible duration, which a slow loop extends.
        If it is None, or a run is in lockstep, all stored steps are visible.

    Attributes
    ----------
    tracks : list of Track
        One for each run that has stored steps.
    start_time, end_time : float
        The visible interval in seconds.
    """

    def __init__(self, runs: list[MonitoredRun], window_seconds: float | None) -> None:
        self.tracks = tracks = [
            Track(run, run.reader, index)
            for index, run in enumerate(runs)
            if run.reader and run.reader.history.end_step
        ]
        epochs = [track.reader.epoch for track in tracks if track.reader.epoch is not None]
        for track in tracks:
            lag = 0.0 if track.reader.epoch is None else track.reader.epoch - min(epochs)
            if lag > MAX_SYNCHRONIZED_LAG_SECONDS:
                track.time_offset = round(lag, 1)
        start_times = [float(track.convert_to_times(track.history.start_step)) for track in tracks]
        end_times = [float(track.convert_to_times(track.history.end_step)) for track in tracks]
        self.start_time, self.end_time = min(start_times, default=0.0), max(end_times, default=1.0)
        if window_seconds and len(epochs) == len(tracks):
            periods = [track.history.layout.period for track in tracks]
            window_seconds = max(window_seconds, _MIN_WINDOW_STEPS * min(periods, default=0.0))
            self.start_time = max(self.start_time, self.end_time - window_seconds)
            self.end_time = self.start_time + window_seconds
        for track in tracks:
            history = track.history
            first_step = math.floor((self.start_time - track.time_offset) / history.layout.period)
            track.start_step = min(max(first_step, history.start_step), history.end_step)
            track.window_steps = max(1, round((self.end_time - self.start_time) / history.layout.period))

    def get_track(self, index: int) -> Track | None:
        """Return the track of the displayed run at `index`, or None if that run has no stored steps."""
        return next((track for track in self.tracks if track.index == index), None)

    def select_track(self, track: Track) -> Self:
        """Return the same time axis with only `track`, as its first."""
        timeline = copy.copy(self)
        timeline.tracks = [replace(track, index=0)]
        return timeline

    def list_markers(self) -> list[Marker]:
        """Return the visible changes in time order. One that is confirmed but still ahead is at the end."""
        markers = {
            Marker(track.compute_change_time(change), change.text)
            for track in self.tracks
            for change in track.run.list_changes()
        }
        return sorted(
            Marker(min(time, self.end_time), text)
            for time, text in markers
            if self.start_time <= time < self.end_time + MAX_SYNCHRONIZED_LAG_SECONDS
        )
