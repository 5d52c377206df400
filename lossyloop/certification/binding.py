"""The comparison of the loop that a certificate is about with a scenario's loop."""

import importlib.util
from typing import Any

import msgspec
import numpy as np

from lossyloop.certification.certificate import Problem
from lossyloop.certification.errors import InvalidCertificateError
from lossyloop.certification.extraction import extract_problem, get_policy_path, matches_policy
from lossyloop.certification.network import Network
from lossyloop.simulation.loop import Loop

# Another processor can round a discretization differently. The proofs are checked with the scenario's values.
_RELATIVE_TOLERANCE = 1e-9
_FIELD_DESCRIPTIONS = {
    "policy_sha256": "policy file",
    "modes": "plant",
    "network": "gain or network",
    "sector": "quantizer",
    "input_limits": "input limit",
    "losses": "loss process",
}


def bind_problem(stored: Problem, loop: Loop) -> Problem:
    """Return the problem of `loop`, or raise `InvalidCertificateError` if `stored` is another one.

    Without the package onnx, the stored layers are compared with the policy's outputs, not with its graph.
    """
    policy_path, stored_network = get_policy_path(loop), None
    if policy_path and not importlib.util.find_spec("onnx"):
        stored_network = stored.network
        if not _is_well_formed(stored_network, loop.plant.model.n) or not matches_policy(
            stored_network, policy_path
        ):
            raise InvalidCertificateError(f"its network does not reproduce the outputs of {policy_path.name}")
    actual = extract_problem(loop, stored_network)
    for name, description in _FIELD_DESCRIPTIONS.items():
        if not _are_close(getattr(stored, name), getattr(actual, name)):
            raise InvalidCertificateError(f"it is for another {description} (problem.{name} differs)")
    return actual


def _is_well_formed(network: Network, state_count: int) -> bool:
    column_count = state_count
    for layer in network.layers:
        if layer.bias.ndim != 1 or layer.weights.shape != (len(layer.bias), column_count):
            return False
        column_count += len(layer.bias)
    return network.output.shape[1:] == (column_count,)


def _are_close(stored: Any, actual: Any) -> bool:
    if isinstance(actual, msgspec.Struct):
        return all(map(_are_close, msgspec.structs.astuple(stored), msgspec.structs.astuple(actual)))
    if isinstance(actual, list):
        return len(stored) == len(actual) and all(map(_are_close, stored, actual))
    if actual is None or stored is None:
        return actual is stored
    if isinstance(actual, str):
        return stored == actual
    if np.shape(stored) != np.shape(actual):
        return False
    return bool((np.abs(stored - actual) <= _RELATIVE_TOLERANCE * np.abs(actual).max()).all())
