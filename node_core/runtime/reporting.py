"""What a participant's process shows of its state: log lines and a health file."""

import logging
import os
from pathlib import Path

from node_core.runtime.participant import RunParticipant

logger = logging.getLogger(__name__)


def configure_logging() -> None:
    """Log `node_core` from level INFO, to stderr unless the application has installed a handler."""
    package_logger = logging.getLogger("node_core")
    if package_logger.level == logging.NOTSET:
        package_logger.setLevel(logging.INFO)
    if not package_logger.hasHandlers():
        package_logger.addHandler(logging.StreamHandler())
        package_logger.propagate = False  # a user's class may configure the root logger later


class HeartbeatReporter:
    """Logs a participant's progress, and touches the file that a container's health check reads.

    The environment variable LOSSYLOOP_HEALTH_FILE names that file.
    """

    def __init__(self, participant: RunParticipant, *, log_progress: bool) -> None:
        self._participant = participant
        self._log_progress = log_progress
        self._last_progress = ""
        self._health_file = os.environ.get("LOSSYLOOP_HEALTH_FILE")

    def report_heartbeat(self) -> None:
        """Touch the health file while connected, and log the progress if it has changed."""
        participant = self._participant
        if self._health_file and participant.connection.connected:
            Path(self._health_file).touch()
        if not self._log_progress or participant.phase == "asking":
            return
        progress = self._format_progress()
        if progress != self._last_progress:
            self._last_progress = progress
            loop = f" of loop {participant.membership.loop}" if participant.membership else ""
            logger.info("%s%s: %s", participant.role, loop, progress)

    def _format_progress(self) -> str:
        participant = self._participant
        if outcome := participant.outcome:
            return f"{outcome.status}: {outcome.reason}" if outcome.reason else outcome.status
        if participant.phase == "running":
            return f"running {participant.topics.run_id} on {participant.connection.broker}"
        return f"waiting for the {participant.lifecycle.format_missing_participants()}"
