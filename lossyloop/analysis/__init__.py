"""Stability limits from theory, and forecasts of the cost of learning."""
