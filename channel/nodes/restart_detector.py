"""Noticing that a controller device has restarted, and so has lost its state."""

from node_core.protocol.data_messages import CommandMessage

_MIN_RESTART_SECONDS = 0.25  # without a command; no shorter pause is reported


class RestartDetector:
    """Compares the `instance` of a device's commands. Without that field, only a pause can be seen.

    Attributes
    ----------
    note
        For the summary: the first pause of a device that sends no `instance`.
    """

    def __init__(self) -> None:
        self.note: str | None = None
        self._instance: int | str | None = None
        self._has_command = False

    def detect_restart(self, message: CommandMessage, wait_seconds: float | None) -> bool:
        """Return whether `message`, which was awaited for `wait_seconds`, comes from a new instance."""
        if not self._has_command:
            self._has_command, self._instance = True, message.instance
        elif message.instance is None and not self.note and (wait_seconds or 0.0) >= _MIN_RESTART_SECONDS:
            self.note = (
                f"The controller device paused for {wait_seconds:.2g} s before step {message.k}, and "
                'may have restarted. With "instance" in its commands, a restart aborts the run.'
            )
        return message.instance != self._instance
