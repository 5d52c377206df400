"""The MQTT topics and payloads. docs/protocol.md specifies them."""
