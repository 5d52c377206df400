"""Run batches in local worker processes.

The workers are plain child processes, whose pipes also carry progress and signal the parent's exit.
`multiprocessing` would import the caller's script again, which then needs a `__main__` guard, or fork a
notebook's threads. loky starts two resource tracker processes as well, and does not end with its parent.
"""

import contextlib
import itertools
import os
import pickle
import queue
import threading
from collections.abc import Iterable
from typing import TypeAlias

from lossyloop.launcher.child_process import ChildProcess
from lossyloop.sweeps.batches import Batch, BatchResult, ProgressCallback, ResultCallback
from node_core.errors import LossyloopError

# Without these, glibc returns each step's arrays to the kernel, and the next step page-faults on them.
_MALLOC_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": str(256 << 20), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
_POLL_INTERVAL_SECONDS = 0.5  # on Windows, Ctrl-C cannot interrupt a wait without a timeout

_MessageQueue: TypeAlias = "queue.Queue[tuple[_Worker, float | BatchResult | LossyloopError]]"


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_in_processes(
    batches: Iterable[Batch], on_result: ResultCallback, on_progress: ProgressCallback, worker_count: int
) -> None:
    """Simulate `batches` in at most `worker_count` processes. The callbacks run in the calling thread.

    Raises
    ------
    LossyloopError
        If a batch fails or a worker exits.
    """
    unassigned = iter(batches)
    messages: _MessageQueue = queue.Queue()
    assigned: dict[_Worker, Batch] = {}

    def assign_batch(worker: _Worker, batch: Batch) -> None:
        assigned[worker] = batch
        worker.send_batch(batch)

    with contextlib.ExitStack() as stack:
        for batch in itertools.islice(unassigned, worker_count):
            assign_batch(stack.enter_context(contextlib.closing(_Worker(messages))), batch)
        while assigned:
            try:
                worker, message = messages.get(timeout=_POLL_INTERVAL_SECONDS)
            except queue.Empty:
                continue
            if worker not in assigned:
                continue
            if isinstance(message, LossyloopError):
                raise message
            if isinstance(message, float):
                on_progress(assigned[worker], message)
                continue
            finished_batch = assigned.pop(worker)
            if next_batch := next(unassigned, None):
                assign_batch(worker, next_batch)
            on_result(finished_batch, message)


class _Worker:
    """A process that runs `lossyloop.sweeps.worker`, and the thread that queues its messages."""

    def __init__(self, messages: _MessageQueue) -> None:
        self._process = ChildProcess(
            "lossyloop.sweeps.worker", default_environment=_MALLOC_ENVIRONMENT
        ).process
        self._reader = threading.Thread(target=self._read_messages, args=(messages,), daemon=True)
        self._reader.start()

    def send_batch(self, batch: Batch) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # the reader thread reports a worker that has exited
            pickle.dump(batch, self._process.stdin)
            self._process.stdin.flush()

    def close(self) -> None:
        self._process.kill()
        self._reader.join()
        with contextlib.suppress(OSError), self._process:  # closes the pipes
            pass

    def _read_messages(self, messages: _MessageQueue) -> None:
        assert self._process.stdout
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                messages.put((self, pickle.load(self._process.stdout)))
        exit_status = self._process.wait()
        messages.put((self, LossyloopError(f"a worker process ended with exit status {exit_status}")))
