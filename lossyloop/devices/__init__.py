"""Checking a user's plant or controller device against the protocol."""
