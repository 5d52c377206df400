import shutil
import subprocess
import sys

import pytest
from example_devices import EXAMPLES_DIRECTORY
from support import create_run_id


@pytest.fixture
def start_device(spawn, tmp_path):
    """Starts an example device, after replacing each key of `edits` in its source by the value."""

    def start_example(name, url, run_id, edits=None, **options):
        source = (EXAMPLES_DIRECTORY / f"{name}.py").read_text()
        for old, new in (edits or {}).items():
            assert source.count(old) == 1, old
            source = source.replace(old, new)
        script = tmp_path / f"{create_run_id()}.py"
        if name != "esp32_plant":
            script.write_text(source)
            return spawn(script, "--broker", url, "--run-id", run_id, program=[sys.executable], **options)
        if not shutil.which("micropython"):
            pytest.skip("MicroPython's Unix port is not on PATH")
        if subprocess.run(["micropython", "-c", "import umqtt.simple"], capture_output=True).returncode:
            pytest.skip("MicroPython has no umqtt.simple; `micropython -m mip install umqtt.simple` adds it")
        script.write_text(source.replace("1883", url.rpartition(":")[2]).replace('"rig"', repr(run_id)))
        return spawn(script, program=["micropython"], **options)

    return start_example
