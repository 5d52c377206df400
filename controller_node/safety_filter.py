"""The stage that changes a command only as far as a mean-square Lyapunov condition requires."""

import math
from typing import Any, NoReturn

import numpy as np

from controller_node.synthesis.safety_margin import (
    compute_loss_limit,
    design_safety_margin,
    list_sector_signs,
)
from node_core.batch_math import (
    Array,
    LinearMap,
    Mask,
    compute_dot_product,
    get_first_run,
    has_any,
    select,
    simplify_per_run,
)
from node_core.config.controller_config import ControllerConfig
from node_core.context import RunContext
from node_core.errors import BadInput
from node_core.model import Model
from node_core.quantizers import LogQuantizer, Quantizer

_DECREASE_FRACTION = 0.1  # ε
_MAX_QUANTIZED_INPUTS = 8  # the sector has 2^m vertices
# An adaptive sector is limited to these fractions of the widest one, tried in this order.
_ADAPTIVE_RADIUS_FRACTIONS = (1 / 2, 1 / 4, 1 / 16, 1 / 256)


class SafetyFilter:
    """See `synthesis.safety_margin` for the condition. It needs no acknowledgement and no solver.

    Attributes
    ----------
    max_sector
        The coarsest M₂ that an adaptive quantizer may use.
    has_acted
        The runs whose last command was changed.
    """

    def __init__(
        self, context: RunContext, config: ControllerConfig, model: Model, quantizer: Quantizer
    ) -> None:
        model.require_matrices("controller.safety_filter")
        _check_assumptions(context, config, model, quantizer)
        self._loss = context.config.compute_command_loss(
            model, "controller.safety_filter needs independent losses"
        )
        sampled = model.discretize_model()
        A, B = sampled.A, sampled.B
        radii = [_convert_to_radius(quantizer.base) if isinstance(quantizer, LogQuantizer) else 0.0]
        if quantizer.adaptive and config.sector is not None:
            radii = [_convert_to_radius(config.sector)]
        elif quantizer.adaptive and self._loss < (limit := compute_loss_limit(A, B, 0.0)):
            widest = math.sqrt(1 - (1 - limit) / (1 - self._loss))
            radii = [fraction * widest for fraction in _ADAPTIVE_RADIUS_FRACTIONS]
        for radius in radii:
            if margin := design_safety_margin(A, B, self._loss, radius):
                break
        else:
            _reject_loss(self._loss, compute_loss_limit(A, B, radii[-1]), radii[-1])
        self._radius, self.max_sector = radius, (1 + radius) / (1 - radius)
        self._compute_safe_input = LinearMap(-margin.K)
        self._whiten = LinearMap(np.linalg.cholesky(margin.S).T)
        self._state_weight = (1 - _DECREASE_FRACTION) / (1 - self._loss)
        self._input_weight = margin.effective_radius**2
        self._signs = list_sector_signs(model.m) if model.m <= _MAX_QUANTIZED_INPUTS else np.zeros((1, 1))
        self._exceptions = _list_exceptions(context, model, quantizer)
        self.has_acted: Mask = False
        self._action_count = 0

    def filter_input(
        self, x: Array, u: Array, active: Mask, quantizer: Quantizer, sector: Array | None
    ) -> Array:
        """Return the input nearest to `u`, on the line to −Kx, that meets the condition in the state `x`.

        Behind an adaptive quantizer with this `sector`, `u` is the sector's centre.
        """
        radius: Array | float = 0.0 if sector is None else _convert_to_radius(sector)
        gain = 1.0
        if isinstance(quantizer, LogQuantizer):
            radius, gain = _convert_to_radius(quantizer.base), (1 + quantizer.base) / 2
        safe = self._compute_safe_input(x)
        bound = self._state_weight * compute_dot_product(x, x)
        if self._input_weight:
            whitened = self._whiten(safe)
            bound = bound + self._input_weight * compute_dot_product(whitened, whitened)
        change, fraction = gain * u - safe, np.ones(len(x))
        for signs in self._signs if sector is not None or gain != 1 else (0.0,):
            deviation = signs * radius
            start, direction = self._whiten(deviation * safe), self._whiten((1 + deviation) * change)
            fraction = np.minimum(fraction, _find_feasible_fraction(start, direction, bound))
        acts = active & simplify_per_run(fraction < 1)
        self.has_acted = select(active, acts, self.has_acted)
        if not has_any(acts):
            return u
        self._action_count += get_first_run(acts)
        step = np.where(fraction[:, None] > 0, fraction[:, None] * change, 0.0)
        return select(acts, (safe + step) / gain, u)

    def build_report(self) -> dict[str, Any]:
        """Return the first run's count of changed commands, the design, and what voids the guarantee."""
        report = {"changed_commands": self._action_count, "loss": self._loss, "sector_radius": self._radius}
        notes = [
            f"The safety filter's guarantee does not cover {exception}." for exception in self._exceptions
        ]
        return {"safety_filter": report | {"guaranteed": not notes}, "notes": notes}


def _find_feasible_fraction(start: Array, direction: Array, bound: Array) -> Array:
    """Return the largest t of 0 to 1 with ‖start + t·direction‖² ≤ `bound`, or 0 if that is not finite."""
    a, b = compute_dot_product(direction, direction), compute_dot_product(start, direction)
    slack = bound - compute_dot_product(start, start)
    is_feasible = a + 2 * b <= slack
    if is_feasible.all():
        return np.ones(len(a))
    # Dividing by a first keeps the root's terms in range for large states.
    centre = -b / a
    return np.where(is_feasible, 1.0, np.fmax(centre + np.sqrt(centre * centre + slack / a), 0.0))


def _convert_to_radius(sector: Any) -> Any:
    """Return δ of the sector [1, M₂], relative to its centre."""
    return (sector - 1) / (sector + 1)


def _reject_loss(loss: float, limit: float, radius: float) -> NoReturn:
    sector = f" with a sector of ±{radius:.3g}" if radius else ""
    if loss < limit:
        raise BadInput(
            f"controller.safety_filter finds no guarantee for a loss of {loss:.4g}{sector} on each input; "
            f"the limit is below {limit:.4g}; use a finer quantizer"
        )
    raise BadInput(
        f"controller.safety_filter has no guarantee for a loss of {loss:.4g}{sector}: "
        f"the limit is {max(limit, 0.0):.4g}"
    )


def _check_assumptions(
    context: RunContext, config: ControllerConfig, model: Model, quantizer: Quantizer
) -> None:
    scenario, channel = context.config, context.config.channel
    has_sector = quantizer.adaptive or isinstance(quantizer, LogQuantizer)
    conflicts = {
        "a controller device": context.is_external("controller"),
        "controller.packet_length above 1": config.packet_length > 1,
        "a trigger": channel.sensor.trigger or channel.actuator.trigger,
        f'plant.on_loss="{scenario.on_loss}"; it assumes a zero input on loss': scenario.on_loss != "zero",
        "outputs without an estimator": model.C is not None and not scenario.has_estimator(model),
        "dependent inputs": np.linalg.matrix_rank(model.B) < model.m,
        f"more than {_MAX_QUANTIZED_INPUTS} quantized inputs": has_sector and model.m > _MAX_QUANTIZED_INPUTS,
    }
    for conflict, applies in conflicts.items():
        if applies:
            raise BadInput(f"controller.safety_filter is not supported with {conflict}")


def _list_exceptions(context: RunContext, model: Model, quantizer: Quantizer) -> list[str]:
    """Return the parts of the scenario that the proof does not model."""
    scenario, channel = context.config, context.config.channel
    links = (channel.sensor, channel.actuator)
    is_sector_bounded = quantizer.config.kind != "uniform" and not any(
        getattr(quantizer.config, key, None) for key in ("min", "max")
    )
    controller = scenario.controller
    exceptions = {
        "steps in which plant.input_limit clips the input": model.input_limits,
        "the plant after a switch": scenario.plant.switch,
        "states far from the operating point, as it uses the linear model": scenario.plant.kind != "linear",
        "a plant other than controller.A and controller.B": controller
        and (controller.A is not None or controller.B is not None),
        "the error of the estimate": scenario.has_estimator(model),
        "a quantizer with a fixed step, a dead zone or saturation": not is_sector_bounded,
        "a quantized measurement": channel.sensor.quantizer.kind != "none",
        "delays and outages": any(link.delay or link.outages for link in links),
        "packets that the medium does not schedule": context.shares_medium,
        "the steady input that a reference or a disturbance needs": scenario.reference
        or scenario.disturbance,
        "settings that change during the run": scenario.change,
    }
    return [exception for exception, applies in exceptions.items() if applies]
