"""A run's summary as labelled lines of text."""

from typing import Any

_MAX_DISPLAYED_GAIN_ENTRIES = 12
_MAX_DISPLAYED_OUTPUTS = 6
_MAX_DISPLAYED_LOOPS = 12
_MIN_DISPLAYED_GAIN_ERROR_PERCENT = 0.01


def format_gain(gain: list[list[float]]) -> str:
    """Format a gain matrix as nested lists, with five significant digits."""
    rows = ["[" + ", ".join(map(_format_metric, row)) + "]" for row in gain]
    return "[" + ", ".join(rows) + "]"


def format_status(summary: dict[str, Any]) -> str:
    """Return how a run ended, with a warning if it completed although its state grew."""
    status = f"{summary['status']} after {summary['steps']:,} steps"
    if summary["status"] == "completed" and summary.get("grew"):
        status += (
            f", but the state norm grew from {summary['initial_norm']:.3g} to {summary['final_norm']:.3g}"
        )
    return status


def format_summary(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Format the content of summary.json as (label, text) pairs, one for each line."""
    status = format_status(summary)
    if summary["reason"]:
        status += f": {summary['reason']}"
    lines = [("status", status)]
    if "loops" in summary:
        lines += _format_loops(summary)
    elif summary["steps"]:
        lines += _format_metrics(summary)
    lines += [("recording", _format_recording(recording)) for recording in summary.get("recordings", [])]
    if "copied_files" in summary:
        lines.append(("copied", ", ".join(summary["copied_files"])))
    ignored = [
        f"{count:,} {reason} at the {role}"
        for role, counts in summary.get("ignored", {}).items()
        for reason, count in counts.items()
    ]
    if ignored:
        lines.append(("ignored", ", ".join(ignored)))
    return lines + [("note", note) for note in summary["notes"]]


def _format_metric(value: float | None) -> str:
    return "beyond the floating-point range" if value is None else f"{value:.5g}"


def _format_loops(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Format the totals of several loops, and a line for each. Loops that did not complete come first."""
    medium = summary["medium"]
    lines = [
        ("cost", _format_metric(summary["cost"])),
        ("medium", f"{medium['scheduler']}, {_format_access(medium)}"),
    ]
    loops = sorted(
        summary["loops"].items(), key=lambda item: item[1]["status"] == "completed" and not item[1]["grew"]
    )
    for name, loop in loops[:_MAX_DISPLAYED_LOOPS]:
        status = f"{loop['status']} after {loop['steps']:,} steps"
        if loop["status"] == "completed" and loop["grew"]:
            status += f", but the state norm grew to {loop['final_norm']:.3g}"
        text = f"{name}: {status}, cost {_format_metric(loop['cost'])}, {_format_access(loop)}"
        if "deadline_miss_rate" in loop:
            text += f", {loop['deadline_miss_rate']:.2%} of deadlines missed"
        lines.append(("loop", text))
    if len(loops) > _MAX_DISPLAYED_LOOPS:
        lines.append(("loop", f"summary.json has all {len(loops)} loops"))
    return lines


def _format_access(metrics: dict[str, Any]) -> str:
    text = f"use {metrics['use']:.1%}, mean age {metrics['mean_age']:.3g} s"
    return f"{text}, {metrics['collisions']:,} packets collided" if metrics["collisions"] else text


def _format_metrics(summary: dict[str, Any]) -> list[tuple[str, str]]:
    cost = _format_metric(summary["cost"])
    if summary.get("estimated_steps"):
        cost += f" ({summary['estimated_steps']:,} of {summary['steps']:,} steps estimated)"
    lines = [
        ("cost", cost),
        (
            "state norm",
            f"peak {_format_metric(summary['peak'])}, final {_format_metric(summary['final_norm'])}",
        ),
        *_format_losses(summary),
        *_format_traffic(summary),
        *_format_tracking(summary),
    ]
    gain = summary["gain"]
    if gain and len(gain) * len(gain[0]) <= _MAX_DISPLAYED_GAIN_ENTRIES:
        lines.append(("gain", f"K = {format_gain(gain)}  (u = -Kx)"))
    if "safety_filter" in summary:
        lines.append(("filter", f"changed {summary['safety_filter']['changed_commands']:,} commands"))
    if "learning" in summary:
        lines += _format_learning(summary["learning"], summary["cost"])
    if "policy_iteration" in summary:
        offline = summary["policy_iteration"]
        status = "converged" if offline["converged"] else "did not converge"
        lines.append(("design", f"policy iteration {status} after {offline['iterations']} iterations"))
    if "deadline_misses" in summary:
        lines += _format_timing(summary)
    return [*lines, ("speed", f"{summary['steps_per_second']:,.0f} steps/s")]


def _format_losses(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Format the commands that never reached the plant's input, and then the late ones."""
    lost_by_cause, late = dict(summary["lost"]), summary.get("late_commands")
    late_count = lost_by_cause["late"]
    command_count = sum(lost_by_cause.values()) + summary["delivered"]
    if late:
        lost_by_cause["late"] = late["discarded"]
    lost_count = sum(lost_by_cause.values())
    text = f"{lost_count:,} of {command_count:,} commands"
    if lost_count:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in lost_by_cause.items() if count)
        text += f" ({lost_count / command_count:.1%}): {causes}"
    if not (late and late_count):
        return [("lost", text)]
    if summary["on_late"] == "drop":
        outcome = 'all discarded by plant.on_late="drop"'
    else:
        labels = {"applied": "applied", "discarded": "superseded", "in_flight": "in flight at the end"}
        outcome = ", ".join(f"{late[key]:,} {label}" for key, label in labels.items() if late[key])
    return [("lost", text), ("late", f"{late_count:,} of {command_count:,} commands: {outcome}")]


def _format_traffic(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Format the packet counts, if they say more than the count of lost commands does."""
    if "packets" not in summary:
        return []
    lines, sensor = [], summary["packets"]["sensor"]
    if "buffered_steps" in summary:
        lines.append(("buffer", f"supplied the input in {summary['buffered_steps']:,} steps"))
    if lines or "triggers" in summary or sensor["received"] < sensor["sent"]:
        for link in ("sensor", "actuator"):
            counts = summary["packets"][link]
            text = f"{link}: {counts['sent']:,} sent, {counts['received']:,} received"
            lines.append(("packets", text if counts["bits"] is None else f"{text}, {counts['bits']:,} bits"))
    return lines


def _format_tracking(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """Format a line for each output. None marks an undefined metric, or a response that has not settled."""
    if "tracking" not in summary or summary["status"] == "diverged":
        return []
    tracking, signals = summary["tracking"], summary.get("signals", {})
    lines = []
    for index, iae in enumerate(tracking["iae"][:_MAX_DISPLAYED_OUTPUTS]):
        name = signals["outputs"][index] if "outputs" in signals else f"y{index + 1}"
        unit = signals["output_units"][index] if "output_units" in signals else ""
        parts = [f"IAE {_format_metric(iae)}"]
        overshoot, settling_time = tracking["overshoot"][index], tracking["settling_time"][index]
        if overshoot is not None:
            parts.append(f"overshoot {overshoot:.3g}%")
            parts.append("not settled" if settling_time is None else f"settled in {settling_time:.5g} s")
        parts.append(f"final error {_format_metric(tracking['final_error'][index])} {unit}".rstrip())
        lines.append(("tracking", f"{name}: {', '.join(parts)}"))
    if len(tracking["iae"]) > _MAX_DISPLAYED_OUTPUTS:
        lines.append(("tracking", f"summary.json has all {len(tracking['iae'])} outputs"))
    return lines


def _format_recording(recording: dict[str, Any]) -> str:
    source = recording["format"]
    if recording["columns"]:
        source += f"; read {', '.join(recording['columns'])}"
    if recording["ignored_columns"]:
        source += f"; ignored {', '.join(recording['ignored_columns'])}"
    delay = recording["median_delay"]
    delay_text = "no delays" if delay is None else f"median delay {delay * 1e3:.4g} ms"
    return (
        f"{recording['file']} ({source}): {recording['packets']:,} packets, "
        f"{recording['lost']:,} lost ({recording['loss']:.1%}), {delay_text}"
    )


def _format_timing(summary: dict[str, Any]) -> list[tuple[str, str]]:
    lines = [("deadlines", f"{summary['deadline_misses']:,} missed ({summary['deadline_miss_rate']:.2%})")]
    for key, label in (("round_trip", "round trip"), ("jitter", "jitter")):
        if summary[key]:
            percentiles = [f"{name} {seconds * 1e3:.3g} ms" for name, seconds in summary[key].items()]
            lines.append((label, ", ".join(percentiles)))
    return lines


def _format_learning(learning: dict[str, Any], cost: float | None) -> list[tuple[str, str]]:
    if learning["converged"]:
        status = f"converged at step {learning['converged_at']:,}"
    else:
        status = f"not converged ({learning['obstacle']})"
    if learning["gain_error"] is not None:
        error_percent = max(100 * learning["gain_error"], _MIN_DISPLAYED_GAIN_ERROR_PERCENT)
        status += f", gain within about {error_percent:.2g}% of the optimum"
    if learning["episodes"] > 1:
        status += f", in episode {learning['episodes']:,}"
    lines = [("learning", f"{learning['method']}, {status}")]
    if learning.get("exploitation") is not None and cost:
        exploration = f"exploration {learning['exploration']:.3g} ({learning['exploration'] / cost:.1%})"
        exploitation = f"exploitation {_format_metric(learning['exploitation'])}"
        lines.append(("cost split", f"{exploration}, {exploitation}"))
    return lines
