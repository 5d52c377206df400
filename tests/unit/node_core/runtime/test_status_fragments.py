import numpy as np

from node_core.protocol.status import NominalModel, Status, decode_status
from node_core.runtime.status_fragments import StatusAssembler, encode_status


def create_large_status():
    A, B, R = (
        np.random.default_rng(0).normal(size=shape).tolist() for shape in [(200, 200), (200, 50), (50, 50)]
    )
    return Status("a", "waiting", "hash", nominal=NominalModel(A, B, A, R, False), report={"gain": B})


def test_encode_status_largest_model_fits_64_kib_and_survives_a_lost_fragment():
    status = create_large_status()
    payloads = encode_status(status)
    assert max(map(len, payloads)) <= 64 << 10
    assembler = StatusAssembler()
    received = [decode_status(payload) for payload in [*payloads[:3], *payloads[4:], *payloads]]
    assert [assembler.complete_status(part) for part in received] == [False] * (len(received) - 1) + [True]
    assert (received[-1].nominal, received[-1].report) == (status.nominal, status.report)
