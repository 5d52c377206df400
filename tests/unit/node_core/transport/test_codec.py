from hypothesis import given
from hypothesis import strategies as st

from node_core.transport.broker import Broker
from node_core.transport.codec import Codec

MESSAGES = st.lists(
    st.tuples(st.sampled_from(["a/x", "a/y", "b/x", "é"]), st.binary(max_size=2), st.booleans())
)


def create_codec():
    codec = Codec(Broker("127.0.0.1"), on_connack=print, on_oversized=print)
    codec.outgoing.clear()
    return codec


@given(MESSAGES)
def test_codec_cached_headers_match_paho(messages):
    """Topics of equal length share a cache key, and must not be confused."""
    caching_codec, expected = create_codec(), []
    for topic, payload, retain in messages:
        caching_codec.encode_publish(topic, payload, retain)
        reference_codec = create_codec()
        reference_codec.client.publish(topic, payload, retain=retain)
        expected += reference_codec.outgoing
    assert caching_codec.outgoing == expected
    assert create_codec().decode_messages(b"".join(expected)) == messages
