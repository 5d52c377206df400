"""The errors that reach a user as one message, with no traceback."""


class LossyloopError(Exception):
    """A failure whose message names the cause. The command line exits with `exit_status`."""

    exit_status = 1


class BadInput(LossyloopError, ValueError):
    """A scenario, option or file that cannot be used as given."""

    exit_status = 2
