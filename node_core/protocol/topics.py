"""The names of a run's roles and topics."""

import re

from node_core.errors import BadInput

TOPIC_ROOT = "lossyloop/v1"
DEFAULT_BROKER = "mqtt://127.0.0.1:1883"
DEFAULT_RUN_ID = "demo"
MAX_RUN_ID_LENGTH = 40
NODE_MODULES = {"plant": "plant_node", "channel": "channel", "controller": "controller_node"}
ROLES = (*NODE_MODULES, "recorder")


class Topics:
    """The MQTT topics of the run `run_id`.

    Raises
    ------
    BadInput
        If `run_id` is not valid as one topic level.
    """

    def __init__(self, run_id: str) -> None:
        if len(run_id) > MAX_RUN_ID_LENGTH or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", run_id):
            raise BadInput(
                f"invalid run id {run_id[:60]!r}: expected 1 to {MAX_RUN_ID_LENGTH} letters, digits, "
                "'_', '-' or '.', not starting with '-' or '.'"
            )
        self.run_id = run_id
        self.prefix = prefix = f"{TOPIC_ROOT}/{run_id}/"
        self.state = prefix + "state"
        self.observation = prefix + "observation"
        self.command = prefix + "command"
        self.actuation = prefix + "actuation"
        self.ack = prefix + "ack"
        self.telemetry = prefix + "telemetry"
        self.inject = prefix + "inject"
        self.changed = prefix + "changed"
        self.offline = prefix + "offline"

    def get_status_topic(self, role: str) -> str:
        """Return the heartbeat topic of `role`, which may be the wildcard "+"."""
        return f"{self.prefix}status/{role}"
