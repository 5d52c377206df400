"""Sending live changes from the controls to the runs."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from lossyloop.dashboard.formatting import format_change, truncate_text
from lossyloop.dashboard.monitored_run import LogEntry, MonitoredRun, compute_synchronized_lag
from lossyloop.launcher.change_client import ChangeClient, create_change_request
from node_core.errors import LossyloopError

_REPLY_TIMEOUT_SECONDS = 2.0
_MAX_ERROR_LENGTH = 300

# Takes a key, its new value, and the runs to send it to.
SendChange: TypeAlias = Callable[[str, Any, list[MonitoredRun]], Awaitable[None]]


class ChangeSender:
    """Sends one change to several runs, and coalesces rapid changes of the same key."""

    def __init__(self, client: ChangeClient) -> None:
        self._client = client
        self._latest_tokens: dict[tuple[str, str], object] = {}  # by run id and key

    async def send_change(self, runs: list[MonitoredRun], key: str, value: Any) -> None:
        """Send a change to each run. A rejection or a timeout is appended to that run's log.

        Two synchronized runs apply it at the same step: the leading run's reply sets the step for the other.
        """
        if len(runs) == 2 and compute_synchronized_lag(*runs) is not None:
            await self._send_sequentially(sorted(runs, key=lambda run: run.epoch or 0.0), key, value)
        else:
            await asyncio.gather(*(self._send_sequentially([run], key, value) for run in runs))

    async def _send_sequentially(self, runs: list[MonitoredRun], key: str, value: Any) -> None:
        """Send to each run in turn, unless a newer change of `key` arrives while this one is queued."""
        queue_key, token = (runs[0].id, key), object()
        self._latest_tokens[queue_key] = token
        async with runs[0].send_lock:
            if self._latest_tokens.get(queue_key) is not token:
                return
            del self._latest_tokens[queue_key]
            step = 0
            for run in runs:
                try:
                    request = create_change_request(key, value)
                    request.step = step
                    step = await self._client.send_request(run.topics, request, _REPLY_TIMEOUT_SECONDS)
                except LossyloopError as error:
                    message = f"{format_change(key, value)}: {error}"
                    run.log.append(LogEntry(truncate_text(message, _MAX_ERROR_LENGTH)))
