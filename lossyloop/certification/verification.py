"""The check of a proof, with NumPy alone. A solver's status is never evidence."""

import numpy as np

from lossyloop.certification.certificate import Losses, ModeProofs, Multipliers, Problem, Proof
from lossyloop.certification.errors import InvalidCertificateError
from lossyloop.certification.inequality import Inequalities, Term
from lossyloop.certification.network import build_local_model
from lossyloop.certification.region import RegionBounds
from node_core.batch_math import Array

# Relative to the sum of the terms' magnitudes. Rounding in a matrix of order 80 stays below 1e-13 of that.
ROUNDING_MARGIN = 1e-11


def verify_modes(problem: Problem, modes: list[ModeProofs]) -> None:
    """Check every proof of every mode, or raise `InvalidCertificateError`."""
    if len(modes) != len(problem.modes):
        raise InvalidCertificateError(
            f"it has proofs for {len(modes)} mode(s), expected {len(problem.modes)}"
        )
    model = build_local_model(problem.network)
    for index, (mode, proofs) in enumerate(zip(problem.modes, modes, strict=True)):
        inequalities = Inequalities(mode, model, problem.sector)
        try:
            if proofs.scenario:
                verify_proof(inequalities, problem.losses, problem.input_limits, proofs.scenario)
            if proofs.limit:
                _require(0 <= proofs.limit.loss <= 1, f"loss={proofs.limit.loss}, expected 0 to 1")
                losses = Losses.from_rate(proofs.limit.loss)
                verify_proof(inequalities, losses, problem.input_limits, proofs.limit.proof)
        except InvalidCertificateError as error:
            raise InvalidCertificateError(f"in mode {index}, {error}") from None


def verify_proof(
    inequalities: Inequalities, losses: Losses, input_limits: Array | None, proof: Proof
) -> None:
    """Check the inequalities and the region of one proof, or raise `InvalidCertificateError`."""
    verify_inequalities(inequalities, losses, proof.P, proof.decay_rate, proof.multipliers)
    level, stated_rate = proof.region_level, proof.region_decay_rate
    _require(level is None or level > 0, f"region_level={level}, expected a positive number")
    _require(stated_rate < 1, f"region_decay_rate={stated_rate}, expected less than 1")
    bounds = RegionBounds(inequalities, losses, input_limits, proof.P)
    rate = bounds.compute_decay_rate(proof.decay_rate, level)
    _require(
        rate <= stated_rate,
        f"the decay rate for region_level={level} is {rate:.9g}, expected at most {stated_rate:.9g}",
    )


def verify_inequalities(
    inequalities: Inequalities, losses: Losses, P: Array, decay_rate: float, multipliers: list[Multipliers]
) -> None:
    """Check that E[V(x⁺)] ≤ `decay_rate`·V(x) for the local model, or raise `InvalidCertificateError`."""
    n, cases = len(inequalities.x), inequalities.list_cases(losses)
    expected_shape = (len(losses.loss_probabilities), n, n)
    _require(P.shape == expected_shape, f"P has the shape {P.shape}, expected {expected_shape}")
    _require(np.array_equal(P, P.mT), "P is not symmetric")
    _require(0 <= decay_rate < 1, f"decay_rate={decay_rate}, expected at least 0 and less than 1")
    _require(len(multipliers) == len(cases), f"it has {len(multipliers)} multipliers, expected {len(cases)}")
    for matrix in P:
        _require(_is_negative_definite([Term(np.eye(n), -matrix, np.eye(n))]), "P is not positive definite")
    for index, (case, values) in enumerate(zip(cases, multipliers, strict=True)):
        for name, shape in inequalities.multiplier_shapes.items():
            array = getattr(values, name)
            has_shape = array.shape == shape or array.size == 0 == shape[0]  # JSON has one empty array
            _require(has_shape, f"the multiplier {name} has the shape {array.shape}, expected {shape}")
            is_signed = name == "complementarity"
            _require(is_signed or bool((array >= 0).all()), f"the multiplier {name} has a negative entry")
        _require(
            _is_negative_definite(inequalities.list_terms(losses, case, P, decay_rate, values)),
            f"matrix inequality {index} does not hold with the margin {ROUNDING_MARGIN:g}",
        )


def _is_negative_definite(terms: list[Term]) -> bool:
    """Test the sum of the terms, after a diagonal scaling that makes the margin independent of units."""
    with np.errstate(all="ignore"):
        total = np.sum([left.T @ middle @ right for left, middle, right in terms], axis=0)
        magnitude = np.sum([abs(left.T) @ abs(middle) @ abs(right) for left, middle, right in terms], axis=0)
        scale = 1 / np.sqrt(np.diag(magnitude))
        total, magnitude = ((matrix + matrix.T) * np.outer(scale, scale) for matrix in (total, magnitude))
        if not (np.isfinite(total).all() and np.isfinite(magnitude).all()):
            return False
        return bool(np.linalg.eigvalsh(total)[-1] < -ROUNDING_MARGIN * np.linalg.norm(magnitude, 2))


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InvalidCertificateError(message)
