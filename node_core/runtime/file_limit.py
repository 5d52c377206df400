"""The limit on open files, which a process with a socket and timers for each of 200 loops can exceed."""

import contextlib
import sys

_REQUESTED_FILE_COUNT = 4096


def raise_open_file_limit() -> None:
    """Raise the soft limit of this process and its future children, as far as the hard limit allows."""
    if sys.platform == "win32":
        return
    import resource

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = _REQUESTED_FILE_COUNT
    if hard_limit != resource.RLIM_INFINITY:
        limit = min(limit, hard_limit)
    if soft_limit != resource.RLIM_INFINITY and soft_limit < limit:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))
