"""Requests for live changes and their replies, over any MQTT client."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Callable
from typing import Any

import msgspec

from node_core.clock import read_clock
from node_core.config.changes import get_responsible_role
from node_core.config.documents import convert_to_builtins
from node_core.errors import BadInput, LossyloopError
from node_core.protocol.change_messages import ChangeReply, ChangeRequest, check_request_size
from node_core.protocol.encoding import DECODE_ERRORS, encode_message
from node_core.protocol.topics import Topics

_RETRANSMIT_INTERVAL = 0.5  # seconds


class ReplyTimeoutError(LossyloopError):
    """No node replied to a request. The change may have taken effect."""


def create_change_request(key: str, value: Any) -> ChangeRequest:
    """Create a request with a random id.

    Raises
    ------
    BadInput
        If `key` is in no section that can change, or `value` is not finite or is too large.
    """
    get_responsible_role(key)
    request = ChangeRequest(key, convert_to_builtins(value, key), secrets.token_hex(8))
    try:
        json.dumps(request.value, allow_nan=False)  # on the wire, NaN would become null, which means `none`
    except ValueError:
        raise BadInput(f"{key[:60]} must be finite, but contains NaN or infinity") from None
    check_request_size(encode_message(request))
    return request


class ChangeClient:
    """Sends requests with `publish(topic, payload)`. The caller passes the replies to `handle_reply`."""

    def __init__(self, publish: Callable[[str, bytes], None]) -> None:
        self._publish = publish
        self._pending_replies: dict[str, asyncio.Future[ChangeReply]] = {}

    def handle_reply(self, payload: bytes) -> None:
        """Process a message from a run's topic `changed`."""
        with contextlib.suppress(*DECODE_ERRORS):
            reply = msgspec.json.decode(payload, type=ChangeReply)
            reply_future = self._pending_replies.get(reply.id)
            if reply_future and not reply_future.done():
                reply_future.set_result(reply)

    async def send_request(self, topics: Topics, request: ChangeRequest, timeout: float) -> int:
        """Send `request` until a node replies, and return the step at which the change takes effect.

        Raises
        ------
        BadInput
            If the node refuses the change.
        ReplyTimeoutError
            If no reply arrives within `timeout` seconds.
        """
        reply_future = self._pending_replies[request.id] = asyncio.get_running_loop().create_future()
        deadline = read_clock() + timeout
        try:
            while not reply_future.done() and read_clock() < deadline:
                self._publish(topics.inject, encode_message(request))
                await asyncio.wait([reply_future], timeout=_RETRANSMIT_INTERVAL)
        finally:
            del self._pending_replies[request.id]
        if not reply_future.done():
            role = get_responsible_role(request.key)
            raise ReplyTimeoutError(
                f"the {role} of run {topics.run_id!r} did not reply within timeout={timeout:g} s"
            )
        reply = reply_future.result()
        if reply.step is None:
            raise BadInput(f"refused: {reply.error}")
        return reply.step
