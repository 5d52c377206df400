"""Runs over MQTT: launching, recording and live changes."""
