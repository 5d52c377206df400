"""Run batches on a Dask cluster. Each task carries its cell's files, so workers need no shared disk."""

import itertools
import logging
import queue
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from lossyloop import __version__
from lossyloop.sweeps.batches import Batch, BatchResult, ResultCallback, simulate_batch
from node_core.errors import BadInput, LossyloopError

DaskClient: TypeAlias = Any  # distributed.Client, an optional dependency
_DaskFuture: TypeAlias = Any

CONNECT_TIMEOUT_SECONDS = 5.0
NO_WORKER_TIMEOUT_SECONDS = 30.0
_RESULT_TIMEOUT_SECONDS = 5.0
_POLL_INTERVAL_SECONDS = 0.5
_TASKS_PER_THREAD = 2  # one running and one queued


@contextmanager
def connect_cluster(address: str | None) -> Iterator[DaskClient | None]:
    """Yield a client of the Dask scheduler at `address`, or None if `address` is None.

    Raises
    ------
    BadInput
        If the address is malformed, Dask is not installed, or the connection fails.
    """
    if address is None:
        yield None
        return
    if not re.fullmatch(r"(\w+://)?[^\s/]+:\d{1,5}/?", address):
        raise BadInput(f"scheduler must be an address such as tcp://127.0.0.1:8786, got {address[:60]!r}")
    try:
        from distributed import Client
    except ImportError:
        raise BadInput(
            "a sweep on a cluster requires Dask: pip install -e '.[cluster]' in lossyloop's clone"
        ) from None
    with _suppress_dask_logs():
        try:
            client = Client(address.rstrip("/"), timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError):
            raise BadInput(f"cannot connect to a Dask scheduler at {address}") from None
        try:
            yield client
        finally:
            client.close()


@contextmanager
def _suppress_dask_logs() -> Iterator[None]:
    """Dask would log a traceback in addition to our error message."""
    loggers = [logging.getLogger(name) for name in ("distributed", "distributed.client")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def count_threads(client: DaskClient) -> int:
    """Return the total number of threads of the cluster's workers."""
    return sum(client.nthreads().values())


def run_on_cluster(batches: Iterable[Batch], on_result: ResultCallback, client: DaskClient) -> None:
    """Simulate `batches` on the cluster. Dask reschedules the batches of a worker that dies.

    Raises
    ------
    LossyloopError
        If a batch or the cluster fails, or no worker exists for `NO_WORKER_TIMEOUT_SECONDS`.
    """
    unsubmitted = iter(batches)
    pending: dict[_DaskFuture, Batch] = {}
    finished: queue.Queue[_DaskFuture] = queue.Queue()
    last_worker_time = time.monotonic()
    while True:
        with _wrap_cluster_errors():
            if thread_count := count_threads(client):
                last_worker_time = time.monotonic()
            elif time.monotonic() - last_worker_time > NO_WORKER_TIMEOUT_SECONDS:
                raise LossyloopError(f"the cluster has had no worker for {NO_WORKER_TIMEOUT_SECONDS:g} s")
            free_slot_count = max(0, _TASKS_PER_THREAD * max(thread_count, 1) - len(pending))
            for batch in itertools.islice(unsubmitted, free_slot_count):
                future = _submit_batch(client, batch)
                pending[future] = batch
                future.add_done_callback(finished.put)
            if not pending:
                return
            try:
                future = finished.get(timeout=_POLL_INTERVAL_SECONDS)
            except queue.Empty:
                continue
            try:
                result = future.result(timeout=_RESULT_TIMEOUT_SECONDS)
            except TimeoutError:  # the worker died before the transfer, so Dask runs the task again
                future.add_done_callback(finished.put)
                continue
        if isinstance(result, LossyloopError):
            raise result
        on_result(pending.pop(future), result)


def _submit_batch(client: DaskClient, batch: Batch) -> _DaskFuture:
    paths = [path for path in Path(batch.scenario_directory).iterdir() if path.is_file()]
    files = tuple((path.name, path.read_bytes()) for path in paths)
    portable_batch = replace(batch, scenario_directory="")
    return client.submit(_simulate_remote_batch, portable_batch, files, __version__, pure=False)


@contextmanager
def _wrap_cluster_errors() -> Iterator[None]:
    try:
        yield
    except LossyloopError:
        raise
    except Exception as error:
        cause = getattr(error, "reason", None) or f"{type(error).__name__}: {error}"
        raise LossyloopError(f"the cluster failed: {str(cause).splitlines()[0][:300].rstrip('.')}") from error


def _simulate_remote_batch(
    batch: Batch, files: Iterable[tuple[str, bytes]], client_version: str
) -> BatchResult | LossyloopError:
    if client_version != __version__:
        return LossyloopError(f"a worker has lossyloop {__version__}; expected {client_version}")
    with tempfile.TemporaryDirectory(prefix="lossyloop-") as directory:
        for name, content in files:
            Path(directory, name).write_bytes(content)
        try:
            return simulate_batch(replace(batch, scenario_directory=directory))
        except LossyloopError as error:
            return error
