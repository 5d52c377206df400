"""Reduce a loop to what the stability limits depend on: a linear model, loss chains and delays."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from channel.link import Link
from channel.loss import BernoulliLoss, GilbertElliottLoss
from channel.network import Network
from controller_node.pipeline import ControllerPipeline
from lossyloop.analysis.errors import NotApplicableError
from lossyloop.analysis.loss_chain import LossChain
from lossyloop.analysis.timing import Timing, compute_timing
from lossyloop.simulation.loop import Loop
from node_core.batch_math import Array
from node_core.config.channel_config import LINK_NAMES
from node_core.config.medium_config import CONTENDING_LINKS
from node_core.context import RunContext
from node_core.model import Model
from node_core.quantizers import LogQuantizer, Quantizer
from plant_node.plant import Plant

SHARED_MEDIUM_REASON = "a shared medium (channel.grants) withholds packets, which no loss rate describes"


@dataclass(frozen=True)
class Conditions:
    """The parameters of plant, channel and controller that are in effect from one step on.

    Attributes
    ----------
    step : int
        The first step to which they apply.
    model : Model
        The plant, linearized at the operating point.
    A, B : ndarray
        That model, discretized at `clock.period`.
    chains : dict of str to LossChain or None
        The losses of each link; None if they have no Markov model.
    timing : Timing
    discards_commands : bool
        Whether every command is late, and `plant.on_late` is "drop".
    quantized_links : list of str
        The links that have a quantizer.
    sector : float or None
        The sector bound δ of a fixed logarithmic quantizer on the actuator link.
    packet_length : int
        The number of inputs in a command.
    predicts, uses_acks : bool
        Whether the controller sends a command in a step without an observation, and whether it uses
        acknowledgements.
    shares_medium : bool
        Whether a medium also withholds packets. The links that can contend then have no chain.
    """

    step: int
    model: Model
    A: Array
    B: Array
    chains: dict[str, LossChain | None]
    timing: Timing
    discards_commands: bool
    quantized_links: list[str]
    sector: float | None
    packet_length: int
    predicts: bool
    uses_acks: bool
    shares_medium: bool = False

    def get_link_chain(self, name: str) -> LossChain:
        """Return the losses of one link, or raise `NotApplicableError` if they have no Markov model."""
        chain = self.chains[name]
        if chain is None and self.shares_medium:
            raise NotApplicableError(SHARED_MEDIUM_REASON)
        if chain is None:
            raise NotApplicableError(
                f"the loss process of channel.{name} is neither pure Bernoulli nor pure Gilbert–Elliott"
            )
        return chain

    def build_command_chain(self) -> LossChain:
        """Return the process of lost commands. Unless the controller predicts, a lost observation is one."""
        actuator = self.get_link_chain("actuator")
        return actuator if self.predicts else self.get_link_chain("sensor").connect_in_series(actuator)

    def get_command_delay(self) -> float:
        """Return the constant delay of commands in periods, or raise `NotApplicableError`."""
        if self.discards_commands:
            raise NotApplicableError('commands are delayed, and plant.on_late="drop" discards them all')
        if self.timing.command_delay is None:
            raise NotApplicableError("commands are delayed by a time that varies")
        return self.timing.command_delay

    def require_model(self) -> None:
        """Raise `NotApplicableError` if the scenario has no linear model of the plant."""
        if not self.B.any():
            raise NotApplicableError("plant.A and plant.B are not given")


def list_mode_conditions(loop: Loop) -> list[Conditions]:
    """Return the conditions of each plant mode, with the channel and the controller of step 0."""
    settings = _ScheduledSettings(loop)
    return [settings.build_conditions(0, dynamics.model) for dynamics in loop.plant.modes.all_dynamics]


def iterate_phase_conditions(loop: Loop) -> Iterator[Conditions]:
    """Yield the conditions at step 0, and at each step of the run with a switch or a [[change]] entry."""
    context, settings = loop.context, _ScheduledSettings(loop)
    plant = Plant(_copy_context(loop)) if context.list_changes("plant") else None
    switches = sorted(loop.plant.modes.scheduled_switches, key=lambda switch: switch.step)
    for step in sorted({0, *(change.step for change in (*switches, *context.list_changes()))}):
        if context.steps is not None and step >= context.steps:
            return
        mode = [0, *(switch.value for switch in switches if switch.step <= step)][-1]
        if plant:
            plant.schedule.apply_due_changes(step)
        dynamics = plant.dynamics if plant else loop.plant.modes.all_dynamics[mode]
        yield settings.build_conditions(step, dynamics.model)


class _ScheduledSettings:
    """Applies the [[change]] entries to new components, because the caller may still run the loop."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._network, self._controller = loop, loop.network, loop.controller
        if loop.context.list_changes("channel"):
            self._network = Network(_copy_context(loop))
        if loop.context.list_changes("controller"):
            self._controller = ControllerPipeline(_copy_context(loop), loop.plant.model)

    def build_conditions(self, step: int, model: Model) -> Conditions:
        loop, controller, links = self._loop, self._controller, self._network.links
        if self._network is not loop.network:
            self._network.schedule.apply_due_changes(step)
        if controller is not loop.controller:
            controller.schedule.apply_due_changes(step)
        replays, discrete = loop.context.replays, model.discretize_model()
        sensor, actuator, ack = (links[name].config for name in LINK_NAMES)
        timing = compute_timing(
            sensor, actuator, ack, model.period, predicts=controller.predicts, continuous=model.continuous
        )
        drops_late_commands = loop.config.plant.on_late == "drop" and not loop.context.is_external("plant")
        chains = {name: None if replays else _build_loss_chain(link) for name, link in links.items()}
        if loop.context.shares_medium:
            chains.update(dict.fromkeys(CONTENDING_LINKS))
        return Conditions(
            step,
            model,
            discrete.A,
            discrete.B,
            chains,
            timing,
            drops_late_commands and timing.shortest_command_delay >= 1 and not replays,
            [name for name, link in links.items() if type(link.quantizer) is not Quantizer],
            _compute_fixed_sector(links["actuator"].quantizer, loop),
            controller.encoder.packet_length,
            controller.predicts,
            controller.uses_acks,
            loop.context.shares_medium,
        )


def have_equal_dynamics(first: Model, second: Model) -> bool:
    """Return whether two models have the same A and B."""
    return np.array_equal(first.A, second.A) and np.array_equal(first.B, second.B)


def _copy_context(loop: Loop) -> RunContext:
    return RunContext(loop.context.scenario, needs_model=loop.context.needs_model)


def _compute_fixed_sector(quantizer: Quantizer, loop: Loop) -> float | None:
    level_ratio = None
    if isinstance(quantizer, LogQuantizer):
        level_ratio = quantizer.base
    elif quantizer.adaptive:
        level_ratio = loop.controller.config.sector
    return None if level_ratio is None else (level_ratio - 1) / (level_ratio + 1)


def _build_loss_chain(link: Link) -> LossChain | None:
    loss = link.loss_model
    if link.config.outages:
        return None
    if isinstance(loss, GilbertElliottLoss):
        return LossChain.from_gilbert_elliott(loss.p, loss.r, loss.loss_good, loss.loss_bad)
    if isinstance(loss, BernoulliLoss):
        return LossChain.from_bernoulli(loss.rate or 0.0)
    return None
