"""Scheduler settings for the processes of a loop that share cores. None needs privileges."""

import ctypes
import os
import platform
import struct
import sys

# For a new process's environment: OpenBLAS's idle threads sleep early instead of spinning.
BLAS_NO_SPIN_ENVIRONMENT = {"OPENBLAS_THREAD_TIMEOUT": "18"}

_SCHED_SETATTR_SYSCALLS = {"x86_64": 314, "aarch64": 274}
_SCHED_ATTR = struct.Struct("IIQiIQQQ")  # size, policy, flags, nice, priority, runtime, deadline, period
_TIME_SLICE_NANOSECONDS = 100_000


def request_short_time_slice() -> None:
    """Reduce the wake-up latency of this thread and of those that it starts.

    A short time slice lets a thread preempt others sooner, without a larger share of the CPU.
    Linux before 6.12 ignores the request, and on other systems this does nothing.
    """
    syscall_number = _SCHED_SETATTR_SYSCALLS.get(platform.machine())
    if sys.platform == "linux" and syscall_number and os.sched_getscheduler(0) == os.SCHED_OTHER:
        attributes = _SCHED_ATTR.pack(
            _SCHED_ATTR.size, os.SCHED_OTHER, 0, os.nice(0), 0, _TIME_SLICE_NANOSECONDS, 0, 0
        )
        ctypes.CDLL(None).syscall(syscall_number, 0, attributes, 0)
