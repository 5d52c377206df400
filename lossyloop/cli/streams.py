"""Standard streams whose failure does not interrupt a command that still has files to write."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from node_core.errors import LossyloopError


class _GuardedStream:
    """Forwards to a stream. After its first write error, which it stores, the output is discarded."""

    def __init__(self, stream: TextIO) -> None:
        self.write_error: OSError | None = None
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self._redirect_to_null_device(error)
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._redirect_to_null_device(error)

    def _redirect_to_null_device(self, error: OSError) -> None:
        self.write_error = error
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), self._stream.fileno())


@contextmanager
def guard_standard_streams() -> Iterator[None]:
    """From now on, let no write to stdout or stderr raise `OSError`.

    Raises
    ------
    LossyloopError
        At the end of the `with` block, if it succeeded but a write to stdout had failed.
    """
    stdout = _GuardedStream(sys.stdout) if sys.stdout else None
    if stdout:
        sys.stdout = stdout
    if sys.stderr:
        sys.stderr = _GuardedStream(sys.stderr)
    try:
        yield
    except SystemExit as exit_request:
        if exit_request.code:
            raise
    if stdout:
        stdout.flush()
        if isinstance(stdout.write_error, BrokenPipeError):
            sys.exit(LossyloopError.exit_status)  # no message: the reader, such as `head`, closed the pipe
        if stdout.write_error:
            raise LossyloopError(f"cannot write to stdout: {stdout.write_error.strerror}")
