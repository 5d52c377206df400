"""Tables of packets, in the layouts that scripts and spreadsheets write."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from channel.recordings.reader import parse_recording, read_recording
from channel.recordings.table_log import TableOptions
from lossyloop import BadInput

NAN = np.nan
EXPECTED_DELAYS = [0.02, NAN, 0.0075, 0.031]


@pytest.mark.parametrize(
    "text",
    [
        "seq,rtt_ms\n7,20\n9,7.5\n10,31\n",
        "seq,rtt_ms\n9,7.5\n7,20\n10,31\n10,99\n",
        "Sequence Number,rtt_ms\n65534,20\n0,7.5\n1,31\n",
        "fcnt,rtt_ms\n254,20\n0,7.5\n1,31\n",
        ",packet_id,latency_ms\n0,1,20\n1,3,7.5\n2,4,31\n",
        "t,rtt_ms\n0,20\n1,\n2,7.5\n3,31\n",
        "rtt_ms\n20\n#N/A\n7.5\n31\n",
        "rtt_ms\n20\n-1.0\n7.5\n31\n",
        "rtt_ms,status\n20,OK\n1000,Request timed out\n7.5,OK\n31,OK\n",
        "rtt_ms,error\n20,\n0,timeout\n7.5,\n31,\n",
        "rtt_ms,status\n20,0\n,1\n7.5,0\n31,0\n",
        "ping_ms,isSuccess\n20,yes\n0,no\n7.5,yes\n31,yes\n",
        "rtt_ms,avg_rtt_ms,jitter_ms,loss %\n20,20,0,0\n,20,0,50\n7.5,14,9,33\n31,19,9,25\n",
        "icmp_seq,ttl,time_ms\n1,64,20\n3,64,7.5\n4,64,31\n",
        "tx_time_ms,rx_time_ms\n100,120\n200,\n300,307.5\n400,431\n",
        "sent,received\n1.0,1.02\n2.0,\n3.0,3.0075\n4.0,4.031\n",
        "seq rtt (ms)\n  1   20\n  3    7.5\n  4   31\n",
        "seq;delay\n;ms\n1;20\n3;7,5\n4;31\nMean;19,5\n",
        "Ping test\n2025-01-01\nseq,delay_ms\n1,20\nseq,delay_ms\n3,7.5\n4,31\n",
        '[{"seq": 0, "rttMs": 20}, {"seq": 1, "rttMs": null},'
        ' {"seq": 2, "rttMs": 7.5}, {"seq": 3, "rttMs": 31}]',
        '{"ok": true, "rtt_ms": 20}\n{"ok": false}\n'
        '{"ok": true, "rtt_ms": 7.5}\n{"ok": true, "rtt_ms": 31}\n',
    ],
)
def test_table_log_each_layout_gives_same_packets(text):
    np.testing.assert_array_equal(parse_recording(text).delays, EXPECTED_DELAYS)


@pytest.mark.parametrize(
    ("heading", "seconds"),
    [(heading, 0.005) for heading in ("delay_msec", "Delay in ms", "rttMs", "RTTms", "delay_mS", "ms_delay")]
    + [(heading, 0.005) for heading in ("Round-trip time (milliseconds)", "Response Time [ms]", "latency/ms")]
    + [("one_way_delay_usec", 5e-6), ("RTT (μs)", 5e-6), ("rtt_ns", 5e-9), ("delaySeconds", 5.0)],
)
def test_table_log_heading_unit_scales_delay(heading, seconds):
    log = parse_recording(f"lost,{heading}\n0,5\n0,5\n")
    assert (log.delays.tolist(), log.assumes_seconds) == ([seconds] * 2, False)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_read_recording_micro_sign_in_each_encoding_is_unit(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("lost;delay (µs)\n0;12,5\n1;\n", encoding)
    np.testing.assert_array_equal(read_recording(tmp_path / "a.csv").delays, [12.5e-6, NAN])


def test_table_log_first_row_lost_is_not_header():
    np.testing.assert_array_equal(parse_recording("delay_ms\nlost\n5\n").delays, [NAN, 0.005])


def test_table_log_iso_times_give_delays():
    text = "send_time,receive_time\n2025-01-01T23:59:59.75Z,2025-01-02T00:00:00.25Z\n2025-01-02T00:00:01Z,\n"
    np.testing.assert_array_equal(parse_recording(text).delays, [0.5, NAN])


@pytest.mark.parametrize(
    ("text", "cause", "options", "expected_delays"),
    [
        ("rtt_ms,send_delay_ms\n8,5\n", "set delay_column", {"delay_column": "SEND_delay_ms"}, [0.005]),
        ("rtt_ms,status\n8,0\n9,1\n", "line 2: .*'status'", {"loss_column": "none"}, [0.008, 0.009]),
        ("rtt_ms,status\n8,ok\n9,weak\n", "line 3: .*'weak'", {"loss_column": "none"}, [0.008, 0.009]),
        ("seq,lost\n1,0\n1,1\n2,0\n2,0\n", "repeats 2", {"sequence_column": "none"}, [0, NAN, 0, 0]),
        ("seq\n0\n2\n4\n6\n", "steps of 2", {"sequence_column": "seq"}, [0, NAN, 0, NAN, 0, NAN, 0]),
        ("a,b\n1,0.5\n", "no header", {"delay_column": "b"}, [0.5]),
    ],
)
def test_table_log_ambiguous_is_resolved_by_option(text, cause, options, expected_delays):
    with pytest.raises(BadInput, match=cause):
        parse_recording(text)
    np.testing.assert_array_equal(parse_recording(text, TableOptions(**options)).delays, expected_delays)


def test_table_log_gap_beyond_limit_names_limit():
    with pytest.raises(BadInput, match="limit of 20,000,000"):
        parse_recording("seq\n1\n2\n900000000\n")


@given(
    milliseconds=st.lists(st.none() | st.integers(1, 999), max_size=20).map(
        lambda values: [5, 4, *values, 6]
    ),
    first_number=st.sampled_from([0, 1, 65_530, 2**32 - 5]),
    missing=st.sampled_from([None, "", "#N/A", "NaN", "-1", "timeout"]),
    delimiter=st.sampled_from([",", ";", "\t", "|", "json"]),
)
def test_table_log_any_sequence_round_trips(milliseconds, first_number, missing, delimiter):
    modulus = 2**16 if first_number < 2**16 else 2**32
    rows = [
        (str((first_number + index) % modulus), missing if ms is None else str(ms))
        for index, ms in enumerate(milliseconds)
        if ms or missing is not None
    ]
    if delimiter == "json":
        text = json.dumps([{"seq": int(number), "rtt_ms": ms} for number, ms in rows])
    else:
        text = "\n".join(map(delimiter.join, [("seq", "rtt_ms"), *rows]))
    expected = [NAN if ms is None else ms / 1000 for ms in milliseconds]
    np.testing.assert_array_equal(parse_recording(text).delays, expected)
