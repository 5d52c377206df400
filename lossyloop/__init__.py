"""lossyloop: a networked control testbed on real sockets.

Names are imported on first use, which keeps `import lossyloop` and the command line fast.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from lossyloop.environment_registration import register_environment
from lossyloop.shadowing import check_package_shadowing

if TYPE_CHECKING:
    from controller_node.controllers.user_context import ControlContext as ControlContext
    from lossyloop.analysis.api import analyze as analyze
    from lossyloop.analysis.forecast import forecast as forecast
    from lossyloop.certification.api import certify as certify
    from lossyloop.certification.api import check_certificate as check_certificate
    from lossyloop.launcher.api import run as run
    from lossyloop.launcher.api import run_async as run_async
    from lossyloop.launcher.brokers import local_broker as local_broker
    from lossyloop.launcher.injection import inject as inject
    from lossyloop.launcher.injection import inject_async as inject_async
    from lossyloop.records.group_result import GroupResult as GroupResult
    from lossyloop.records.group_result import load as load
    from lossyloop.records.result import Result as Result
    from lossyloop.records.simulator import simulate as simulate
    from lossyloop.reports.api import report as report
    from lossyloop.reproduction.api import reproduce as reproduce
    from lossyloop.simulation.catalog import scenarios as scenarios
    from lossyloop.simulation.loop import Loop as Loop
    from lossyloop.simulation.loop_group import LoopGroup as LoopGroup
    from lossyloop.simulation.systems import from_system as from_system
    from lossyloop.sweeps.api import sweep as sweep
    from lossyloop.sweeps.result import load_sweep as load_sweep
    from lossyloop.training.api import train as train
    from lossyloop.training.environment import make_env as make_env
    from node_core.config.scenario import Scenario as Scenario
    from node_core.errors import BadInput as BadInput
    from node_core.errors import LossyloopError as LossyloopError
    from node_core.transport.broker import Broker as Broker

__version__ = "0.1.0"

_MODULES_BY_NAME = {
    "BadInput": "node_core.errors",
    "LossyloopError": "node_core.errors",
    "Result": "lossyloop.records.result",
    "Scenario": "node_core.config.scenario",
    "Loop": "lossyloop.simulation.loop",
    "LoopGroup": "lossyloop.simulation.loop_group",
    "GroupResult": "lossyloop.records.group_result",
    "ControlContext": "controller_node.controllers.user_context",
    "load": "lossyloop.records.group_result",
    "analyze": "lossyloop.analysis.api",
    "certify": "lossyloop.certification.api",
    "check_certificate": "lossyloop.certification.api",
    "sweep": "lossyloop.sweeps.api",
    "reproduce": "lossyloop.reproduction.api",
    "load_sweep": "lossyloop.sweeps.result",
    "from_system": "lossyloop.simulation.systems",
    "train": "lossyloop.training.api",
    "make_env": "lossyloop.training.environment",
    "forecast": "lossyloop.analysis.forecast",
    "report": "lossyloop.reports.api",
    "run": "lossyloop.launcher.api",
    "run_async": "lossyloop.launcher.api",
    "local_broker": "lossyloop.launcher.brokers",
    "Broker": "node_core.transport.broker",
    "inject": "lossyloop.launcher.injection",
    "inject_async": "lossyloop.launcher.injection",
    "scenarios": "lossyloop.simulation.catalog",
    "simulate": "lossyloop.records.simulator",
}
__all__ = list(_MODULES_BY_NAME)

# argv[0] is "-m" while `python -m` locates its module. `__main__` then reports the error without a traceback.
if sys.argv[:1] != ["-m"]:
    check_package_shadowing()
register_environment()


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'lossyloop' has no attribute {name!r}")
    module_name = _MODULES_BY_NAME[name]
    if module_name not in sys.modules:
        check_package_shadowing()  # sys.path or its files may have changed since `import lossyloop`
    return getattr(importlib.import_module(module_name), name)


def __dir__() -> list[str]:
    return __all__
