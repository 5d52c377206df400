"""The error for a scenario that lies outside the assumptions of a result."""


class NotApplicableError(Exception):
    """The scenario violates an assumption of a limit. The message names the assumption."""
