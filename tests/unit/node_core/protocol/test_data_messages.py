import contextlib
import json

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_core.protocol.data_messages import AckMessage, StateMessage
from node_core.protocol.encoding import DECODE_ERRORS

FIELD_NAMES = st.sampled_from(["k", "x", "u", "v", "used", "before", "lag", "sector", "delay", "earlier"])
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["text", "", 0.5, 1]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELD_NAMES, inner),
    max_leaves=6,
)


@pytest.mark.parametrize("message_type", [StateMessage, AckMessage])
@given(fields=st.dictionaries(FIELD_NAMES, JSON_VALUES, max_size=2))
def test_data_message_any_accepted_payload_yields_valid_acks(message_type, fields):
    with contextlib.suppress(*DECODE_ERRORS):
        payload = json.dumps({"k": 4, "x": [1, 2], "v": [3]} | fields)
        message = msgspec.json.decode(payload, type=message_type)
        if message.has_dimensions(2, 1):
            for ack in (
                [message.to_receipt()] if message_type is StateMessage else message.to_acknowledgements()
            ):
                assert ack.v.shape == ack.before.shape == (1, 1)
                assert np.isfinite([ack.v, ack.before]).all()
                assert 0 <= ack.lag < 1
