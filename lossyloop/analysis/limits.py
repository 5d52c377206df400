"""The stability limits of one plant mode, and their worst values over all modes."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import numpy as np

from controller_node.sector import AQCDesign, compute_aqc_design
from controller_node.synthesis.critical_loss import compute_critical_loss, compute_critical_loss_bounds
from controller_node.synthesis.stability import compute_spectral_radius
from lossyloop.analysis.closed_loop import ClosedLoop
from lossyloop.analysis.conditions import SHARED_MEDIUM_REASON, Conditions, list_mode_conditions
from lossyloop.analysis.errors import NotApplicableError
from lossyloop.analysis.jump_system import JumpSystem, OutcomeChain
from lossyloop.analysis.linear_law import LinearLaw
from lossyloop.analysis.loop_structure import LoopStructure
from lossyloop.analysis.loss_chain import LossChain
from lossyloop.analysis.loss_limit import find_loss_limit
from lossyloop.analysis.mean_square import LOSSLESS, MAX_LOOP_STATES, MeanSquareModel
from lossyloop.analysis.packet_limits import CriticalLoss, compute_burst_limit, compute_command_limit
from lossyloop.simulation.loop import Loop
from node_core.errors import BadInput
from node_core.model import Model

logger = logging.getLogger(__name__)

_MATCHING_TOLERANCE = 1e-9  # a smaller relative mismatch is rounding error
_EQUALITY_TOLERANCE = 1e-6  # relative, between a bound and the value that it bounds
_LOWER_BOUND_ITERATIONS = 3
_CACHED_DESIGN_COUNT = 4

Bound = Literal["lower", "upper"]


class LimitResult(NamedTuple):
    """The `value` of a limit, or None and the `reason` why it is not applicable.

    `bound` says whether the value is only a lower or an upper bound.
    """

    value: float | None
    reason: str = ""
    bound: Bound | None = None


class LimitCalculator:
    """Computes the limits of a loop under one set of conditions.

    Each `compute_*` and `get_*` method raises `NotApplicableError` if the loop violates its assumptions.
    `evaluate_limit` returns the reason instead. The exact tests skip a loop above `max_loop_states`.
    """

    def __init__(self, loop: Loop, conditions: Conditions, max_loop_states: int = MAX_LOOP_STATES) -> None:
        self._loop, self._max_loop_states = loop, max_loop_states
        self.conditions = conditions
        self.A, self.B = conditions.A, conditions.B
        self._results: dict[str, LimitResult] = {}

    def evaluate_limit(self, name: str) -> LimitResult:
        """Compute a limit by name: a field of `LimitValues`, "loss", "sensor_loss" or "sector_limit"."""
        if name not in self._results:
            self._results[name] = self._evaluate_guarded(_LIMITS[name])
        return self._results[name]

    def get_independent_loss_rate(self) -> float:
        """Return the fraction of steps without a command, if it is comparable with a loss limit."""
        chain = self.conditions.build_command_chain()
        if self.conditions.get_command_delay() % 1:
            raise NotApplicableError("commands are delayed by a fraction of a period")
        if chain.is_bursty:
            raise NotApplicableError("losses occur in bursts")
        return chain.rate

    def get_sensor_loss_rate(self) -> float:
        """Return the sensor link's rate of independent losses, if that link has a limit of its own."""
        chain = self.conditions.get_link_chain("sensor")
        if chain.is_bursty or not self.conditions.predicts:
            raise NotApplicableError("sensor losses occur in bursts, or the controller has no estimator")
        return chain.rate

    def compute_critical_loss(self) -> float:
        """Return the rate of independent command losses from which no controller is mean-square stable."""
        self.conditions.require_model()
        if self.conditions.packet_length == 1:
            self._require_zero_on_loss()
        return self._critical_loss.value

    def compute_critical_loss_lower_bound(self) -> float:
        """Return a lower bound that avoids the full iteration, which plants with several inputs need."""
        return compute_critical_loss_bounds(self.A, self.B, _LOWER_BOUND_ITERATIONS)[0]

    def compute_estimation_critical_loss(self) -> float:
        """Return the rate of independent sensor losses below which a Kalman filter's error is bounded."""
        self.conditions.require_model()
        return self._estimation_critical_loss

    def compute_link_growth(self, name: str) -> float:
        """Return the growth of E‖x‖² per step from the long bursts of one link alone."""
        self.conditions.require_model()
        if name == "actuator":
            self.conditions.get_command_delay()
        return self._compute_growth(self.conditions.get_link_chain(name))

    def compute_burst_growth(self) -> float:
        """Return the growth of E‖x‖² per step from long bursts. At 1 or above the loop is not stable."""
        actuator_growth = self.compute_link_growth("actuator")
        if self.conditions.predicts:
            return max(actuator_growth, self.compute_link_growth("sensor"))
        return self._compute_growth(self.conditions.build_command_chain())

    def compute_widest_sector(self) -> float:
        """Return δ = √((1/Π² − p)/(1 − p)). No coarser logarithmic quantizer allows quadratic stability."""
        critical_loss, loss = self._compute_single_input_critical_loss(), self.get_independent_loss_rate()
        if loss >= critical_loss:
            raise NotApplicableError(f"loss {loss:.4g} is not below the critical loss {critical_loss:.4g}")
        return math.sqrt((critical_loss - loss) / (1 - loss))

    def compute_sector_limit(self) -> float:
        """Return the loss rate at which the scenario's fixed sector equals the widest sector."""
        critical_loss, sector = self._compute_single_input_critical_loss(), self.conditions.sector
        if sector is None:
            raise NotApplicableError("channel.actuator has no fixed logarithmic quantizer")
        return (critical_loss - sector**2) / (1 - sector**2)

    def compute_mismatch(self) -> float:
        """Return the larger relative norm: of A − A_s outside the range of B, or of the change in B."""
        nominal = self._get_nominal_design()
        difference = self.A - nominal.A_s
        residual = difference - nominal.B @ np.linalg.pinv(nominal.B) @ difference
        scale = max(np.linalg.norm(self.A, 2), np.linalg.norm(nominal.A_s, 2)) or 1.0
        B_error = np.linalg.norm(self.B - nominal.B, 2) / np.linalg.norm(nominal.B, 2)
        mismatch = float(max(np.linalg.norm(residual, 2) / scale, B_error))
        return mismatch if mismatch > _MATCHING_TOLERANCE else 0.0

    def compute_paper_bound(self, gamma: float = 1.0) -> float:
        """Solve Wafi and Siami's sufficient condition (2.12), p/(1 − p)·(λ_max(P)σ̄²I − P) < γI, for p."""
        self._require_direct_feedback()
        self._require_single_input_commands()
        if self.compute_mismatch():
            raise NotApplicableError("the matching condition fails")
        eigenvalues = np.linalg.eigvalsh(self._get_nominal_design().P)
        excess = float(eigenvalues[-1] * np.linalg.norm(self.A, 2) ** 2 - eigenvalues[0])
        return gamma / (gamma + max(excess, 0.0))

    def compute_paper_bound_at_gamma(self) -> float:
        """Return the bound (2.12) for γ = `controller.gamma`."""
        return self.compute_paper_bound(self._loop.controller.config.gamma)

    def compute_deadbeat_limit(self) -> float:
        """Return the loss limit of AQC once it has learned its target gain, without a quantizer."""
        self._require_direct_feedback()
        nominal, (n, m) = self._get_nominal_design(), self.B.shape
        BtP = nominal.B.T @ nominal.P
        K = np.linalg.solve(BtP @ nominal.B, BtP @ self.A).astype(float)
        plant = Model(self.A, self.B, np.eye(n), np.eye(m), False, 1.0)
        learned = Model(nominal.A_s + nominal.B @ K, nominal.B, plant.Q, plant.R, False, 1.0)
        structure = LoopStructure(plant, learned, LinearLaw.from_gain(K, n), self.conditions.packet_length)
        closed_loop = ClosedLoop(structure, self._max_loop_states)

        def build_system(rate: float) -> JumpSystem:
            links = [LOSSLESS, LossChain.from_bernoulli(rate), LOSSLESS]
            return closed_loop.build_system(OutcomeChain.from_links(links), rate)

        return find_loss_limit(build_system, compute_burst_limit(self.A), is_affine=True)

    @cached_property
    def mean_square_model(self) -> MeanSquareModel:
        """The scenario's own loop. Reading it raises `NotApplicableError` if that is not linear."""
        return MeanSquareModel(self._loop, self.conditions, self._max_loop_states)

    def classify_critical_loss(self) -> Bound | None:
        """Return "upper" if a delay of whole steps or a short command may lower the true limit.

        Other delays are outside the theory, and the value is that of the loop without them.
        """
        delay = self.conditions.timing.command_delay or 0.0
        is_exact = self._critical_loss.is_exact and (delay == 0 or delay % 1 > 0)
        return None if is_exact or self._critical_loss.value == 1 else "upper"

    def classify_estimation_critical_loss(self) -> Bound | None:
        """Return "lower" unless the value equals the limit that no estimator passes."""
        value = self._estimation_critical_loss
        return (
            None if math.isclose(value, compute_burst_limit(self.A), rel_tol=_EQUALITY_TOLERANCE) else "lower"
        )

    def _evaluate_guarded(self, limit: "_Limit") -> LimitResult:
        try:
            with np.errstate(all="ignore"):
                value = limit.compute(self)
                if math.isfinite(value):
                    return LimitResult(value, bound=limit.classify(self))
        except NotApplicableError as error:
            return LimitResult(None, str(error))
        except (BadInput, ValueError, ArithmeticError):  # includes LinAlgError
            logger.debug("a limit could not be computed", exc_info=True)
        return LimitResult(None, "the computation is numerically unreliable for this plant")

    @cached_property
    def _critical_loss(self) -> CriticalLoss:
        holds_input = self._loop.config.plant.on_loss == "hold"
        return compute_command_limit(self.A, self.B, self.conditions.packet_length, holds_input=holds_input)

    @cached_property
    def _estimation_critical_loss(self) -> float:
        model = self.conditions.model
        if model.C is None:
            return compute_burst_limit(self.A)
        if replace(model, A=model.A.T, B=model.C.T).find_unstabilizable_mode() is not None:
            raise NotApplicableError("plant.C is not detectable")
        return compute_critical_loss(self.A.T, model.C.T)

    def _get_nominal_design(self) -> AQCDesign:
        self.conditions.require_model()
        model = self._loop.controller.model
        try:
            return _compute_cached_design(
                model.A.tobytes(), model.B.tobytes(), model.n, model.continuous, model.period
            )
        except BadInput as error:
            raise NotApplicableError(str(error)) from None

    def _compute_growth(self, chain: LossChain) -> float:
        return chain.burst_continuation_probability * compute_spectral_radius(self.A) ** 2

    def _compute_single_input_critical_loss(self) -> float:
        input_count = self.B.shape[1]
        if input_count > 1:
            raise NotApplicableError(f"the plant has {input_count} inputs; expected 1")
        self._require_single_input_commands()
        return self.compute_critical_loss()

    def _require_single_input_commands(self) -> None:
        if self.conditions.packet_length > 1:
            raise NotApplicableError(
                f"controller.packet_length is {self.conditions.packet_length}; expected 1"
            )

    def _require_direct_feedback(self) -> None:
        """Require the loop of Wafi and Siami's paper: the measured state, at every step, without delay."""
        self._require_zero_on_loss()
        channel = self._loop.config.channel
        if self._loop.controller.estimator or self.conditions.model.C is not None:
            raise NotApplicableError(
                "the controller gets outputs or an estimate; expected the measured state"
            )
        if channel.sensor.trigger or channel.actuator.trigger:
            raise NotApplicableError("an event trigger withholds packets")
        if self.conditions.shares_medium:
            raise NotApplicableError(SHARED_MEDIUM_REASON)
        if self._loop.controller.config.safety_filter:
            raise NotApplicableError("controller.safety_filter changes the commands")
        if self.conditions.timing.command_delay != 0:
            raise NotApplicableError("commands are delayed")

    def _require_zero_on_loss(self) -> None:
        self.conditions.require_model()
        if self._loop.config.plant.on_loss == "hold":
            raise NotApplicableError('plant.on_loss is "hold"; expected "zero"')


@lru_cache(_CACHED_DESIGN_COUNT)
def _compute_cached_design(
    A_bytes: bytes, B_bytes: bytes, n: int, continuous: bool, period: float
) -> AQCDesign:
    """Return AQC's design, which the modes of a plant and most cells of a sweep share."""
    A, B = (np.frombuffer(data).reshape(n, -1).copy() for data in (A_bytes, B_bytes))
    return compute_aqc_design(Model(A, B, np.eye(n), np.eye(B.shape[1]), continuous, period))


class _Limit(NamedTuple):
    compute: Callable[[LimitCalculator], float]
    select_worst: Callable[[Iterable[float]], float]
    classify: Callable[[LimitCalculator], Bound | None] = lambda calculator: None


_LIMITS = {
    "loss": _Limit(LimitCalculator.get_independent_loss_rate, max),
    "sensor_loss": _Limit(LimitCalculator.get_sensor_loss_rate, max),
    "critical_loss": _Limit(
        LimitCalculator.compute_critical_loss, min, LimitCalculator.classify_critical_loss
    ),
    "critical_loss_lower_bound": _Limit(LimitCalculator.compute_critical_loss_lower_bound, min),
    "estimation_critical_loss": _Limit(
        LimitCalculator.compute_estimation_critical_loss,
        min,
        LimitCalculator.classify_estimation_critical_loss,
    ),
    "estimation_error_bound": _Limit(lambda c: c.mean_square_model.compute_estimation_error_bound(), max),
    "burst_growth": _Limit(LimitCalculator.compute_burst_growth, max),
    "sensor_growth": _Limit(lambda c: c.compute_link_growth("sensor"), max),
    "actuator_growth": _Limit(lambda c: c.compute_link_growth("actuator"), max),
    "widest_sector": _Limit(LimitCalculator.compute_widest_sector, min),
    "sector_limit": _Limit(LimitCalculator.compute_sector_limit, min),
    "mismatch": _Limit(LimitCalculator.compute_mismatch, max),
    "paper_bound": _Limit(LimitCalculator.compute_paper_bound, min),
    "paper_bound_at_gamma": _Limit(LimitCalculator.compute_paper_bound_at_gamma, min),
    "deadbeat_limit": _Limit(LimitCalculator.compute_deadbeat_limit, min),
    "gain_limit": _Limit(lambda c: c.mean_square_model.compute_loss_limit(), min),
    "mean_square_radius": _Limit(
        lambda c: c.mean_square_model.radius,
        max,
        lambda c: "lower" if c.mean_square_model.has_varying_gain else None,
    ),
    "expected_cost": _Limit(lambda c: c.mean_square_model.compute_expected_cost(), max),
    "expected_cost_bound": _Limit(lambda c: c.mean_square_model.compute_cost_bound(), max),
}


def create_mode_calculators(loop: Loop, max_loop_states: int = MAX_LOOP_STATES) -> list[LimitCalculator]:
    """Return a calculator for each plant mode, with the channel and the controller of step 0."""
    return [LimitCalculator(loop, conditions, max_loop_states) for conditions in list_mode_conditions(loop)]


def select_worst_result(name: str, results: Sequence[LimitResult]) -> LimitResult:
    """Return the worst of the modes' `results` for the limit `name`, or the first that has no value."""
    values = []
    for result in results:
        if result.value is None:
            return result
        values.append(result.value)
    bound = next((result.bound for result in results if result.bound), None)
    return LimitResult(_LIMITS[name].select_worst(values), bound=bound)


def compute_worst_limits(
    loop: Loop, names: Iterable[str], max_loop_states: int = MAX_LOOP_STATES
) -> dict[str, float]:
    """Compute the worst value of each named limit over the plant's modes.

    Parameters
    ----------
    loop : Loop
        The loop to analyze. It is not modified.
    names : iterable of str
        Fields of `LimitValues`, "sector_limit", or the scenario's rates of independent losses: "loss" for
        commands, and "sensor_loss" for an estimator's observations.
    max_loop_states : int
        The largest closed loop for which the exact mean-square results are computed.

    Returns
    -------
    dict of str to float
        The limits that are applicable to every mode, in the order of `names`.
    """
    calculators = create_mode_calculators(loop, max_loop_states)
    worst_limits = {}
    for name in names:
        worst = select_worst_result(name, [calculator.evaluate_limit(name) for calculator in calculators])
        if worst.value is not None:
            worst_limits[name] = worst.value
    return worst_limits
