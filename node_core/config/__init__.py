"""Scenarios: loading, typed configuration, validation and live changes."""
