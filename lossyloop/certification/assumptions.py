"""The features that a certificate does not model: those that are refused, and those that get a note."""

from collections.abc import Iterator

import numpy as np

from controller_node.controllers.ddpg import DDPG
from lossyloop.analysis.conditions import Conditions, have_equal_dynamics
from lossyloop.analysis.errors import NotApplicableError
from lossyloop.analysis.linear_law import extract_linear_law
from lossyloop.certification.errors import NotCertifiableError
from lossyloop.simulation.loop import Loop
from node_core.config.plant_config import compute_largest_deviation
from node_core.config.scenario import Scenario
from node_core.quantizers import LogQuantizerConfig
from plant_node.dynamics.nonlinear import NonlinearDynamics


def check_assumptions(loop: Loop, modes: list[Conditions]) -> None:
    """Raise `NotCertifiableError` with every feature of the loop that a certificate does not model."""
    features = [
        *_list_controller_features(loop),
        *_list_channel_features(loop, modes[0]),
        *_list_plant_features(loop, modes),
    ]
    if features:
        raise build_refusal(loop.context.scenario, "; ".join(features))


def build_refusal(scenario: Scenario, features: str) -> NotCertifiableError:
    """Return the error for features that are not modelled."""
    return NotCertifiableError(f"cannot certify {scenario.name}: a certificate does not model {features}")


def list_notes(loop: Loop) -> list[str]:
    """Return what a certificate of this loop leaves out."""
    plant, notes = loop.config.plant, []
    if isinstance(loop.plant.dynamics, NonlinearDynamics):
        notes.append(
            "The plant is nonlinear. The certificate, with its region and probability, covers the "
            "linearization only."
        )
    if len(loop.plant.modes.all_dynamics) > 1:
        notes.append("Each mode is certified alone, as if it held from step 0. A switch is not covered.")
    if plant.kicks or any(map(compute_largest_deviation, (plant.noise, plant.measurement_noise))):
        notes.append("The certificate is for the loop without noise and kicks, which can leave the region.")
    if loop.config.clock.mode == "realtime":
        notes.append("Only the scenario's losses are covered, not those of a real network, or late packets.")
    return notes


def _list_controller_features(loop: Loop) -> Iterator[str]:
    controller, config = loop.controller, loop.controller.config
    if not isinstance(controller.law, DDPG):
        try:
            if not extract_linear_law(controller).is_static:
                yield f'the internal state of controller.kind="{config.kind}" (PID or integral action)'
        except NotApplicableError:
            yield f'controller.kind="{config.kind}" (expected "ddpg", "gain", "lqr" or "pi-offline")'
    if controller.estimator_config:
        yield f'an estimator (estimator.kind="{controller.estimator_config.kind}")'
    if config.packet_length > 1:
        yield f"an input buffer (controller.packet_length={config.packet_length})"
    if config.compensate_delay:
        yield "controller.compensate_delay"
    if config.safety_filter:
        yield "controller.safety_filter, which has its own guarantee"


def _list_channel_features(loop: Loop, conditions: Conditions) -> Iterator[str]:
    channel = loop.config.channel
    for name, link in (("sensor", channel.sensor), ("actuator", channel.actuator)):
        if link.delay and conditions.timing.command_delay != 0:
            yield f"a delay (channel.{name}.delay)"
        if link.trigger:
            yield f"an event trigger (channel.{name}.trigger)"
        if link.outages:
            yield f"channel.{name}.outages"
        elif conditions.chains[name] is None and not (loop.context.replays or conditions.shares_medium):
            yield f"channel.{name}.loss (expected independent or Gilbert–Elliott losses)"
    if loop.context.replays:
        yield "recorded packet outcomes (channel.replay)"
    if conditions.shares_medium:
        yield "a shared medium (channel.grants)"
    if "sensor" in conditions.quantized_links:
        yield "channel.sensor.quantizer"
    quantizer = channel.actuator.quantizer
    if quantizer.kind not in ("none", "log", "adaptive-log"):
        yield f'channel.actuator.quantizer="{quantizer.kind}" (expected "none", "log" or "adaptive-log")'
    elif isinstance(quantizer, LogQuantizerConfig) and quantizer.min is not None:
        yield "a dead zone (channel.actuator.quantizer.min)"


def _list_plant_features(loop: Loop, modes: list[Conditions]) -> Iterator[str]:
    config, model = loop.config, loop.plant.model
    if config.on_loss == "hold":
        yield 'a held input (plant.on_loss="hold")'
    if config.watchdog is not None and np.any(config.plant.safe_input != model.equilibrium.u):
        yield "a plant.safe_input other than the operating point's input"
    if config.reference:
        yield "[reference]"
    if config.disturbance:
        yield "[disturbance]"
    for key in dict.fromkeys(change.key for change in config.change if change.key != "plant.switch"):
        yield f"a [[change]] of {key} (certify each value with --set)"
    limits = model.input_deviation_limits
    if limits and not (limits.lower.all() and limits.upper.all()):
        yield "an operating point on the boundary of plant.input_limit"
    if model.operating_point and not all(have_equal_dynamics(mode.model, model) for mode in modes):
        yield "a plant.switch that moves the equilibrium from [operating_point]"
    if not all(np.array_equal(mode.model.output_matrix, model.output_matrix) for mode in modes):
        yield "a plant.switch that changes plant.C"
