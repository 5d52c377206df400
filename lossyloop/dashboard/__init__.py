"""The live dashboard: an MQTT client with a web page. No control loop depends on it."""
