"""A node's handling of requests for live changes: parsing, deduplication and rate limiting."""

from collections.abc import Callable, Collection

import msgspec

from node_core.clock import read_clock
from node_core.config.changes import Change, Schedule, get_responsible_role
from node_core.config.documents import convert_to_builtins
from node_core.config.overrides import parse_assignment
from node_core.errors import BadInput, LossyloopError
from node_core.limits import MAX_CHANGE_RATE, MAX_DELAY_STEPS
from node_core.protocol.change_messages import ChangeReply, ChangeRequest, check_request_size
from node_core.protocol.encoding import DECODE_ERRORS

_REPLY_CACHE_SIZE = 1000
_MAX_ECHOED_KEY_LENGTH = 200


def parse_change_request(payload: bytes) -> ChangeRequest:
    """Parse KEY=VALUE as text, or a JSON object with `key` and `value`.

    Raises
    ------
    BadInput
        If `payload` is too large, or in neither form.
    """
    check_request_size(payload)
    try:
        if payload.lstrip().startswith(b"{"):
            request = msgspec.json.decode(payload, type=ChangeRequest)
        else:
            request = ChangeRequest(*parse_assignment(payload.decode("utf-8-sig")))
    except DECODE_ERRORS as error:
        raise BadInput(f'a change must be KEY=VALUE or {{"key": ..., "value": ...}}: {error}') from None
    if request.value is None:
        request.value = "none"
    return request


def schedule_live_change(
    schedule: Schedule, requested: Change, first_step: int, step_count: int | None
) -> Change:
    """Add a change to `schedule`, no earlier than `first_step`, and return it with its step.

    Raises
    ------
    BadInput
        If the change is not valid, or its step is too far ahead or not among the run's `step_count`.
    """
    change = Change(max(first_step, requested.step), requested.key, requested.value)
    if step_count and change.step >= step_count:
        raise BadInput(f"the run ends before step {change.step}: steps={step_count}")
    if change.step > first_step + MAX_DELAY_STEPS:
        raise BadInput(f"step={change.step} is more than {MAX_DELAY_STEPS} steps ahead of step {first_step}")
    schedule.add_live_change(change)
    return change


class ChangeRequestHandler:
    """Handles the requests for one node. Every node receives every request, and exactly one replies.

    Parameters
    ----------
    sections
        The scenario sections that this node replies for. The handler with "plant" also replies to
        requests that are malformed or name no known section.
    apply_change
        Schedules a change and returns the step at which it takes effect, or raises `LossyloopError`.
    """

    def __init__(self, sections: Collection[str], *, apply_change: Callable[[Change], int]) -> None:
        self._sections = sections
        self._apply_change = apply_change
        self._is_default_handler = "plant" in sections
        self._reply_cache: dict[str, ChangeReply] = {}
        self._bucket_tokens = float(MAX_CHANGE_RATE)
        self._refill_time = read_clock()

    def handle_request(self, payload: bytes) -> ChangeReply | None:
        """Apply the request in `payload`. Return the reply, or None if another node replies to it."""
        request = ChangeRequest("", None)
        is_responsible = self._is_default_handler
        try:
            request = parse_change_request(payload)
            is_responsible = get_responsible_role(request.key) in self._sections
            if not is_responsible:
                return None
            if request.id in self._reply_cache:
                return self._reply_cache[request.id]
            self._enforce_rate_limit()
            value = convert_to_builtins(request.value, "the value")
            step = self._apply_change(Change(request.step, request.key, value))
        except LossyloopError as error:
            if not is_responsible:
                return None
            return ChangeReply(request.id, request.key[:_MAX_ECHOED_KEY_LENGTH], error=str(error))
        reply = ChangeReply(request.id, request.key, value, step=step)
        if request.id:
            self._reply_cache[request.id] = reply
            if len(self._reply_cache) > _REPLY_CACHE_SIZE:
                del self._reply_cache[next(iter(self._reply_cache))]
        return reply

    def _enforce_rate_limit(self) -> None:
        """Consume one token of a token bucket that holds one second's worth."""
        now = read_clock()
        refill = (now - self._refill_time) * MAX_CHANGE_RATE
        self._bucket_tokens = min(MAX_CHANGE_RATE, self._bucket_tokens + refill)
        self._refill_time = now
        if self._bucket_tokens < 1:
            raise BadInput(f"rate limit exceeded: changes are limited to {MAX_CHANGE_RATE} per second")
        self._bucket_tokens -= 1
