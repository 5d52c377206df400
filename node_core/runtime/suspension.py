"""Noticing Ctrl-Z, which must not leave a plant device driven behind a terminal that says "Stopped"."""

import asyncio
import contextlib
import signal
import sys
from collections.abc import Callable, Iterator

_POLL_SECONDS = 0.05


@contextlib.contextmanager
def handle_own_suspension(on_suspend: Callable[[], None]) -> Iterator[None]:
    """Within the context, have the running loop call `on_suspend` for SIGTSTP, in place of suspending."""
    if sys.platform == "win32" or signal.getsignal(signal.SIGTSTP) == signal.SIG_IGN:
        yield
        return
    loop = asyncio.get_running_loop()
    previous_handler = signal.signal(signal.SIGTSTP, lambda *_: loop.call_soon_threadsafe(on_suspend))
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, previous_handler)


@contextlib.contextmanager
def handle_parent_suspension(on_suspend: Callable[[], None]) -> Iterator[None]:
    """Within the context, have the running loop call `on_suspend` once if an ancestor is suspended.

    A child in its own session gets no signal from the terminal. Polling also covers SIGSTOP, and a parent
    that cannot install a handler because it runs lossyloop in a thread.
    """
    if sys.platform == "win32":
        yield
        return
    import psutil

    def is_suspended(process: psutil.Process) -> bool:
        try:
            return bool(process.status() == psutil.STATUS_STOPPED)
        except psutil.Error:
            return False

    async def poll_ancestors() -> None:
        while not any(map(is_suspended, ancestors)):
            await asyncio.sleep(_POLL_SECONDS)
        on_suspend()

    # A remote ancestor that is suspended already has no bearing on this run.
    parents = psutil.Process().parents()
    ancestors = [*parents[:1], *(process for process in parents[1:] if not is_suspended(process))]
    task = asyncio.create_task(poll_ancestors(), name="suspension")
    try:
        yield
    finally:
        task.cancel()
