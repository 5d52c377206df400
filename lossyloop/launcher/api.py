"""The Python functions that run a scenario over MQTT."""

import os
from collections.abc import Mapping
from typing import Any

from lossyloop.launcher.launcher_factory import create_launcher
from lossyloop.records.result import Result
from node_core.config.scenario import DEFAULT_SCENARIO, Scenario, ScenarioSource
from node_core.runtime.event_loop import run_blocking
from node_core.transport.broker import Broker


def run(
    scenario: ScenarioSource = DEFAULT_SCENARIO,
    *,
    set: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    broker: str | Broker | None = None,
    run_id: str | None = None,
) -> Result:
    """Run a scenario as three processes over MQTT.

    This also works inside a running event loop, such as a notebook's. Ctrl-C completes an endless run,
    whose result is then returned.

    Parameters
    ----------
    scenario : str, path-like, mapping or Scenario
        A bundled scenario's name, a TOML file, a run directory, or the scenario's tables.
    set : mapping, optional
        Overrides by dotted key, such as `{"channel.actuator.loss": 0.3}`.
    out : str or path-like, optional
        A new or empty directory for the run's files. By default no file is kept.
    broker : str or Broker, optional
        The broker to use, such as `mqtt://127.0.0.1:1883`. By default one is started on loopback.
    run_id : str, optional
        The run's name on the broker. By default it is derived from the scenario's name.

    Returns
    -------
    Result
        The run. If it fails after it has started, its `status` is `aborted`.

    Raises
    ------
    BadInput
        If the scenario, `out`, `broker` or `run_id` is invalid.
    LossyloopError
        If the run cannot start.
    """
    launcher = create_launcher(
        Scenario.load(scenario, set), output_directory=out, broker=broker, run_id=run_id
    )
    try:
        return run_blocking(launcher.run())
    except KeyboardInterrupt:
        if launcher.result and launcher.result.status != "aborted":
            return launcher.result
        raise


async def run_async(
    scenario: ScenarioSource = DEFAULT_SCENARIO,
    *,
    set: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    broker: str | Broker | None = None,
    run_id: str | None = None,
) -> Result:
    """Run a scenario over MQTT, as a coroutine.

    Cancelling it stops the run, and `out` keeps the recorded steps.

    Parameters
    ----------
    scenario, set, out, broker, run_id
        As for `run`.

    Returns
    -------
    Result
        The run. If it fails after it has started, its `status` is `aborted`.

    Raises
    ------
    BadInput, LossyloopError
        As for `run`.
    """
    launcher = create_launcher(
        Scenario.load(scenario, set), output_directory=out, broker=broker, run_id=run_id
    )
    return await launcher.run()
