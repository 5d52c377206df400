"""Checking for the optional dependencies of certification."""

import importlib.util

from node_core.errors import LossyloopError

INSTALL_HINT = "run pip install -e '.[certify]' in lossyloop's clone, with Python 3.11 to 3.14"
_MODULE_NAMES = ("cvxpy", "clarabel", "onnx")


def is_solver_installed() -> bool:
    """Return whether the extra `certify` is installed."""
    return all(map(importlib.util.find_spec, _MODULE_NAMES))


def require_solver() -> None:
    """Raise `LossyloopError`, with the installation command, unless the extra `certify` is installed."""
    missing = [name for name in _MODULE_NAMES if not importlib.util.find_spec(name)]
    if missing:
        raise LossyloopError(f"missing optional dependencies: {', '.join(missing)}; {INSTALL_HINT}")
