"""Reducing a scenario's loop to a `Problem`."""

import hashlib
from pathlib import Path

import numpy as np

from controller_node.controllers.ddpg import DDPG, DDPGConfig
from controller_node.policy import Policy
from controller_node.sector import compute_aqc_design
from lossyloop.analysis.conditions import list_mode_conditions
from lossyloop.analysis.linear_law import extract_linear_law
from lossyloop.certification.assumptions import build_refusal, check_assumptions
from lossyloop.certification.certificate import Losses, Mode, Problem, Sector
from lossyloop.certification.errors import NotCertifiableError
from lossyloop.certification.network import Network
from lossyloop.simulation.loop import Loop
from node_core.batch_math import Array
from node_core.quantizers import LogQuantizer

MAX_PROGRAM_ORDER = 80  # states and switching units together; the solver's time grows with its sixth power
_SAMPLE_MAGNITUDES = (0.01, 0.1, 1.0, 10.0)
_SAMPLES_PER_MAGNITUDE = 16
_SAMPLE_TOLERANCE = 1e-4  # relative to the largest output; the runtime computes in single precision


def extract_problem(loop: Loop, stored_network: Network | None = None) -> Problem:
    """Return what a proof for `loop` depends on.

    Parameters
    ----------
    loop : Loop
        Built with `needs_model`.
    stored_network : Network, optional
        Stands for the policy's graph, so that the package onnx is not needed. See `matches_policy`.

    Raises
    ------
    NotCertifiableError
        If the loop or the policy has a feature that is not modelled, or is too large.
    """
    loop.plant.model.require_matrices("certify")
    modes = list_mode_conditions(loop)
    check_assumptions(loop, modes)
    policy_path, model = get_policy_path(loop), loop.plant.model
    if policy_path is None:
        digest, network = None, Network([], -extract_linear_law(loop.controller).K @ model.output_matrix)
    else:
        digest = hashlib.sha256(policy_path.read_bytes()).hexdigest()
        network = stored_network or _read_policy(loop, policy_path)
        _check_equilibrium(loop, policy_path)
    unit_count = sum(int(layer.switching_mask.sum()) for layer in network.layers)
    if model.n + unit_count > MAX_PROGRAM_ORDER:
        raise NotCertifiableError(
            f"cannot certify {loop.context.scenario.name}: it has {model.n} states and {unit_count} ReLU "
            f"units that switch at x = 0, expected at most {MAX_PROGRAM_ORDER} together"
        )
    chain = modes[0].build_command_chain()
    return Problem(
        digest,
        network,
        [Mode(mode.A, mode.B) for mode in modes],
        _build_sector(loop),
        _compute_input_limits(loop),
        Losses(chain.transition_matrix, chain.loss_probabilities),
    )


def get_policy_path(loop: Loop) -> Path | None:
    """Return the file of the controller's policy, or None for another kind of controller."""
    config = loop.controller.config
    return config.policy if isinstance(config, DDPGConfig) and isinstance(config.policy, Path) else None


def matches_policy(network: Network, policy_path: Path) -> bool:
    """Return whether `network` agrees with the policy's runtime on seeded sample states."""
    policy = Policy(policy_path)
    magnitudes = np.repeat(_SAMPLE_MAGNITUDES, _SAMPLES_PER_MAGNITUDE)[:, None]
    x = magnitudes * np.random.default_rng(0).standard_normal((len(magnitudes), policy.n))
    outputs = np.vstack([policy(state[None]) for state in x])
    expected, actual = outputs - policy(np.zeros((1, policy.n))), network.compute_inputs(x)
    tolerance = _SAMPLE_TOLERANCE * np.abs(outputs).max()
    return actual.shape == expected.shape and bool((np.abs(actual - expected) <= tolerance).all())


def _read_policy(loop: Loop, path: Path) -> Network:
    from lossyloop.certification.onnx_reader import read_network

    network = read_network(path, loop.plant.model.n)
    if not matches_policy(network, path):
        raise NotCertifiableError(
            f"cannot certify {path.name}: the layers read from its graph do not reproduce its outputs "
            f"within a relative {_SAMPLE_TOLERANCE:g}"
        )
    return network


def _check_equilibrium(loop: Loop, policy_path: Path) -> None:
    config = loop.controller.config
    if isinstance(config, DDPGConfig) and not config.zero_at_origin:
        offset = Policy(policy_path)(np.zeros((1, loop.plant.model.n)))[0]
        if offset.any():
            feature = f"the input {offset.tolist()} at x = 0 (controller.zero_at_origin=false)"
            raise build_refusal(loop.context.scenario, feature)


def _build_sector(loop: Loop) -> Sector:
    controller = loop.controller
    quantizer, config, model = controller.initial_quantizer, controller.config, controller.model
    if isinstance(quantizer, LogQuantizer):  # it rounds away from zero, and the command is not centred
        return Sector(1.0, quantizer.base)
    if not quantizer.adaptive:
        return Sector()

    def compute_relative_error(u: float) -> float:
        with np.errstate(all="ignore"):
            ratio = controller.sector_rule.choose_sector(
                controller.law.gain, np.ones((1, model.n)), np.full((1, model.m), u)
            ).item()
        return (ratio - 1) / (ratio + 1)

    coarsest = compute_relative_error(0.0)
    if config.sector is not None or not isinstance(controller.law, DDPG):  # the same at every state
        return Sector(1 - coarsest, 1 + coarsest)
    # The rule gives δ²·uᵀGu ≤ (1 − γ)·xᵀx/2. Each input has its own error, so G is bounded by a diagonal.
    design = compute_aqc_design(model)
    G = design.B.T @ design.P @ design.B
    diagonal = np.diag(G)
    weights = diagonal * np.linalg.eigvalsh(G / np.sqrt(np.outer(diagonal, diagonal)))[0]
    return Sector(
        1 - coarsest, 1 + coarsest, 2 * weights / (1 - config.gamma), compute_relative_error(np.inf)
    )


def _compute_input_limits(loop: Loop) -> Array | None:
    """Combine plant.input_limit and the top level of a logarithmic quantizer."""
    model, quantizer = loop.plant.model, loop.controller.initial_quantizer
    distances = np.full(model.m, np.inf)
    if limits := model.input_deviation_limits:
        distances = np.minimum(-limits.lower, limits.upper)
    if isinstance(quantizer, LogQuantizer):
        distances = np.minimum(distances, quantizer.top_level)
    # JSON has no infinity.
    return None if np.isinf(distances).all() else np.minimum(distances, np.finfo(float).max)
