"""What a scenario with a plant device must satisfy before the device is driven."""

from node_core.config.loader import replace_fields
from node_core.config.names import find_name, normalize_key
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.triggers import choose_max_silence

DEFAULT_DEVICE_WATCHDOG = 0.5  # seconds; assumed for a device whose states have no `watchdog`


def require_input_limit(context: RunContext) -> None:
    """Raise `BadInput` if the plant is a device, and the scenario leaves an end of its input range open."""
    if not context.is_external("plant"):
        return
    if context.config.plant.input_limit is None:
        raise BadInput(
            'plant.input_limit is required when plant.kind="external"; '
            "give the actuator's limit, or inf to send commands of any size"
        )
    table = context.scenario.get_table("plant")
    written = table[find_name("input_limit", table) or "input_limit"]
    for name, waiver in (("min", "-inf"), ("max", "inf")):
        if isinstance(written, dict) and not find_name(name, written):
            raise BadInput(
                f'plant.input_limit.{name} is required when plant.kind="external"; '
                f"give the actuator's limit, or {waiver} for none"
            )


def find_max_packet_length(context: RunContext) -> int:
    """Return the largest controller.packet_length of the scenario, scheduled changes included."""
    controller = context.config.controller
    if controller is None:
        return 1
    lengths = [controller.packet_length]
    for change in context.list_changes("controller"):
        if normalize_key(change.key) == "controller.packet_length":
            values, location = {"packet_length": change.value}, context.get_location("controller")
            lengths.append(replace_fields(controller, values, location, {}).packet_length)
    return max(lengths)


def check_buffer_length(packet_length: int, buffer_length: int | None) -> None:
    """Raise `BadInput` if commands do not fit a device's `buffer_length`. None is a simulated plant's."""
    if buffer_length is not None and packet_length > max(buffer_length, 1):
        actual = f'"buffer": {buffer_length}' if buffer_length else 'no "buffer"'
        raise BadInput(
            f"controller.packet_length={packet_length} needs a plant device that buffers {packet_length} "
            f"inputs, but its states have {actual}; extend the device, or reduce controller.packet_length"
        )


def find_max_silences(context: RunContext) -> dict[str, int]:
    """Return the longest intended silence in steps of each link that has a trigger, by its key."""
    silences = {}
    for name in ("sensor", "actuator"):
        if trigger := getattr(context.config.channel, name).trigger:
            steps = choose_max_silence(context) if trigger.max_silence is None else trigger.max_silence
            silences[f"channel.{name}.trigger.max_silence"] = steps or 0
    return silences


def check_watchdog_timeout(context: RunContext, watchdog: float | None) -> None:
    """Raise `BadInput` if the triggers' silences can outlast a device's `watchdog`, in seconds."""
    silences = find_max_silences(context)
    command_interval = (sum(silences.values()) + 1) * context.period
    if any(silences.values()) and command_interval >= (watchdog or DEFAULT_DEVICE_WATCHDOG):
        settings = " and ".join(f"{key}={steps}" for key, steps in silences.items())
        if watchdog:
            actual = f"is {watchdog:g} s"
        else:
            actual = f'is taken as {DEFAULT_DEVICE_WATCHDOG:g} s, as its states have no "watchdog"'
        raise BadInput(
            f"with {settings}, commands can be {command_interval:g} s apart, but the plant device's "
            f"watchdog {actual}; reduce max_silence"
        )
