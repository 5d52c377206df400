import pytest
from support import create_run_id, format_set_options, read_summary, wait_until


class ProcessStack:
    """A recorder and three nodes, each in its own process, as a user starts them manually."""

    def __init__(self, spawn, broker, output_directory, scenario, overrides):
        self.run_id = create_run_id()
        self.output_directory = output_directory
        self.broker = broker
        self.topic_prefix = f"lossyloop/v1/{self.run_id}/"
        self.connection_options = ["--broker", broker.url, "--run-id", self.run_id]
        self.processes = {}
        self._spawn = spawn
        self._common_arguments = [scenario, *self.connection_options, *format_set_options(overrides)]

    def start_processes(self, *roles):
        for role in roles or ("recorder", "plant", "channel", "controller"):
            command = ["record", "--out", self.output_directory] if role == "recorder" else ["node", role]
            flags = ["--wait-for-recorder"] if role == "plant" else []
            self.processes[role] = self._spawn(*command, *self._common_arguments, *flags)
        return self

    def count_rows(self):
        trace = self.output_directory / "trace.csv"
        return trace.read_bytes().count(b"\n") - 1 if trace.exists() else 0

    def wait_for_steps(self, step_count):
        """Wait until `step_count` more steps are recorded."""
        target = self.count_rows() + step_count
        wait_until(lambda: self.count_rows() >= target, what=f"step {target}")
        return self

    def wait_for_summary(self):
        """Wait for the recorder to exit, and return the summary."""
        errors = self.processes["recorder"].communicate(timeout=90)[1]
        assert "Traceback" not in errors
        return read_summary(self.output_directory)


@pytest.fixture
def create_stack(spawn, broker, tmp_path):
    return lambda scenario, overrides=None: ProcessStack(
        spawn, broker, tmp_path / "run", scenario, overrides or {}
    )
