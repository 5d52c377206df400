import json

from hypothesis import given
from hypothesis import strategies as st

from node_core.limits import MAX_REQUEST_BYTES
from node_core.protocol.encoding import encode_message
from node_core.runtime.change_requests import ChangeRequestHandler

FIELD_NAMES = st.sampled_from(["key", "value", "id", "step", "k"])
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["plant.kick", "", 0.5, 1]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELD_NAMES, inner),
    max_leaves=6,
)


def create_handler(applied_values):
    def apply_change(change):
        applied_values.append(change.value)
        return 3

    return ChangeRequestHandler(["plant"], apply_change=apply_change)


@given(
    st.binary(max_size=30)
    | JSON_VALUES.map(json.dumps).map(str.encode)
    | st.text().map(lambda text: f"plant.kick={text}".encode())
)
def test_handle_request_any_payload_gets_one_encodable_reply(payload):
    handlers = [
        ChangeRequestHandler([section], apply_change=lambda change: 7)
        for section in ("plant", "channel", "controller")
    ]
    (reply,) = filter(None, (handler.handle_request(payload) for handler in handlers))
    assert (reply.step == 7) != bool(reply.error)
    assert encode_message(reply)


def test_handle_request_repeated_id_is_applied_once():
    applied_values = []
    handler = create_handler(applied_values)
    replies = [handler.handle_request(b'{"id":"a","key":"plant.kick","value":1}') for _ in range(3)]
    assert [reply.step for reply in replies] == [3] * 3
    assert applied_values == [1]


def test_handle_request_above_the_rate_limit_is_refused():
    handler = create_handler([])
    assert any("limited to 100" in (handler.handle_request(b"plant.kick=1").error or "") for _ in range(5000))


def test_handle_request_oversized_payload_is_refused_with_its_size():
    applied_values = []
    reply = create_handler(applied_values).handle_request(b"plant.kick=1".ljust(MAX_REQUEST_BYTES + 1))
    assert f"has {MAX_REQUEST_BYTES + 1} bytes" in reply.error
    assert not applied_values
