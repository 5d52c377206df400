"""Checking for the optional dependencies of training."""

import importlib.util

from node_core.errors import LossyloopError


def require_modules(*module_names: str) -> None:
    """Raise `LossyloopError`, with the installation command, unless all the modules are installed."""
    missing = [name for name in module_names if not importlib.util.find_spec(name)]
    if missing:
        raise LossyloopError(
            f"missing optional dependencies: {', '.join(missing)}; "
            "run pip install -e '.[train]' in lossyloop's clone"
        )
