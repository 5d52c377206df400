"""Short display texts for numbers, settings, changes and run summaries."""

import math
from collections.abc import Mapping
from typing import Any

from node_core.config.names import normalize_key
from node_core.protocol.status import ReasonCode

PACKET_NAMES = {"actuator": "command", "sensor": "observation", "ack": "ack"}  # by link
MISSING_VALUE = "–"
_MAX_FORMATTED_MAGNITUDE = 1e100
_MAX_FORMATTED_COMPONENTS = 20


def truncate_text(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` characters, of which the last is an ellipsis."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def format_number(value: float) -> str:
    """Format with three significant digits, or as an integer from 100 to a million."""
    if not math.isfinite(value):
        return MISSING_VALUE
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def format_percentage(fraction: float | None) -> str:
    """Format as a whole percentage, or with two significant digits below 10%."""
    if fraction is None or not math.isfinite(fraction):
        return MISSING_VALUE
    return f"{fraction * 100:.2g}%" if 0 < fraction < 0.1 else f"{fraction:.0%}"


def format_duration(seconds: float) -> str:
    """Format in seconds, or in milliseconds below one second."""
    if not math.isfinite(seconds):
        return MISSING_VALUE
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def format_burst_length(packet_count: float) -> str:
    """Format a mean burst length, where 1 means independent losses."""
    return "independent" if packet_count <= 1 else f"{packet_count:.3g} packets"


def format_packet_length(input_count: int) -> str:
    """Format the number of inputs in a command."""
    return "1 input" if input_count == 1 else f"{input_count} inputs"


def format_quantizer(settings: Any) -> str:
    """Format a quantizer's name or table, such as "uniform, step 0.1"."""
    if not isinstance(settings, dict):
        return truncate_text(str(settings), 30)
    parameters = (f"{key} {value}" for key, value in settings.items() if key != "kind")
    return truncate_text(", ".join([str(settings.get("kind", "none")), *parameters]), 40)


def format_change(key: str, value: Any) -> str:
    """Format a live change, such as "command loss 30%". `key` and `value` need not be valid."""
    *path, name = normalize_key(key[:80]).split(".")
    packet_name = PACKET_NAMES.get(path[-1], "") if path else ""
    if name == "value" and path:
        return truncate_text(
            f"{'setpoint' if path[-1] == 'reference' else path[-1]} {_format_vector(value)}", 48
        )
    if name in ("a", "b"):  # the plant's matrices
        name = name.upper()
    return truncate_text(f"{packet_name} {_format_setting(name, value)}".strip(), 48)


def format_run_summary(summary: Mapping[str, Any]) -> str:
    """Format the content of summary.json as one line."""
    status = summary.get("status")
    if "reason_code" not in summary and summary.get("reason"):  # format 1 has only the text
        status = f"{status}: {summary['reason']}"
    elif summary.get("reason_code") == ReasonCode.UNFINISHED:
        status = "still running, or killed"
    loops = summary.get("loops")
    subject = f"{len(loops)} on one medium" if isinstance(loops, dict) else summary.get("controller")
    return truncate_text(f"{subject}, {summary.get('steps')} steps, {status}", 120)


def _format_vector(value: Any) -> str:
    numbers = map(
        _convert_to_float, value[:_MAX_FORMATTED_COMPONENTS] if isinstance(value, list) else [value]
    )
    return ", ".join("changed" if number is None else f"{number:g}" for number in numbers)


def _format_setting(name: str, value: Any) -> str:
    if name == "quantizer":
        return f"quantizer {format_quantizer(value)}"
    if name == "loss" and isinstance(value, dict) and (burst_length := _convert_to_float(value.get("burst"))):
        return f"loss {format_percentage(_convert_to_float(value.get('rate')))}, bursts of {burst_length:.3g}"
    if isinstance(value, bool):
        return f"{name} {'on' if value else 'off'}"
    number = _convert_to_float(value)
    if number is None:
        return name if value is None or isinstance(value, list | dict) else f"{name} {value}"
    match name:
        case "loss":
            return f"loss {format_percentage(number)}"
        case "delay":
            return f"delay {format_duration(number)}"
        case "drop":
            return f"outage of {number:g}"
        case "packet_length":
            return f"packet length {number:g}"
        case "slots" | "bits":
            return f"budget {number:,.0f} {name.removesuffix('s') if number == 1 else name}"
        case "switch":
            return f"switch to mode {number:g}"
        case _:
            return f"{name} {number:g}"


def _convert_to_float(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) < _MAX_FORMATTED_MAGNITUDE else None
