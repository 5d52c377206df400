"""The file names of a run directory, and the primitives that write files."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lossyloop.records.interrupts import defer_interrupts
from node_core.errors import LossyloopError

FORMAT_VERSION = 1
SCENARIO_FILE = "scenario.toml"
TRACE_FILE = "trace.csv"
TIMING_FILE = "timing.csv"
SUMMARY_FILE = "summary.json"
PLOT_FILE = "plot.png"
LATE_FILE = "late.csv"
GRANTS_FILE = "grants.csv"
LOOPS_DIRECTORY = "loops"
RUN_FILES = (SCENARIO_FILE, TRACE_FILE, TIMING_FILE, SUMMARY_FILE, PLOT_FILE, LATE_FILE, GRANTS_FILE)

_MAX_TEMPORARY_STEM_LENGTH = 50
_FILE_IN_USE_WINDOWS_ERRORS = (5, 32)  # ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION
_REPLACE_TIMEOUT_SECONDS = 2.0
_REPLACE_RETRY_INTERVAL_SECONDS = 0.01


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file at `path`, so that a reader or a crash never leaves or sees partial content.

    A symbolic link is followed. A device or a pipe, such as /dev/stdout, is written directly.

    Raises
    ------
    OSError
        If the file cannot be written. It then keeps its previous content, and no other file remains.
    """
    if path.exists() and not path.is_file():
        path.write_bytes(content)
        return
    path = Path(os.path.realpath(path))
    temporary_path = path.with_name(f".{path.name[:_MAX_TEMPORARY_STEM_LENGTH]}.{secrets.token_hex(4)}.new")
    with defer_interrupts():
        try:
            temporary_path.write_bytes(content)
            _replace_file(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _replace_file(source: Path, destination: Path) -> None:
    """Rename `source`. Windows refuses that while a reader has `destination` open, so it is retried."""
    deadline = time.monotonic() + _REPLACE_TIMEOUT_SECONDS
    while True:
        try:
            os.replace(source, destination)
            return
        except PermissionError as error:
            is_transient = getattr(error, "winerror", None) in _FILE_IN_USE_WINDOWS_ERRORS
            if not is_transient or time.monotonic() > deadline:
                raise
            time.sleep(_REPLACE_RETRY_INTERVAL_SECONDS)


@contextmanager
def wrap_write_errors(directory: Path, error_type: type[LossyloopError] = LossyloopError) -> Iterator[None]:
    """Convert an `OSError` in the `with` block to an `error_type` that names `directory`."""
    try:
        yield
    except OSError as error:
        raise error_type(f"cannot write to {directory}: {error.strerror}") from None
