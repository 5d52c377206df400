"""The closed loop in one process, without I/O."""
