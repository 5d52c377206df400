"""The channel as an MQTT node: in lockstep or in real time."""
