"""The result type of `lossyloop.certify`."""

import os
from dataclasses import asdict, dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from pathlib import Path
from typing import Any

import numpy as np

from lossyloop.analysis.limits import create_mode_calculators
from lossyloop.certification.assumptions import list_notes
from lossyloop.certification.certificate import Certificate, ModeProofs, write_certificate
from lossyloop.formatting.tables import Table
from lossyloop.simulation.loop import Loop
from node_core.batch_math import Array
from node_core.config.scenario import Scenario

FORMAT_VERSION = 1
_SIGNIFICANT_DIGITS = 3
_NOT_CERTIFIED_NOTE = '"Not certified" means that no proof was found. The loop may still be stable.'
_LOCAL_NOTE = (
    "The certificate holds in the region xᵀPx < c. A run from x0 stays there with at least the given "
    "probability. The region shrinks as the loss approaches the certified loss."
)


@dataclass(frozen=True)
class ModeCertification:
    """What is certified for one mode of the plant. The fields from `decay_rate` on need `certified`.

    Attributes
    ----------
    certified : bool
        Whether there is a proof at the scenario's losses.
    certified_loss : float or None
        The largest rate of independent losses with a proof; None if there is no proof without loss.
    critical_loss : float or None
        The rate from which no controller is mean-square stable, as in `analyze`.
    decay_rate, region_decay_rate : float or None
        Bounds on E[V(x⁺)]/V(x): as x → 0, and anywhere in the region.
    P : list or None
        V = xᵀPx, with one matrix for each state of the loss chain.
    region_level : float or None
        The c of the region V < c. None in a certified mode stands for the whole state space.
    region_radius : float or None
        The radius of the largest ball in the region.
    probability : float or None
        A lower bound on the probability that a run from `Certification.x0` never leaves the region.
    """

    certified: bool
    certified_loss: float | None
    critical_loss: float | None
    decay_rate: float | None = None
    region_decay_rate: float | None = None
    P: list[list[list[float]]] | None = None
    region_level: float | None = None
    region_radius: float | None = None
    probability: float | None = None


@dataclass(frozen=True)
class Certification:
    """What is proved about the mean-square stability of a scenario's loop.

    Attributes
    ----------
    scenario : Scenario
    loss : float
        The scenario's long-run fraction of lost commands.
    x0 : list of float
        The initial state of the scenario's run, as a deviation from the operating point.
    modes : list of ModeCertification
        For the initial mode, then for each switch.
    notes : list of str
        How to read the result, and what it does not cover.
    certificate : Certificate
        The matrices, which `save` writes.
    """

    scenario: Scenario
    loss: float
    x0: list[float]
    modes: list[ModeCertification]
    notes: list[str]
    certificate: Certificate = field(repr=False)

    @property
    def certified(self) -> bool:
        """Whether every mode is certified at the scenario's losses."""
        return all(mode.certified for mode in self.modes)

    @property
    def certified_loss(self) -> float | None:
        """The lowest `certified_loss` of the modes; None if a mode has none."""
        losses = [mode.certified_loss for mode in self.modes if mode.certified_loss is not None]
        return min(losses) if len(losses) == len(self.modes) else None

    def __str__(self) -> str:
        """Return the text that `lossyloop certify` prints."""
        is_bursty = len(self.certificate.problem.losses.loss_probabilities) > 1
        condition = f"at a loss of {self.loss:.4g}{' in bursts' if is_bursty else ''}"
        failed_modes = [str(index) for index, mode in enumerate(self.modes) if not mode.certified]
        if not failed_modes:
            is_local = any(mode.region_level is not None for mode in self.modes)
            outcome = f"certified mean-square stable {condition}{', within a region' if is_local else ''}"
        elif len(failed_modes) < len(self.modes):
            outcome = f"not certified {condition} in mode {', '.join(failed_modes)}"
        else:
            outcome = f"not certified {condition}"
        return "\n".join(
            [f"{self.scenario.name}: {outcome}", "", str(self.as_table()), "", *self.notes]
        ).strip()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `lossyloop certify --json` prints."""
        return {
            "format": FORMAT_VERSION,
            "scenario": self.scenario.name,
            "policy_sha256": self.certificate.problem.policy_sha256,
            "loss": self.loss,
            "x0": self.x0,
            "certified": self.certified,
            "certified_loss": self.certified_loss,
            "modes": [asdict(mode) for mode in self.modes],
            "notes": self.notes,
        }

    def as_table(self) -> Table:
        """Return a table with a column for each mode. Each bound is rounded in the direction that is safe."""
        columns = [_format_mode(mode) for mode in self.modes]
        rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
        header = ["", *(f"mode {index}" for index in range(len(columns)))]
        return Table(header, [row for row in rows if any(row[1:])])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the certificate, for `lossyloop.check_certificate`.

        Parameters
        ----------
        path : str or path
            A new JSON file.

        Raises
        ------
        BadInput
            If the file exists.
        """
        write_certificate(self.certificate, Path(path))


def build_certification(loop: Loop, certificate: Certificate) -> Certification:
    """Derive the reported values from proofs that have passed the check."""
    calculators = create_mode_calculators(loop)
    x0 = loop.plant.x[0] - loop.plant.model.equilibrium.x
    modes = []
    for calculator, proofs in zip(calculators, certificate.modes, strict=True):
        with np.errstate(all="ignore"):  # the plant runs without input until controller.start
            first_state = np.linalg.matrix_power(calculator.A, loop.controller.config.start) @ x0
            modes.append(
                _summarize_mode(proofs, calculator.evaluate_limit("critical_loss").value, first_state)
            )
    notes = []
    if not all(mode.certified for mode in modes):
        notes.append(_NOT_CERTIFIED_NOTE)
    if any(mode.region_level is not None for mode in modes):
        notes.append(_LOCAL_NOTE)
    chain = calculators[0].conditions.build_command_chain()
    if chain.is_bursty:
        notes.append("The certified and critical losses are for independent losses, not for these bursts.")
    notes += list_notes(loop)
    return Certification(loop.context.scenario, chain.rate, x0.tolist(), modes, notes, certificate)


def format_lower_bound(value: float) -> str:
    """Format `value` with three significant digits, rounded down."""
    return f"{float(Context(_SIGNIFICANT_DIGITS, ROUND_FLOOR).create_decimal(repr(value))):g}"


def _format_decay_rate(rate: float) -> str:
    """Round up, with enough digits to show the distance from 1."""
    digit_count = _SIGNIFICANT_DIGITS + int(-np.log10(1 - rate))
    return str(Context(digit_count, ROUND_CEILING).create_decimal(repr(rate)))


def _summarize_mode(proofs: ModeProofs, critical_loss: float | None, x: Array) -> ModeCertification:
    certified_loss, proof = proofs.limit.loss if proofs.limit else None, proofs.scenario
    if proof is None:
        return ModeCertification(False, certified_loss, critical_loss)
    level, radius, probability = proof.region_level, None, 1.0
    if level is not None:
        radius = float(np.sqrt(level / np.linalg.eigvalsh(proof.P).max()))
        # V is a supermartingale until the state leaves the region (Wafi and Siami's Lemma 2.1).
        value = float((proof.P @ x @ x).max())
        probability = 1 - value / level if value < level else 0.0
    return ModeCertification(
        True,
        certified_loss,
        critical_loss,
        proof.decay_rate,
        proof.region_decay_rate,
        proof.P.tolist(),
        level,
        radius,
        probability,
    )


def _format_mode(mode: ModeCertification) -> dict[str, str]:
    region = "every state" if mode.certified else ""
    if mode.region_radius is not None:
        region = f"contains ‖x‖ < {format_lower_bound(mode.region_radius)}"
    local_probability = None if mode.region_level is None else mode.probability
    region_rate = None if mode.region_decay_rate == mode.decay_rate else mode.region_decay_rate
    return {
        "at the scenario's loss": "certified" if mode.certified else "not certified",
        "certified loss": "none" if mode.certified_loss is None else format_lower_bound(mode.certified_loss),
        "critical loss": "" if mode.critical_loss is None else f"{mode.critical_loss:.3g}",
        "decay rate per step": "" if mode.decay_rate is None else _format_decay_rate(mode.decay_rate),
        "region": region,
        "decay rate in the region": "" if region_rate is None else _format_decay_rate(region_rate),
        "probability from x0": "" if local_probability is None else format_lower_bound(local_probability),
    }
