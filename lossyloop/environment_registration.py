"""Register the environment's id with Gymnasium, without importing that optional and slow package."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

ENVIRONMENT_ID = "lossyloop/Loop-v0"
ENTRY_POINT = "lossyloop.training.environment:make_env"
_PACKAGE = "gymnasium"


def register_environment() -> None:
    """Register the id now if Gymnasium is imported, and otherwise as soon as it is."""
    if gymnasium := sys.modules.get(_PACKAGE):
        _add_to_registry(gymnasium)
    else:
        sys.meta_path.insert(0, _GymnasiumFinder())


def _add_to_registry(gymnasium: ModuleType) -> None:
    # A user's module of that name has no registry.
    if ENVIRONMENT_ID not in getattr(gymnasium, "registry", [ENVIRONMENT_ID]):
        gymnasium.register(ENVIRONMENT_ID, ENTRY_POINT)


class _RegisteringLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_to_registry(module)


class _GymnasiumFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _PACKAGE else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _RegisteringLoader(name, spec.loader.path)
        return spec
