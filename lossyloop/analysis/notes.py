"""Notes on the limits that a scenario exceeds, and on the assumptions that restrict its analysis."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

import msgspec
import numpy as np

from lossyloop.analysis.conditions import have_equal_dynamics, iterate_phase_conditions
from lossyloop.analysis.limits import LimitCalculator
from lossyloop.analysis.packet_limits import compute_burst_limit
from lossyloop.simulation.loop import Loop
from plant_node.dynamics.nonlinear import NonlinearDynamics

logger = logging.getLogger(__name__)

_MAX_PHASES = 50
_MAX_RUN_LOOP_STATES = 50  # for a larger loop the mean-square radius would delay the start of a run
_GROWTH_TOLERANCE = 1e-9
_EVEN_IF = "even if most runs converge."
_WITHOUT_ESTIMATOR = (
    "so a controller that sends a command only when an observation arrives cannot be mean-square stable. "
    "With an [estimator], each link has its own limit."
)


class NoteCode(StrEnum):
    """The kinds of analysis notes. Sweep directories store the values, so they must not change."""

    CRITICAL_LOSS = "critical_loss"
    BUFFERED_CRITICAL_LOSS = "buffered_critical_loss"
    COMBINED_LOSS = "combined_loss"
    ESTIMATION_LOSS = "estimation_loss"
    BURST_GROWTH = "burst_growth"
    DISCARDED_COMMANDS = "discarded_commands"
    WIDEST_SECTOR = "widest_sector"
    MEAN_SQUARE_RADIUS = "mean_square_radius"
    MATCHING = "matching"
    PAPER_BOUND = "paper_bound"
    LOSS_MODEL = "loss_model"
    LINEARIZED = "linearized"
    NO_ACKNOWLEDGEMENTS = "no_acknowledgements"
    SCHEDULED_CHANGES = "scheduled_changes"
    SIGNALS = "signals"
    REAL_TIME = "real_time"


class Note(msgspec.Struct, frozen=True):
    """A message about a scenario.

    Attributes
    ----------
    code : str
        The stable identifier of the note's kind, such as a `NoteCode`. Group and branch by this.
    text : str
        The message for the user, which may change between versions.
    """

    code: str
    text: str


def build_limit_notes(loop: Loop) -> list[Note]:
    """Return a note for each limit that a run exceeds. This never raises, and does not modify `loop`.

    The mean-square radius of a large loop is skipped; `analyze` computes it.
    """
    try:
        phases = itertools.islice(iterate_phase_conditions(loop), _MAX_PHASES)
        return _collect_notes(
            loop, ((p.step, LimitCalculator(loop, p, _MAX_RUN_LOOP_STATES)) for p in phases)
        )
    except Exception:  # notes are advisory, so their failure must not abort the run
        logger.debug("limit notes omitted: the analysis failed", exc_info=True)
        return []


def find_exceeded_limits(loop: Loop, mode_calculators: Sequence[LimitCalculator]) -> list[Note]:
    """Return a note for the first phase in which each limit is exceeded.

    Parameters
    ----------
    loop : Loop
        The loop to analyze. It is not modified.
    mode_calculators : sequence of LimitCalculator
        Those of the plant's modes, whose results are reused.
    """
    reusable = () if loop.config.change else mode_calculators
    phases = []
    for phase in itertools.islice(iterate_phase_conditions(loop), _MAX_PHASES):
        matches = (known for known in reusable if have_equal_dynamics(known.conditions.model, phase.model))
        phases.append((phase.step, next(matches, None) or LimitCalculator(loop, phase)))
    return _collect_notes(loop, phases)


def build_assumption_notes(loop: Loop, calculator: LimitCalculator) -> list[Note]:
    """Return a note for each assumption that restricts the limits. `calculator` is the initial mode's."""
    notes, config = [], loop.config
    has_radius = calculator.evaluate_limit("mean_square_radius").value is not None
    reason = calculator.evaluate_limit("loss").reason
    if reason and not calculator.conditions.discards_commands:
        text = f"The critical loss does not apply to this scenario's losses and delays: {reason}."
        notes.append(Note(NoteCode.LOSS_MODEL, text))
    if isinstance(loop.plant.dynamics, NonlinearDynamics):
        point = "[operating_point]" if loop.plant.model.operating_point else "the origin"
        text = f"The plant is linearized at {point}, so the limits hold only locally."
        notes.append(Note(NoteCode.LINEARIZED, text))
    if loop.controller.config.kind == "aqc" and not loop.controller.uses_acks:
        text = "The paper's bound (2.12) requires acknowledgements, but controller.acks is false."
        notes.append(Note(NoteCode.NO_ACKNOWLEDGEMENTS, text))
    if config.change:
        text = "The limits are for the settings at step 0; only the notes account for [[change]] entries."
        notes.append(Note(NoteCode.SCHEDULED_CHANGES, text))
    if has_radius and (config.reference or config.disturbance):
        text = (
            "Mean-square stability means a bounded response to a bounded [reference] and [disturbance]. "
            "It does not mean that the tracking error goes to zero."
        )
        notes.append(Note(NoteCode.SIGNALS, text))
    if has_radius and loop.context.realtime:
        text = "The analysis is for the configured losses and delays, to which a real-time run adds its own."
        notes.append(Note(NoteCode.REAL_TIME, text))
    return notes


def _collect_notes(loop: Loop, phases: Iterable[tuple[int, LimitCalculator]]) -> list[Note]:
    notes: dict[NoteCode, Note] = {}
    is_stabilizable = True
    prefix = "for the linearized plant, " if isinstance(loop.plant.dynamics, NonlinearDynamics) else ""
    with np.errstate(all="ignore"):
        for step, calculator in phases:
            if calculator.conditions.discards_commands:
                code, clause = NoteCode.DISCARDED_COMMANDS, _describe_discarded_commands(calculator)
                notes.setdefault(code, _build_phase_note(code, clause, step))
                continue
            violation = _check_stabilizability(calculator)
            if violation is None:
                for code, clause in _check_controller(loop, calculator):
                    notes.setdefault(code, _build_phase_note(code, prefix + clause, step))
            elif is_stabilizable:
                is_stabilizable = False
                code, clause = violation
                notes[code] = _build_phase_note(code, prefix + clause, step)
    if not is_stabilizable:
        notes.pop(NoteCode.PAPER_BOUND, None)  # implied by the stronger note
    return list(notes.values())


def _build_phase_note(code: NoteCode, clause: str, step: int) -> Note:
    if step > 0:
        return Note(code, f"From step {step}, {clause}")
    return Note(code, clause[0].upper() + clause[1:])


def _describe_discarded_commands(calculator: LimitCalculator) -> str:
    periods = calculator.conditions.timing.shortest_command_delay
    return (
        f'every command takes {periods:.4g} or more periods, so plant.on_late="drop" discards every command '
        'and the plant runs in open loop. To use late commands, set plant.on_late="apply".'
    )


def _check_stabilizability(calculator: LimitCalculator) -> tuple[NoteCode, str] | None:
    """Return the violated limit that rules out the widest class of controllers, if there is one."""
    conditions = calculator.conditions
    loss, critical_loss = (
        calculator.evaluate_limit("loss").value or 0.0,
        _find_exceeded_critical_loss(calculator),
    )
    actuator, sensor = conditions.chains["actuator"], conditions.chains["sensor"]
    if critical_loss is not None and actuator and actuator.rate >= critical_loss:
        code = NoteCode.CRITICAL_LOSS if conditions.packet_length == 1 else NoteCode.BUFFERED_CRITICAL_LOSS
        return code, _describe_critical_loss(calculator, actuator.rate, critical_loss)
    if growth := _find_excess_growth(calculator, "actuator_growth"):
        violation = (
            f"long loss bursts on the actuator link make E‖x‖² grow by a factor of {growth:.4g} per step"
        )
        return NoteCode.BURST_GROWTH, f"{violation}: no controller is mean-square stable, {_EVEN_IF}"
    if sensor and conditions.B.any() and not sensor.is_bursty and sensor.rate > 0:
        limit = compute_burst_limit(conditions.A)
        if limit < 1 and sensor.rate >= limit:
            violation = (
                f"a sensor loss of {sensor.rate:.4g} is not below the critical loss 1/ρ(A)² = {limit:.4g}"
            )
            return (
                NoteCode.ESTIMATION_LOSS,
                f"{violation}: no estimator has a bounded mean-square error, {_EVEN_IF}",
            )
    if growth := _find_excess_growth(calculator, "sensor_growth"):
        violation = (
            f"long loss bursts on the sensor link multiply the error's mean square by {growth:.4g} per step"
        )
        return (
            NoteCode.ESTIMATION_LOSS,
            f"{violation}: no estimator has a bounded mean-square error, {_EVEN_IF}",
        )
    if critical_loss is not None:
        violation = f"the sensor and actuator links together lose {loss:.4g} of the commands"
        return NoteCode.COMBINED_LOSS, (
            f"{violation}, which is not below the critical loss {critical_loss:.4g}, {_WITHOUT_ESTIMATOR}"
        )
    if growth := _find_excess_growth(calculator, "burst_growth"):
        violation = (
            f"long loss bursts on both links together make E‖x‖² grow by a factor of {growth:.4g} per step"
        )
        return NoteCode.COMBINED_LOSS, f"{violation}, {_WITHOUT_ESTIMATOR}"
    return None


def _find_exceeded_critical_loss(calculator: LimitCalculator) -> float | None:
    loss = calculator.evaluate_limit("loss").value
    if not loss or loss < (calculator.evaluate_limit("critical_loss_lower_bound").value or 0):
        return None
    critical_loss = calculator.evaluate_limit("critical_loss").value
    return (
        critical_loss if critical_loss is not None and critical_loss < 1 and loss >= critical_loss else None
    )


def _find_excess_growth(calculator: LimitCalculator, name: str) -> float | None:
    growth = calculator.evaluate_limit(name).value
    return growth if growth is not None and growth > 1 + _GROWTH_TOLERANCE else None


def _describe_critical_loss(calculator: LimitCalculator, loss: float, critical_loss: float) -> str:
    violation = f"a loss of {loss:.4g} is not below the critical loss {critical_loss:.4g}"
    burst_limit = compute_burst_limit(calculator.A)
    if loss >= burst_limit:
        return f"{violation}: no controller is mean-square stable at any packet length, {_EVEN_IF}"
    return (
        f"{violation}: with controller.packet_length=1, the loop cannot be mean-square stable, {_EVEN_IF} "
        f"Longer commands raise the limit up to {burst_limit:.4g}."
    )


def _check_controller(loop: Loop, calculator: LimitCalculator) -> Iterator[tuple[NoteCode, str]]:
    """Yield the violated limits of the scenario's own quantizer and controller."""
    if sector := calculator.conditions.sector:
        widest_sector = calculator.evaluate_limit("widest_sector").value
        if widest_sector and sector > widest_sector:
            violation = f"the quantizer's sector {sector:.3g} exceeds the widest sector {widest_sector:.3g}"
            consequence = "no static state feedback is quadratically stable in the mean square."
            yield NoteCode.WIDEST_SECTOR, f"{violation}: {consequence}"
    radius = calculator.evaluate_limit("mean_square_radius")
    if radius.value is not None and radius.value >= 1:
        factor = f"{'at least ' if radius.bound else ''}{radius.value:.5g}"
        consequence = f"E‖x‖² grows by a factor of {factor} per step."
        yield NoteCode.MEAN_SQUARE_RADIUS, f"this controller is not mean-square stable: {consequence}"
    kind = loop.controller.config.kind
    if kind in ("aqc", "aqc-rls") and calculator.evaluate_limit("mismatch").value:
        yield NoteCode.MATCHING, "the matching condition fails: no gain K gives AQC's target A − BK = A_s."
    elif kind == "aqc" and (loss := calculator.evaluate_limit("loss").value):
        bound = calculator.evaluate_limit("paper_bound").value
        if bound and loss >= bound:
            violation = f"a loss of {loss:.4g} is beyond the paper's bound (2.12) of {bound:.4g}"
            yield NoteCode.PAPER_BOUND, f"{violation}: AQC may well converge, but that is not guaranteed."
