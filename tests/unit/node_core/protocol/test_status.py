import json
import re

import msgspec
import pytest
from support import ROOT

from node_core.protocol.encoding import encode_message
from node_core.protocol.status import Outcome, ReasonCode, decode_status

MINIMAL_STATUS = {"instance": "a", "phase": "ended", "fingerprint": "f"}


def decode_fields(**fields):
    return decode_status(json.dumps(MINIMAL_STATUS | fields))


def test_outcome_without_reason_code_decodes():
    outcome = decode_fields(outcome={"status": "aborted", "reason": "text", "seconds": 2}).outcome
    assert outcome == Outcome("aborted", "text", 2.0, reason_code=None, role=None)


def test_outcome_unknown_reason_code_is_preserved():
    outcome = decode_fields(outcome={"status": "aborted", "reason_code": "future_code"}).outcome
    assert outcome.with_duration(1.0).reason_code == "future_code"


def test_outcome_from_reason_encodes_code_and_role():
    outcome = Outcome.from_reason(ReasonCode.PEER_TIMEOUT, "text", role="plant").with_duration(2.0)
    assert json.loads(encode_message(outcome)) == {
        "status": "aborted",
        "reason": "text",
        "seconds": 2.0,
        "reason_code": "peer_timeout",
        "role": "plant",
    }


def test_reason_codes_match_the_protocol_page():
    section = (ROOT / "docs/protocol.md").read_text().split("### Reason codes")[1].split("\n## ")[0]
    assert re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE) == list(ReasonCode)


def test_status_renamed_fields_keep_their_wire_names():
    fields = {"about": {"n": 2}, "ignored": {"stale": 1}, "batches": 3, "received": {"plant": 4}}
    assert json.loads(encode_message(decode_fields(**fields))) == MINIMAL_STATUS | fields
    assert json.loads(encode_message(decode_fields())) == MINIMAL_STATUS


def test_nominal_model_inconsistent_shapes_error_names_the_matrix():
    nominal = {"A": [[1]], "B": [[1], [2]], "Q": [[1]], "R": [[1]], "continuous": False}
    with pytest.raises(msgspec.ValidationError, match=re.escape("B=(2, 1); expected (1, 1)")):
        decode_fields(nominal=nominal)
