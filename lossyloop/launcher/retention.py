"""Bounding the disk use of a recorder that starts new runs indefinitely.

Deletion is opt-in for each run directory, by a marker file that stores the directory's generated name and
its initial files. A directory that was renamed, or to which the user added a file, no longer matches its
marker, and is kept.
"""

import logging
import shutil
import time
from pathlib import Path

import msgspec

from lossyloop.records.files import RUN_FILES, wrap_write_errors, write_atomically

_MARKER_FILE = ".prunable"
# A recorder replaces summary.json every second, so a directory modified this recently may be in use.
_MIN_IDLE_SECONDS = 60.0
_BYTES_PER_MEGABYTE = 1_000_000

_logger = logging.getLogger(__name__)


class _Marker(msgspec.Struct):
    directory_name: str
    file_names: list[str]


class _PrunableRun(msgspec.Struct):
    directory: Path
    modified_time: float
    byte_count: int


def mark_prunable(directory: Path) -> None:
    """Allow `prune_runs` to delete the new run directory `directory`.

    Raises
    ------
    LossyloopError
        If the marker cannot be written.
    """
    with wrap_write_errors(directory):
        marker = _Marker(directory.name, sorted(path.name for path in directory.iterdir()))
        write_atomically(directory / _MARKER_FILE, msgspec.json.encode(marker))


def prune_runs(parent_directory: Path, max_megabytes: float) -> None:
    """Delete the oldest prunable runs in `parent_directory` until they total at most `max_megabytes`.

    Other directories are neither counted nor deleted. A run that may still be recording is not deleted.
    """
    runs = [run for path in parent_directory.iterdir() if (run := _read_prunable_run(path))]
    excess_bytes = sum(run.byte_count for run in runs) - max_megabytes * _BYTES_PER_MEGABYTE
    for run in sorted(runs, key=lambda run: run.modified_time):
        if excess_bytes <= 0 or time.time() - run.modified_time < _MIN_IDLE_SECONDS:
            return
        excess_bytes -= run.byte_count
        try:
            shutil.rmtree(run.directory)
        except FileNotFoundError:
            continue  # another recorder has deleted it
        except OSError as error:
            _logger.warning("cannot delete %s: %s", run.directory, error.strerror)
        else:
            _logger.warning("deleted %s: the runs exceeded --max-megabytes=%g", run.directory, max_megabytes)


def _read_prunable_run(directory: Path) -> _PrunableRun | None:
    try:
        marker = msgspec.json.decode((directory / _MARKER_FILE).read_bytes(), type=_Marker)
        if directory.is_symlink() or marker.directory_name != directory.name:
            return None
        paths = list(directory.iterdir())
        expected_names = {*RUN_FILES, *marker.file_names}
        # Hidden files are the marker, and the temporary files of a recorder that was killed.
        if not all(path.is_file() and (path.name in expected_names or path.name[0] == ".") for path in paths):
            return None
        return _PrunableRun(directory, directory.stat().st_mtime, sum(path.stat().st_size for path in paths))
    except (OSError, msgspec.DecodeError):
        return None
