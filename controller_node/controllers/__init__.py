"""The kinds of control law."""
