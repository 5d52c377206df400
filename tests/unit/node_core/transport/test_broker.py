import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_core.errors import BadInput
from node_core.transport.broker import Broker


@pytest.mark.parametrize(
    "url", ["http://h", "mqtt://", "mqtt://h:99999", "mqtt://h/path", "mqtt://u:s3cret@h"]
)
def test_parse_invalid_url_raises_without_the_password(url):
    with pytest.raises(BadInput) as error_info:
        Broker.parse(url)
    assert "s3cret" not in str(error_info.value)


@given(st.lists(st.sampled_from(["mqtt://", "mqtts://", *"hu@:[]1/%.? é", "::1"])).map("".join))
def test_parse_any_url_raises_or_round_trips(url):
    with contextlib.suppress(BadInput):
        broker = Broker.parse(url)
        assert Broker.parse(str(broker)) == broker
