"""The plant as an MQTT node: in lockstep, in real time, or as the monitor of a device."""
