"""Bounding the size of a heartbeat whose model or report is large.

The JSON of `nominal` and `report` is split over consecutive copies of the status, each valid by itself.
"""

from typing import Any

import msgspec

from node_core.limits import MAX_MESSAGE_BYTES
from node_core.protocol.encoding import encode_message
from node_core.protocol.status import NominalModel, Status
from node_core.transport.broker import MAX_PAYLOAD_BYTES

_FRAGMENT_BYTES = MAX_PAYLOAD_BYTES // 2  # leaves room for base64 and the other fields
_MAX_FRAGMENT_COUNT = 4 * MAX_MESSAGE_BYTES // _FRAGMENT_BYTES

_decode_large_fields = msgspec.json.Decoder(tuple[NominalModel | None, dict[str, Any]]).decode


def encode_status(status: Status) -> list[bytes]:
    """Return the payloads that carry `status`: one, unless that would exceed `MAX_PAYLOAD_BYTES`."""
    payload = encode_message(status)
    if len(payload) <= MAX_PAYLOAD_BYTES:
        return [payload]
    data = encode_message((status.nominal, status.report))
    chunks = [data[start : start + _FRAGMENT_BYTES] for start in range(0, len(data), _FRAGMENT_BYTES)]
    return [
        encode_message(
            msgspec.structs.replace(status, nominal=None, report={}, fragment=(index, len(chunks), chunk))
        )
        for index, chunk in enumerate(chunks)
    ]


class StatusAssembler:
    """Collects the fragments of one role's statuses. After a gap, it waits for the next heartbeat."""

    def __init__(self) -> None:
        self._instance = ""
        self._chunks: list[bytes] = []

    def complete_status(self, status: Status) -> bool:
        """Return whether `status` is complete, after restoring its large fields if it is a last fragment.

        Raises
        ------
        msgspec.DecodeError
            If the joined fragments are invalid.
        """
        if status.fragment is None:
            return True
        index, count, chunk = status.fragment
        if index == 0:
            self._instance, self._chunks = status.instance, []
        is_next = status.instance == self._instance and index == len(self._chunks)
        if not is_next or not index < count <= _MAX_FRAGMENT_COUNT or len(chunk) > _FRAGMENT_BYTES:
            self._chunks = []
            return False
        self._chunks.append(chunk)
        if len(self._chunks) < count:
            return False
        data, self._chunks = b"".join(self._chunks), []
        status.nominal, status.report = _decode_large_fields(data)
        return True
