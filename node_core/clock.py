"""The clock for deadlines, round trips and every other time that must resolve a fraction of a step.

`read_clock()` returns seconds since an arbitrary origin, and never decreases. Compare its values only with
each other.

On Windows before Python 3.13, `time.monotonic` advances every 15.6 ms, while `time.perf_counter` resolves
100 ns. Elsewhere this is `time.monotonic`, which on Linux is the CLOCK_MONOTONIC of `DeadlineTimer`.
"""

import sys
import time
from collections.abc import Callable

read_clock: Callable[[], float] = time.perf_counter if sys.platform == "win32" else time.monotonic
