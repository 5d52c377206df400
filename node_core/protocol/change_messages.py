"""The request for a live change, on the topic `inject`, and its reply, on `changed`."""

from typing import Annotated, Any

import msgspec

from node_core.errors import BadInput
from node_core.limits import MAX_REQUEST_BYTES
from node_core.protocol.encoding import StepNumber


class ChangeRequest(msgspec.Struct):
    """A request to set the scenario key `key` to `value` in a live run.

    Attributes
    ----------
    id
        Makes the request idempotent: a repeat gets the first reply, and is not applied again.
    step
        The earliest step at which the change may take effect.
    """

    key: str
    value: Any
    id: Annotated[str, msgspec.Meta(max_length=64)] = ""
    step: StepNumber = 0


class ChangeReply(msgspec.Struct, omit_defaults=True):
    """The reply to a `ChangeRequest`: the `step` at which the change takes effect, or an `error`."""

    id: str = ""
    key: str = ""
    value: Any = None
    step: int | None = None
    error: str | None = None


def check_request_size(payload: bytes) -> None:
    """Raise `BadInput` if the encoded request `payload` exceeds `MAX_REQUEST_BYTES`."""
    if len(payload) > MAX_REQUEST_BYTES:
        raise BadInput(
            f"the change request has {len(payload)} bytes; the limit is {MAX_REQUEST_BYTES >> 10} KiB"
        )
