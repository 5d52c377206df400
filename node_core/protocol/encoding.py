"""The JSON encoding that all messages share."""

from typing import Annotated

import msgspec

StepNumber = Annotated[int, msgspec.Meta(ge=-1, le=2**53)]

# What decoding an arbitrary payload can raise.
DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

encode_message = msgspec.json.Encoder().encode
