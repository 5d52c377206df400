import sys

import pytest
from example_devices import EXAMPLES_DIRECTORY


@pytest.fixture
def start_example(spawn):
    """Return a function that starts an example device, and waits until it has connected."""

    def start_device(name, url, run_id):
        script = EXAMPLES_DIRECTORY / f"{name}.py"
        process = spawn(script, "--broker", url, "--run-id", run_id, program=[sys.executable])
        assert "connected" in process.stderr.readline()
        return process

    return start_device
