"""The finished batches of an unfinished sweep. Each is one file, so the sweep resumes however it ends."""

import io
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lossyloop.records.files import write_atomically
from lossyloop.sweeps.batches import Batch
from lossyloop.sweeps.manifest import Plan
from lossyloop.sweeps.metrics import RunMetrics, build_metrics_dtype
from lossyloop.sweeps.verification import SAMPLE_RUN_COUNT, RunSample

CHECKPOINT_DIRECTORY = "unfinished"


class CheckpointStore:
    """The checkpoint files in a sweep's `unfinished` directory.

    Attributes
    ----------
    directory : Path
        The directory of the checkpoint files.
    finished_run_count : int
        The number of runs stored, in all cells.
    """

    def __init__(self, sweep_directory: Path, plan: Plan) -> None:
        self.directory = sweep_directory / CHECKPOINT_DIRECTORY
        self.directory.mkdir(exist_ok=True)
        self.finished_run_count = 0
        self._runs_per_cell = plan.run_count
        self._dtype = build_metrics_dtype(plan.extra_metrics)
        self._finished_runs: defaultdict[int, list[range]] = defaultdict(list)
        for path in self.directory.iterdir():
            if match := re.fullmatch(r"(\d+)-(\d+)-(\d+)\.npy", path.name):
                cell_index, runs = int(match[1]), range(int(match[2]), int(match[3]))
                if self._read_batch(cell_index, runs) is None:  # a power failure can truncate a file
                    path.unlink()
                else:
                    self._mark_finished(cell_index, runs)

    def find_missing_runs(self, cell_index: int) -> Iterator[range]:
        """Yield the maximal ranges of the cell's runs that are not stored."""
        start = 0
        for runs in sorted(self._finished_runs[cell_index], key=lambda runs: runs.start):
            if start < runs.start:
                yield range(start, runs.start)
            start = max(start, runs.stop)
        if start < self._runs_per_cell:
            yield range(start, self._runs_per_cell)

    def save_batch(self, batch: Batch, metrics: RunMetrics) -> None:
        """Write a batch's checkpoint atomically."""
        content = io.BytesIO()
        np.save(content, metrics)
        write_atomically(self._get_path(batch.cell_index, batch.runs), content.getvalue())
        self._mark_finished(batch.cell_index, batch.runs)

    def read_cell(self, cell_index: int) -> RunMetrics:
        """Return the metrics of all runs of a finished cell."""
        metrics = np.zeros(self._runs_per_cell, self._dtype)
        for runs in self._finished_runs[cell_index]:
            metrics[runs.start : runs.stop] = self._read_batch(cell_index, runs)
        return metrics

    def read_samples(self) -> list[RunSample]:
        """Return a few stored runs of each cell that has any."""
        samples = []
        for cell_index, batches in sorted(self._finished_runs.items()):
            if batches and (metrics := self._read_batch(cell_index, batches[0])) is not None:
                samples.append((cell_index, batches[0][:SAMPLE_RUN_COUNT], metrics[:SAMPLE_RUN_COUNT].copy()))
        return samples

    def delete_checkpoints(self) -> None:
        """Delete the checkpoint directory."""
        shutil.rmtree(self.directory)

    def _mark_finished(self, cell_index: int, runs: range) -> None:
        self._finished_runs[cell_index].append(runs)
        self.finished_run_count += len(runs)

    def _get_path(self, cell_index: int, runs: range) -> Path:
        return self.directory / f"{cell_index}-{runs.start}-{runs.stop}.npy"

    def _read_batch(self, cell_index: int, runs: range) -> RunMetrics | None:
        try:
            metrics = np.load(self._get_path(cell_index, runs), allow_pickle=False)
        except (ValueError, EOFError):
            return None
        return metrics if metrics.dtype == self._dtype and metrics.shape == (len(runs),) else None
