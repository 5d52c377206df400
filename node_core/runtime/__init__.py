"""The life cycle of a run's participants, and the process that hosts one."""
