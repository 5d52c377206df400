"""A timer for absolute deadlines in `read_clock` seconds.

Event loops round their timers to milliseconds, which misses ticks at 1 kHz. On Linux a timerfd wakes
the loop within microseconds, with no spinning. Other systems use the event loop's timer.
"""

import asyncio
import ctypes
import os
import sys
import time
from collections.abc import Callable

from node_core.clock import read_clock

_TFD_TIMER_ABSTIME = 1


class DeadlineTimer:
    """Calls `callback` once for each deadline, and never early. Create it inside a running event loop."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._loop = asyncio.get_running_loop()
        self._handle: asyncio.TimerHandle | None = None
        self._fd = -1
        if sys.platform == "linux" and not os.environ.get("LOSSYLOOP_PORTABLE"):
            self._libc = ctypes.PyDLL(None)
            self._timer_spec = (ctypes.c_long * 4)()  # struct itimerspec: the interval, then the deadline
            self._fd = self._libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd >= 0:
            self._loop.add_reader(self._fd, self._on_timerfd_readable)

    def set_deadline(self, deadline: float) -> None:
        """Replace any pending deadline with the `read_clock` value `deadline`."""
        if self._fd >= 0:
            self._timer_spec[2], self._timer_spec[3] = divmod(int(deadline * 1e9) + 1, 1_000_000_000)
            self._libc.timerfd_settime(self._fd, _TFD_TIMER_ABSTIME, self._timer_spec, None)
            return
        if self._handle:
            self._handle.cancel()
        self._handle = self._loop.call_later(deadline - read_clock(), self._on_loop_timer, deadline)

    def close(self) -> None:
        """Cancel any pending deadline, and release the file descriptor."""
        if self._handle:
            self._handle.cancel()
        if self._fd >= 0:
            self._loop.remove_reader(self._fd)
            os.close(self._fd)
            self._fd = -1

    def _on_timerfd_readable(self) -> None:
        try:
            os.read(self._fd, 8)
        except BlockingIOError:  # a new deadline was set after the last one expired
            return
        self._callback()

    def _on_loop_timer(self, deadline: float) -> None:
        if read_clock() < deadline:
            self.set_deadline(deadline)
        else:
            self._callback()
