"""Running an event loop: on uvloop, with signal handlers, and from code that may already be inside one."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_INTERRUPT_POLL_SECONDS = 0.2


def run_event_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` like `asyncio.run`, on uvloop where that is available."""
    if sys.platform == "win32" or os.environ.get("LOSSYLOOP_PORTABLE"):
        return asyncio.run(coroutine)
    import uvloop

    return uvloop.run(coroutine)


@contextlib.contextmanager
def handle_stop_signals(on_stop: Callable[[], None]) -> Iterator[None]:
    """Within the context, have the running loop call `on_stop` for SIGINT, SIGTERM and SIGHUP."""
    loop = asyncio.get_running_loop()
    previous_handlers = {}
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        # A signal that the parent set to be ignored, as nohup does, stays ignored.
        if number and (number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN):
            previous_handlers[number] = signal.signal(number, lambda *_: loop.call_soon_threadsafe(on_stop))
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` in a new thread and return its result. This works inside a notebook's loop too.

    Raises
    ------
    KeyboardInterrupt
        After Ctrl-C, once the coroutine has handled its cancellation.
    """
    task_future: Future[asyncio.Task[T]] = Future()
    finished = threading.Event()

    async def run_task() -> None:
        task = asyncio.ensure_future(coroutine)
        task_future.set_result(task)
        await asyncio.wait([task])

    def run_thread() -> None:
        try:
            run_event_loop(run_task())
        finally:
            finished.set()

    threading.Thread(target=run_thread, name="lossyloop", daemon=True).start()
    task = task_future.result()
    while not finished.is_set():
        try:
            finished.wait(_INTERRUPT_POLL_SECONDS)
        except KeyboardInterrupt:
            with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
                task.get_loop().call_soon_threadsafe(task.cancel)
    if task.cancelled():
        raise KeyboardInterrupt
    return task.result()
