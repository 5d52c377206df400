"""The checks that apply to the packets of any device: format, retain flag and size."""

from lossyloop.devices.connection import DeviceConnection, PacketT
from lossyloop.devices.findings import DeviceReport

_MAX_PACKET_BYTES = 256  # the buffer of Arduino's PubSubClient
_MAX_SMALL_STATE_COUNT = 4  # the packets of a larger plant are not expected to fit that buffer
_RETAINED_DELIVERY_TIMEOUT = 0.2  # seconds


def require_valid_format(
    connection: DeviceConnection[PacketT], report: DeviceReport, expected_format: str
) -> None:
    """Raise `FatalCheckError`, quoting `expected_format`, if the device has sent an invalid message."""
    if connection.decode_error:
        raise report.add_fatal_failure("format", f"{connection.decode_error}; expected {expected_format}")


async def check_packets(
    connection: DeviceConnection[PacketT], report: DeviceReport, expected_format: str
) -> None:
    """Check all the packets received so far. There must be at least one message."""
    require_valid_format(connection, report, expected_format)
    report.add_finding("format", "ok", f"{len(connection.received)} valid messages")

    # A broker sets the retain flag only on messages that it sends for a new subscription.
    connection.transport.subscribe(connection.topic)
    await connection.receive_messages(_RETAINED_DELIVERY_TIMEOUT)
    report.add_result(
        "retain",
        passed=not connection.has_retained_message,
        success="nothing is retained",
        failure="the broker holds a retained message; publish with retain off, and clear it with "
        f"`mosquitto_pub -r -n -t {connection.topic}`",
        severity="warning",
    )

    max_size = max(received.size for received in connection.received)
    report.add_result(
        "size",
        passed=max_size <= _MAX_PACKET_BYTES or connection.model.n > _MAX_SMALL_STATE_COUNT,
        success=f"up to {max_size} bytes per packet",
        failure=f"up to {max_size} bytes per packet; Arduino's PubSubClient sends at most "
        f"{_MAX_PACKET_BYTES}, so use fewer digits",
        severity="warning",
    )
