"""Detecting a user's module that shadows one of the packages installed with lossyloop.

This module imports only the standard library, because any of those packages may be the shadowed one.
"""

import importlib.util
import os
from importlib.machinery import PathFinder

_SIBLING_PACKAGES = ("node_core", "plant_node", "channel", "controller_node")


def check_package_shadowing(search_path: list[str] | None = None) -> None:
    """Check that each sibling package resolves to the directory that lossyloop is installed in.

    Parameters
    ----------
    search_path : list of str, optional
        The module search path of a new process. By default the check is for this process's imports.

    Raises
    ------
    ImportError
        If another file has the name of one. The message names that file.
    """
    install_directory = os.path.dirname(os.path.dirname(__file__))
    for package in _SIBLING_PACKAGES:
        if search_path is None:
            spec = importlib.util.find_spec(package)
        else:
            spec = PathFinder.find_spec(package, search_path)
        if spec is None or spec.origin is None:
            continue
        expected_directory = os.path.join(install_directory, package)
        origin_directory = os.path.dirname(spec.origin)
        if os.path.realpath(origin_directory) != os.path.realpath(expected_directory):
            path = spec.origin if spec.submodule_search_locations is None else origin_directory
            raise ImportError(
                f"{path} shadows lossyloop's package {package!r}; rename it, "
                f"for example to my_{os.path.basename(path)}",
                name=package,
                path=path,
            )
