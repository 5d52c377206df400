"""A hash of a live class or function, for code that has no file of its own, as in a script or a notebook."""

import hashlib
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from node_core.config.files import DIGEST_LENGTH
from node_core.config.module_sources import is_library_module

_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, type(Ellipsis))
# They hold documentation, positions in the file or caches.
_IGNORED_ATTRIBUTES = (
    "__doc__",
    "__dict__",
    "__weakref__",
    "__firstlineno__",
    "__slotnames__",
    "__annotations__",
    "__annotate_func__",
    "__annotations_cache__",
    "__dataclass_fields__",
    "_abc_impl",
)
_PICKLE_PROTOCOL = 4


def compute_object_digest(root: object) -> str:
    """Hash an object's code, and the user's code and data that it references.

    The hash is the same in each process of one Python version. Comments and line numbers do not change it.
    A library's classes and functions count by name.
    """
    digest = hashlib.sha256()
    indices: dict[int, int] = {}
    visited: list[object] = []  # keeps temporary objects alive, so that no id is reused
    pending = [root]
    while pending:
        value = pending.pop()
        if type(value) in _SCALAR_TYPES:
            digest.update(f"{value!r};".encode(errors="backslashreplace"))
        elif id(value) in indices:
            digest.update(f"@{indices[id(value)]};".encode())
        else:
            if not isinstance(value, tuple | frozenset):  # whether equal constants are shared may vary
                indices[id(value)] = len(visited)
                visited.append(value)
            parts = _list_parts(value)
            digest.update(f"{type(value).__name__}({len(parts)});".encode())
            pending += parts
    return digest.hexdigest()[:DIGEST_LENGTH]


def _list_parts(value: Any) -> list[Any]:
    """Return the values that determine an object's behaviour."""
    if isinstance(value, type | types.FunctionType) and is_library_module(value.__module__ or "builtins"):
        return [value.__module__, value.__qualname__, getattr(value, "__wrapped__", None)]
    match value:
        case type():
            attributes = {key: item for key, item in vars(value).items() if key not in _IGNORED_ATTRIBUTES}
            return [value.__bases__, attributes]
        case types.FunctionType():
            return _list_function_parts(value)
        case types.CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        case types.ModuleType():
            return [value.__name__]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case property():
            return [value.fget, value.fset]
        case np.ndarray() if not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
        case dict():
            return list(value.items())
        case list() | tuple():
            return list(value)
        case set() | frozenset():  # the order of iteration differs between processes
            return sorted(map(compute_object_digest, value))
    return _list_instance_parts(value)


def _list_function_parts(function: types.FunctionType) -> list[Any]:
    names = sorted(set(_iterate_names(function.__code__)))
    references = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            references[name] = cell.cell_contents
        except ValueError:  # the variable is unassigned
            continue
    modules = [value for value in references.values() if isinstance(value, types.ModuleType)]
    for module in modules:  # `helper.gain` counts as `gain` does; the list grows by submodules
        if not is_library_module(module.__name__):
            used = {name: vars(module)[name] for name in names if name in vars(module)}
            references[f"{module.__name__}."] = used
            modules += [
                item for item in used.values() if isinstance(item, types.ModuleType) and item not in modules
            ]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, references]


def _iterate_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iterate_names(constant)


def _list_instance_parts(value: Any) -> list[Any]:
    try:
        if hasattr(value, "__wrapped__"):  # a static method, a class method or a cached function
            return [value.__wrapped__]
        if hasattr(value, "tolist"):  # a tensor's pickled state contains its address
            return [value.tolist()]
        reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception:  # it has no portable state, as an open file
        return [type(value), getattr(value, "func", None)]
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
