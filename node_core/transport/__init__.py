"""The MQTT connection and its codec."""
