import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_trace_bytes, step_batch

import lossyloop
from channel.recordings.csv_table import parse_csv_table
from channel.recordings.reader import parse_recording
from channel.recordings.table_log import TableOptions, parse_timestamps
from lossyloop.formatting.run_summary import format_summary

NAN = np.nan
EXPECTED_DELAYS = [0.0125, NAN, 0.25, 0.002]
SCENARIO = """
steps = 8
clock.period = 100ms
plant = { A = 0.5, B = 1, x0 = 1 }
controller = { kind = "gain", K = 0.1 }
channel.actuator.loss = { kind = "trace", file = "logs/wifi.csv" }
"""


def write_scenario(tmp_path, text):
    (tmp_path / "logs").mkdir(exist_ok=True)
    (tmp_path / "logs/wifi.csv").write_bytes(text.encode())
    (tmp_path / "wifi.toml").write_text(SCENARIO)
    return tmp_path / "wifi.toml"


@pytest.mark.parametrize(
    "text",
    [
        "lost,delay\n0,0.0125\n1,\n0,0.25\n0,0.002\n",
        "\ufeffLost,Delay (ms)\r\n0,12.5\r\n1,\r\n0,250\r\n0,2",
        "Wi-Fi loss, delay;;\n\nseq;lost;delay_ms\n1;0;12,5\n;;\n2;1;\n\n3;0;250\n4;0;2,0\n",
        "sep=;\n'delivered';'RTT [ms]'\nTRUE;12,5\nFALSE;0\nTRUE;250\nTRUE;2\n",
        "delay\n12.5 ms\nlost\n0.25s\n2000us\n",
        'delay\n0.0125\n""\n0.25\n0.002\n',
        "latency_ms\n12,5\nNaN\n250\n2\n",
        'lost, delay,\n0, "0,0125",\n1\n0, "0,25"\n0, 2e-3\n',
        "# lost\tdelay\n0.0\t0.0125\n1.0\t0\n0.0\t.25\n0.0\t0.002\n",
    ],
)
def test_csv_log_common_dialects_parse_identically(tmp_path, text):
    trace = lossyloop.Loop(write_scenario(tmp_path, text)).network.links["actuator"].loss_model
    np.testing.assert_array_equal(
        [NAN if trace.draw_loss(k) else trace.get_delay(k) for k in range(8)], EXPECTED_DELAYS * 2
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lost,delay\n0,0,25\n", "line 2: it has more cells"),
        ("lost;delay_ms\n0;12,5\n0;1.250\n", "line 3: .* decimals or thousands"),
        ('lost,delay_ms\n0,"1,250"\n', "decimals or thousands"),
        ("lost,delay\n0,\n", "line 2: expected a time"),
        ("lost,delay\n0.3,0\n", "expected 0 or 1"),
        ("lost,delivered\n0,1\n", "say the same thing"),
        ("0,0.1\n1,0.2\n", "no header"),
        ("delay\n-2\n", "0 or more"),
        ("lost,delay\n", "no packets"),
        ("delay\n2500\n", "delay_ms"),
        ("PING a (b) 56(84) bytes of data.\nicmp_seq=1 time=1 ms\n" * 2, "more than one run"),
        ("PING a (b) 56(84) bytes of data.\n99999999999 packets transmitted", "limit"),
    ],
)
def test_recording_ambiguous_or_invalid_raises_with_cause(tmp_path, text, cause):
    with pytest.raises(lossyloop.BadInput, match=f"wifi.csv.*{cause}"):
        lossyloop.Loop(write_scenario(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        """PING h (127.0.0.1) 56(84) bytes of data.
        [1700000000.5] no answer yet for icmp_seq=1
        [1700000001.5] 64 bytes from h: icmp_seq=2 ttl=64 time=12.5 ms
        no answer yet for icmp_seq=3
        From h icmp_seq=4 Destination Host Unreachable
        64 bytes from h: icmp_seq=3 ttl=64 time=1250 ms
        64 bytes from h: icmp_seq=3 ttl=64 time=1999 ms (DUP!)
        5 packets transmitted, 2 received, 60% packet loss""",
        """PING h (127.0.0.1): 56 data bytes
        64 bytes from h: icmp_seq=1 ttl=64 time=12,5 ms
        64 bytes from h: icmp_seq=2 ttl=64 time=1250.000 ms
        Request timeout for icmp_seq 4""",
        """Pinging h with 32 bytes of data:
        Request timed out.
        Reply from h: bytes=32 time=12.5ms TTL=64
        Reply from h: bytes=32 time=1250ms TTL=64
        Reply from h: Destination host unreachable.
        Request timed out.""",
    ],
)
def test_ping_log_each_platform_parses_identically(text):
    assert parse_recording(text).format == "ping"
    np.testing.assert_array_equal(parse_recording(text).delays, [NAN, 0.0125, 1.25, NAN, NAN])


@pytest.mark.parametrize("cell", ["1,250.5", "1.250,5", "1\xa0250,5"])
def test_csv_log_unambiguous_thousands_separator_parses(cell):
    assert parse_recording(f"lost;delay_ms\n0;{cell}").delays.tolist() == [1.2505]


def test_ping_log_sequence_number_wraps_around():
    text = "".join(f"64 bytes from h: icmp_seq={n} time=1 ms\n" for n in (65534, 65535, 1))
    np.testing.assert_array_equal(parse_recording(text).delays, [0.001, 0.001, NAN, 0.001])


def test_recording_send_and_arrival_logs_give_delays(tmp_path):
    scenario = write_scenario(tmp_path, "'timestamp';'value'\n10.0;0\n11.0;0\n")
    (tmp_path / "back.csv").write_text("'timestamp';'value'\n10.0625;0\n11.25;0\n")
    result = lossyloop.simulate(scenario, set={"channel.actuator.loss.arrivals": tmp_path / "back.csv"})
    assert result.cause.tolist() == ["none", "late"] * 4


def test_run_directory_recording_deleted_repeats_from_copy(tmp_path):
    scenario = write_scenario(tmp_path, "lost,delay\n0,0.0125\n1,\n0,0.25\n0,0.002\n")
    result = lossyloop.simulate(scenario, out=tmp_path / "a")
    assert result.cause.tolist() == ["none", "injected", "late", "none"] * 2
    (tmp_path / "logs/wifi.csv").unlink()
    lossyloop.simulate(tmp_path / "a", out=tmp_path / "b")
    assert read_trace_bytes(tmp_path / "a") == read_trace_bytes(tmp_path / "b")


def test_recording_random_start_differs_between_runs(tmp_path):
    scenario = write_scenario(tmp_path, "lost\n1\n0\n0\n0\n")
    _, steps = step_batch(scenario, range(50), 4, {"channel.actuator.loss.start": "random"})
    lost = np.array([step.outcome.actuator.lost for step in steps])
    assert (lost.sum(axis=0) == 1).all()
    assert lost.any(axis=1).all()


@given(
    st.lists(st.none() | st.integers(0, 10**6), min_size=1, max_size=20),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ",")]),
)
def test_csv_log_any_table_round_trips(microseconds, separators):
    delimiter, decimal = separators
    rows = [
        ("1", "") if us is None else ("0", f"{us / 1e6:.6f}".replace(".", decimal)) for us in microseconds
    ]
    text = "\n".join(map(delimiter.join, [("lost", "delay"), *rows]))
    np.testing.assert_array_equal(
        parse_recording(text).delays, [NAN if us is None else us / 1e6 for us in microseconds]
    )


TOKENS = ["lost", "delay", "_ms", "\n", "\r", ",", ";", '"', "0", "1", "7.5", "1e999", "\0", " ", "-", "²"]
TOKENS += ["icmp_seq=", "time=", " ms", "70000", " packets transmitted", "bytes of data", "Reply from"]
TOKENS += [
    " : [3], ",
    "64 bytes, ",
    " TTL=1",
    "= 4, ",
    "(25% ",
    "seq",
    "status",
    "\t",
    "#N/A",
    "12:00:01",
    ".",
]
BEGINNINGS = [
    "",
    "time;delay\n",
    "seq,sent,received,status\n",
    "PING a (b): 56 data bytes\n",
    "a : [0], ",
    '[{"rtt":',
]


@pytest.mark.parametrize("beginning", BEGINNINGS)
@given(text=st.lists(st.sampled_from(TOKENS) | st.text(max_size=2), max_size=30).map("".join))
def test_parser_any_text_returns_delays_or_raises_bad_input(beginning, text):
    with contextlib.suppress(lossyloop.BadInput):
        delays = parse_recording(beginning + text).delays
        assert (np.isnan(delays) | (np.isfinite(delays) & (delays >= 0))).all()


@given(text=st.lists(st.sampled_from(TOKENS) | st.text(max_size=2), max_size=30).map("".join))
def test_timestamp_parser_any_text_returns_times_or_raises_bad_input(text):
    with contextlib.suppress(lossyloop.BadInput):
        times, _ = parse_timestamps(parse_csv_table(f"time;delay\n{text}"), TableOptions())
        assert (np.isnan(times) | (np.isfinite(times) & (times >= 0))).all()


def test_recording_unitless_delays_nearly_all_late_requires_unit(tmp_path):
    scenario = write_scenario(tmp_path, "rtt\n12\n14\nlost\n11\n")
    with pytest.raises(lossyloop.BadInput, match=r"no unit.*median 12.*channel.actuator.loss.unit"):
        lossyloop.Loop(scenario)
    for key, value, late_count in (("unit", "ms", 0), ("unit", "s", 6), ("scale", 0.001, 0)):
        summary = lossyloop.simulate(scenario, set={f"channel.actuator.loss.{key}": value}).summary
        assert summary["lost"] == {"injected": 2, "late": late_count, "transport": 0}


def test_summary_recording_states_what_was_read(tmp_path):
    scenario = write_scenario(tmp_path, "seq,rssi,rtt_ms\n1,-60,10\n2,-61,30\n5,-70,14\n")
    summary = lossyloop.simulate(scenario).summary
    assert summary["recordings"] == [
        {"key": "channel.actuator.loss", "file": "wifi.csv", "format": "csv", "columns": ["seq", "rtt_ms"]}
        | {"ignored_columns": ["rssi"], "packets": 5, "lost": 2, "loss": 0.4, "median_delay": 0.014}
    ]
    assert summary["copied_files"] == ["wifi.csv"]
    assert dict(format_summary(summary))["recording"] == (
        "wifi.csv (csv; read seq, rtt_ms; ignored rssi): 5 packets, 2 lost (40.0%), median delay 14 ms"
    )


def test_scheduled_change_in_overrides_accepts_units_and_paths(tmp_path, monkeypatch):
    write_scenario(tmp_path, "lost\n1\n")
    monkeypatch.chdir(tmp_path)
    losses = {0: "0%", 5: {"kind": "trace", "file": "logs/wifi.csv"}}
    changes = [{"step": k, "key": "channel.actuator.loss", "value": loss} for k, loss in losses.items()]
    result = lossyloop.simulate("aqc", set={"change": changes, "steps": 8})
    assert result.delivered[1:].tolist() == [True] * 4 + [False] * 3
    assert result.summary["changes"][0]["value"] == "0%"
