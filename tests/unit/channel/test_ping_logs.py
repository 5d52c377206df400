"""Logs are generated from known delays, in the formats of ping, fping and irtt."""

import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from channel.recordings.reader import parse_recording, read_recording
from lossyloop import BadInput

MILLISECONDS = st.lists(st.none() | st.integers(1, 3000), min_size=1, max_size=25)
SAMPLE = [None, 21, 340, None, None, 7, None]
ENGLISH_SUMMARY = (
    "\n--- h ping statistics ---\n{sent} packets transmitted, {received} received, 1% packet loss"
)
# The first number, the heading, a reply, a lost packet's line and the summary.
NUMBERED_FORMATS = {
    "linux": (
        1,
        "PING h (192.0.2.1) 56(84) bytes of data.",
        "64 bytes from h: icmp_seq={n} ttl=9 time={ms} ms",
        None,
        ENGLISH_SUMMARY,
    ),
    "linux-errors": (
        1,
        "PING h (192.0.2.1) 56(84) bytes of data.",
        "64 bytes from h: icmp_seq={n} ttl=9 time={ms}.0 ms",
        "From 192.0.2.9 icmp_seq={n} Time to live exceeded",
        "",
    ),
    "linux-ipv6": (
        1,
        "PING h(2001:db8::1) from 2001:db8::2 : 56 data bytes",
        "64 bytes from h: icmp_seq={n} ttl=9 time={ms} ms",
        None,
        ENGLISH_SUMMARY,
    ),
    "french": (
        1,
        "PING h (192.0.2.1) 56(84) octets de données.",
        "64 octets de h : icmp_seq={n} ttl=9 temps={ms},0 ms",
        None,
        "\n--- statistiques ping h ---\n{sent} paquets transmis, {received} reçus, 1% packet loss",
    ),
    "chinese": (
        1,
        "PING h (192.0.2.1) 56(84) 字节的数据。",
        "64 字节，来自 h: icmp_seq={n} ttl=9 时间={ms} 毫秒",
        None,
        "\n--- h ping 统计 ---\n已发送 {sent} 个包， 已接收 {received} 个包, 1% packet loss",
    ),
    "macos": (
        0,
        "PING h (192.0.2.1): 56 data bytes",
        "64 bytes from h: icmp_seq={n} ttl=9 time={ms}.000 ms",
        "Request timeout for icmp_seq {n}",
        ENGLISH_SUMMARY,
    ),
    "macos-ipv6": (
        0,
        "PING6(56=40+8+8 bytes) 2001:db8::2 --> 2001:db8::1",
        "16 bytes from h, icmp_seq={n} hlim=9 time={ms}.000 ms",
        None,
        ENGLISH_SUMMARY,
    ),
    "busybox": (
        0,
        "PING h (192.0.2.1) from 192.0.2.2: 56 data bytes",
        "64 bytes from h: seq={n} ttl=9 time={ms}.000 ms",
        None,
        ENGLISH_SUMMARY,
    ),
    "fping": (
        0,
        "",
        "h : [{n}], 64 bytes, {ms} ms (5.0 avg, 1% loss)",
        "h : [{n}], timed out (5.0 avg, 1% loss)",
        "",
    ),
    "fping-3": (
        0,
        "",
        "h : [{n}], 84 bytes, {ms}.0 ms (5.0 avg, 1% loss)",
        None,
        "\nh : xmt/rcv/%loss = {sent}/{received}/1%",
    ),
    "irtt": (
        0,
        "[192.0.2.1:2112] [Connected] connection established",
        "seq={n} rtt={ms}000µs rd=1ms sd=1ms ipdv=n/a",
        None,
        "packets sent/received: {sent}/{received} (1% loss)",
    ),
}
# The code page, the heading, a reply, a lost packet's line and the summary.
WINDOWS_FORMATS = {
    "english": (
        "cp437",
        "Pinging 192.0.2.1 with 32 bytes of data:",
        "Reply from 192.0.2.1: bytes=32 time={ms}ms TTL=9",
        "PING: transmit failed. General failure.",
        "Ping statistics for 192.0.2.1:\n"
        "    Packets: Sent = {sent}, Received = {received}, Lost = {lost} (1% loss),\n"
        "Approximate round trip times in milli-seconds:\n"
        "    Minimum = 1ms, Maximum = 2ms, Average = 1ms",
    ),
    "english-ipv6": (
        "cp437",
        "Pinging 2001:db8::1 with 32 bytes of data:",
        "Reply from 2001:db8::1: time={ms}ms",
        "Request timed out.",
        "",
    ),
    "german": (
        "cp850",
        "Ping wird ausgeführt für 192.0.2.1 mit 32 Bytes Daten:",
        "Antwort von 192.0.2.1: Bytes=32 Zeit={ms}ms TTL=9",
        "Zeitüberschreitung der Anforderung.",
        "Ping-Statistik für 192.0.2.1:\n"
        "    Pakete: Gesendet = {sent}, Empfangen = {received}, Verloren = {lost}\n    (1% Verlust),",
    ),
    "german-unreachable": (
        "cp1252",
        "Ping wird ausgeführt für 192.0.2.1 mit 32 Bytes Daten:",
        "Antwort von 192.0.2.1: Bytes=32 Zeit={ms}ms TTL=9",
        "Antwort von 192.0.2.9: Zielhost nicht erreichbar.",
        "Ping-Statistik für 192.0.2.1:\n"
        "    Pakete: Gesendet = {sent}, Empfangen = {sent}, Verloren = 0\n    (0% Verlust),",
    ),
    "french": (
        "cp850",
        "Envoi d'une requête 'Ping'  192.0.2.1 avec 32 octets de données\xa0:",
        "Réponse de 192.0.2.1\xa0: octets=32 temps={ms} ms TTL=9",
        "Délai d'attente de la demande dépassé.",
        "Statistiques Ping pour 192.0.2.1:\n"
        "    Paquets\xa0: envoyés = {sent}, reçus = {received}, perdus = {lost} (perte 1%),",
    ),
    "russian": (
        "cp866",
        "Обмен пакетами с 192.0.2.1 по с 32 байтами данных:",
        "Ответ от 192.0.2.1: число байт=32 время={ms}мс TTL=9",
        "Превышен интервал ожидания для запроса.",
        "Статистика Ping для 192.0.2.1:\n"
        "    Пакетов: отправлено = {sent}, получено = {received}, потеряно = {lost}\n    (1% потерь)",
    ),
    "chinese": (
        "gbk",
        "正在 Ping 192.0.2.1 具有 32 字节的数据:",
        "来自 192.0.2.1 的回复: 字节=32 时间={ms}ms TTL=9",
        "请求超时。",
        "192.0.2.1 的 Ping 统计信息:\n"
        "    数据包: 已发送 = {sent}，已接收 = {received}，丢失 = {lost} (1% 丢失)，",
    ),
    "japanese": (
        "cp932",
        "192.0.2.1 に ping を送信しています 32 バイトのデータ:",
        "192.0.2.1 からの応答: バイト数 =32 時間 ={ms}ms TTL=9",
        "要求がタイムアウトしました。",
        "192.0.2.1 の ping 統計:\n"
        "    パケット数: 送信 = {sent}、受信 = {received}、損失 = {lost} (1% の損失)、",
    ),
}


def format_log(milliseconds, first_number, heading, reply, failure, summary):
    lines = [heading]
    for index, ms in enumerate(milliseconds):
        if line := failure if ms is None else reply:
            lines.append(line.format(n=(first_number + index) % 65536, ms=ms))
    sent, lost = len(milliseconds), milliseconds.count(None)
    return "\n".join([*lines, "", summary.format(sent=sent, received=sent - lost, lost=lost), ""])


def assert_delays_equal(log, milliseconds):
    np.testing.assert_array_equal(log.delays, [np.nan if ms is None else ms / 1000 for ms in milliseconds])


@given(st.sampled_from(list(NUMBERED_FORMATS)), MILLISECONDS)
def test_numbered_log_any_delays_round_trip(name, milliseconds):
    assert_delays_equal(parse_recording(format_log(milliseconds, *NUMBERED_FORMATS[name])), milliseconds)


@pytest.mark.parametrize("name", NUMBERED_FORMATS)
@pytest.mark.parametrize("milliseconds", [SAMPLE, [None] * 3])
def test_numbered_log_leading_and_trailing_losses_are_counted(name, milliseconds):
    assert_delays_equal(parse_recording(format_log(milliseconds, *NUMBERED_FORMATS[name])), milliseconds)


@given(st.sampled_from(list(WINDOWS_FORMATS)), MILLISECONDS, st.sampled_from(["", "31.12.2025 23:59:01 - "]))
def test_windows_log_any_delays_round_trip(name, milliseconds, timestamp):
    lines = format_log(milliseconds, 0, *WINDOWS_FORMATS[name][1:]).split("\n")
    assert_delays_equal(parse_recording("\n".join(timestamp + line for line in lines)), milliseconds)


@pytest.mark.parametrize("name", WINDOWS_FORMATS)
def test_windows_log_each_encoding_is_decoded(tmp_path, name):
    code_page, *templates = WINDOWS_FORMATS[name]
    text = "C:\\> ping 192.0.2.1\n\n" + format_log(SAMPLE, 0, *templates) + "C:\\>"
    for encoding in (code_page, "utf-8", "utf-8-sig", "utf-16", "utf-16-le"):
        (tmp_path / encoding).write_text(text, encoding, newline="\r\n")
        assert_delays_equal(read_recording(tmp_path / encoding), SAMPLE)


@pytest.mark.parametrize("name", WINDOWS_FORMATS)
def test_windows_log_without_heading_and_summary_is_read(name):
    _, _, reply, failure, _ = WINDOWS_FORMATS[name]
    assert_delays_equal(parse_recording(format_log(SAMPLE, 0, "", reply, failure, "")), SAMPLE)


@pytest.mark.parametrize(
    "templates",
    [NUMBERED_FORMATS["linux"], NUMBERED_FORMATS["french"], NUMBERED_FORMATS["chinese"]]
    + [(0, *WINDOWS_FORMATS[name][1:]) for name in ("english", "russian", "japanese")],
)
def test_ping_log_reply_removed_contradicts_summary(templates):
    lines = format_log(SAMPLE, *templates).split("\n")
    with pytest.raises(BadInput, match=r"summary has 7 packets sent and 3 received, but .* 2 replies"):
        parse_recording("\n".join(line for line in lines if "340" not in line))


@pytest.mark.parametrize("lead_count", [5, 50_000])
def test_ping_log_outage_over_half_the_counter_is_counted(lead_count):
    milliseconds = [3] * lead_count + [None] * 40_000 + [4] * 5
    assert_delays_equal(parse_recording(format_log(milliseconds, *NUMBERED_FORMATS["linux"])), milliseconds)


def test_ping_log_outage_over_whole_counter_requires_timestamps():
    milliseconds = [3] * 5 + [None] * 70_000 + [4] * 5
    lines = format_log(milliseconds, *NUMBERED_FORMATS["linux"]).split("\n")
    with pytest.raises(BadInput, match="ping -D"):
        parse_recording("\n".join(lines))
    for line_index, packet_index in enumerate([*range(5), *range(70_005, 70_010)], 1):
        lines[line_index] = f"[{1.8e9 + packet_index / 100:.6f}] {lines[line_index]}"
    assert_delays_equal(parse_recording("\n".join(lines)), milliseconds)


def test_ping_log_end_of_run_has_only_its_own_packets():
    lines = format_log([5] * 20 + [None, 6], *NUMBERED_FORMATS["linux"]).split("\n")
    assert_delays_equal(parse_recording("\n".join(lines[19:])), [5, 5, None, 6])


def test_ping_log_truncated_last_reply_is_omitted():
    text = format_log([5, None, 6], *NUMBERED_FORMATS["linux"])
    assert_delays_equal(parse_recording(text[: text.index("time=6") + 6]), [5])


def test_ping_log_replies_without_times_have_no_delays():
    log = parse_recording("16 bytes from h: icmp_seq=1 ttl=9\n16 bytes from h: icmp_seq=3 ttl=9\n")
    assert (log.lost.tolist(), log.build_report()["median_delay"]) == ([False, True, False], None)


@pytest.mark.parametrize("name", ["linux", "fping"])
def test_ping_log_copied_with_colours_and_no_break_spaces_is_read(name):
    text = format_log(SAMPLE, *NUMBERED_FORMATS[name]).replace(" ", "\xa0").replace("\n", "\x1b[0m\n\x1b[32m")
    assert_delays_equal(parse_recording(text), SAMPLE)


def test_fping_log_time_list_is_read():
    assert_delays_equal(parse_recording("192.0.2.1 : - 21.0 340 - - 7.00 -\n"), SAMPLE)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a : [0], 64 bytes, 1.0 ms\nb : [0], 64 bytes, 2.0 ms\n", "more than one host"),
        ("".join(f"icmp_seq={n} ttl=9 time=1 ms\n" for n in (1, 2, 3, 1, 2)), "more than one run"),
        ("".join(f"icmp_seq={n} ttl=9 time=1 ms\n" for n in (5000, 5001, 1, 2)), "more than one run"),
        (format_log(SAMPLE, 0, *WINDOWS_FORMATS["german"][1:]) * 2, "more than one run"),
        ("Reply from h: time=1ms\nmoved the antenna\nReply from h: time=1ms\n", "line 2: expected a reply"),
    ],
)
def test_ping_log_ambiguous_raises_with_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_recording(text)


def format_irtt_json(milliseconds):
    round_trips = [
        {"seqno": n, "lost": "true_down", "delay": {}}
        if ms is None
        else {"seqno": n, "lost": "false", "delay": {"send": 1, "rtt": ms * 10**6}}
        for n, ms in enumerate(milliseconds)
    ]
    counts = {"packets_sent": len(milliseconds), "packets_received": sum(map(bool, milliseconds))}
    return json.dumps({"stats": counts, "round_trips": round_trips})


@given(MILLISECONDS)
def test_irtt_json_any_delays_round_trip(milliseconds):
    assert_delays_equal(parse_recording(format_irtt_json(milliseconds)), milliseconds)


def test_read_recording_gzip_file_is_decompressed_within_limit(tmp_path):
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(format_irtt_json(SAMPLE).encode()))
    assert_delays_equal(read_recording(tmp_path / "a.json.gz"), SAMPLE)
    (tmp_path / "b.gz").write_bytes(gzip.compress(b"1" * 2**20) * 65)
    with pytest.raises(BadInput, match="limit of 64 MiB"):
        read_recording(tmp_path / "b.gz")
