"""File locks that the operating system releases however a process ends."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock


def acquire_lock(path: Path) -> "BaseFileLock | None":
    """Return the acquired lock on `path`, or None if another process holds it."""
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    except OSError:  # the file system has no locks, as NFS without a lock manager; go on unlocked
        pass
    return lock
