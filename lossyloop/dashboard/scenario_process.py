"""The child process that runs one bundled scenario until stdin closes. It writes an error to stdout."""

import asyncio
import contextlib
import json
import os
import sys
import threading
from pathlib import Path

from lossyloop.launcher.launcher_factory import create_launcher
from node_core.config.scenario import Scenario, list_bundled_scenarios
from node_core.errors import LossyloopError
from node_core.runtime.event_loop import run_event_loop


def main(scenario_name: str, overrides_json: str, broker_url: str, run_id: str, runs_directory: str) -> None:
    """Run the scenario as `run_id`, and record it in a new directory under `runs_directory`."""
    scenario = Scenario.load(list_bundled_scenarios()[scenario_name], json.loads(overrides_json))
    launcher = create_launcher(
        Scenario(run_id, scenario.data, scenario.directory),
        parent_directory=Path(runs_directory),
        broker=broker_url,
        run_id=run_id,
    )

    def stop_on_stdin_close(loop: asyncio.AbstractEventLoop) -> None:
        os.read(0, 1)
        with contextlib.suppress(RuntimeError):  # the event loop is closed if the run has ended
            loop.call_soon_threadsafe(launcher.request_stop)

    async def run_scenario() -> None:
        threading.Thread(target=stop_on_stdin_close, args=(asyncio.get_running_loop(),), daemon=True).start()
        await launcher.run()

    run_event_loop(run_scenario())


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except LossyloopError as error:
        with contextlib.suppress(OSError):  # the dashboard may have exited
            os.write(1, f"{error}\n".encode())
